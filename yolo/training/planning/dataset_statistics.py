"""A sample of the training data's sizes, from which the run's settings follow."""

from dataclasses import dataclass

import numpy as np

from yolo.datasets.records import Split
from yolo.support.errors import YoloError

MAX_IMAGES = 4000
MAX_BYTES = 512 << 20


@dataclass(frozen=True)
class DatasetStatistics:
    sizes_wh: np.ndarray  # [N, 2], in pixels.
    image_indices: np.ndarray  # [K]: which image each box is in.
    boxes_wh: np.ndarray  # [K, 2], as fractions of the image.
    labels: np.ndarray  # [K]

    @property
    def extents(self) -> np.ndarray:
        """[K]: the root of each box's share of its image's area."""
        return np.sqrt(self.boxes_wh.prod(axis=1))

    @property
    def most_boxes(self) -> tuple[int, int]:
        """In one image: of one class, and of all."""
        _, per_class = np.unique(self.image_indices << 32 | self.labels, return_counts=True)
        return int(per_class.max()), int(np.bincount(self.image_indices).max())

    def per_class(self, values: np.ndarray, quantile: float) -> dict[int, float]:
        """A quantile of each class's share of values [K], for the classes that have boxes."""
        order = np.argsort(self.labels)
        labels, starts = np.unique(self.labels[order], return_index=True)
        shares = zip(labels.tolist(), np.split(values[order], starts[1:]), strict=True)
        return {label: float(np.quantile(share, quantile)) for label, share in shares}

    def boxes_in_input(self, input_wh: tuple[int, int], letterbox: bool) -> np.ndarray:
        """[K, 2]: the boxes' sizes in input pixels."""
        if not letterbox:
            return self.boxes_wh * input_wh
        fitted = self.sizes_wh * (input_wh / self.sizes_wh).min(axis=1, keepdims=True)
        return self.boxes_wh * fitted[self.image_indices]


def measure_split(split: Split) -> DatasetStatistics:
    """Reads the first records, which are a fair sample since shards are in no meaningful order."""
    sizes, boxes, labels, bytes_read, has_boxes = [], [], [], 0, False
    for record in split:
        sizes.append(record.size_wh)
        boxes.append((record.boxes[:, 2:] - record.boxes[:, :2])[~record.is_crowd])
        labels.append(record.labels[~record.is_crowd])
        bytes_read += len(record.encoded)
        has_boxes |= len(labels[-1]) > 0
        if has_boxes and (len(sizes) >= MAX_IMAGES or bytes_read >= MAX_BYTES):
            break
    if not has_boxes:
        raise YoloError(f"{split.folder}: the {split.name} split has no boxes. Choose another with --train_split.")
    image_indices = np.repeat(np.arange(len(sizes)), list(map(len, labels)))
    return DatasetStatistics(
        np.array(sizes), image_indices, np.maximum(np.concatenate(boxes), 1e-6), np.concatenate(labels)
    )
