import re
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

import yolo
from tests.export.networks import write_model
from tests.helpers import FIXTURES, make_records, read_json, run_command, write_sample
from yolo.config.settings import EvaluateSettings, FreezeSettings
from yolo.darknet.weights import write_weights
from yolo.datasets.records import open_records
from yolo.export import job, onnx_files, samples
from yolo.export.exporter import export_model
from yolo.inference.evaluation import evaluate_model
from yolo.inference.suppression import suppress
from yolo.metrics.boxes import ImageBoxes
from yolo.metrics.voc import mean_score, voc_scores
from yolo.model.activations import ACTIVATIONS
from yolo.runs.locate import locate_model
from yolo.support.errors import YoloError

OPENCV_FLOOR = 0.2  # Its Darknet reader zeroes every score below this.


@pytest.fixture(scope="module")
def images(shapes_folder):
    return [
        cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
        for path in sorted((shapes_folder / "JPEGImages/val").iterdir())[1:4]
    ]


@pytest.mark.parametrize("kind", ["pb", "meta"])
def test_plain_tensorflow_gives_the_checkpoints_detections(trained, exported, images, tmp_path, kind):
    resized = [cv2.resize(image, (160, 128)) for image in images]
    np.save(tmp_path / "in.npy", np.float32(resized) / 255)
    model = exported / "model.pb" if kind == "pb" else shutil.copytree(trained[0] / "backup", tmp_path / "backup")
    script = Path(__file__).with_name("plain_tensorflow.py")
    subprocess.run([sys.executable, script, model, tmp_path / "in.npy", tmp_path / "out.npz"], check=True)
    outputs = np.load(tmp_path / "out.npz")

    expected = yolo.load(trained[0] / "backup/model.ckpt-400").detect(resized)
    assert sum(map(len, expected)) >= 3
    for boxes, scores, found in zip(outputs["boxes"], outputs["scores"], expected, strict=True):
        slots, labels = suppress(boxes, scores, 0.25, 0.45)
        assert labels.tolist() == found.labels.tolist()
        np.testing.assert_allclose(scores[slots, labels], found.scores, atol=1e-4)
        np.testing.assert_allclose(boxes[slots].clip(0, 1) * [160, 128, 160, 128], found.boxes, atol=1e-2)


def assert_lean(folder):
    data = (folder / "model.pb").read_bytes()
    assert len(data) <= 1.05 * (folder / "model.weights").stat().st_size + 100_000
    ops = {node.op for node in tf.compat.v1.GraphDef.FromString(data).node}
    assert not [op for op in ops if any(word in op for word in ("Var", "BatchNorm", "Call", "sqrt"))]


def test_the_graph_is_constant_folded_and_small(exported, fastest, tmp_path):
    assert_lean(exported)
    assert_lean(export_model(FreezeSettings(**fastest, image_size=(1024, 1024), output_dir=tmp_path)))


def opencv_rows(network, image_bgr, folder):
    blob = read_json(folder / "model.json")["preprocessing"]["blobFromImage"]
    network.setInput(cv2.dnn.blobFromImage(image_bgr, **blob))
    rows = np.concatenate(network.forward(network.getUnconnectedOutLayersNames()))
    return np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2]), rows[:, 5:]


def read_darknet(folder):
    return cv2.dnn.readNetFromDarknet(str(folder / "model.cfg"), str(folder / "model.weights"))


def test_opencv_gives_the_same_outputs(exported, images):
    assert (exported / "model.names").read_text() == "circle\nsquare\nstar\ntriangle\n"
    image = cv2.resize(images[0], (160, 128))
    boxes, scores = opencv_rows(read_darknet(exported), image[..., ::-1].copy(), exported)
    ours = yolo.load(exported / "model.pb").engine(np.float32([image]) / 255)
    np.testing.assert_allclose(boxes, ours["boxes"][0], atol=2e-3)
    np.testing.assert_allclose(np.maximum(scores, OPENCV_FLOOR), np.maximum(ours["scores"][0], OPENCV_FLOOR), atol=2e-3)
    assert scores.max() > OPENCV_FLOOR  # Otherwise the scores were compared only as floors.


def test_a_nearly_dead_channel_of_a_run_gives_the_same_outputs_in_opencv(tmp_path):
    run = shutil.copytree(FIXTURES / "0.3.0/run", tmp_path / "run")
    model = locate_model(run)
    arrays = {name: array.copy() for name, array in model.arrays.items()}
    for role, factor in {"kernel": 1e-3, "mean": 1e-3, "variance": 1e-6}.items():
        arrays[f"layer_2/{role}"] *= factor
    write_weights(model.path, model.network, arrays)
    folder = export_model(FreezeSettings(model=run, formats="darknet"))
    image = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
    boxes, _ = opencv_rows(read_darknet(folder), image[..., ::-1].copy(), folder)
    np.testing.assert_allclose(boxes, yolo.load(run).engine(image[None])["boxes"][0], atol=2e-3)


def opencv_ap50(folder, records, split_name):
    """What a user would write: blobFromImage, forward, NMSBoxesBatched."""
    network, split, scored = read_darknet(folder), open_records(records).split(split_name), []
    names = (folder / "model.names").read_text().splitlines()
    label_map = np.array([split.classes.index(name) if name in split.classes else -1 for name in names])
    for record in split:
        boxes, scores = opencv_rows(
            network, cv2.imdecode(np.frombuffer(record.encoded, np.uint8), cv2.IMREAD_COLOR), folder
        )
        slots, labels = np.nonzero((scores > OPENCV_FLOOR) & (label_map >= 0))
        boxes, scores, size = boxes[slots], scores[slots, labels], np.array(record.size_wh * 2)
        xywh = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]) * size
        kept = np.array(cv2.dnn.NMSBoxesBatched(xywh.tolist(), scores.tolist(), labels.tolist(), 0, 0.45), int)
        found = boxes[kept].clip(0, 1) * size, scores[kept], label_map[labels[kept]]
        scored.append(ImageBoxes(record.boxes * size, record.labels, record.difficult, *found))
    return mean_score([score.ap50 for score in voc_scores(scored, len(split.classes))])


def assert_opencv_scores_the_same(folder, records, split):
    ours = evaluate_model(EvaluateSettings(model=folder, data=records, split=split, score_threshold=OPENCV_FLOOR))[
        "ap50"
    ]
    theirs = opencv_ap50(folder, records, split)
    print(f"AP50 {ours:.4f}, and {theirs:.4f} in OpenCV")
    assert ours > 0.3
    assert theirs == pytest.approx(ours, abs=0.01)


def test_an_opencv_loop_scores_the_same_on_drawn_images(exported, shapes_records):
    assert_opencv_scores_the_same(exported, shapes_records, "val")


def test_an_opencv_loop_scores_the_same_on_wide_and_tall_photos(shared, fastest, tmp_path):
    records = make_records(shared / "datasets/VOC2012-sample", tmp_path / "records", val_share=0)
    assert_opencv_scores_the_same(
        export_model(FreezeSettings(**fastest, output_dir=tmp_path / "export")), records, "train"
    )


def test_a_file_that_fails_its_check_is_not_left(trained, tmp_path, monkeypatch):
    fold = job.Folded
    monkeypatch.setattr(job, "Folded", lambda *args: {k: v * 1.01 for k, v in fold(*args).items()})
    with pytest.raises(YoloError, match=r"as model\.pb its outputs differ"):
        export_model(FreezeSettings(model=trained[0], output_dir=tmp_path))
    assert list(tmp_path.iterdir()) == []


def test_exports_add_up_for_one_model_and_never_mix_two(trained, tmp_path):
    def freeze(checkpoint, formats):
        export_model(FreezeSettings(model=trained[0], checkpoint=checkpoint, formats=formats, output_dir=tmp_path))
        return {file.suffix for file in tmp_path.glob("[!.]*.*")}

    (tmp_path / "notes.txt").write_text("mine")
    assert freeze("400", "pb") == {".txt", ".json", ".pb"}
    assert freeze("400", "darknet") == {".txt", ".json", ".pb", ".cfg", ".weights", ".names"}
    assert freeze("300", "pb") == {".txt", ".json", ".pb"}
    earlier, last = (
        yolo.load(path).heads(np.ones((1, 128, 160, 3)))[0]
        for path in (tmp_path / "earlier-1", trained[0] / "binaries/model-400.weights")
    )
    np.testing.assert_array_equal(earlier, last)
    assert freeze("400", "pb") == {".txt", ".json", ".pb"} and not (tmp_path / "earlier-2").exists()
    (tmp_path / "model.cfg").write_text("mine")
    assert (
        "model.cfg: would be overwritten"
        in run_command("freeze", f"--model={trained[0]}", f"--output_dir={tmp_path}", status=1).stderr
    )


def test_wrong_nms_is_caught_although_nothing_is_detected(trained, tmp_path, monkeypatch):
    end = onnx_files.end_in_nms
    monkeypatch.setattr(
        onnx_files, "end_in_nms", lambda *a: end(*a[:-1], a[-1].model_copy(update={"iou_threshold": 1.0}))
    )
    with pytest.raises(YoloError, match=r"as model_nms\.onnx its detections differ"):
        export_model(FreezeSettings(model=trained[0], formats="onnx", score_threshold=1, output_dir=tmp_path))
    assert list(tmp_path.iterdir()) == []


def test_a_layer_that_a_runtime_lacks_is_named(tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(ACTIVATIONS, "mish", lambda ops, x: tf.math.lgamma(x + 9))
    settings = {"model": write_model("v4", tmp_path), "output_dir": tmp_path / "out"}
    with pytest.raises(YoloError, match=r"net\.cfg:4: \[convolutional\]: the opencv export cannot express layer 0"):
        export_model(FreezeSettings(**settings, formats="opencv"))
    folder = export_model(FreezeSettings(**settings))
    assert "model.pb in opencv cannot express layer 0" in caplog.text
    assert list(read_json(folder / "model.json")["files"]["model.pb"]["checked_in"]) == ["tensorflow"]


def test_what_the_user_put_in_a_saved_model_is_not_lost(exported, tmp_path):
    folder = shutil.copytree(exported, tmp_path / "export")
    (folder / "saved_model/notes.txt").write_text("mine")
    with pytest.raises(YoloError, match=r"notes\.txt: would be overwritten"):
        export_model(FreezeSettings(model=write_model("v4", tmp_path), output_dir=folder))
    (folder / "saved_model/notes.txt").unlink()
    export_model(FreezeSettings(model=tmp_path / "net.cfg", formats="pb", output_dir=folder))
    assert sorted(file.name for file in folder.glob("[!.]*")) == ["earlier-1", "model.json", "model.pb"]


def test_int8_runs_in_integers_and_keeps_each_classs_score(trained, shapes_records, tmp_path):
    flags = [f"--model={trained[0]}", f"--output_dir={tmp_path}", "--precision=int8"]
    result = run_command("freeze", *flags)
    assert re.search(r"star +0\.\d+ +0\.\d+", result.stdout)
    assert result.stderr == ""
    scores = read_json(tmp_path / "model.json")["files"]["model_int8.tflite"]["ap50"]
    assert scores["int8"] == pytest.approx(scores["float32"], abs=0.02)
    assert evaluate_model(EvaluateSettings(model=tmp_path, data=shapes_records))["ap50"] == pytest.approx(
        scores["int8"]
    )
    model = schema.ModelT.InitFromPackedBuf((tmp_path / "model_int8_nms.tflite").read_bytes())
    (graph,), codes = model.subgraphs, [code.builtinCode for code in model.operatorCodes]
    convolutions = [op for op in graph.operators if codes[op.opcodeIndex] == schema.BuiltinOperator.CONV_2D]
    assert {graph.tensors[number].type for op in convolutions for number in op.inputs[:2]} == {schema.TensorType.INT8}


def test_int8_that_loses_a_class_is_not_left(trained, tmp_path, monkeypatch):
    pixels = samples.input_pixels
    monkeypatch.setattr(samples, "input_pixels", lambda *args: pixels(*args) // 16)  # As if calibrated at night.
    with pytest.raises(YoloError, match=r"in int8, \w+ loses 0\.\d+ of its AP50, which is past --max_ap50_drop=0.05"):
        export_model(FreezeSettings(model=trained[0], precision="int8", output_dir=tmp_path))
    assert list(tmp_path.iterdir()) == []


def test_calibration_finds_a_rare_class(tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "SPREAD_IMAGES", 2)
    for number in range(40):
        write_sample(tmp_path / "data", f"{number:02}", [("rare" if number == 23 else "common", 11, 21, 50, 60)])
    split = open_records(make_records(tmp_path / "data", tmp_path / "out", val_share=0)).split("train")
    assert sorted(record.labels[0] for record in samples.calibration_records(split, split.classes)) == [0] * 5 + [1]
