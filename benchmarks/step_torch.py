"""A Darknet network's training step in PyTorch. This runs in the peers' environment."""

from collections.abc import Iterator
from typing import Any

import torch

from benchmarks.measure import images_per_second, serve
from benchmarks.torch_network import TorchNetwork


def measure(
    layers: list[dict[str, Any]], size: int, batch_size: int, seconds: float, channels_last: bool
) -> dict[str, Any]:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    network = TorchNetwork(layers).to(memory_format=layout)
    optimizer = torch.optim.SGD(network.parameters(), 1e-4, 0.937, nesterov=True)
    images = torch.rand(batch_size, 3, size, size).contiguous(memory_format=layout)

    def steps() -> Iterator[float]:
        while True:
            loss = network(images)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            yield loss.item()

    name = f"PyTorch {torch.__version__}{', channels_last' if channels_last else ''}"
    return {"value": images_per_second(steps(), batch_size, seconds), "name": name}


if __name__ == "__main__":
    serve(measure)
