"""Batch norm folded into the weights before it."""

from collections.abc import Iterator, Mapping
from typing import Any

from yolo.darknet.layers import BATCH_NORM_EPSILON
from yolo.darknet.network import Network
from yolo.model.ops import Parameters


class Folded(Mapping[str, Any]):
    """The weights and bias of all or the first layers, by name, from arrays or tensors.

    A layer is folded when it is asked for, so that a caller who copies them never holds them all twice.
    """

    def __init__(self, network: Network, parameters: Parameters, layers: int | None = None) -> None:
        self._layers, self._parameters = {layer.name: layer for layer in network.layers[:layers]}, parameters
        self._latest: tuple[str, dict[str, Any]] = "", {}

    def __getitem__(self, name: str) -> Any:
        owner, _, role = name.partition("/")
        return self._fold(owner)[role]

    def __iter__(self) -> Iterator[str]:
        return (f"{owner}/{role}" for owner in self._layers for role in self._fold(owner))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _fold(self, owner: str) -> dict[str, Any]:
        if self._latest[0] != owner:
            own = {role: self._parameters[f"{owner}/{role}"] for role in self._layers[owner].array_shapes()}
            if "scale" in own:
                gain = own.pop("scale") / (own.pop("variance") + BATCH_NORM_EPSILON) ** 0.5
                own["bias"] = own["bias"] - own.pop("mean") * gain
                if "kernel" in own:
                    own["kernel"] = own["kernel"] * gain
                elif "matrix" in own:
                    own["matrix"] = own["matrix"] * gain[:, None]
                else:
                    own["gain"] = gain
            self._latest = owner, own
        return self._latest[1]
