"""Pictures in, boxes out: the same resizing and suppression for detection, evaluation and validation."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import tensorflow as tf
from PIL import Image

from yolo.datasets.images import decode_image, read_image_bytes, upright_rgb
from yolo.datasets.problems import UnusableError
from yolo.errors import YoloError
from yolo.files import PathArg
from yolo.inference.detections import Detections
from yolo.inference.engines import Engine
from yolo.pipeline.placement import GREY
from yolo.threads import map_ahead

ImageArg = PathArg | Image.Image | np.ndarray
Tag = TypeVar("Tag")

BATCH_PIXELS = 1 << 20
MAX_CANDIDATES = 30_000  # The best (box, class) pairs of a picture that go into suppression.


class Prepared(NamedTuple):
    """A picture at the network's size."""

    pixels: np.ndarray  # uint8 [H, W, 3]
    source_wh: tuple[int, int]
    content_xywh: tuple[int, int, int, int]  # Where the picture lies among the pixels.


class Detector:
    """Made by `yolo.load`.

    Attributes:
        names: The class names, by label.
        image_size: The network's input, (width, height).
    """

    def __init__(self, engine: Engine, names: Sequence[str], image_size: tuple[int, int], letterbox: bool) -> None:
        self.names = list(names)
        self.image_size = image_size
        self._engine = engine
        self._letterbox = letterbox
        self._batch_size = max(2, BATCH_PIXELS // (image_size[0] * image_size[1]))

    def detect(
        self, images: ImageArg | Iterable[ImageArg], score_threshold: float = 0.25, iou_threshold: float = 0.45
    ) -> list[Detections]:
        """One result for each image. An image is a path, a PIL image or a uint8 RGB array; EXIF turns are applied."""
        if isinstance(images, str | os.PathLike | Image.Image) or (isinstance(images, np.ndarray) and images.ndim < 4):
            images = [images]
        prepared = map_ahead(self.prepare, images, self._batch_size)
        return [found for _, found in self.detect_prepared(enumerate(prepared), score_threshold, iou_threshold)]

    def heads(self, batch: np.ndarray) -> list[np.ndarray]:
        """Each head layer's input, channels last and in cfg order, for float32 RGB [N, H, W, 3] in 0..1."""
        batch, (width, height) = np.asarray(batch), self.image_size
        if batch.shape[1:] != (height, width, 3) or batch.dtype.kind != "f":
            raise YoloError(f"heads takes floats [N, {height}, {width}, 3] in 0..1, not {batch.dtype} {batch.shape}.")
        outputs = self._engine(batch.astype(np.float32, copy=False))
        return [outputs[f"head_{number}"] for number in range(sum(name.startswith("head_") for name in outputs))]

    def prepare(self, image: ImageArg) -> Prepared:
        """Resizes as OpenCV's blobFromImage does: bilinear, about pixel centres, with no smoothing."""
        source = _to_array(image)
        (width, height), (source_height, source_width, _) = self.image_size, source.shape
        inner_width, inner_height = width, height
        if self._letterbox:
            inner_width = max(1, min(width, source_width * height // source_height))
            inner_height = max(1, min(height, source_height * width // source_width))
        x, y = (width - inner_width) // 2, (height - inner_height) // 2
        with tf.device("CPU:0"):
            inner = tf.raw_ops.ResizeBilinear(
                images=source[None], size=[inner_height, inner_width], half_pixel_centers=True
            )
        pixels = np.full((height, width, 3), GREY, np.uint8)
        pixels[y : y + inner_height, x : x + inner_width] = np.asarray(inner)[0] + 0.5
        return Prepared(pixels, (source_width, source_height), (x, y, inner_width, inner_height))

    def detect_prepared(
        self, pictures: Iterable[tuple[Tag, Prepared]], score_threshold: float, iou_threshold: float
    ) -> Iterator[tuple[Tag, Detections]]:
        """Like `detect`, a batch at a time, for streams of any length. A picture's tag comes back with its result."""
        remaining = iter(pictures)
        while batch := list(islice(remaining, self._batch_size)):
            outputs = self._engine(np.divide([picture.pixels for _, picture in batch], 255, dtype=np.float32))
            for (tag, picture), boxes, scores in zip(batch, outputs["boxes"], outputs["scores"], strict=True):
                slots, labels = suppress(boxes, scores, score_threshold, iou_threshold)
                yield (
                    tag,
                    Detections(
                        boxes=self._to_source_pixels(boxes[slots], picture),
                        scores=scores[slots, labels],
                        labels=labels,
                        names=[self.names[label] for label in labels.tolist()],
                        best_score=float(scores.max()),
                    ),
                )

    def _to_source_pixels(self, boxes: np.ndarray, picture: Prepared) -> np.ndarray:
        corners, content = boxes.reshape(-1, 2, 2), np.array(picture.content_xywh)
        fractions = np.clip((corners * self.image_size - content[:2]) / content[2:], 0, 1)
        return (fractions * picture.source_wh).reshape(-1, 4).astype(np.float32)


def _to_array(image: ImageArg) -> np.ndarray:
    if isinstance(image, Image.Image):
        return np.asarray(upright_rgb(image))
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
            raise YoloError(f"an image array must be uint8 RGB [height, width, 3], not {image.dtype} {image.shape}.")
        return image
    try:
        return np.asarray(decode_image(read_image_bytes(Path(image))))
    except UnusableError as error:
        raise YoloError(f"{image}: {error}. Give a sound picture.") from None


def suppress(
    boxes: np.ndarray, scores: np.ndarray, score_threshold: float, iou_threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """Per-class NMS on one picture's boxes [A, 4] and scores [A, C]: the slots and labels that remain, best first."""
    flat = scores.ravel()
    candidates = np.flatnonzero(flat > score_threshold)
    if len(candidates) > MAX_CANDIDATES:
        candidates = candidates[np.argpartition(-flat[candidates], MAX_CANDIDATES)[:MAX_CANDIDATES]]
    classes = scores.shape[1]
    labels, kept = candidates % classes, [candidates[:0]]
    for label in np.unique(labels):
        rivals = candidates[labels == label]
        if len(rivals) > 1:
            with tf.device("CPU:0"):
                chosen = tf.raw_ops.NonMaxSuppressionV2(
                    boxes=boxes[rivals // classes],
                    scores=flat[rivals],
                    max_output_size=len(rivals),
                    iou_threshold=iou_threshold,
                )
            rivals = rivals[chosen.numpy()]
        kept.append(rivals)
    survivors = np.concatenate(kept)
    return np.divmod(survivors[np.argsort(-flat[survivors], kind="stable")], classes)
