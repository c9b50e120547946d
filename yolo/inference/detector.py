"""Images in, boxes out: the same resizing and suppression for every engine and every command."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import numpy as np
from PIL import Image

from yolo.config.settings import IOU_THRESHOLD, SCORE_THRESHOLD
from yolo.inference.detections import Detections
from yolo.inference.engine import Engine, Outputs
from yolo.inference.resizing import Prepared, prepare
from yolo.inference.sources import ImageArg, to_pixels
from yolo.inference.suppression import suppress, survivors
from yolo.runs.export_info import ModelInfo
from yolo.support.errors import YoloError
from yolo.support.threads import map_ahead

logger = logging.getLogger(__name__)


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
        self._has_met_limit = False

    @property
    def ahead(self) -> int:
        """How many images to have ready, so that the engine never waits."""
        return 2 * self.engine.workers * self.engine.batch_size

    def detect(
        self,
        images: ImageArg | Iterable[ImageArg],
        score_threshold: float | None = None,
        iou_threshold: float | None = None,
    ) -> list[Detections]:
        """One result for each image.

        Args:
            images: Paths, PIL images or uint8 RGB arrays. EXIF turns are applied.
            score_threshold: The lowest score to report. By default 0.25, or `score_floor` if that is higher.
            iou_threshold: The most that two boxes of a class may overlap. By default 0.45, or that of a file's NMS.

        Raises:
            YoloError: An image cannot be read, or a threshold asks for boxes that the model's own NMS has dropped.
        """
        if score_threshold is None:
            score_threshold = SCORE_THRESHOLD
        elif score_threshold < self.score_floor:
            raise YoloError(
                f"score_threshold={score_threshold:g}: this model reports no score below {self.score_floor:g}. "
                "Ask for at least that, or load its run folder or a file with no NMS inside."
            )
        if isinstance(images, str | os.PathLike | Image.Image) or (isinstance(images, np.ndarray) and images.ndim < 4):
            images = [images]
        is_alone = isinstance(images, list | tuple) and len(images) == 1
        # A stream's frames are not kept, or a long one would fill the memory.
        is_held = isinstance(images, Sequence | np.ndarray)

        def prepare_one(image: ImageArg) -> tuple[ImageArg | None, Prepared]:
            return image if is_held or isinstance(image, str | os.PathLike) else None, self.prepare(image)

        prepared = map(prepare_one, images) if is_alone else map_ahead(prepare_one, images, self.ahead)
        results = self.detect_prepared(prepared, score_threshold, iou_threshold)
        return [replace(found, source=source) for source, found in results]

    def heads(self, batch: np.ndarray) -> list[np.ndarray]:
        """Each head layer's input, channels last and in cfg order, for float32 RGB [N, H, W, 3] in 0..1."""
        batch, (width, height) = np.asarray(batch), self.image_size
        if batch.shape[1:] != (height, width, 3) or batch.dtype.kind != "f" or not len(batch):
            raise YoloError(f"heads takes floats [N, {height}, {width}, 3] in 0..1, not {batch.dtype} {batch.shape}.")
        outputs = {} if self.info.suppression else self.engine(batch)
        if "head_0" not in outputs:
            raise YoloError(f"in {self.engine.name}, this model does not give its heads. Load its cfg or run folder.")
        return [outputs[f"head_{number}"] for number in range(sum(name.startswith("head_") for name in outputs))]

    def iou_limit(self, given: float | None) -> float:
        """The IoU threshold that applies."""
        own = self.info.suppression.iou_threshold if self.info.suppression else 1
        if given is not None and given > own:
            raise YoloError(
                f"an IoU threshold of {given:g} cannot apply: the NMS inside this model drops overlaps above {own:g}. "
                f"Use a file with no NMS inside, or export it again with --iou_threshold={given:g}."
            )
        return given if given is not None else own if own < 1 else IOU_THRESHOLD

    def prepare(self, image: ImageArg) -> Prepared:
        return prepare(to_pixels(image), self.info)

    def detect_prepared[Tag](
        self, images: Iterable[tuple[Tag, Prepared]], score_threshold: float, iou_threshold: float | None
    ) -> Iterator[tuple[Tag, Detections]]:
        """Like `detect`, for streams of any length. An image's tag comes back with its result."""
        iou_threshold = self.iou_limit(iou_threshold)
        remaining, workers = iter(images), self.engine.workers
        batches = iter(lambda: list(islice(remaining, self.engine.batch_size)), [])
        first = list(islice(batches, workers))
        in_stream = len(first) == workers > 1
        run = partial(self._detect_batch, in_stream, score_threshold, iou_threshold)
        every = chain(first, batches)
        return chain.from_iterable(map_ahead(run, every, 2 * workers, workers) if in_stream else map(run, every))

    def _detect_batch[Tag](
        self, in_stream: bool, score_threshold: float, iou_threshold: float, batch: list[tuple[Tag, Prepared]]
    ) -> list[tuple[Tag, Detections]]:
        outputs, results = self.engine(np.stack([image.pixels for _, image in batch]), in_stream), []
        for number, (tag, image) in enumerate(batch):
            boxes, scores, labels, best = self._choose(outputs, number, score_threshold, iou_threshold)
            names = [self.names[label] for label in labels.tolist()]
            results.append((tag, Detections(image.to_source_pixels(boxes), scores, labels, names, best)))
        return results

    def _choose(
        self, outputs: Outputs, number: int, score_threshold: float, iou_threshold: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """One image's boxes in fractions of the input, their scores and labels, and its best score."""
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
        self._report_limit(rows[rows[:, 4] > score_threshold, 5])
        best, rows = float(rows[:, 4].max(initial=0)), rows[rows[:, 4] > score_threshold]
        rows = rows[survivors(rows[:, :4], rows[:, 4], rows[:, 5], iou_threshold)]
        return rows[:, :4] / (self.image_size * 2), rows[:, 4], rows[:, 5].astype(np.int64), best

    def _report_limit(self, labels: np.ndarray) -> None:
        """Warns, once, if an image has as many boxes as the model's own NMS can give."""
        if (limits := self.info.suppression) is None or self._has_met_limit:
            return
        counts = {"max_per_class": np.bincount(labels.astype(int), minlength=1).max(), "max_detections": len(labels)}
        for name, count in counts.items():
            if count == getattr(limits, name) and not self._has_met_limit:
                self._has_met_limit = True
                logger.warning(
                    f"an image has reached this file's limit of {count:,} boxes, so more may have been cut off. "
                    f"Export it again with a higher --{name}."
                )
