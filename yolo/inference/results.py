"""The detect command: images or a video in, and the results folder out."""

import json
import logging
import re
from collections import Counter
from pathlib import Path

from yolo.config.settings import DetectSettings
from yolo.datasets.listing import RESULTS_FILE, is_drawn_copy
from yolo.inference import video
from yolo.inference.image_files import ImageFiles
from yolo.inference.loading import open_detector
from yolo.runs.locate import locate_from_settings
from yolo.support.errors import YoloError, counted, listed
from yolo.support.ownership import Ledger
from yolo.support.progress import progress
from yolo.support.storage import Location

logger = logging.getLogger(__name__)

_FIRST_ENTRY = re.compile(rb'\[\n{"file": .*"detections": \[.*\]},?\n')


def claim_results(folder: Path) -> Ledger:
    """The folder's ledger, unless it has a detections.json of the user's."""
    ledger = Ledger(folder, "detect", _is_result)
    ledger.require_free(folder / RESULTS_FILE)
    return ledger


def _is_result(path: Location) -> bool:
    if path.name != RESULTS_FILE:
        return video.is_drawn_video(path) if path.suffix.lower() == ".mp4" else is_drawn_copy(path)
    with path.open("rb") as file:
        return bool(_FIRST_ENTRY.match(file.read(16 << 20)))


def detect_files(settings: DetectSettings) -> None:
    is_video = settings.source.suffix.lower() in video.SUFFIXES and settings.source.is_file()
    ledger = claim_results(settings.output_dir)
    source = video.Video(settings, ledger) if is_video else ImageFiles(settings, ledger)
    image_count, best_score = 0, 0.0
    counts: Counter[str] = Counter()
    with open_detector(locate_from_settings(settings), settings) as detector:
        detector.iou_limit(settings.iou_threshold)
        with ledger.writing(settings.output_dir / RESULTS_FILE) as partial, partial.open("wb") as file:
            for origin, detections in progress(source.detect(detector), source.count, "detecting", source.unit):
                line = json.dumps(origin | {"detections": detections.to_dicts()}, ensure_ascii=False)
                # File names that are not UTF-8 reach us as lone surrogates.
                file.write(f"{',' if image_count else '['}\n{line}".encode(errors="backslashreplace"))
                counts.update(detections.names)
                image_count, best_score = image_count + 1, max(best_score, detections.best_score)
            if not image_count:
                raise YoloError(f"{settings.source}: no image could be read. Give intact JPEG, PNG or BMP files.")
            file.write(b"\n]\n")

    ledger.tidy()
    floor, tally = detector.score_floor, listed((f"{count:,} {name}" for name, count in counts.most_common()), 20)
    best = f"the best score was {best_score:.3f}" if best_score >= floor else f"no score passed the model's {floor:g}"
    tally = tally or f"nothing above --score_threshold={settings.score_threshold} ({best})"
    seen = counted(image_count, source.unit)
    logger.info(f"Found {tally} in {seen}. The results are in {settings.output_dir}.")
    if floor > settings.score_threshold:
        logger.warning(f"this model has a score floor of {floor:g} built in, so it reports nothing below that.")
