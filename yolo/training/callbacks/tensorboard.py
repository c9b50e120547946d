"""TensorBoard's event files. Writing them takes no TensorBoard."""

import os
import time
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from yolo.support.storage import os_errors
from yolo.training.callbacks.base import Callback, CheckpointEvent, StartEvent, StepEvent, ValidationEvent
from yolo.training.planning.description import METRICS

FLUSH_SECONDS = 30


class TensorBoard(Callback):
    def on_start(self, event: StartEvent) -> None:
        self._path = event.run_dir / f"events.out.tfevents.{time.time():.3f}.{os.getpid()}"
        with os_errors(self._path):
            self._writer = tf.io.TFRecordWriter(bytes(self._path))
        self._flushed_at = time.monotonic()
        self._write(file_version="brain.Event:2")
        # TensorBoard then forgets what a killed run logged from this step on.
        self._write(step=event.step + 1, session_log={"status": "START"})

    def on_step(self, event: StepEvent) -> None:
        if event.loss is not None:
            self._add(event.step, {"train/loss": event.loss, "train/learning_rate": event.learning_rate})

    def on_validation(self, event: ValidationEvent) -> None:
        row = event.rows[-1]
        scalars = {f"speed/{key}": row[key] for key in ("images_per_second", "input_wait")}
        for metric in METRICS:
            scalars[f"validation/{metric}"] = row[metric]
            scalars |= {f"{metric}_per_class/{name}": score for name, score in row[f"{metric}_per_class"].items()}
        self._add(event.step, scalars)
        self._flush()

    def on_checkpoint(self, event: CheckpointEvent) -> None:
        self._flush()

    def _write(self, **fields: Any) -> None:
        with os_errors(self._path):
            self._writer.write(tf.compat.v1.Event(wall_time=time.time(), **fields).SerializeToString())

    def _add(self, step: int, scalars: Mapping[str, float | None]) -> None:
        values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items() if value is not None]
        self._write(step=step, summary={"value": values})
        if time.monotonic() - self._flushed_at > FLUSH_SECONDS:
            self._flush()

    def _flush(self) -> None:
        self._flushed_at = time.monotonic()
        with os_errors(self._path):
            self._writer.flush()
