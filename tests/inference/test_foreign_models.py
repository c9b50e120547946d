"""Caffe, TensorFlow and Darknet detectors in the OpenCV engine."""

import re
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

import yolo
from tests.export.test_formats import assert_same_detections
from tests.helpers import read_json, run_command
from yolo.config.settings import EvaluateSettings
from yolo.inference.evaluation import evaluate_model
from yolo.support.protos import message_class

# An SSD with one prior on each quarter of the image. Its classes are the background, red and blue.
PROTOTXT = """
input: "data"
input_shape { dim: 1 dim: 3 dim: 32 dim: 32 }
layer { name: "mean" type: "Pooling" bottom: "data" top: "mean" pooling_param { pool: AVE kernel_size: 16 stride: 16 } }
layer { name: "loc" type: "Convolution" bottom: "mean" top: "loc" convolution_param { num_output: 4 kernel_size: 1 } }
layer { name: "conf" type: "Convolution" bottom: "mean" top: "conf" convolution_param { num_output: 3 kernel_size: 1 } }
layer { name: "soft" type: "Softmax" bottom: "conf" top: "soft" }
layer { name: "l1" type: "Permute" bottom: "loc" top: "l1" permute_param { order: 0 order: 2 order: 3 order: 1 } }
layer { name: "c1" type: "Permute" bottom: "soft" top: "c1" permute_param { order: 0 order: 2 order: 3 order: 1 } }
layer { name: "l2" type: "Flatten" bottom: "l1" top: "l2" }
layer { name: "c2" type: "Flatten" bottom: "c1" top: "c2" }
layer { name: "priors" type: "PriorBox" bottom: "mean" bottom: "data" top: "priors"
  prior_box_param { min_size: 12 variance: 0.1 flip: false clip: false } }
layer { name: "out" type: "DetectionOutput" bottom: "l2" bottom: "c2" bottom: "priors" top: "out"
  detection_output_param { num_classes: 3 share_location: true background_label_id: 0 code_type: CENTER_SIZE
    nms_param { nms_threshold: 0.45 top_k: 100 } keep_top_k: 100 confidence_threshold: 0.3 } }
"""
CAFFE_PROTO = """
message_type { name: "Shape" field { name: "dim" number: 1 label: LABEL_REPEATED type: TYPE_INT64 } }
message_type { name: "Blob" field { name: "data" number: 5 label: LABEL_REPEATED type: TYPE_FLOAT }
  field { name: "shape" number: 7 type_name: "Shape" } }
message_type { name: "Layer" field { name: "name" number: 1 type: TYPE_STRING }
  field { name: "blobs" number: 7 label: LABEL_REPEATED type_name: "Blob" } }
message_type { name: "Net" field { name: "layer" number: 100 label: LABEL_REPEATED type_name: "Layer" } }
"""
BLOB = {"scale": 1 / 127.5, "mean": 127.5}


def write_caffe(folder):
    net = message_class(CAFFE_PROTO, "Net")()
    conf = np.reshape([[0, 0, 0], [-1, 0, 1], [1, 0, -1]], (3, 3, 1, 1))  # On blue, green and red.
    for name, arrays in {"loc": [np.zeros((4, 3, 1, 1)), np.zeros(4)], "conf": [conf, np.array([1, 0, 0])]}.items():
        net.layer.add(name=name, blobs=[{"data": each.ravel(), "shape": {"dim": each.shape}} for each in arrays])
    (folder / "ssd.caffemodel").write_bytes(net.SerializeToString())
    (folder / "ssd.prototxt").write_text(PROTOTXT)


@pytest.fixture
def caffe(tmp_path):
    write_caffe(tmp_path)
    (tmp_path / "names.txt").write_text("red\nblue\n")
    return {"model": tmp_path / "ssd.prototxt", "labels": tmp_path / "names.txt", "image_size": (32, 32)}


def quarters():
    image = np.full((160, 320, 3), 128, np.uint8)
    image[:80, :160], image[80:, 160:] = (255, 0, 0), (0, 0, 230)
    return image


def test_a_caffe_detector_gives_the_expected_rows(caffe, tmp_path):
    Image.fromarray(quarters()).save(tmp_path / "a.png")
    flags = [
        "--model=ssd.prototxt",
        "--labels=names.txt",
        "--image_size=32",
        "--blob.scale=1/127.5",
        "--blob.mean=127.5",
    ]
    result = run_command("detect", *flags, "--source=a.png", "--profile", cwd=tmp_path)
    red, blue = read_json(tmp_path / "results/detections.json")[0]["detections"]
    assert (red["name"], red["box"], blue["name"], blue["box"]) == (
        "red",
        [20, 10, 140, 70],
        "blue",
        [180, 90, 300, 150],
    )
    assert red["score"] == pytest.approx(np.exp(2) / (np.exp(2) + np.exp(1) + np.exp(-2)), abs=1e-4)
    assert re.search(r"conf +Convolution +[\d.]+ +[\d.]+%", result.stdout)
    assert "score floor of 0.3" in result.stderr


@pytest.mark.parametrize("swap_rb", [False, True])
@pytest.mark.parametrize("crop", [False, True])
def test_the_blob_settings_are_blobfromimages(caffe, swap_rb, crop):
    image, mean = quarters()[:, 40:], (100, 120, 150)
    net = cv2.dnn.readNetFromCaffe(str(caffe["model"]), str(caffe["model"].with_suffix(".caffemodel")))
    net.setInput(cv2.dnn.blobFromImage(image[..., ::-1].copy(), 0.01, (32, 32), mean, swap_rb, crop))
    rows = np.array(sorted(net.forward()[0, 0].tolist(), key=lambda row: -row[2]))
    rows = rows[rows[:, 2] > 0]
    (found,) = yolo.load(**caffe, blob={"scale": 0.01, "mean": mean, "swap_rb": swap_rb, "crop": crop}).detect(image)
    assert found.labels.tolist() == rows[:, 1].tolist() != []
    np.testing.assert_allclose(found.scores, rows[:, 2], atol=1e-4)
    scale, shift = ((160, 160), (60, 0)) if crop else ((280, 160), (0, 0))
    np.testing.assert_allclose(found.boxes, rows[:, 3:] * (scale * 2) + shift * 2, atol=0.01)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"blob": None}, "--blob.scale"),
        ({"image_size": None}, "--image_size"),
        ({"engine": "tensorflow"}, "in OpenCV only"),
        ({"weights": "gone.caffemodel"}, "gone.caffemodel: no such file"),
        ({"blob": {"mean": (1, 2)}}, "one number, or three"),
        ({"blob": {"swapRB": True}}, "blob.swapRB. .*swap_rb"),
    ],
)
def test_what_a_foreign_model_lacks_is_named(caffe, change, message):
    with pytest.raises(yolo.YoloError, match=message):
        yolo.load(**caffe | {"blob": BLOB} | change)


def test_a_foreign_graph_and_darknet_files_score_on_the_records(exported, shapes_records, tmp_path):
    def score(**settings):
        return evaluate_model(EvaluateSettings(data=shapes_records, **settings))

    graph = shutil.copy(exported / "model_opencv.pb", tmp_path / "old.pb")
    blob = {"scale": "1/255", "swap_rb": True}
    foreign = score(model=graph, labels=exported / "model.names", image_size="160x128", blob=blob)
    darknet, ours = (
        score(model=exported, engine="opencv", score_threshold=0.25),
        score(model=exported, score_threshold=0.25),
    )
    assert foreign["ap50"] == pytest.approx(ours["ap50"], abs=1e-3) == darknet["ap50"]
    assert darknet["score_floor"] == 0.2


def test_real_darknet_weights_detect_the_same_in_each_engine(shared, fastest):
    photos = sorted(shared.glob("darknet/pretrained/*.jpg"))
    expected = yolo.load(**fastest, engine="tensorflow").detect(photos)
    for engine in ("opencv", "onnxruntime"):
        assert_same_detections(yolo.load(**fastest, engine=engine).detect(photos), expected, 1e-3)
