import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import yolo
from tests.helpers import ROOT, command_line
from tests.inference.test_suppression import plain_nms
from yolo.config.settings import AddNmsSettings
from yolo.export.foreign_nms import add_nms
from yolo.inference.engine import as_rows

SIDE = 64


def write_detector(path, layout="yolov8", classes=3, stride=8, opset=17, batch="n", half=False, names="", **metadata):
    """One convolution, whose outputs for a dark image are all far below any threshold."""
    entries, random = classes + (4 if layout == "yolov8" else 5), np.random.default_rng(0)
    kernel = random.normal(0, 0.25, (entries, 3, stride, stride))
    kernel += 3 / kernel[0].size - kernel.mean(axis=(1, 2, 3), keepdims=True)
    dtype, element = (np.float16, TensorProto.FLOAT16) if half else (np.float32, TensorProto.FLOAT)
    constants = {
        "kernel": kernel.astype(dtype),
        "bias": np.array([-1.5] * 4 + [-3] * (entries - 4), dtype),
        "shape": np.array([0, entries, -1]),
        "detections": np.array([SIDE] * 4 + [1] * (entries - 4), dtype)[:, None],  # A name that we want too.
    }
    nodes = [
        helper.make_node("Conv", ["images", "kernel", "bias"], ["a"], strides=[stride] * 2),
        helper.make_node("Reshape", ["a", "shape"], ["batch_index"]),
        helper.make_node("Sigmoid", ["batch_index"], ["c"]),
        helper.make_node("Mul", ["c", "detections"], ["d"]),
        helper.make_node("Transpose", ["d"], ["out"], perm=[0, 1, 2] if layout == "yolov8" else [0, 2, 1]),
    ]
    graph = helper.make_graph(
        nodes,
        "foreign",
        [helper.make_tensor_value_info("images", element, [batch, 3, SIDE, SIDE])],
        [helper.make_tensor_value_info("out", element, [batch, "x", "y"])],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
    helper.set_model_props(model, metadata | ({"names": names} if names else {}))
    onnx.save(model, path)
    return path


def run(path, batch):
    session = onnxruntime.InferenceSession(path)
    (given,) = session.get_inputs()
    outputs = session.run(None, {given.name: batch.astype(np.float16 if "16" in given.type else np.float32)})
    return dict(zip((output.name for output in session.get_outputs()), outputs, strict=True))


def assert_equals_plain_nms(source, result, layout, batch, threshold=0.25, limit=300):
    (raw,), found = run(source, batch).values(), as_rows(run(result, batch))
    for number, rows in enumerate(np.float32(raw).transpose(0, 2, 1) if layout == "yolov8" else np.float32(raw)):
        boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2])
        scores = rows[:, 4:] if layout == "yolov8" else rows[:, 5:] * rows[:, 4:5]
        expected = [
            (*boxes[slot], scores[slot, label], label)
            for slot, label in plain_nms(boxes, scores, threshold, 0.45, limit)
        ]
        ours = found["detections"][found["batch_index"] == number]
        assert len(ours) == len(expected)
        assert all(
            np.abs(ours - row).max(axis=1).min() < (0.1 if raw.dtype == np.float16 else 1e-4)
            for row in np.array(expected)
        )
    return found


@pytest.mark.parametrize("layout", ["yolov8", "yolov5"])
@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ({}, {}),
        ({"opset": 9}, {"max_per_class": 2}),
        ({"batch": 3, "opset": 12}, {"padded": True}),
        ({"half": True}, {}),
        ({"classes": 1}, {}),
        ({"classes": 80, "stride": 16}, {}),  # It has fewer boxes than classes.
    ],
    ids=str,
)
def test_the_result_equals_plain_nms(tmp_path, layout, model, flags):
    source = write_detector(tmp_path / "a.onnx", layout, **model)
    add_nms(AddNmsSettings(input=source, output=tmp_path / "b.onnx", score_threshold=0.1, **flags))
    onnx.checker.check_model(tmp_path / "b.onnx")
    batch = np.random.default_rng(1).random((3, 3, SIDE, SIDE)) * np.reshape([0, 1, 1], (3, 1, 1, 1))
    found = assert_equals_plain_nms(source, tmp_path / "b.onnx", layout, batch, 0.1, flags.get("max_per_class", 300))
    assert set(found["batch_index"]) == {1, 2}


def test_the_script_needs_no_tensorflow_and_its_result_loads(tmp_path):
    source = write_detector(tmp_path / "a.onnx", names="{0: 'cat', 1: '犬', 2: 'eel'}")
    command = command_line("add_nms", f"--input={source}", f"--output={tmp_path / 'b.onnx'}")
    for _ in range(2):
        result = subprocess.run(
            [command[0], "-X", "importtime", *command[1:]], capture_output=True, text=True, check=True
        )
    assert "tensorflow" not in result.stderr
    detector = yolo.load(tmp_path / "b.onnx")
    (found,) = detector.detect(np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, 3), np.uint8))
    assert {"cat", "犬", "eel"} == set(found.names)


@pytest.mark.parametrize(
    ("model", "output", "message"),
    [
        ({"task": "segment"}, "b.onnx", "its task is 'segment'"),
        ({"names": "['one']"}, "b.onnx", r"its output is \[2, 7, 64\].* with C = 1"),
        ({}, "a.onnx", "would be overwritten"),
        ({}, "notes.txt", "would be overwritten"),
    ],
)
def test_what_does_not_fit_is_refused(tmp_path, model, output, message):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(yolo.YoloError, match=message):
        add_nms(AddNmsSettings(input=write_detector(tmp_path / "a.onnx", **model), output=tmp_path / output))
    assert len(list(tmp_path.iterdir())) == 2


def test_a_second_nms_and_a_file_that_is_no_model_are_refused(tmp_path):
    add_nms(AddNmsSettings(input=write_detector(tmp_path / "a.onnx"), output=tmp_path / "b.onnx"))
    with pytest.raises(yolo.YoloError, match="yolotf add_nms"):
        yolo.load(tmp_path / "a.onnx")
    (tmp_path / "a.onnx").write_text("<html>")
    for name, message in [("a.onnx", "not a whole ONNX file"), ("b.onnx", "already has NMS")]:
        with pytest.raises(yolo.YoloError, match=message):
            add_nms(AddNmsSettings(input=tmp_path / name, output=tmp_path / "c.onnx"))


ULTRALYTICS_EXPORT = """
import sys, torch, ultralytics
ultralytics.settings.update({"sync": False})
torch.manual_seed(0)
model = ultralytics.YOLO(sys.argv[1])
# Untrained, its activations die out and all its scores tie. Batch statistics keep them alive.
model.model.train()
for module in model.model.modules():
    module.momentum = 1.0
model.model(torch.rand(4, 3, 160, 160))
model.export(format="onnx", imgsz=160, dynamic=True, simplify=False)
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["yolov8n", "yolo11n"])
def test_a_real_ultralytics_export(tmp_path, name):
    python = ROOT / ".venv-peers/bin/python"
    if not python.exists():
        pytest.skip("the peers' environment is missing; the benchmarks make it")
    environment = os.environ | {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(tmp_path)}
    subprocess.run([python, "-c", ULTRALYTICS_EXPORT, f"{name}.yaml"], cwd=tmp_path, env=environment, check=True)
    source, batch = tmp_path / f"{name}.onnx", np.random.default_rng(0).random((2, 3, 160, 160))
    threshold = float(np.quantile(run(source, batch)["output0"][:, 4:], 0.98))
    flags = [f"--input={source}", f"--output={tmp_path / 'b.onnx'}", f"--score_threshold={threshold}"]
    subprocess.run([sys.executable, ROOT / "scripts/add_nms.py", *flags], check=True)
    found = assert_equals_plain_nms(source, tmp_path / "b.onnx", "yolov8", batch, threshold)
    assert 100 < len(found["detections"]) < 0.02 * 2 * 80 * 525


def write_constant_model(path, output, channels=3, **metadata):
    nodes = [helper.make_node("Constant", [], ["out"], value=numpy_helper.from_array(np.float32(output)))]
    tensors = {"images": [1, channels, SIDE, SIDE], "out": np.shape(output)}
    given, made = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in tensors.items())
    graph = helper.make_graph(nodes, "foreign", [given], [made])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("metadata", [{}, {"end2end": "True"}])
def test_an_end_to_end_file_is_refused_with_no_circle_of_advice(tmp_path, metadata):
    rows = np.zeros((1, 300, 6))
    rows[0, 0] = 16, 20, 48, 44, 0.9, 1
    source = write_constant_model(tmp_path / "a.onnx", rows, **metadata)
    with pytest.raises(yolo.YoloError, match=r"end-to-end model.* end2end=False"):
        add_nms(AddNmsSettings(input=source, output=tmp_path / "b.onnx"))
    with pytest.raises(yolo.YoloError, match="end-to-end model" if metadata else "add_nms"):
        yolo.load(source)


def test_a_yolox_file_with_no_decoding_is_refused(shared, tmp_path):
    with pytest.raises(yolo.YoloError, match="its boxes are not decoded"):
        add_nms(AddNmsSettings(input=shared / "models/yolox_nano.onnx", output=tmp_path / "b.onnx"))


def test_a_one_channel_file_gets_nms_and_detect_says_why_it_cannot_take_it(tmp_path):
    output = np.zeros((1, 5, 84))
    output[0, :, 0] = 32, 32, 32, 24, 0.9
    add_nms(AddNmsSettings(input=write_constant_model(tmp_path / "a.onnx", output, 1), output=tmp_path / "b.onnx"))
    (row,) = run(tmp_path / "b.onnx", np.zeros((1, 1, SIDE, SIDE)))["detections"]
    np.testing.assert_allclose(row, [16, 20, 48, 44, 0.9, 0])
    with pytest.raises(yolo.YoloError, match="a 1-channel input"):
        yolo.load(tmp_path / "b.onnx")
