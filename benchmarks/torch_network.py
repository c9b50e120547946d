"""A Darknet network in PyTorch, with a stand-in loss. This runs in the peers' environment."""

from typing import Any

import torch
from torch import nn


def _module(layer: dict[str, Any]) -> Any:
    match layer["kind"]:
        case "Convolution":
            filters, is_normed = layer["shape"][2], layer["batch_normalize"]
            window = layer["size"], layer["stride"], layer["padding"], layer["dilation"], layer["groups"]
            activations = {"leaky": nn.LeakyReLU(0.1, True), "swish": nn.SiLU(True), "mish": nn.Mish(True)}
            activation = (activations | {"linear": nn.Identity(), "logistic": nn.Sigmoid()})[layer["activation"]]
            convolution = nn.Conv2d(layer["input_channels"], filters, *window, bias=not is_normed)
            return nn.Sequential(convolution, *([nn.BatchNorm2d(filters)] if is_normed else []), activation)
        case "Pool" if layer["size"] == 2 and layer["stride"] == 1:
            return nn.Sequential(nn.ReplicationPad2d((0, 1, 0, 1)), nn.MaxPool2d(2, 1))
        case "Pool":
            return nn.MaxPool2d(layer["size"], layer["stride"], layer["padding"] // 2)
        case "Upsample":
            return nn.Upsample(scale_factor=layer["stride"])
        case "Dropout":
            return nn.Dropout(layer["probability"])
    assert layer["kind"] in ("Route", "Shortcut", "Yolo"), layer["kind"]
    return nn.Identity()


class TorchNetwork(nn.Module):
    """Takes what `step.describe_layers` gives. Frozen batch norm is folded away, as it is in our step."""

    def __init__(self, layers: list[dict[str, Any]], frozen_layers: int = 0, freeze_batch_norm: bool = False) -> None:
        super().__init__()
        folded = len(layers) if freeze_batch_norm else frozen_layers
        self.described = [layer | {"batch_normalize": False} for layer in layers[:folded]] + layers[folded:]
        self.layers = nn.ModuleList(map(_module, self.described))
        self.layers[:frozen_layers].requires_grad_(False)

    def forward(self, images: Any) -> Any:
        """The loss for images of [B, 3, H, W]."""
        outputs = {-1: images}
        for layer, apply in zip(self.described, self.layers, strict=True):
            parts = [outputs[index] for index in layer["inputs"]]
            if layer["kind"] == "Route" and layer["groups"] > 1:
                parts = [part.chunk(layer["groups"], 1)[layer["group_id"]] for part in parts]
            joins = layer["kind"] == "Route" and len(parts) > 1
            outputs[layer["index"]] = apply(torch.cat(parts, 1) if joins else sum(parts[1:], parts[0]))
        heads = [outputs[layer["index"]] for layer in self.described if layer["kind"] == "Yolo"]
        return torch.stack([head.square().mean() for head in heads]).sum()
