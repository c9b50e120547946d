"""Every format, in its real runtime."""

import io
import subprocess
import sys
import zipfile

import coremltools
import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from PIL import Image, ImageOps

import yolo
from tests.export.networks import CFGS, write_model
from tests.helpers import read_json
from yolo.config.settings import FreezeSettings
from yolo.export.exporter import export_model
from yolo.inference.engine import as_rows

FILES = {
    "model.pb": ["tensorflow", "opencv"],
    "model.cfg": ["onnxruntime"],
    "model.onnx": ["onnxruntime", "opencv"],
    "model_nms.onnx": ["auto"],
    "model_opencv.pb": ["auto"],
    "model.tflite": ["auto"],
    "model_nms.tflite": ["auto"],
    "saved_model": ["auto"],
}


@pytest.fixture(scope="module")
def photos(shapes_folder):
    """A wide one, a tall one, and more."""
    paths = sorted((shapes_folder / "JPEGImages/val").iterdir())
    sizes = [(333, 150), (170, 301), (200, 160), (250, 199), (160, 128)]
    return [np.asarray(Image.open(path).resize(size)) for path, size in zip(paths[1:], sizes, strict=False)]


def assert_same_detections(found, expected, tolerance=1e-4):
    """In any order, since scores may all but tie."""
    assert list(map(len, found)) == list(map(len, expected))
    for pair in zip(found, expected, strict=True):
        ours, theirs = (np.column_stack([each.boxes / 300, each.scores, each.labels]) for each in pair)
        assert all(np.abs(ours - row).max(axis=1).min() < tolerance for row in theirs)


def clear_threshold(detector, photos):
    """One that a few dozen boxes pass, and that no score lies near."""
    outputs = detector.engine(np.stack([detector.prepare(photo).pixels for photo in photos]))
    scores = np.sort(outputs["scores"], axis=None)[::-1][20:40]
    gap = np.argmin(np.diff(scores))
    return float(scores[gap : gap + 2].mean())


@pytest.mark.parametrize("kind", CFGS)
@pytest.mark.parametrize(
    "formats", ["pb,darknet,onnx,opencv", pytest.param("tflite,saved_model,coreml", marks=pytest.mark.slow)]
)
def test_every_float_format_gives_the_models_detections(photos, tmp_path, kind, formats):
    model = yolo.load(cfg := write_model(kind, tmp_path), engine="tensorflow")
    threshold = clear_threshold(model, photos[:2])
    folder = export_model(
        FreezeSettings(model=cfg, formats=formats, score_threshold=threshold, output_dir=tmp_path / "out [1] é")
    )
    expected = model.detect(photos[:2], threshold)
    assert sum(map(len, expected)) >= 3
    for name in FILES.keys() & read_json(folder / "model.json")["files"]:
        for engine in FILES[name]:
            assert_same_detections(yolo.load(folder / name, engine=engine).detect(photos[:2], threshold), expected)


@pytest.mark.parametrize("name", FILES)
def test_a_trained_model_detects_the_same_from_each_file(trained, exported, photos, name):
    expected = yolo.load(trained[0], checkpoint="last", engine="tensorflow").detect(photos)
    assert sum(map(len, expected)) >= 8
    detector = yolo.load(exported / name)
    assert detector.names == ["circle", "square", "star", "triangle"]
    assert_same_detections(detector.detect(photos), expected)
    assert_same_detections(detector.detect(photos[0]), expected[:1])
    facts = read_json(exported / "model.json")["files"][name.replace(".cfg", ".weights")]
    assert 0 <= facts["max_difference"] < 1e-4


def planes(photos):
    return cv2.dnn.blobFromImages(photos, 1 / 255, (160, 128))


def run_onnx(path, batch):
    session = onnxruntime.InferenceSession(path)
    return dict(
        zip((output.name for output in session.get_outputs()), session.run(None, {"input": batch}), strict=True)
    )


@pytest.fixture(scope="module")
def padded(trained, tmp_path_factory):
    options = {"formats": "onnx", "padded": True, "max_detections": 3, "checkpoint": "last"}
    return export_model(FreezeSettings(model=trained[0], output_dir=tmp_path_factory.mktemp("padded"), **options))


@pytest.mark.parametrize("images", [[0], [-1], [-1, 0], [-1, -1], [-1, 0, 1, -1, 2], [-1] * 5], ids=str)
def test_batches_with_blank_images_equal_single_images(exported, padded, photos, images):
    batch = planes([*photos, np.full((9, 9, 3), 90, np.uint8)])[images]
    together = run_onnx(exported / "model_nms.onnx", batch)
    assert list(together) == ["detections", "batch_index"]
    assert together["detections"].shape == (len(together["batch_index"]), 6)
    fixed = run_onnx(padded / "model_nms_padded.onnx", batch)
    assert fixed["detections"].shape == (len(batch), 3, 6)
    for number, image in enumerate(images):
        alone = run_onnx(exported / "model_nms.onnx", batch[number : number + 1])["detections"]
        assert (len(alone) == 0) == (image < 0)
        np.testing.assert_allclose(together["detections"][together["batch_index"] == number], alone, atol=1e-3)
        best = alone[np.argsort(-alone[:, 4])[:3]]
        assert fixed["counts"][number] == len(best)
        np.testing.assert_allclose(fixed["detections"][number], np.pad(best, [(0, 3 - len(best)), (0, 0)]), atol=1e-3)


def test_the_onnx_file_is_channels_first_and_knows_its_classes(exported):
    model = onnx.load(exported / "model.onnx")
    assert [side.dim_value or side.dim_param for side in model.graph.input[0].type.tensor_type.shape.dim] == [
        "batch",
        3,
        128,
        160,
    ]
    assert {entry.key: entry.value for entry in model.metadata_props}[
        "names"
    ] == '["circle", "square", "star", "triangle"]'
    assert [node.op_type for node in model.graph.node].count("Transpose") == 3  # One for each head.


@pytest.mark.parametrize("opset", [11, 13, 21])
def test_a_fixed_batch_in_float16_at_any_opset(trained, photos, tmp_path, opset):
    options = {"formats": "onnx", "precision": "float16", "batch_size": 2, "padded": True, "opset": opset}
    folder = export_model(FreezeSettings(model=trained[0], output_dir=tmp_path, **options))
    model = onnx.shape_inference.infer_shapes(onnx.load(path := folder / "model_float16_nms_padded.onnx"))
    assert model.opset_import[0].version == opset
    assert [[side.dim_value for side in each.type.tensor_type.shape.dim] for each in model.graph.output] == [
        [2, 300, 6],
        [2],
    ]
    assert path.stat().st_size < 0.6 * (trained[0] / "binaries/model-400.weights").stat().st_size
    assert_same_detections(yolo.load(path).detect(photos, 0.5), yolo.load(trained[0]).detect(photos, 0.5), 0.01)


def test_opencvs_detection_model_reads_the_form_made_for_it(exported, photos):
    model = cv2.dnn.DetectionModel(str(exported / "model_opencv.pb"))
    model.setInputParams(1 / 255, (160, 128))
    labels, scores, boxes_xywh = model.detect(photos[0], 0.25)
    (expected,), order = yolo.load(exported).detect(photos[0]), np.argsort(-scores)
    assert labels[order].tolist() == expected.labels.tolist() != []
    np.testing.assert_allclose(boxes_xywh[order, :2], expected.boxes[:, :2], atol=1.01)


def test_tflite_has_built_in_ops_a_free_batch_and_its_labels(exported, photos):
    for name in ("model.tflite", "model_nms.tflite"):
        model = schema.ModelT.InitFromPackedBuf((exported / name).read_bytes())
        assert not any(code.customCode for code in model.operatorCodes)
        assert zipfile.ZipFile(exported / name).read("labels.txt") == (exported / "model.names").read_bytes()
    batch = planes(photos[:3])
    outputs = Interpreter(str(exported / "model.tflite")).get_signature_runner()(input=batch.transpose(0, 2, 3, 1))
    np.testing.assert_allclose(outputs["scores"], run_onnx(exported / "model.onnx", batch)["scores"], atol=1e-4)


@pytest.mark.slow
def test_tflite_in_float16_padded_and_with_a_fixed_batch(trained, photos, tmp_path):
    options = {"formats": "tflite", "precision": "float16", "batch_size": 2, "padded": True}
    path = (
        export_model(FreezeSettings(model=trained[0], output_dir=tmp_path, **options))
        / "model_float16_nms_padded.tflite"
    )
    assert [each["shape_signature"].tolist() for each in Interpreter(str(path)).get_output_details()] == [
        [2, 300, 6],
        [2],
    ]
    assert_same_detections(yolo.load(path).detect(photos, 0.5), yolo.load(trained[0]).detect(photos, 0.5), 0.01)


def encoded(pixels, kind, orientation=1, endian="<"):
    file, exif = io.BytesIO(), Image.Exif()
    exif.endian, exif[271], exif[274] = endian, "camera", orientation
    Image.fromarray(pixels).save(file, kind, **({"exif": exif} if orientation > 1 else {}))
    return file.getvalue()


@pytest.mark.parametrize("letterbox", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_saved_model_takes_files_of_any_size_and_turn(exported, photos, tmp_path, letterbox):
    folder = exported
    if letterbox:
        (tmp_path / "a.cfg").write_text((exported / "model.cfg").read_text().replace("[net]", "[net]\nletter_box=1"))
        options = {"weights": exported / "model.weights", "formats": "darknet,saved_model", "padded": True}
        folder = export_model(FreezeSettings(model=tmp_path / "a.cfg", output_dir=tmp_path / "out", **options))
    files = [encoded(photos[1], "PNG"), encoded(photos[3], "BMP"), encoded(np.full((5, 700), 90, np.uint8), "JPEG")]
    files += [encoded(photos[2], "JPEG", turn, "<>"[turn % 2]) for turn in range(1, 9)]
    model = tf.saved_model.load(str(folder / "saved_model"))
    outputs = as_rows(
        {name: x.numpy() for name, x in model.signatures["serving_default"](input=tf.constant(files)).items()}
    )
    images = [ImageOps.exif_transpose(Image.open(io.BytesIO(file))) for file in files]
    expected = yolo.load(folder / "model.cfg").detect(images)
    assert sum(map(len, expected)) > 10
    for number, (image, found) in enumerate(zip(images, expected, strict=True)):
        rows = outputs["detections"][outputs["batch_index"] == number]
        for box, score, label in zip(found.boxes, found.scores, found.labels, strict=True):
            errors = np.abs(rows[:, :4].clip(0, image.size * 2) - box).max(axis=1)
            assert score < 0.35 or ((errors < 1) & (rows[:, 5] == label) & (np.abs(rows[:, 4] - score) < 0.03)).any()


def test_core_ml_is_written_and_called_unchecked(tmp_path, caplog):
    caplog.set_level("INFO", "yolo")
    options = {"formats": "coreml", "precision": "float16", "output_dir": tmp_path / "out"}
    package = export_model(FreezeSettings(model=write_model("v4", tmp_path), **options)) / "model_float16.mlpackage"
    description = coremltools.utils.load_spec(str(package)).description
    assert description.input[0].type.imageType.width == 96
    assert {each.name: list(each.type.multiArrayType.shape) for each in description.output} == {
        "boxes": [1, 192, 4],
        "scores": [1, 192, 3],
    }
    assert read_json(tmp_path / "out/model.json")["files"][package.name]["max_difference"] is None
    assert "its numbers have not been checked" in caplog.text
    with pytest.raises(yolo.YoloError, match="cannot run Core ML"):
        yolo.load(package)


WITHOUT_TENSORFLOW = """
import sys, yolo
for model in sys.argv[2:]:
    assert len(yolo.load(model).detect(sys.argv[1])[0])
assert "tensorflow" not in sys.modules
"""


def test_onnx_tflite_and_a_run_need_no_tensorflow_and_no_model_json(trained, exported, shapes_folder, tmp_path):
    for name in ("model.onnx", "model_nms.onnx", "model.tflite", "model_nms.tflite"):
        (tmp_path / f"my_{name}").write_bytes((exported / name).read_bytes())
    arguments = [shapes_folder / "JPEGImages/val/val_0001.jpg", trained[0], *tmp_path.iterdir()]
    result = subprocess.run([sys.executable, "-c", WITHOUT_TENSORFLOW, *arguments], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


IN_OPENCV_5 = """
import sys, cv2, numpy as np
assert cv2.__version__.startswith("5.")
for folder in sys.argv[1:]:
    net, expected = cv2.dnn.readNetFromONNX(f"{folder}/model.onnx"), np.load(f"{folder}/expected.npz")
    net.setInput(expected["batch"])
    for name, output in zip(["boxes", "scores"], net.forward(["boxes", "scores"])):
        np.testing.assert_allclose(output, expected[name], 1e-3, 1e-4, err_msg=folder)
"""


@pytest.mark.slow
def test_opencv_5_runs_the_onnx_files(tmp_path):
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        f"--target={tmp_path}",
        "opencv-python-headless>=5,<6",
    ]
    if subprocess.run(install, capture_output=True).returncode:
        pytest.skip("OpenCV 5 cannot be installed here")
    for kind in CFGS:
        (folder := tmp_path / kind).mkdir()
        detector = yolo.load(cfg := write_model(kind, folder), engine="tensorflow")
        export_model(FreezeSettings(model=cfg, formats="onnx", output_dir=folder / "out"))
        batch = np.random.default_rng(0).random((2, *detector.image_size[::-1], 3), np.float32)
        np.savez(folder / "out/expected.npz", batch=batch.transpose(0, 3, 1, 2).copy(), **detector.engine(batch))
    subprocess.run([sys.executable, "-c", IN_OPENCV_5, *(f"{kind}/out" for kind in CFGS)], cwd=tmp_path, check=True)
