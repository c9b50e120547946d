import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import yolo
from tests.helpers import read_json, run_command
from yolo.config.settings import DetectSettings, EvaluateSettings
from yolo.inference.detector import suppress
from yolo.inference.evaluation import evaluate_model
from yolo.inference.results import detect_files
from yolo.metrics.boxes import pairwise_iou


@pytest.fixture(scope="module")
def detector(exported):
    return yolo.load(exported / "model.pb")


@pytest.fixture(scope="module")
def picture(shapes_folder):
    return shapes_folder / "JPEGImages/val/val_0001.jpg"


def test_the_dog_picture_gets_darknets_boxes(shared, fastest, tmp_path):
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


def test_paths_images_and_arrays_agree_and_exif_is_applied(detector, picture, tmp_path):
    image, exif = Image.open(picture), Image.Exif()
    exif[274] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    images = [picture, str(picture), image, np.asarray(image), image.convert("RGBA"), tmp_path / "turned.png"]
    first, *others = detector.detect(images) + detector.detect(picture)
    assert len(first) > 0
    assert first.names == [detector.names[label] for label in first.labels]
    for other in others:
        np.testing.assert_allclose(other.boxes, first.boxes, atol=1e-2)
    assert detector.detect([]) == []
    assert detector.detect(picture, score_threshold=1)[0].boxes.shape == (0, 4)


def test_wrong_inputs_are_explained(detector):
    with pytest.raises(yolo.YoloError, match="must be uint8 RGB"):
        detector.detect([np.zeros((9, 9, 3))])
    with pytest.raises(yolo.YoloError, match=r"gone\.jpg: cannot be read"):
        detector.detect(["gone.jpg"])
    with pytest.raises(yolo.YoloError, match=r"\[N, 128, 160, 3\]"):
        detector.heads(np.zeros((1, 160, 128, 3), np.float32))


def test_resizing_is_opencvs(detector):
    random = np.random.default_rng(0)
    for height, width in random.integers(20, 900, (10, 2)):
        source = random.integers(0, 256, (height, width, 3), np.uint8)
        assert np.abs(detector.prepare(source).pixels - cv2.resize(source, (160, 128)).astype(int)).max() <= 1


def test_letterboxed_boxes_come_back_in_source_pixels(exported, detector, picture, tmp_path):
    (tmp_path / "boxed.cfg").write_text((exported / "model.cfg").read_text().replace("[net]", "[net]\nletter_box=1"))
    narrow = np.asarray(Image.open(picture).resize((96, 128)))
    (expected,) = detector.detect(np.pad(narrow, [(0, 0), (32, 32), (0, 0)], constant_values=128))
    (found,) = yolo.load(tmp_path / "boxed.cfg", exported / "model.weights").detect(narrow.repeat(2, 0).repeat(2, 1))
    assert len(found) > 0
    np.testing.assert_allclose(found.boxes, (2 * (expected.boxes - [32, 0, 32, 0])).clip(0, [192, 256] * 2), atol=0.1)
    assert found.names == list(map(str, found.labels))


def test_suppression_equals_opencvs():
    random = np.random.default_rng(0)
    boxes, scores = (
        np.sort(random.random((300, 2, 2), np.float32), axis=1).reshape(-1, 4),
        random.random((300, 3), np.float32),
    )
    slots, labels = np.nonzero(scores > 0.3)
    xywh = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])[slots]
    kept = cv2.dnn.NMSBoxesBatched(xywh.tolist(), scores[slots, labels].tolist(), labels.tolist(), 0, 0.45)
    np.testing.assert_array_equal(suppress(boxes, scores, 0.3, 0.45), (slots[kept], labels[kept]))


def test_a_folder_keeps_its_shape_and_no_picture_of_the_users_is_overwritten(exported, picture, tmp_path, caplog):
    (tmp_path / "sub").mkdir()
    shutil.copy(picture, tmp_path / "a.jpg")
    Image.open(picture).save(tmp_path / "sub/a.bmp")
    (tmp_path / "broken.jpg").write_text("<html>")
    for _ in range(2):
        detect_files(DetectSettings(model=exported, source=tmp_path, output_dir=tmp_path / "results"))
    assert [entry["file"] for entry in read_json(tmp_path / "results/detections.json")] == ["a.jpg", "sub/a.bmp"]
    assert Image.open(tmp_path / "results/sub/a.bmp.jpg").size == Image.open(picture).size
    assert "broken.jpg: not a picture" in caplog.text
    with pytest.raises(yolo.YoloError, match="would be overwritten"):
        detect_files(DetectSettings(model=exported, source=tmp_path / "a.jpg", output_dir=tmp_path))


def test_evaluate_agrees_with_validation_and_matches_classes_by_name(trained, shapes_records, tmp_path):
    model = {"model": trained[0], "checkpoint": "last", "data": shapes_records}
    evaluate_model(EvaluateSettings(**model, output=tmp_path / "scores.json"))
    scores = read_json(tmp_path / "scores.json")
    assert f'"ap50": {scores["ap50"]}' in (trained[0] / "metrics.jsonl").read_text()
    assert (len(scores["coco"]), scores["ap50_voc07"]) == (12, pytest.approx(scores["ap50"], abs=0.08))

    (tmp_path / "swapped.txt").write_text("star\nsquare\ncircle\ntriangle")
    swapped = evaluate_model(EvaluateSettings(**model, labels=tmp_path / "swapped.txt"))["per_class"]
    assert swapped["square"] == scores["per_class"]["square"]
    assert swapped["star"]["ap50"] < 0.2
