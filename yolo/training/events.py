"""TensorBoard's event files. Writing them takes no TensorBoard."""

import os
import time
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from yolo.storage import Location, os_errors

FLUSH_SECONDS = 30


class Events:
    def __init__(self, folder: Location, first_step: int) -> None:
        self._path = folder / f"events.out.tfevents.{time.time():.3f}.{os.getpid()}"
        with os_errors(self._path):
            self._writer = tf.io.TFRecordWriter(bytes(self._path))
        self._flushed_at = time.monotonic()
        self._write(file_version="brain.Event:2")
        # TensorBoard then forgets what a killed run logged from this step on.
        self._write(step=first_step, session_log={"status": "START"})

    def _write(self, **fields: Any) -> None:
        with os_errors(self._path):
            self._writer.write(tf.compat.v1.Event(wall_time=time.time(), **fields).SerializeToString())

    def add(self, step: int, scalars: Mapping[str, float | None]) -> None:
        values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items() if value is not None]
        self._write(step=step, summary={"value": values})
        if time.monotonic() - self._flushed_at > FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        self._flushed_at = time.monotonic()
        with os_errors(self._path):
            self._writer.flush()
