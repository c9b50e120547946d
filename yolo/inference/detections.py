"""What is found in one image."""

import io
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from yolo.inference.drawing import draw_boxes
from yolo.inference.sources import ImageArg, to_pixels
from yolo.support.errors import YoloError


@dataclass(frozen=True)
class Detections:
    """The objects in one image, best first."""

    boxes: np.ndarray  # float32 [K, 4]: x1, y1, x2, y2 in pixels of the upright source image.
    scores: np.ndarray  # float32 [K]
    labels: np.ndarray  # int64 [K], from 0.
    names: list[str]  # [K]
    best_score: float  # The highest score in the image, even below the threshold. 0 if a model with NMS found none.
    source: ImageArg | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.scores)

    def to_dicts(self) -> list[dict[str, Any]]:
        """Each object's name, score and box, as in detections.json."""
        rows = zip(self.names, self.scores.tolist(), self.boxes.tolist(), strict=True)
        return [
            {"name": name, "score": round(score, 5), "box": [round(x, 2) for x in box]} for name, score, box in rows
        ]

    def plot(self, image: ImageArg | None = None) -> Image.Image:
        """A copy of the source with the boxes drawn on it. A frame that came from an iterator must be given again."""
        source = self.source if image is None else image
        if source is None:
            raise YoloError("this result came from an iterator, whose frames are not kept. Call plot(image).")
        drawn = Image.fromarray(to_pixels(source))
        notes = [f" {score:.2f}" for score in self.scores]
        draw_boxes(drawn, self.boxes, self.labels.tolist(), self.names, notes)
        return drawn

    def _repr_png_(self) -> bytes | None:
        """For Jupyter."""
        if self.source is None:
            return None
        self.plot().save(file := io.BytesIO(), "PNG", compress_level=1)
        return file.getvalue()
