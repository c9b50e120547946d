import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

from tests.helpers import ROOT, TINY_CFG, network_from
from yolo.darknet.backbone import BACKBONE, read_backbone
from yolo.darknet.network import read_network
from yolo.inference.tensorflow_engines import NetworkEngine
from yolo.support.errors import YoloError


def test_the_backbone_still_recognises_imagenet(shared, backbone, tmp_path):
    """With timm's own classifier on top, the cfg's backbone must name what is in real photos."""
    text = (ROOT / "configs/yolotf-mobilenet.cfg").read_text().partition("# Context")[0]
    network = network_from(text + "[yolo]\nanchors=1,1\nclasses=123", tmp_path).with_size((256, 256))
    photos = [Image.open(shared / f"darknet/pretrained/{name}.jpg").resize((256, 256)) for name in ("dog", "horses")]
    features = NetworkEngine(network, read_backbone(backbone, network))(np.divide(photos, 255, dtype=np.float32))
    tensors = load_file(backbone)

    def dense(x, convolution, norm):
        x = x @ tensors[f"{convolution}.weight"][:, :, 0, 0].T - tensors[f"{norm}.running_mean"]
        gain = tensors[f"{norm}.weight"] / np.sqrt(tensors[f"{norm}.running_var"] + 1e-5)
        return np.maximum(x * gain + tensors[f"{norm}.bias"], 0)

    pooled = dense(features["head_0"], "blocks.4.0.conv", "blocks.4.0.bn1").mean(axis=(1, 2))
    logits = dense(pooled, "conv_head", "norm_head") @ tensors["classifier.weight"].T + tensors["classifier.bias"]
    # timm itself ranks them so: two dogs and a bicycle, then three kinds of hoofed animal.
    assert np.argsort(-logits)[:, :3].tolist() == [[235, 248, 444], [348, 346, 349]]


def test_other_files_and_networks_are_refused(backbone, tmp_path):
    with pytest.raises(YoloError, match=r"net.cfg:5: .* conv_stem .* --model=yolotf-mobilenet.cfg"):
        read_backbone(backbone, network_from(TINY_CFG, tmp_path))
    network, path = read_network(ROOT / "configs/yolotf-mobilenet.cfg"), tmp_path / "a.safetensors"
    save_file({"conv1.weight": np.zeros(3)}, path)
    with pytest.raises(YoloError, match=f"not a MobileNetV4 from timm. Use {BACKBONE}"):
        read_backbone(path, network)
    path.write_bytes(backbone.read_bytes()[:100_000])
    with pytest.raises(YoloError, match="cannot read this as safetensors"):
        read_backbone(path, network)
