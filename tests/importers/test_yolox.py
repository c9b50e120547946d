import json
import random

import cv2
import numpy as np
import onnx
import pytest
from PIL import Image

import yolo
from tests.helpers import read_json, run_command
from tests.importers.yolox_graphs import run_original, write_yolox
from yolo.config.settings import FreezeSettings, WeightsSettings
from yolo.darknet.centres import with_trainable_centres
from yolo.darknet.weights import read_weights
from yolo.export.exporter import export_model
from yolo.importers.yolox import import_yolox
from yolo.inference.loading import load_detector
from yolo.inference.suppression import suppress
from yolo.runs.locate import DarknetModel
from yolo.support.errors import YoloError
from yolo.training.engine.statistics import with_measured_statistics
from yolo.training.seeding import make_weights


def noise(size_wh):
    return np.random.default_rng(0).integers(0, 256, (*size_wh[::-1], 3), np.uint8)


def outputs(network, arrays, image):
    found = load_detector(DarknetModel(network, arrays, ["x"] * network.classes, network.path)).engine(image[None])
    return found["boxes"][0] * (network.size_wh * 2), found["scores"][0]


def photo(shared, name="dog"):
    return np.array(Image.open(shared / f"darknet/pretrained/{name}.jpg").resize((416, 416)))


@pytest.mark.parametrize(
    "options",
    [
        {"depthwise": True},
        {"width": 6, "depth": 3, "size_wh": (160, 224)},
        {"classes": 1, "constant_nodes": True, "size_wh": (320, 320)},
    ],
)
def test_any_width_and_depth_gives_what_onnx_runtime_gives(tmp_path, options):
    network, arrays = import_yolox(path := write_yolox(tmp_path / "net.onnx", **options))
    image = noise(network.size_wh)
    (boxes, scores), (expected_boxes, expected_scores) = outputs(network, arrays, image), run_original(path, image)
    assert expected_scores.std() > 0.01
    np.testing.assert_allclose(scores, expected_scores, atol=1e-4)
    np.testing.assert_allclose(boxes, expected_boxes, atol=0.02, rtol=1e-4)


@pytest.mark.parametrize("engine", ["onnxruntime", "tensorflow", "opencv"])
def test_the_real_nano_detects_what_the_original_file_does(shared, engine):
    boxes, scores = run_original(shared / "models/yolox_nano.onnx", photo(shared))
    kept, labels = suppress(boxes, scores, 0.3, 0.45)
    (found,) = yolo.load("yolox-nano", engine=engine).detect(photo(shared), 0.3, 0.45)
    assert {"dog", "bicycle", "car"} <= set(found.names)
    assert found.labels.tolist() == labels.tolist()
    np.testing.assert_allclose(found.scores, scores[kept, labels], atol=1e-4)
    np.testing.assert_allclose(found.boxes, boxes[kept].clip(0, 416), atol=0.02)


def test_preparing_for_training_keeps_the_outputs(tmp_path):
    network, arrays = import_yolox(write_yolox(tmp_path / "net.onnx", depthwise=True))
    image = noise(network.size_wh)
    narrow, narrowed = with_trainable_centres(network, arrays)
    owners = [name.partition("/")[0] for name in arrays if name.endswith("/mean")]
    measured = with_measured_statistics(narrow, narrowed, owners, np.stack([image, image[::-1]]))
    assert {head.scale_x_y for head in narrow.heads} == {8}
    assert all(measured[f"{owner}/mean"].any() for owner in owners)
    (boxes, scores), (expected_boxes, expected_scores) = (
        outputs(narrow, measured, image),
        outputs(network, arrays, image),
    )
    np.testing.assert_allclose(scores, expected_scores, atol=1e-4)
    np.testing.assert_allclose(boxes, expected_boxes, atol=0.5, rtol=1e-3)


def test_the_names_work_in_every_verb(small_yolox, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(image := noise((96, 64))).save("photo.png")
    run_command("detect", "--model=yolox-tiny", "--source=photo.png", "--score_threshold=0.1")
    (result,) = json.loads((tmp_path / "results/detections.json").read_text())
    _, scores = run_original(small_yolox / "yolox_tiny.onnx", image)
    assert result["detections"][0]["score"] == pytest.approx(scores.max(), abs=1e-3)
    assert "yolox_s.onnx: input 96x64x3" in run_command("summary", "--model=yolox-s").stdout

    export_model(FreezeSettings(model="yolox-nano", formats="pb,darknet,onnx,tflite"))
    assert read_json(tmp_path / "export/model.json")["classes"][::79] == ["person", "toothbrush"]
    assert cv2.dnn.readNetFromDarknet("export/model.cfg", "export/model.weights").getLayerNames()

    make_weights(WeightsSettings(from_model="yolox-nano", model="export/model.cfg", output="copy.weights"))
    network, arrays = import_yolox(small_yolox / "yolox_nano.onnx")
    copied = read_weights(tmp_path / "copy.weights", network)
    assert all(np.array_equal(copied[name], array) for name, array in arrays.items())


@pytest.mark.slow
def test_the_real_nano_goes_through_every_export(shared, tmp_path):
    (expected,) = yolo.load("yolox-nano").detect(photo(shared), 0.4)
    for options in ({"formats": "pb,darknet,onnx,opencv,tflite,saved_model"}, {"precision": "float16"}):
        export_model(FreezeSettings(model="yolox-nano", output_dir=tmp_path, **options))
    for name in (name for name, facts in read_json(tmp_path / "model.json")["files"].items() if facts):
        (found,) = yolo.load(tmp_path / name).detect(photo(shared), 0.4)
        assert sorted(found.names) == sorted(expected.names), name
        np.testing.assert_allclose(found.boxes[0], expected.boxes[0], atol=2, err_msg=name)


def test_an_unsupported_op_is_named_with_its_node(tmp_path):
    model = onnx.load(path := write_yolox(tmp_path / "net.onnx"))
    node = next(node for node in model.graph.node if node.op_type == "Add")
    node.op_type = "Sub"
    onnx.save(model, path)
    with pytest.raises(YoloError, match=f"net.onnx: the Sub node that makes '{node.output[0]}': this op is not supp"):
        import_yolox(path)


@pytest.mark.parametrize("name", ["yolov5n", "yolo11n_int8"])
def test_another_family_is_refused(shared, name):
    with pytest.raises(YoloError, match=r"not a YOLOX model|quantised"):
        import_yolox(shared / f"models/{name}.onnx")


def test_a_damaged_file_gives_a_network_or_one_message(tmp_path):
    data, dice, refused = write_yolox(tmp_path / "net.onnx", width=2, classes=1).read_bytes(), random.Random(0), 0
    for _ in range(300):
        damaged = bytearray(data[: dice.randrange(len(data))] if dice.random() < 0.1 else data)
        for _ in range(dice.randint(1, 3)):
            damaged[dice.randrange(min(len(damaged), 9000))] = dice.randrange(128)  # The nodes come first.
        (tmp_path / "damaged.onnx").write_bytes(damaged)
        try:
            network, arrays = import_yolox(tmp_path / "damaged.onnx")
            assert {name: array.shape for name, array in arrays.items()} == network.array_shapes()
        except YoloError as error:
            assert "damaged.onnx" in str(error)
            refused += 1
    assert refused > 150
