"""A Darknet network's training step in PyTorch. This runs in the peers' environment."""

from collections.abc import Iterator
from typing import Any

from benchmarks.measure import images_per_second, serve


def measure(
    layers: list[dict[str, Any]], size: int, batch_size: int, seconds: float, channels_last: bool
) -> dict[str, Any]:
    import torch
    from torch import nn

    def module(layer: dict[str, Any]) -> Any:
        match layer["kind"]:
            case "Convolution":
                filters, is_normed = layer["shape"][2], layer["batch_normalize"]
                window = layer["size"], layer["stride"], layer["padding"], layer["dilation"], layer["groups"]
                activations = {"leaky": nn.LeakyReLU(0.1, True), "swish": nn.SiLU(True), "mish": nn.Mish(True)}
                activation = (activations | {"linear": nn.Identity(), "logistic": nn.Sigmoid()})[layer["activation"]]
                convolution = nn.Conv2d(layer["input_channels"], filters, *window, bias=not is_normed)
                return nn.Sequential(convolution, *[nn.BatchNorm2d(filters)] * is_normed, activation)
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

    layout = torch.channels_last if channels_last else torch.contiguous_format
    modules = nn.ModuleList(map(module, layers)).to(memory_format=layout)
    optimizer = torch.optim.SGD(modules.parameters(), 1e-4, 0.937, nesterov=True)
    images = torch.rand(batch_size, 3, size, size).contiguous(memory_format=layout)

    def steps() -> Iterator[float]:
        while True:
            outputs = {-1: images}
            for layer, apply in zip(layers, modules, strict=True):
                parts = [outputs[index] for index in layer["inputs"]]
                if layer["kind"] == "Route" and layer["groups"] > 1:
                    parts = [part.chunk(layer["groups"], 1)[layer["group_id"]] for part in parts]
                joins = layer["kind"] == "Route" and len(parts) > 1
                outputs[layer["index"]] = apply(torch.cat(parts, 1) if joins else sum(parts[1:], parts[0]))
            loss = torch.stack(
                [outputs[each["index"]].square().mean() for each in layers if each["kind"] == "Yolo"]
            ).sum()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            yield loss.item()

    name = f"PyTorch {torch.__version__}{', channels_last' * channels_last}"
    return {"value": images_per_second(steps(), batch_size, seconds), "name": name}


if __name__ == "__main__":
    serve(measure)
