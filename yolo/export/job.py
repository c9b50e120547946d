"""What every format starts from, and what it offers."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from yolo.config.settings import EngineName, FreezeSettings
from yolo.model.folding import Folded
from yolo.runs.export_info import ModelInfo, Suppression
from yolo.runs.locate import DarknetModel

Tensors = dict[str, dict[str, Any]]  # For model.json: each one's shape and layout, by name.


class File(NamedTuple):
    name: str
    write: Callable[[Path, ModelInfo], None]  # With the NMS that the info names.
    engines: tuple[EngineName, ...]  # Its own, and then OpenCV if it is also meant for that.
    tensors: Tensors
    suppression: Suppression | None = None
    precision: str = "float32"
    companions: tuple[str, ...] = ()  # What `write` puts beside it.


@dataclass
class Job:
    model: DarknetModel
    settings: FreezeSettings
    calibration: np.ndarray | None = None  # uint8 [N, H, W, 3], for int8.

    @property
    def folded(self) -> Folded:
        return Folded(self.model.network, self.model.arrays)

    def input_tensor(self, batch_size: int | None = None, layout: str = "NHWC") -> Tensors:
        sides = dict(zip("NHWC", [batch_size, *self.model.network.image], strict=True))
        return {"input": {"shape": [sides[axis] for axis in layout], "layout": f"{layout}, float32 RGB in 0..1"}}

    def output_tensors(self, batch_size: int | None = None, suppression: Suppression | None = None) -> Tensors:
        network, row = self.model.network, "x1, y1, x2, y2 in pixels of the input, score, class"
        if suppression is None:
            slots = sum(head.slots for head in network.heads)
            return {
                "boxes": {"shape": [batch_size, slots, 4], "layout": "x1, y1, x2, y2 as fractions of the input"},
                "scores": {
                    "shape": [batch_size, slots, network.classes],
                    "layout": "objectness times class probability",
                },
            }
        if suppression.max_detections:
            return {
                "detections": {"shape": [batch_size, suppression.max_detections, 6], "layout": f"{row}; then zeros"},
                "counts": {"shape": [batch_size], "layout": "how many rows each image uses"},
            }
        return {
            "detections": {"shape": [None, 6], "layout": row},
            "batch_index": {"shape": [None], "layout": "the image of each row"},
        }

    def variants(self, suffix: str, precision: str) -> list[tuple[str, Suppression | None]]:
        """The names of the file without NMS and, if it is wanted, the one with it."""
        stem = "model" if precision == "float32" else f"model_{precision}"
        with_nms = f"{stem}_nms{'_padded' if self.settings.padded else ''}{suffix}", Suppression.of(self.settings)
        return [(stem + suffix, None), *([with_nms] if self.settings.nms else [])]
