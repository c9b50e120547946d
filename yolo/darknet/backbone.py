"""ImageNet weights for a MobileNetV4 backbone, from one of timm's safetensors files."""

import re
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from yolo.config.settings import BACKBONE_NETWORK
from yolo.config.values import HUB_PREFIX
from yolo.darknet.layers import Convolution
from yolo.darknet.network import Network
from yolo.darknet.weights import Arrays, require_possible
from yolo.support.errors import YoloError
from yolo.support.files import require_file

BACKBONE = f"{HUB_PREFIX}timm/mobilenetv4_conv_small.e2400_r224_in1k"
# What the backbone expects to have been taken from, and divided into, RGB in 0..1.
IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)
_STATISTICS = {"bias": "bias", "scale": "weight", "mean": "running_mean", "variance": "running_var"}
_BLOCK_PARTS = ("", "dw_start.", "pw_exp.", "dw_mid.", "pw_proj.")  # In the order in which a block runs them.
_STAGES = 4  # The fifth only widens the features for the classifier.


def is_backbone(weights: Path | str) -> bool:
    return str(weights).startswith(HUB_PREFIX) or str(weights).endswith(".safetensors")


def read_backbone(path: Path, network: Network) -> Arrays:
    """The arrays of the network's leading convolutions, for pixels in 0..1."""
    try:
        tensors = load_file(require_file(path, "a .safetensors file"))
    except (SafetensorError, TypeError) as error:
        raise YoloError(f"{path}: cannot read this as safetensors ({error}). Download it again.") from None
    blocks = {(int(at[1]), int(at[2])) for name in tensors if (at := re.match(r"blocks\.(\d+)\.(\d+)\.", name))}
    names = [("conv_stem", "bn1")] + [
        (f"{prefix}conv", prefix + ("bn" if part else "bn1"))
        for stage, block in sorted(blocks)
        for part in _BLOCK_PARTS
        if stage < _STAGES and f"{(prefix := f'blocks.{stage}.{block}.{part}')}conv.weight" in tensors
    ]
    needed = {f"{norm}.{key}" for _, norm in names for key in _STATISTICS.values()} | {"conv_stem.weight"}
    if len(names) == 1 or not needed <= tensors.keys():
        raise YoloError(f"{path}: this is not a MobileNetV4 from timm. Use {BACKBONE}.")

    arrays: Arrays = {}
    convolutions = (layer for layer in network.layers if isinstance(layer, Convolution))
    for convolution, norm in names:
        found = {role: tensors[f"{norm}.{key}"] for role, key in _STATISTICS.items()}
        found["kernel"] = np.moveaxis(tensors[f"{convolution}.weight"], (0, 1), (-1, -2))
        layer = next(convolutions, network.layers[-1])
        if layer.array_shapes() != {role: array.shape for role, array in found.items()}:
            raise layer.section.error(
                f"layer {layer.index} does not have the shape of {convolution} in {path}. "
                f"The small MobileNetV4 goes with --model={BACKBONE_NETWORK}."
            )
        if not arrays:
            found["kernel"] = found["kernel"] / IMAGENET_DEVIATION[:, None]
            found["mean"] = found["mean"] + np.einsum("yxcf,c->f", found["kernel"], IMAGENET_MEAN)
        arrays |= {f"{layer.name}/{role}": np.ascontiguousarray(array, np.float32) for role, array in found.items()}
    require_possible(arrays, path, network)
    return arrays
