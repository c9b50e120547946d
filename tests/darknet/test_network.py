import random
from dataclasses import replace

import pytest

from tests.helpers import ROOT, TINY_CFG, network_from, run_command
from yolo.darknet.network import read_network
from yolo.darknet.training_keys import LossKeys
from yolo.support.errors import YoloError


@pytest.mark.parametrize(
    ("path", "floats"),
    [
        ("cfg/yolov3-tiny.cfg", 8_858_734),
        ("cfg/yolov4-tiny.cfg", 6_062_814),
        ("cfg/yolov7-tiny.cfg", 6_241_885),
        ("pretrained/yolo-fastest-1.1.cfg", 346_062),
    ],
)
def test_stock_cfgs_load_quietly_and_survive_writing(shared, tmp_path, caplog, path, floats):
    network = read_network(shared / "darknet" / path)
    assert network.floats == floats
    assert network_from(network.to_cfg(), tmp_path).to_cfg() == network.to_cfg()
    assert not caplog.records


def test_a_cfg_as_people_save_it_is_the_same_network(tmp_path):
    messy = TINY_CFG.replace("filters=8", "\tfilters = 8  # few, for speed").replace(
        "[maxpool]", "; note\n[max] # pool"
    )
    messy = messy.replace("24,20", "24,20,")
    (tmp_path / "messy.cfg").write_bytes(b"\xef\xbb\xbf" + messy.replace("\n", "\r\n").encode())
    assert read_network(tmp_path / "messy.cfg").to_cfg() == network_from(TINY_CFG, tmp_path).to_cfg()


def test_unknown_and_repeated_keys_warn_and_the_first_counts(tmp_path, caplog):
    network = network_from(TINY_CFG.replace("filters=8", "filters=8\nfilters=9\nstopbackwrd=1"), tmp_path)
    assert network.layers[0].shape.channels == 8
    assert "net.cfg:8: filters is repeated" in caplog.text
    assert (
        "net.cfg:9: [convolutional] has no key stopbackwrd, so it is ignored. Did you mean stopbackward?" in caplog.text
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("filters=8", "filters=eight", r":7: filters=eight: this should be a number"),
        ("filters=8", "filters 8", r":7: cannot read 'filters 8'"),
        ("filters=8", "filters=0", r":7: .* at least 1"),
        ("filters=8", "filters=8\ngroups=2", r":8: groups=2: this must divide"),
        ("filters=8", "filters=8\nxnor=1", r":8: xnor=1: this key is not supported"),
        ("[maxpool]", "[maxpol]", r":13: .* Did you mean \[maxpool\]"),
        ("[maxpool]", "[crnn]", r":13: \[crnn\]: recurrent networks"),
        ("[maxpool]", "[conv-select]", r":13: \[conv-select\]: darkflow's surgery"),
        ("[maxpool]", "[route]\nlayers=5", r":14: layers=5: layer 1 cannot read layer 5"),
        ("activation=leaky", "activation=leeky", r":11: .* Did you mean leaky"),
        ("activation=leaky", "activation=leaky # x", r":11: .* line of its own"),
        ("classes=2", "classes=3", r":30: .* need filters=16"),
        ("mask=0,1", "mask=1,2", r":31: mask=1,2: .* numbered 0 to 1"),
        ("num=2", "num=3", r":32: anchors=.* needs 3 pairs"),
        ("width=64", "width=100000", r":2: .* limit is 8192"),
        ("[net]", "", r":2: .* Expected \[net\]"),
    ],
)
def test_a_bad_line_is_named(tmp_path, old, new, message):
    with pytest.raises(YoloError, match=f"net.cfg{message}"):
        network_from(TINY_CFG.replace(old, new, 1), tmp_path)


def test_heads_are_sized_for_the_classes_asked_for(tmp_path):
    (tmp_path / "net.cfg").write_text(TINY_CFG.replace("classes=2", "classes=9"))
    network = read_network(tmp_path / "net.cfg", classes=5)
    assert (network.classes, network.heads[0].shape) == (5, (6, 8, 20))


def test_damaged_cfgs_give_a_network_or_a_message(tmp_path):
    draw, outcomes = random.Random(0), set()
    words = ["", "0", "-1", "1e99", "nan", "3,", "[route]", "[yolo]", "layers=-1", "[shortcut]", "from=0", "=", "7"]
    for _ in range(500):
        lines = TINY_CFG.split("\n")
        for number in draw.sample(range(len(lines)), 2):
            lines[number] = draw.choice(["", lines[number].partition("=")[0] + "="]) + draw.choice(words)
        try:
            outcomes.add(all(min(layer.shape) > 0 for layer in network_from("\n".join(lines), tmp_path).layers))
        except YoloError as error:
            outcomes.add("named" if "net.cfg" in str(error) else str(error))
    assert outcomes == {True, "named"}


def test_an_anchor_list_that_lacks_a_comma_is_read_as_darknet_reads_it(tmp_path, caplog):
    assert network_from(TINY_CFG.replace("8,8, 24", "8,8 24"), tmp_path).anchors_wh == [(8, 824), (20, 0.5)]
    assert "net.cfg:32: the anchors do not pair up" in caplog.text


PUBLISHED_FLOATS = {
    "yolo-3c": 6_951_629,
    "yolo-tiny": 45_089_374,
    "yolo-small": 93_970_430,
    "yolo-full": 271_703_550,
    "yolov2-tiny": 11_237_145,
    "yolov2-tiny-voc": 15_867_885,
    "yolov3-tiny": 8_858_734,
    "yolov4-tiny": 6_062_814,
}


@pytest.mark.parametrize("name", PUBLISHED_FLOATS)
def test_shipped_networks_fit_the_published_weights(name, caplog):
    assert read_network(ROOT / f"configs/{name}.cfg").floats == PUBLISHED_FLOATS[name]
    assert not caplog.records


@pytest.mark.parametrize("name", ["yolov2-tiny-voc", "yolov3-tiny", "yolov4-tiny"])
def test_shipped_networks_compute_what_the_stock_ones_do(shared, name):
    ours, stock = (read_network(folder / f"{name}.cfg") for folder in (ROOT / "configs", shared / "darknet/cfg"))
    assert [replace(layer, section=None) for layer in ours.layers] == [
        replace(layer, section=None) for layer in stock.layers
    ]
    assert [LossKeys.read(head) for head in ours.heads] == [LossKeys.read(head) for head in stock.heads]


def test_a_short_cfg_implies_its_input_and_head(tmp_path):
    network = read_network(ROOT / "configs/yolo-3c.cfg")
    head, crop, pool = network.heads[0], network.layers[0], network.layers[2]
    assert (network.size_wh, crop.rescales, pool.padding) == ((448, 448), True, 0)
    assert (head.side, head.boxes_per_cell, head.has_root_sizes, head.shape.channels) == (11, 2, True, 1573)
    assert network_from(network.to_cfg(), tmp_path).to_cfg() == network.to_cfg()
    assert network.with_size((224, 256)).layers[0].shape == (256, 224, 3)
    with pytest.raises(YoloError, match=r"begins with a \[net\]"):
        network_from(TINY_CFG.partition("\n\n")[2], tmp_path)


def test_the_summary_counts_as_darknet_does():
    lines = run_command("summary", "--model=yolov3-tiny").stdout.splitlines()
    assert lines[1].split() == ["0", "convolutional", "3x3/1", "leaky", "416x416x16", "496", "149.5"]
    assert "24 layers, 8,858,734 parameters (35.4 MB), 5.565 GFLOPs" in lines[-1]
