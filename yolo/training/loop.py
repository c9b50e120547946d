"""The training loop: when to step, validate, save and stop."""

import logging
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from yolo.console import progress
from yolo.darknet.weights import write_weights
from yolo.errors import YoloError
from yolo.inference.evaluation import format_score
from yolo.metrics.voc import mean_score
from yolo.runs.folder import RunFolder
from yolo.runs.saver import build_meta_graph, read_checkpoint, write_checkpoint
from yolo.training.devices import make_strategy
from yolo.training.feed import naming_bad_records, planned_batches
from yolo.training.plan import Plan
from yolo.training.step import Learner
from yolo.training.validation import Validator

logger = logging.getLogger(__name__)

SAVE_EVERY_SECONDS = 600
LOSS_EVERY_STEPS = 10  # Reading the loss makes the host wait for a GPU.
SHOWN_CLASSES = 8
_SECONDS_NAME = "training/seconds"


@dataclass
class _Interval:
    """The steps since the last line of metrics."""

    seconds: float = 0.0
    input_seconds: float = 0.0
    losses: list[float] = field(default_factory=list)


class Loop:
    def __init__(self, plan: Plan, run: RunFolder) -> None:
        self._plan, self._run = plan, run
        settings = plan.settings
        self._strategy, on_gpu = make_strategy(settings.cpu_devices, plan.batch_size)
        xla = on_gpu if settings.xla is None else settings.xla
        devices = self._strategy.num_replicas_in_sync
        logger.info(f"  {'devices':<14}{devices} {'GPU' if on_gpu else 'CPU'}{', with XLA' * xla}")
        self._learner = Learner(plan, self._strategy, xla)
        self._meta_graph = build_meta_graph(plan.network)
        self._validator = plan.val and Validator(
            plan.network, plan.initial.arrays, plan.start.classes, plan.val, plan.cache_val
        )
        self.step, self._seconds = 0, 0.0
        self._restore()
        self._metrics = [row for row in run.metrics() if row["step"] <= self.step]
        run.write_metrics(self._metrics)
        self._saved_at = time.monotonic()

    def run(self, should_stop: Callable[[], bool]) -> None:
        """Trains to the last step, or until `should_stop`. Either way, the step reached is saved."""
        try:
            with naming_bad_records(self._plan):
                self._train(should_stop)
        except tf.errors.ResourceExhaustedError:
            raise YoloError(
                "out of memory. Raise --subdivisions, or lower --batch_size or --image_size, in a new --run_dir."
            ) from None

    def _train(self, should_stop: Callable[[], bool]) -> None:
        plan = self._plan
        dataset = self._batches()
        batches, batch_spec = iter(dataset), dataset.element_spec
        interval, unread = _Interval(), []
        with progress(None, plan.steps, "training", "step", self.step) as bar:
            while self.step < plan.steps:
                started = time.perf_counter()
                batch = next(batches)
                interval.input_seconds += time.perf_counter() - started
                self.step += 1
                unread.append(self._learner.step(self.step, batch, batch_spec))

                is_last, is_stopping = self.step == plan.steps, should_stop()
                validates = is_last or self.step % plan.validate_every_steps == 0
                is_overdue = time.monotonic() - self._saved_at > SAVE_EVERY_SECONDS
                saves = is_last or is_stopping or is_overdue or self.step % plan.save_every_steps == 0
                if validates or saves or len(unread) == LOSS_EVERY_STEPS:
                    interval.losses += map(float, unread)
                    self._require_finite(math.isfinite(sum(interval.losses[-len(unread) :])))
                    unread.clear()
                elapsed = time.perf_counter() - started
                interval.seconds += elapsed
                self._seconds += elapsed
                if interval.losses and not unread:
                    speed = len(interval.losses) * plan.batch_size / interval.seconds
                    bar.set_postfix_str(f"{speed:.0f} images/s, loss {interval.losses[-1]:.2f}", refresh=False)
                bar.update()

                if validates:
                    saves |= self._validate(interval)
                    interval = _Interval()
                if saves:
                    self._save()
                if is_stopping:
                    return

    def _batches(self) -> tf.distribute.DistributedDataset:
        dataset, replicas = planned_batches(self._plan, self.step), self._strategy.num_replicas_in_sync
        if replicas > 1:
            dataset = dataset.rebatch(self._plan.batch_size // replicas, drop_remainder=True)
        return self._strategy.distribute_datasets_from_function(lambda _: dataset)

    def _restore(self) -> None:
        if steps := self._run.checkpoint_steps():
            arrays = read_checkpoint(self._run.checkpoint(steps[-1]), [*self._learner.variables(), _SECONDS_NAME])
            self._learner.restore(arrays)
            self.step, self._seconds = steps[-1], float(arrays[_SECONDS_NAME])
            logger.info(f"Resuming from step {self.step:,}.")

    def _require_finite(self, is_finite: bool) -> None:
        if not is_finite:
            raise YoloError(
                f"{self._run.path}: training diverged by step {self.step:,}; the earlier saves are intact. "
                f"Start a new --run_dir with a --learning_rate below {self._plan.settings.learning_rate:g}."
            )

    def _snapshot(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        variables = self._learner.variables()
        arrays = {name: variables[name].numpy() for name in names}
        self._require_finite(all(np.isfinite(array).all() for array in arrays.values()))
        return arrays

    def _validate(self, interval: _Interval) -> bool:
        """Logs a line of metrics, and returns whether this step is the best so far."""
        plan, steps = self._plan, len(interval.losses)
        per_class = {}
        if self._validator:
            self._validator.load(self._snapshot(plan.network.array_shapes()))
            per_class = self._validator.score()
        row: dict[str, Any] = {
            "step": self.step,
            "epoch": round(self.step * plan.batch_size / plan.train.images, 3),
            "seconds": round(self._seconds, 2),
            "loss": round(sum(interval.losses) / steps, 5),
            "ap50": mean_score(list(per_class.values())),
            "images_per_second": round(steps * plan.batch_size / interval.seconds, 1),
            "input_wait": round(interval.input_seconds / interval.seconds, 4),
            "ap50_per_class": per_class,
        }
        self._metrics.append(row)
        self._run.write_metrics(self._metrics)

        left = tqdm.format_interval((plan.steps - self.step) * interval.seconds / steps)
        line = f"step {self.step:>{len(str(plan.steps))}}/{plan.steps}  loss {row['loss']:.3f}"
        line += f"  {row['images_per_second']:.0f} images/s  {left} left"
        if row["ap50"] is not None:
            scored = [(name, score) for name, score in per_class.items() if score is not None]
            is_long = len(scored) > SHOWN_CLASSES
            shown = sorted(scored, key=lambda item: item[1])[:SHOWN_CLASSES] if is_long else scored
            classes = ", ".join(f"{name} {format_score(score)}" for name, score in shown)
            line += f"  AP50 {format_score(row['ap50'])} ({'lowest: ' * is_long}{classes})"
        logger.info(line)
        return plan.picks_best and self._run.best_step([row["step"] for row in self._metrics]) == self.step

    def _save(self) -> None:
        plan, run, arrays = self._plan, self._run, self._snapshot(self._learner.variables())
        write_weights(run.weights(self.step), plan.network, arrays, images_seen=self.step * plan.batch_size)
        write_checkpoint(run.checkpoint(self.step), arrays | {_SECONDS_NAME: np.array(self._seconds)}, self._meta_graph)
        run.rotate(plan.settings.keep)
        self._saved_at = time.monotonic()
