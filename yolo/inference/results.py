"""Detecting in a picture or a folder, and writing the results folder."""

import json
import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from PIL import ExifTags, Image

from yolo.config.settings import DetectSettings
from yolo.console import progress
from yolo.datasets.images import IMAGE_SUFFIXES, decode_image, read_image_bytes, walk_files
from yolo.datasets.problems import UnusableError
from yolo.errors import YoloError
from yolo.files import open_atomic, write_text
from yolo.inference.detections import Detections
from yolo.inference.drawing import draw_detections
from yolo.inference.loading import load_detector
from yolo.runs.locate import locate_from_settings
from yolo.threads import map_ahead

if TYPE_CHECKING:
    from yolo.inference.detector import Detector, Prepared

logger = logging.getLogger(__name__)

RESULTS_FILE = "detections.json"
AHEAD = 8
MAX_KEPT_PIXELS = 4_000_000  # Larger pictures are decoded again for drawing, since dozens wait their turn at once.
_SIGNATURE = "yolotf"  # In a drawn picture's EXIF, so that only our own are ever replaced.
_KEPT_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}


class _Job(NamedTuple):
    source: Path
    name: str  # Relative to the source folder.
    drawn: Path | None


class _Loaded(NamedTuple):
    job: _Job
    image: Image.Image | None  # To be drawn on.


def detect_files(settings: DetectSettings) -> None:
    jobs = _plan_jobs(settings)
    detector = load_detector(locate_from_settings(settings))
    settings.output_dir.mkdir(parents=True, exist_ok=True)

    lines, best_score = [], 0.0
    counts: Counter[str] = Counter()
    found = detector.detect_prepared(_load_all(jobs, detector), settings.score_threshold, settings.iou_threshold)
    for job, detections in progress(map_ahead(_draw, found, AHEAD), len(jobs), "detecting"):
        lines.append(json.dumps(_describe(job, detections), ensure_ascii=False))
        counts.update(detections.names)
        best_score = max(best_score, detections.best_score)
    if not lines:
        raise YoloError(f"{settings.source}: no picture could be read. Give sound JPEG, PNG, BMP, WebP or TIFF files.")
    write_text(settings.output_dir / RESULTS_FILE, "[\n" + ",\n".join(lines) + "\n]\n")

    tally = ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
    tally = tally or f"nothing above --score_threshold={settings.score_threshold} (the best score was {best_score:.3f})"
    pictures = f"{len(lines):,} picture{'s' * (len(lines) != 1)}"
    logger.info(f"Found {tally} in {pictures}. The results are in {settings.output_dir}.")


def _plan_jobs(settings: DetectSettings) -> list[_Job]:
    source, output_dir = settings.source, settings.output_dir
    if not source.exists():
        raise YoloError(f"{source}: no such file or folder. Give a picture, or a folder of pictures, as --source.")
    root, files = source.parent, [source]
    if source.is_dir():
        # Results that lie inside the source folder are not sources.
        inside = output_dir.resolve() != source.resolve() and output_dir.resolve().is_relative_to(source.resolve())
        results = source / output_dir.resolve().relative_to(source.resolve()) if inside else None
        root, files = source, [file for file in walk_files(source) if file.suffix.lower() in IMAGE_SUFFIXES]
        files = [file for file in files if not (results and file.is_relative_to(results))]
    if not files:
        raise YoloError(f"{source}: no pictures in or under this folder. Give one with JPEG or PNG files.")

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
            return image.getexif().get(ExifTags.Base.Software) == _SIGNATURE
    except (OSError, Image.DecompressionBombError):
        return False


def _load_all(jobs: list[_Job], detector: "Detector") -> Iterator[tuple[_Loaded, "Prepared"]]:
    def load(job: _Job) -> tuple[_Loaded, "Prepared"] | None:
        try:
            image = decode_image(read_image_bytes(job.source))
        except UnusableError as error:
            if len(jobs) == 1:
                raise YoloError(f"{job.source}: {error}. Give a sound picture.") from None
            logger.warning(f"{job.source}: {error}. Skipped.")
            return None
        is_kept = job.drawn and image.width * image.height <= MAX_KEPT_PIXELS
        return _Loaded(job, image if is_kept else None), detector.prepare(image)

    return filter(None, map_ahead(load, jobs, AHEAD))


def _draw(result: tuple[_Loaded, Detections]) -> tuple[_Job, Detections]:
    (job, image), detections = result
    if job.drawn:
        image = image or decode_image(read_image_bytes(job.source))
        draw_detections(image, detections)
        exif = Image.Exif()
        exif[ExifTags.Base.Software] = _SIGNATURE
        job.drawn.parent.mkdir(parents=True, exist_ok=True)
        with open_atomic(job.drawn) as file:
            image.save(file, _KEPT_FORMATS[job.drawn.suffix.lower()], exif=exif, quality=90, compress_level=1)
    return job, detections


def _describe(job: _Job, detections: Detections) -> dict[str, Any]:
    rows = zip(detections.names, detections.scores.tolist(), detections.boxes.tolist(), strict=True)
    found = [{"name": name, "score": round(score, 5), "box": [round(x, 2) for x in box]} for name, score, box in rows]
    return {"file": job.name, "detections": found}
