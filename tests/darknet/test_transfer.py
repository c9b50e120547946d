import struct

import numpy as np
import pytest

from tests.helpers import HEAD_KINDS, TINY_CFG, network_from, run_command, small_cfg
from yolo.darknet.fresh import fresh_weights
from yolo.darknet.network import read_body, read_network
from yolo.darknet.transfer import fine_tune, read_source, take_leading
from yolo.darknet.weights import read_weights, write_weights
from yolo.inference.tensorflow_engines import NetworkEngine
from yolo.support.errors import YoloError


def write_random(path, network):
    random = np.random.default_rng(1)
    arrays = fresh_weights(network, 1, normalised_gain=6)
    arrays |= {name: random.normal(0, 0.2, array.shape) for name, array in arrays.items() if name.endswith("/bias")}
    write_weights(path, network, arrays)
    return read_weights(path, network)


@pytest.mark.parametrize("head", HEAD_KINDS)
def test_classes_keep_their_scores_in_a_resized_head(tmp_path, head):
    old = network_from(small_cfg(head), tmp_path)
    arrays, new = write_random(tmp_path / "old.weights", old), old.with_classes(3)
    transfer = fine_tune(read_source(tmp_path / "old.weights", new), new, fresh_weights(new, 0), [3, None, 1])
    assert (transfer.resized, transfer.fresh) == ([new.heads[0].index - 1], [])

    batch = np.random.default_rng(0).random((2, *old.image), np.float32)
    before, after = NetworkEngine(old, arrays)(batch), NetworkEngine(new, transfer.arrays)(batch)
    np.testing.assert_allclose(after["boxes"], before["boxes"], atol=1e-5)
    kept, expected = after["scores"][..., [0, 2]], before["scores"][..., [3, 1]]
    if head == "region":  # A softmax keeps only their ratio.
        kept, expected = (scores / scores.sum(axis=2, keepdims=True) for scores in (kept, expected))
    np.testing.assert_allclose(kept, expected, atol=1e-5)


def test_at_another_size_a_connected_layer_starts_afresh(tmp_path):
    old = network_from(small_cfg("detection"), tmp_path)
    write_random(tmp_path / "old.weights", old)
    new = old.with_classes(2).with_size((64, 64))
    transfer = fine_tune(read_source(tmp_path / "old.weights", old), new, fresh_weights(new, 0), [None, None])
    assert transfer.describe() == "loaded: layers 0-7; fresh: layer 8"


def test_a_backbone_file_fills_the_leading_layers(tmp_path):
    network = network_from(TINY_CFG, tmp_path)
    data = struct.pack("<iiiQ", 0, 2, 0, 0) + np.full(4 * 8 + 8 * 27, 0.5, "<f4").tobytes()
    for name in ("net.conv.2", "net.conv.weights"):
        (tmp_path / name).write_bytes(data)
        transfer = fine_tune(read_source(tmp_path / name, network), network, fresh_weights(network, 0), [0, 1])
        assert transfer.describe() == "loaded: layer 0; fresh: layers 2-3"
        assert (transfer.arrays["layer_0/kernel"] == 0.5).all()
    for name, content in {"net.conv.3": data, "cut.weights": data + bytes(8)}.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(YoloError, match=r"It ends at layer 2 .* cut off"):
            read_source(tmp_path / name, network)


@pytest.mark.parametrize(
    ("old", "new", "loaded"),
    [
        ("width=64", "width=128", [0, 2, 3]),
        ("filters=16", "filters=24", [0]),
        ("size=2", "size=3", [0]),
        ("activation=leaky", "activation=mish", []),
    ],
)
def test_sharing_ends_at_the_first_layer_that_differs(tmp_path, old, new, loaded):
    first = network_from(TINY_CFG, tmp_path)
    write_random(tmp_path / "old.weights", first)
    second = network_from(TINY_CFG.replace(old, new, 1), tmp_path)
    assert take_leading(read_source(tmp_path / "old.weights", first), second, fresh_weights(second, 0)).loaded == loaded


def test_make_weights_takes_a_classifiers_leading_layers(tmp_path):
    body = TINY_CFG.partition("[convolutional]\nfilters=14")[0]
    (tmp_path / "classifier.cfg").write_text(
        body + "[convolutional]\nfilters=9\n[avgpool]\n[softmax]\n[cost]\ntype=sse"
    )
    old = write_random(tmp_path / "old.weights", read_body(tmp_path / "classifier.cfg"))
    (tmp_path / "net.cfg").write_text(TINY_CFG)
    flags = ["--from_model=classifier.cfg", "--from_weights=old.weights"]
    result = run_command("make_weights", *flags, "--model=net.cfg", "--output=new/a.weights", cwd=tmp_path)
    assert "(loaded: layers 0-2; fresh: layer 3)" in result.stdout
    new = read_weights(tmp_path / "new/a.weights", read_network(tmp_path / "net.cfg"))
    assert [name for name in new if not np.array_equal(new[name], old[name])] == ["layer_3/bias", "layer_3/kernel"]
    assert "all is fresh" in run_command("make_weights", *flags, "--model=yolo-3c", "--output=b", cwd=tmp_path).stdout
