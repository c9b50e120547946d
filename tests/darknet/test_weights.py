import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import ROOT, TINY_CFG, network_from, user_environment
from yolo.darknet.fresh import fresh_weights
from yolo.darknet.network import read_network
from yolo.darknet.weights import read_weights, write_weights
from yolo.support.errors import YoloError


def test_real_weights_are_written_back_byte_for_byte(fastest, tmp_path):
    network, source = read_network(Path(fastest["model"])), Path(fastest["weights"])
    write_weights(tmp_path / "a.weights", network, read_weights(source, network), images_seen=77)
    assert (tmp_path / "a.weights").read_bytes() == struct.pack("<iiiQ", 0, 2, 5, 77) + source.read_bytes()[20:]


@pytest.mark.parametrize(
    "header", [struct.pack("<iiiQ", 0, 2, 0, 9), struct.pack("<4i", 0, 1, 0, 9), struct.pack("<3fi", 0.1, 0.9, 0.1, 9)]
)
def test_arrays_follow_any_header_in_darknets_order(tmp_path, header):
    network = network_from(TINY_CFG, tmp_path)
    (tmp_path / "a.weights").write_bytes(header + np.arange(network.floats, dtype="<f4").tobytes())
    arrays = read_weights(tmp_path / "a.weights", network)
    assert [arrays[f"layer_0/{role}"][0] for role in ("bias", "scale", "mean", "variance")] == [0, 8, 16, 24]
    assert arrays["layer_0/kernel"][1, 2, 0, 5] == 32 + 5 * 27 + 0 * 9 + 1 * 3 + 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:1500], "has 1,500 bytes, but .*net.cfg needs 6,828. It ends at layer 2"),
        (lambda data: data + bytes(6), "after layer 3 .* larger network"),
        (lambda data: data + bytes(4 * 2 * 17), "would fit with classes=3, not 2, so they first differ at layer 3"),
        (lambda data: data[: 20 + 4 * 248], "ends at layer 2 .* so it is a backbone"),
        (lambda data: b"PK\3\4" + data[:99], "PyTorch or Keras checkpoint"),
        (lambda data: b"", "has 0 bytes"),
        (lambda data: b"<!DOCTYPE html><html>", "web page"),
        (lambda data: data[:-4] + struct.pack("<f", np.nan), "layer_3/kernel holds impossible values"),
    ],
)
def test_a_file_that_does_not_fit_is_explained(tmp_path, change, message):
    network = network_from(TINY_CFG, tmp_path)
    (tmp_path / "a.weights").write_bytes(change(struct.pack("<iiiQ", 0, 2, 0, 0) + bytes(4 * network.floats)))
    with pytest.raises(YoloError, match=f"a.weights: .*{message}"):
        read_weights(tmp_path / "a.weights", network)


@pytest.mark.parametrize("name", ["model.ckpt-100", "model.ckpt-100.index", "yolo-500.data-00000-of-00001"])
def test_a_checkpoint_is_told_from_weights(tmp_path, name):
    with pytest.raises(YoloError, match=r"a TensorFlow checkpoint, .* binaries/"):
        read_weights(tmp_path / name, network_from(TINY_CFG, tmp_path))


def test_the_2016_ports_files_for_a_short_cfg_are_turned_from_bgr_once(tmp_path):
    network = read_network(ROOT / "configs/yolo-3c.cfg")
    (tmp_path / "old.weights").write_bytes(struct.pack("<4i", 1, 1, 1, 1) + np.arange(network.floats, dtype="<f4").data)
    arrays = read_weights(tmp_path / "old.weights", network)
    assert arrays["layer_1/kernel"][0, 0, :, 0].tolist() == [4 + 18, 4 + 9, 4]
    write_weights(tmp_path / "new.weights", network, arrays)
    for reader in (network, network_from(network.to_cfg(), tmp_path)):
        np.testing.assert_equal(read_weights(tmp_path / "new.weights", reader), arrays)


LOAD_AND_MEASURE = """
import resource, sys
from yolo.support.runtime import start_tensorflow
start_tensorflow()
import numpy, yolo, yolo.inference.loading, yolo.inference.onnx_engine
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
yolo.load(sys.argv[1], sys.argv[2], image_size=(64, 64), engine=sys.argv[3]).heads(numpy.zeros((1, 64, 64, 3)))
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["tensorflow", "onnxruntime"])
def test_a_large_file_loads_in_three_times_its_size(shared, tmp_path, engine):
    cfg, weights = shared / "darknet/cfg/yolov4.cfg", tmp_path / "a.weights"
    write_weights(weights, read_network(cfg), fresh_weights(read_network(cfg), 0))
    # A shell comes between, since a child starts with its parent's peak.
    command = ["sh", "-c", '"$@"; true', "sh", sys.executable, "-c", LOAD_AND_MEASURE, cfg, weights, engine]
    kilobytes = int(subprocess.run(command, capture_output=True, env=user_environment()).stdout)
    assert weights.stat().st_size < 1024 * kilobytes < 3 * weights.stat().st_size
