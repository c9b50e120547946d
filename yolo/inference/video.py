"""Detecting in a video file, and saving its drawn copy."""

import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from yolo.config.settings import DetectSettings
from yolo.datasets.listing import SIGNATURE
from yolo.inference.detections import Detections
from yolo.inference.detector import Detector
from yolo.support.errors import YoloError
from yolo.support.extras import require_extra
from yolo.support.files import PARTIAL_SUFFIX
from yolo.support.ownership import Ledger
from yolo.support.runtime import native_logs_hidden
from yolo.support.storage import Location
from yolo.support.threads import map_ahead

logger = logging.getLogger(__name__)

SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".flv", ".ts", ".mts", ".3gp")
DEFAULT_RATE = 25.0
MAX_HELD_SECONDS = 60  # In the drawn copy. A longer gap between two frames is a jump of the clock.
_MARK = (8 + len(SIGNATURE)).to_bytes(4) + b"free" + SIGNATURE.encode()  # An MP4 box that players skip.


class Video:
    unit = "frame"

    def __init__(self, settings: DetectSettings, ledger: Ledger) -> None:
        source = settings.source
        require_extra("opencv", source)
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
        import cv2

        self._settings, self._ledger = settings, ledger
        self._drawn = settings.output_dir / (source.name + (".mp4" if source.suffix.lower() != ".mp4" else ""))
        if settings.draw and self._drawn.exists() and self._drawn.samefile(source):
            raise YoloError(f"{self._drawn}: this video would be overwritten. Choose another --output_dir.")
        ledger.require_free(*([self._drawn] if settings.draw else []))
        with native_logs_hidden():
            self._capture = cv2.VideoCapture(_for_opencv(source), cv2.CAP_FFMPEG)
            is_read, self._first = self._capture.read()
        if not is_read:
            raise YoloError(f"{source}: no frame can be read. Give an intact video, such as H.264 in an .mp4.")
        self.count = max(0, int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)))
        self._rate = rate if 0 < (rate := self._capture.get(cv2.CAP_PROP_FPS)) <= 1000 else DEFAULT_RATE

    def _frames(self) -> Iterator[tuple[float, np.ndarray]]:
        """Each frame's time in seconds, and its upright RGB pixels."""
        import cv2

        is_read, frame = True, self._first
        while is_read:
            yield self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
            is_read, frame = self._capture.read()

    def detect(self, detector: Detector) -> Iterator[tuple[dict[str, Any], Detections]]:
        """Each result, with what names its frame. Decoding, detection, drawing and encoding overlap."""
        settings, frames, seconds = self._settings, 0, 0.0
        loaded = map_ahead(lambda frame: (frame, detector.prepare(frame[1])), self._frames(), detector.ahead)
        found = detector.detect_prepared(loaded, settings.score_threshold, settings.iou_threshold)
        with self._writer() if settings.draw else nullcontext() as write:
            for frames, ((seconds, pixels), detections) in enumerate(found, 1):
                if write:
                    write(seconds, pixels, detections)
                yield {"file": settings.source.name, "frame": frames - 1, "seconds": round(seconds, 3)}, detections
        # Where the frame rate varies, the count is only the duration times the nominal rate.
        if max(frames, seconds * self._rate * frames / max(frames - 1, 1)) < 0.9 * self.count:
            logger.warning(f"{settings.source}: only {frames:,} of about {self.count:,} frames could be read.")

    @contextmanager
    def _writer(self) -> Iterator[Callable[[float, np.ndarray, Detections], None]]:
        """Draws and encodes on a thread of its own. The file appears only if all goes well."""
        import cv2

        height, width, _ = self._first.shape
        with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", self._drawn.parent) as scratch:
            partial, codec = Path(scratch, "video.mp4"), cv2.VideoWriter.fourcc(*"mp4v")
            video = cv2.VideoWriter(_for_opencv(partial), cv2.CAP_FFMPEG, codec, self._rate, (width, height))
            pending: list[Future[None]] = []
            written, shown = 0, None

            def encode(seconds: float, pixels: np.ndarray, detections: Detections) -> None:
                """The copy has a constant rate, so each frame is repeated until the next one's time."""
                nonlocal written, shown
                due = min(round(seconds * self._rate), written + round(MAX_HELD_SECONDS * self._rate))
                held = [shown] * (due - written) if written else []
                shown = cv2.cvtColor(np.asarray(detections.plot(pixels)), cv2.COLOR_RGB2BGR)
                for frame in (*held, shown):
                    video.write(frame)
                    written += 1

            def write(seconds: float, pixels: np.ndarray, detections: Detections) -> None:
                pending.append(pool.submit(encode, seconds, pixels, detections))
                if len(pending) > 2:
                    pending.pop(0).result()

            try:
                with ThreadPoolExecutor(1) as pool:
                    yield write
                for task in pending:
                    task.result()
            finally:
                video.release()
            # OpenCV reports no failed write.
            with native_logs_hidden():
                saved = cv2.VideoCapture(_for_opencv(partial), cv2.CAP_FFMPEG).get(cv2.CAP_PROP_FRAME_COUNT)
            if saved != written:
                raise YoloError(f"{self._drawn}: this could not be written. Free some space, or give --nodraw.")
            with partial.open("ab") as file:
                file.write(_MARK)
            self._ledger.place(partial, self._drawn)


def _for_opencv(path: Path) -> Any:
    """FFmpeg could take a relative path for an address, and OpenCV crashes on text that is not Unicode."""
    return os.fsencode(path.absolute())


def is_drawn_video(path: Location) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - len(_MARK)))
        return file.read() == _MARK
