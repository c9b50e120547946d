import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import yolo
from tests.helpers import read_json, run_command
from yolo.config.settings import DetectSettings, EvaluateSettings
from yolo.inference import fonts, resizing
from yolo.inference.drawing import draw_boxes
from yolo.inference.evaluation import evaluate_model
from yolo.inference.results import detect_files
from yolo.metrics.boxes import pairwise_iou
from yolo.support import extras


@pytest.fixture(scope="module")
def detector(exported):
    return yolo.load(exported / "model.pb")


@pytest.fixture(scope="module")
def photo(shapes_folder):
    return shapes_folder / "JPEGImages/val/val_0001.jpg"


def test_the_dog_image_gets_darknets_boxes(shared, fastest, tmp_path):
    source = shared / "darknet/pretrained/dog.jpg"
    result = run_command(
        "detect", *(f"--{name}={path}" for name, path in fastest.items()), f"--source={source}", cwd=tmp_path
    )
    assert result.stderr == ""
    (entry,) = read_json(tmp_path / "results/detections.json")
    assert entry["file"] == "dog.jpg"
    assert {"dog", "bicycle", "car"} <= {item["name"] for item in entry["detections"]}

    names = Path(fastest["labels"]).read_text().splitlines()
    for x, y, width, height, score, label in np.load(shared / "darknet/golden/yolo-fastest-1.1.npz")["detections"]:
        box = np.array([[x - width / 2, y - height / 2, x + width / 2, y + height / 2]]) * [768, 576, 768, 576]
        ours = np.array([item["box"] for item in entry["detections"] if item["name"] == names[int(label)]])
        assert score < 0.4 or pairwise_iou(box, ours).max() > 0.85

    drawn, original = (np.asarray(Image.open(path), int) for path in (tmp_path / "results/dog.jpg", source))
    x1, y1, _, y2 = np.int64(entry["detections"][0]["box"])
    assert np.abs(drawn - original)[y1:y2, x1 + 1].mean() > 30


def test_paths_images_and_arrays_agree_and_exif_is_applied(detector, photo, tmp_path):
    image, exif = Image.open(photo), Image.Exif()
    exif[274] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    images = [photo, str(photo), image, np.asarray(image), image.convert("RGBA"), tmp_path / "turned.png"]
    first, *others = detector.detect(images) + detector.detect(photo)
    assert len(first) > 0
    assert first.names == [detector.names[label] for label in first.labels]
    for other in others:
        np.testing.assert_allclose(other.boxes, first.boxes, atol=1e-2)
    assert detector.detect([]) == []
    assert detector.detect(photo, score_threshold=1)[0].boxes.shape == (0, 4)


def test_wrong_inputs_are_explained(detector):
    with pytest.raises(yolo.YoloError, match="must be uint8 RGB"):
        detector.detect([np.zeros((9, 9, 3))])
    with pytest.raises(yolo.YoloError, match=r"gone\.jpg: cannot be read"):
        detector.detect(["gone.jpg"])
    with pytest.raises(yolo.YoloError, match=r"\[N, 128, 160, 3\]"):
        detector.heads(np.zeros((1, 160, 128, 3), np.float32))


@pytest.mark.parametrize("has_opencv", [True, False])
def test_resizing_is_opencvs(detector, monkeypatch, has_opencv):
    monkeypatch.setattr(resizing, "has_extra", lambda _: has_opencv)
    random = np.random.default_rng(0)
    for height, width in random.integers(20, 900, (10, 2)):
        source = random.integers(0, 256, (height, width, 3), np.uint8)
        assert np.abs(detector.prepare(source).pixels - cv2.resize(source, (160, 128)).astype(int)).max() <= 1


def test_letterboxed_boxes_come_back_in_source_pixels(exported, detector, photo, tmp_path):
    (tmp_path / "boxed.cfg").write_text((exported / "model.cfg").read_text().replace("[net]", "[net]\nletter_box=1"))
    narrow = np.asarray(Image.open(photo).resize((96, 128)))
    (expected,) = detector.detect(np.pad(narrow, [(0, 0), (32, 32), (0, 0)], constant_values=128))
    (found,) = yolo.load(tmp_path / "boxed.cfg", exported / "model.weights").detect(narrow.repeat(2, 0).repeat(2, 1))
    assert len(found) > 0
    np.testing.assert_allclose(found.boxes, (2 * (expected.boxes - [32, 0, 32, 0])).clip(0, [192, 256] * 2), atol=0.1)
    assert found.names == expected.names


def test_a_folder_keeps_its_shape_and_no_image_of_the_users_is_overwritten(exported, photo, tmp_path, caplog):
    (tmp_path / "sub").mkdir()
    shutil.copy(photo, tmp_path / "a.jpg")
    Image.open(photo).save(tmp_path / "sub/a.bmp")
    (tmp_path / "broken.jpg").write_text("<html>")
    for _ in range(2):
        detect_files(DetectSettings(model=exported, source=tmp_path, output_dir=tmp_path / "results"))
    assert [entry["file"] for entry in read_json(tmp_path / "results/detections.json")] == ["a.jpg", "sub/a.bmp"]
    assert Image.open(tmp_path / "results/sub/a.bmp.jpg").size == Image.open(photo).size
    assert "broken.jpg: not an image" in caplog.text
    with pytest.raises(yolo.YoloError, match="would be overwritten"):
        detect_files(DetectSettings(model=exported, source=tmp_path / "a.jpg", output_dir=tmp_path))


def test_evaluate_agrees_with_validation_and_matches_classes_by_name(trained, shapes_records, tmp_path):
    model = {"model": trained[0], "checkpoint": "last", "data": shapes_records}
    evaluate_model(EvaluateSettings(**model, output=tmp_path / "scores.json"))
    scores = read_json(tmp_path / "scores.json")
    validated = json.loads((trained[0] / "metrics.jsonl").read_text().splitlines()[-1])
    assert scores["ap50"] == pytest.approx(validated["ap50"], abs=1e-4)
    assert (len(scores["coco"]), scores["ap50_voc07"]) == (12, pytest.approx(scores["ap50"], abs=0.08))

    (tmp_path / "swapped.txt").write_text("star\nsquare\ncircle\ntriangle")
    nameless = (
        shutil.copy(trained[0] / "model.cfg", tmp_path),
        shutil.copy(trained[0] / "binaries/model-400.weights", tmp_path),
    )
    model = {"model": nameless[0], "weights": nameless[1], "data": shapes_records}
    swapped = evaluate_model(EvaluateSettings(**model, labels=tmp_path / "swapped.txt"))["per_class"]
    assert swapped["square"] == scores["per_class"]["square"]
    assert swapped["star"]["ap50"] < 0.2


def test_a_floor_in_the_file_and_the_best_score_are_told(exported, shapes_records, photo, tmp_path, caplog):
    caplog.set_level("INFO", "yolo")
    inside = evaluate_model(EvaluateSettings(model=exported / "model_nms.onnx", data=shapes_records))
    assert "score floor of 0.25 built in" in caplog.text
    outside = evaluate_model(EvaluateSettings(model=exported, data=shapes_records, score_threshold=0.25))
    assert (inside["score_floor"], outside["score_floor"]) == (0.25, 0)
    assert inside["ap50"] == pytest.approx(outside["ap50"], abs=1e-4)
    detect_files(DetectSettings(model=exported, source=photo, output_dir=tmp_path, score_threshold=1))
    assert f"the best score was {yolo.load(exported).detect(photo)[0].scores[0]:.3f}" in caplog.text


def test_a_missing_extra_gives_its_install_command_or_another_engine(exported, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda _: None)
    assert yolo.load(exported).engine.name == "TensorFlow"
    for name, package in [("model.onnx", "onnx onnxruntime"), ("model.tflite", "ai-edge-litert")]:
        with pytest.raises(yolo.YoloError, match=f"pip install {package}"):
            yolo.load(exported / name)


@pytest.mark.parametrize("name", ["model.onnx", "model_nms.tflite", "model.pb", "model_opencv.pb"])
def test_a_file_that_is_cut_short_is_named(exported, photo, tmp_path, name):
    shutil.copy(exported / "model.json", tmp_path)
    (tmp_path / name).write_bytes((exported / name).read_bytes()[:50_000])
    with pytest.raises(yolo.YoloError, match=f"{name}: (this is damaged|OpenCV .* cannot run this)"):
        yolo.load(tmp_path / name).detect(photo)


def write_video(path, frames):
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"FFV1"), 10, frames[0].shape[1::-1])
    for frame in frames:
        video.write(frame[..., ::-1].copy())
    video.release()


def test_a_video_gives_each_frames_detections_and_a_drawn_copy(exported, shapes_folder, tmp_path):
    frames = [
        np.asarray(Image.open(path).resize((240, 180))) for path in sorted(shapes_folder.glob("*/val/*.jpg"))[:12]
    ]
    write_video(source := tmp_path / "clip é.mkv", frames)
    for _ in range(2):
        detect_files(DetectSettings(model=exported, source=source, output_dir=tmp_path / "results"))
    entries = read_json(tmp_path / "results/detections.json")
    assert [(entry["frame"], entry["seconds"]) for entry in entries] == [(number, number / 10) for number in range(12)]
    drawn = cv2.VideoCapture(str(tmp_path / "results/clip é.mkv.mp4"))
    for entry, frame, found in zip(entries, frames, yolo.load(exported).detect(frames), strict=True):
        np.testing.assert_allclose([item["box"] for item in entry["detections"]], found.boxes.tolist(), atol=0.01)
        expected = found.plot()
        is_drawn, saved = (np.asarray(expected) != frame).any(axis=2), drawn.read()[1][..., ::-1].astype(int)
        assert np.abs(saved - expected)[is_drawn].sum() <= 0.6 * np.abs(saved - frame)[is_drawn].sum()
    assert len(list((tmp_path / "results").glob("[!.]*"))) == 2

    (tmp_path / "clip é.mkv.mp4").write_text("mine")
    with pytest.raises(yolo.YoloError, match=r"mp4: would be overwritten"):
        detect_files(DetectSettings(model=exported, source=source, output_dir=tmp_path))
    result = run_command("detect", f"--model={exported}", "--source=clip é.mkv.mp4", cwd=tmp_path, status=1)
    assert result.stderr.count("\n") == 1
    assert "no frame can be read" in result.stderr


def label_pixels(name):
    draw_boxes(image := Image.new("RGB", (900, 60)), np.array([[0, 40, 9, 50]]), [7], [name])
    return image.tobytes()


@pytest.mark.parametrize("pair", ["жд", "λψ", "猫犬", "بش"])
def test_names_in_other_scripts_are_drawn_with_their_own_letters(pair):
    if fonts.legible_name(pair, 7) != pair:
        pytest.skip(f"no installed font has {pair}")
    assert len({label_pixels(f"a {letter}") for letter in pair}) == 2


def test_a_name_that_no_font_has_is_drawn_as_its_number(caplog):
    assert label_pixels("\U000e1234") == label_pixels("class 7")
    assert "no installed font can draw" in caplog.text


def test_a_video_with_a_varying_frame_rate_keeps_its_length(shared, exported, tmp_path, caplog):
    detect_files(DetectSettings(model=exported, source=shared / "cases/video_vfr/clip.mkv", output_dir=tmp_path))
    drawn = cv2.VideoCapture(str(tmp_path / "clip.mkv.mp4"))
    assert drawn.get(cv2.CAP_PROP_FRAME_COUNT) / drawn.get(cv2.CAP_PROP_FPS) == pytest.approx(2.2, abs=0.05)
    assert len(read_json(tmp_path / "detections.json")) == 10 and "could be read" not in caplog.text
