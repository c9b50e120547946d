"""What is found in one picture."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Detections:
    """The objects in one picture, best first."""

    boxes: np.ndarray  # float32 [K, 4]: x1, y1, x2, y2 in pixels of the upright source picture.
    scores: np.ndarray  # float32 [K]
    labels: np.ndarray  # int64 [K], from 0.
    names: list[str]  # [K]
    best_score: float  # The highest score in the picture, even below the threshold. 0 if a model with NMS found none.

    def __len__(self) -> int:
        return len(self.scores)
