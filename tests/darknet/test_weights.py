import struct
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import TINY_CFG, network_from
from yolo.darknet.network import read_network
from yolo.darknet.weights import read_weights, write_weights
from yolo.errors import YoloError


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
        (lambda data: data + bytes(6), "larger network"),
        (lambda data: data + bytes(4 * 2 * 17), "would fit with classes=3, not 2"),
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
