"""Detecting in image files, and saving their drawn copies."""

import io
import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from yolo.config.settings import DetectSettings
from yolo.datasets.images import decode_pixels, read_image_bytes
from yolo.datasets.listing import ending, images_among, signed_exif, walk_files
from yolo.datasets.problems import UnusableError
from yolo.inference.detections import Detections
from yolo.inference.detector import Detector
from yolo.inference.resizing import Prepared
from yolo.inference.video import SUFFIXES as VIDEO_SUFFIXES
from yolo.inference.video import is_drawn_video
from yolo.support.errors import YoloError, listed
from yolo.support.ownership import Ledger
from yolo.support.threads import map_ahead

logger = logging.getLogger(__name__)

MAX_KEPT_PIXELS = 4_000_000  # Larger images are decoded again for drawing, since dozens wait their turn at once.
_KEPT_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}


class _Job(NamedTuple):
    source: Path
    name: str  # Relative to the source folder.
    drawn: Path | None
    pixels: np.ndarray | None = None  # To be drawn on.


class ImageFiles:
    """An image, or all under a folder."""

    unit = "image"

    def __init__(self, settings: DetectSettings, ledger: Ledger) -> None:
        self._settings, self._ledger, self._jobs = settings, ledger, _plan_jobs(settings)
        ledger.require_free(*(job.drawn for job in self._jobs if job.drawn))
        self.count = len(self._jobs)

    def detect(self, detector: Detector) -> Iterator[tuple[dict[str, Any], Detections]]:
        """Each result, with what names its image. Decoding, detection and drawing overlap."""
        settings = self._settings

        def load(job: _Job) -> tuple[_Job, Prepared] | None:
            try:
                pixels = decode_pixels(read_image_bytes(job.source))
            except UnusableError as error:
                if self.count == 1:
                    raise YoloError(f"{job.source}: {error}. Give an intact image or video.") from None
                logger.warning(f"{job.source}: {error}. Skipped.")
                return None
            is_kept = job.drawn and pixels.size <= 3 * MAX_KEPT_PIXELS
            return job._replace(pixels=pixels) if is_kept else job, detector.prepare(pixels)

        loaded = filter(None, map_ahead(load, self._jobs, detector.ahead))
        found = detector.detect_prepared(loaded, settings.score_threshold, settings.iou_threshold)
        for job, detections in (
            map_ahead(partial(_draw, self._ledger), found, detector.ahead) if settings.draw else found
        ):
            yield {"file": job.name}, detections


def _plan_jobs(settings: DetectSettings) -> list[_Job]:
    source, output_dir = settings.source, settings.output_dir
    if not source.exists():
        raise YoloError(f"{source}: no such file or folder. Give an image, a folder or a video as --source.")
    root, files = source.parent, [source]
    if source.is_dir():
        root, files = source, images_among(everything := list(walk_files(source)))
        if files and (videos := [file for file in ending(everything, *VIDEO_SUFFIXES) if not is_drawn_video(file)]):
            logger.warning(f"{listed(videos, 3)}: videos in a folder are passed over. Give each as its own --source.")
    if not files:
        raise YoloError(
            f"{source}: no images in or under this folder, other than yolotf's drawn copies. "
            "Give one that has some, or one video file."
        )

    jobs, names = [], {file.relative_to(root).as_posix() for file in files}
    for file in files:
        name = file.relative_to(root).as_posix()
        copy = name if file.suffix.lower() in _KEPT_FORMATS else f"{name}.jpg"
        while copy != name and copy in names:  # There is both an a.bmp and an a.bmp.jpg.
            copy += ".jpg"
        if settings.draw and (drawn := output_dir / copy).exists() and drawn.samefile(file):
            raise YoloError(f"{drawn}: this image would be overwritten. Choose another --output_dir.")
        jobs.append(_Job(file, name, output_dir / copy if settings.draw else None))
    return jobs


def _draw(ledger: Ledger, result: tuple[_Job, Detections]) -> tuple[_Job, Detections]:
    job, detections = result
    assert job.drawn
    image = detections.plot(job.source if job.pixels is None else job.pixels)
    file, image_format = io.BytesIO(), _KEPT_FORMATS[job.drawn.suffix.lower()]
    image.save(file, image_format, exif=signed_exif(), quality=90, compress_level=1)
    ledger.write(job.drawn, file.getvalue())
    return job._replace(pixels=None), detections
