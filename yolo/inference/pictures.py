"""Detecting in picture files, and saving their drawn copies."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from yolo.config.settings import DetectSettings
from yolo.datasets.images import IMAGE_SUFFIXES, decode_pixels, read_image_bytes, walk_files
from yolo.datasets.problems import UnusableError
from yolo.errors import YoloError
from yolo.files import open_atomic
from yolo.inference.detections import Detections
from yolo.inference.detector import Detector
from yolo.inference.drawing import SIGNATURE, draw_detections
from yolo.inference.resizing import Prepared
from yolo.threads import map_ahead

logger = logging.getLogger(__name__)

MAX_KEPT_PIXELS = 4_000_000  # Larger pictures are decoded again for drawing, since dozens wait their turn at once.
_KEPT_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}


class _Job(NamedTuple):
    source: Path
    name: str  # Relative to the source folder.
    drawn: Path | None
    pixels: np.ndarray | None = None  # To be drawn on.


class Pictures:
    """A picture, or all under a folder."""

    unit = "picture"

    def __init__(self, settings: DetectSettings) -> None:
        self._settings, self._jobs = settings, _plan_jobs(settings)
        self.count = len(self._jobs)

    def detect(self, detector: Detector) -> Iterator[tuple[dict[str, Any], Detections]]:
        """Each result, with what names its picture. Decoding, detection and drawing overlap."""
        settings = self._settings

        def load(job: _Job) -> tuple[_Job, Prepared] | None:
            try:
                pixels = decode_pixels(read_image_bytes(job.source))
            except UnusableError as error:
                if self.count == 1:
                    raise YoloError(f"{job.source}: {error}. Give a sound picture or video.") from None
                logger.warning(f"{job.source}: {error}. Skipped.")
                return None
            is_kept = job.drawn and pixels.size <= 3 * MAX_KEPT_PIXELS
            return job._replace(pixels=pixels) if is_kept else job, detector.prepare(pixels)

        loaded = filter(None, map_ahead(load, self._jobs, detector.ahead))
        found = detector.detect_prepared(loaded, settings.score_threshold, settings.iou_threshold)
        for job, detections in map_ahead(_draw, found, detector.ahead) if settings.draw else found:
            yield {"file": job.name}, detections


def _plan_jobs(settings: DetectSettings) -> list[_Job]:
    source, output_dir = settings.source, settings.output_dir
    if not source.exists():
        raise YoloError(f"{source}: no such file or folder. Give a picture, a folder or a video as --source.")
    root, files = source.parent, [source]
    if source.is_dir():
        # Results that lie inside the source folder are not sources.
        inside = output_dir.resolve() != source.resolve() and output_dir.resolve().is_relative_to(source.resolve())
        results = source / output_dir.resolve().relative_to(source.resolve()) if inside else None
        root, files = source, [file for file in walk_files(source) if file.suffix.lower() in IMAGE_SUFFIXES]
        files = [file for file in files if not (results and file.is_relative_to(results))]
    if not files:
        raise YoloError(f"{source}: no pictures in or under this folder. Give one that has some, or one video file.")

    jobs = []
    for file in files:
        name = file.relative_to(root).as_posix()
        drawn = output_dir / (name if file.suffix.lower() in _KEPT_FORMATS else f"{name}.jpg")
        if settings.draw and drawn.exists() and (drawn.samefile(file) or not _was_drawn(drawn)):
            raise YoloError(f"{drawn}: this picture would be overwritten. Choose another --output_dir.")
        jobs.append(_Job(file, name, drawn if settings.draw else None))
    return jobs


def _was_drawn(path: Path) -> bool:
    try:
        with Image.open(path) as image:
            return image.getexif().get(ExifTags.Base.Software) == SIGNATURE
    except OSError, Image.DecompressionBombError:
        return False


def _draw(result: tuple[_Job, Detections]) -> tuple[_Job, Detections]:
    job, detections = result
    assert job.drawn
    image = Image.fromarray(decode_pixels(read_image_bytes(job.source)) if job.pixels is None else job.pixels)
    draw_detections(image, detections)
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = SIGNATURE
    job.drawn.parent.mkdir(parents=True, exist_ok=True)
    with open_atomic(job.drawn) as file:
        image.save(file, _KEPT_FORMATS[job.drawn.suffix.lower()], exif=exif, quality=90, compress_level=1)
    return job._replace(pixels=None), detections
