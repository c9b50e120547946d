"""Pictures in, boxes out: the same resizing and suppression for every engine and every command."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
from PIL import Image

from yolo.config.settings import IOU_THRESHOLD, SCORE_THRESHOLD
from yolo.datasets.images import decode_pixels, read_image_bytes, upright_rgb
from yolo.datasets.problems import UnusableError
from yolo.errors import YoloError
from yolo.files import PathArg
from yolo.inference.detections import Detections
from yolo.inference.engine import Engine, Outputs
from yolo.inference.resizing import Prepared, prepare
from yolo.inference.suppression import suppress, survivors
from yolo.runs.export_info import ModelInfo
from yolo.threads import map_ahead

ImageArg = PathArg | Image.Image | np.ndarray


class Detector:
    """Made by `yolo.load`.

    Attributes:
        names: The class names, by label.
        image_size: The network's input, (width, height).
        score_floor: The model itself reports no score below this. It is 0 unless it has NMS inside.
    """

    def __init__(self, engine: Engine, info: ModelInfo) -> None:
        self.names, self.image_size = list(info.classes), info.size_wh
        self.score_floor = info.suppression.score_threshold if info.suppression else 0.0
        self.engine, self.info = engine, info

    @property
    def ahead(self) -> int:
        """How many pictures to have ready, so that the engine never waits."""
        return 2 * self.engine.workers * self.engine.batch_size

    def detect(
        self,
        images: ImageArg | Iterable[ImageArg],
        score_threshold: float = SCORE_THRESHOLD,
        iou_threshold: float = IOU_THRESHOLD,
    ) -> list[Detections]:
        """One result for each image. An image is a path, a PIL image or a uint8 RGB array; EXIF turns are applied."""
        if isinstance(images, str | os.PathLike | Image.Image) or (isinstance(images, np.ndarray) and images.ndim < 4):
            images = [images]
        is_alone = isinstance(images, list | tuple) and len(images) == 1
        prepared = map(self.prepare, images) if is_alone else map_ahead(self.prepare, images, self.ahead)
        return [found for _, found in self.detect_prepared(enumerate(prepared), score_threshold, iou_threshold)]

    def heads(self, batch: np.ndarray) -> list[np.ndarray]:
        """Each head layer's input, channels last and in cfg order, for float32 RGB [N, H, W, 3] in 0..1."""
        batch, (width, height) = np.asarray(batch), self.image_size
        if batch.shape[1:] != (height, width, 3) or batch.dtype.kind != "f" or not len(batch):
            raise YoloError(f"heads takes floats [N, {height}, {width}, 3] in 0..1, not {batch.dtype} {batch.shape}.")
        outputs = {} if self.info.suppression else self.engine(batch)
        if "head_0" not in outputs:
            raise YoloError(f"in {self.engine.name}, this model does not give its heads. Load its cfg or run folder.")
        return [outputs[f"head_{number}"] for number in range(sum(name.startswith("head_") for name in outputs))]

    def prepare(self, image: ImageArg) -> Prepared:
        return prepare(_to_array(image), self.info)

    def detect_prepared[Tag](
        self, pictures: Iterable[tuple[Tag, Prepared]], score_threshold: float, iou_threshold: float
    ) -> Iterator[tuple[Tag, Detections]]:
        """Like `detect`, for streams of any length. A picture's tag comes back with its result."""
        remaining, workers = iter(pictures), self.engine.workers
        batches = iter(lambda: list(islice(remaining, self.engine.batch_size)), [])
        first = list(islice(batches, workers))
        in_stream = len(first) == workers > 1
        run = partial(self._detect_batch, in_stream, score_threshold, iou_threshold)
        every = chain(first, batches)
        return chain.from_iterable(map_ahead(run, every, 2 * workers, workers) if in_stream else map(run, every))

    def _detect_batch[Tag](
        self, in_stream: bool, score_threshold: float, iou_threshold: float, batch: list[tuple[Tag, Prepared]]
    ) -> list[tuple[Tag, Detections]]:
        outputs, results = self.engine(np.stack([picture.pixels for _, picture in batch]), in_stream), []
        for number, (tag, picture) in enumerate(batch):
            boxes, scores, labels, best = self._choose(outputs, number, score_threshold, iou_threshold)
            names = [self.names[label] for label in labels.tolist()]
            results.append((tag, Detections(picture.to_source_pixels(boxes), scores, labels, names, best)))
        return results

    def _choose(
        self, outputs: Outputs, number: int, score_threshold: float, iou_threshold: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """One picture's boxes in fractions of the input, their scores and labels, and its best score."""
        if "detections" not in outputs:
            boxes, scores = outputs["boxes"][number], outputs["scores"][number]
            slots, labels = suppress(boxes, scores, score_threshold, iou_threshold)
            kept = scores[slots, labels]
            return boxes[slots], kept, labels, float(kept[0] if len(kept) else scores.max())
        rows = outputs["detections"][outputs["batch_index"] == number]
        if not 0 <= rows[:, 5].min(initial=0) <= rows[:, 5].max(initial=0) < len(self.names):
            raise YoloError(
                f"the model gives class {rows[:, 5].max():g}, but has {len(self.names)} names. "
                "Give --labels that list every class from 0 on, which is often the background."
            )
        best, rows = float(rows[:, 4].max(initial=0)), rows[rows[:, 4] > score_threshold]
        rows = rows[survivors(rows[:, :4], rows[:, 4], rows[:, 5], iou_threshold)]
        return rows[:, :4] / (self.image_size * 2), rows[:, 4], rows[:, 5].astype(np.int64), best


def _to_array(image: ImageArg) -> np.ndarray:
    if isinstance(image, Image.Image):
        return np.asarray(upright_rgb(image))
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
            raise YoloError(f"an image array must be uint8 RGB [height, width, 3], not {image.dtype} {image.shape}.")
        return image
    try:
        return decode_pixels(read_image_bytes(Path(image)))
    except UnusableError as error:
        raise YoloError(f"{image}: {error}. Give a sound picture.") from None
