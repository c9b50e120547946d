"""The training loop: when to step, validate, save and stop. Every host runs it, and only the chief writes."""

import logging
import math
import time
from collections.abc import Callable, Iterable

import numpy as np
import tensorflow as tf

from yolo.console import progress as progress_bar
from yolo.errors import YoloError
from yolo.metrics.voc import mean_score
from yolo.runs.folder import RunFolder, best_step
from yolo.runs.saver import STEP_NAME
from yolo.runtime import uses_onednn
from yolo.training import budget, guards, hosts
from yolo.training.description import Scores, describe_length
from yolo.training.devices import Devices
from yolo.training.feed import device_batches, naming_bad_records, open_source
from yolo.training.identity import write_settings
from yolo.training.journal import Journal, describe_row, metrics_row
from yolo.training.plan import Plan
from yolo.training.profile import Profiler
from yolo.training.progress import Interval, Progress
from yolo.training.saves import Saves
from yolo.training.step import Learner, State, initial_state
from yolo.training.validation import Validator

logger = logging.getLogger(__name__)

LOSS_EVERY_STEPS = 10  # Reading the loss makes the host wait for a GPU.
WITH_VALIDATION = 1.06  # What validations and checkpoints add to the time of the steps.
PROBED_IMAGES = 64  # Of the training split, at the end of a run that has no validation.


class Loop:
    def __init__(self, plan: Plan, run: RunFolder, devices: Devices, saves: Saves | None) -> None:
        self.plan, self._run, self._devices, self._saves = plan, run, devices, saves
        self._state, progress = saves.begin() if saves else (initial_state(plan, plan.initial.arrays), Progress())
        step = int(self._state[STEP_NAME])
        rows = [row for row in run.metrics() if row["step"] <= step] if saves else []
        # The hosts need share no disk: the chief tells them where the run stands.
        self.step, self._progress, self._rows = hosts.gather(devices.cluster, (step, progress, rows))[0]
        if self._rows and self._rows[-1]["step"] == self.step:
            self._progress.interval = Interval()
        self._has_warned = False

    @property
    def has_stalled(self) -> bool:
        return guards.has_stalled(self._rows, self.plan.settings.patience)

    @property
    def is_finished(self) -> bool:
        return self.has_stalled or (self.step == self.plan.steps and not self._progress.interval.steps)

    def run(self, should_stop: Callable[[], bool], started: float) -> None:
        """Trains until it is finished, or until `should_stop` on any host. Either way, the step reached is saved.

        --time counts from `started`, on the clock of `time.monotonic`.
        """
        try:
            with naming_bad_records(self.plan):
                self._prepare(started)
                self._train(should_stop)
        except tf.errors.ResourceExhaustedError, MemoryError:
            raise guards.out_of_memory(self.plan, self._run) from None
        except OSError as error:
            steps = self._run.checkpoint_steps()
            raise YoloError(
                f"{error.filename or self._run.path}: {error.strerror}. If the disk is full, free some space or lower "
                f"--keep. The same command then resumes from step {max(steps, default=0):,}."
            ) from None

    def _prepare(self, started: float) -> None:
        plan, devices = self.plan, self._devices
        if self._saves:
            self._saves.require_room(plan, self.step)
        if not devices.on_gpu:
            at_once = [len(rows) // plan.parts(len(rows)) for rows in devices.own_shares(plan.batch_size)]
            guards.require_memory(plan, self._run, sum(at_once), devices.dtype.size)
            if min(at_once) == 1 and uses_onednn():  # TensorFlow started before the plan was known.
                logger.warning("oneDNN can be very slow on one picture at a time. Set TF_ENABLE_ONEDNN_OPTS=0.")
        if self.step:
            logger.info(f"Resuming from step {self.step:,}.")
        self._learner = Learner(plan, devices, self._state)
        if saves := self._saves:
            self._learner.while_compiling = lambda: saves.meta_graph
        self._source = open_source(plan)
        self._validator = self._make_validator() if plan.val else None
        if plan.request.time:
            self._fit_to_time(plan.request.time, started + plan.request.time)
        self._state = {}
        self._journal = Journal(self.plan, self._run, self.step, self._rows) if self._saves else None

    def _fit_to_time(self, budget_seconds: float, deadline: float) -> None:
        """Fixes the steps and stores them, before the first step that counts."""
        plan, devices, learner = self.plan, self._devices, self._learner
        state = hosts.gather(devices.cluster, self._state if self._saves else None)[0]
        assert state
        trial = device_batches(plan, 0, devices.own_shares(plan.batch_size), self._source)
        batches = iter(trial.repeat())
        step_seconds = budget.measure_step(
            lambda: float(learner.step(1, next(batches), trial.element_spec)), budget_seconds, devices
        )
        estimating = time.monotonic()
        validation_seconds = self._validator.estimate_seconds() if self._validator else 0.0
        left = deadline - time.monotonic() - budget.PIPELINE_SECONDS
        if plan.start.scored_names:  # The old model is traced and scored at the end.
            left -= time.monotonic() - estimating + validation_seconds
        steps = hosts.gather(devices.cluster, budget.steps_that_fit(plan, left, step_seconds, validation_seconds))[0]
        self.plan = plan = plan.with_steps(steps)
        learner.restart(plan, state)
        if self._saves:
            self._saves.require_room(plan, self.step)
            write_settings(plan, self._run)
        logger.info(
            f"Fitted to --time: {describe_length(plan)}, at a learning rate of {plan.settings.learning_rate:g}."
        )
        if steps < budget.FEW_STEPS:
            logger.warning(
                f"starting up took {budget.in_words(budget_seconds - left)}, so --time leaves too few steps to learn "
                "from. Give more time, or a smaller --image_size, in a new --run_dir."
            )

    def _make_validator(self) -> Validator:
        plan = self.plan
        split, images = (plan.val, plan.val.images) if plan.val else (plan.train, min(plan.train.images, PROBED_IMAGES))
        return Validator(
            plan.network, plan.initial.arrays, plan.start.classes, split, images, self._devices, plan.cache_val
        )

    def _train(self, should_stop: Callable[[], bool]) -> None:
        plan, devices, progress = self.plan, self._devices, self._progress
        # A stop may have cut this step's validation short.
        if plan.validates(self.step) and progress.interval.steps and not self._validate(should_stop):
            return
        if self.is_finished:
            return
        dataset = device_batches(plan, self.step, devices.own_shares(plan.batch_size), self._source)
        first_step, batches, batch_spec, unread = self.step, iter(dataset), dataset.element_spec, []
        profiler = Profiler(plan, self._run, self.step, devices) if plan.settings.profile and self._saves else None
        with progress_bar(None, plan.steps, "training", "step", self.step) as bar:
            while not self.is_finished:
                if profiler:
                    profiler.before_step(self.step + 1)
                started = time.perf_counter()
                batch = next(batches)
                waited = time.perf_counter() - started
                self.step += 1
                unread.append(self._learner.step(self.step, batch, batch_spec))

                is_stopping, validates = hosts.anyone(devices.cluster, should_stop()), plan.validates(self.step)
                saves = is_stopping or self.step == plan.steps or self.step % plan.save_every_steps == 0
                saves |= bool(self._saves and self._saves.is_overdue(time.perf_counter() - started))
                if validates or saves or self.step % LOSS_EVERY_STEPS == 0:
                    loss = self._read_losses(unread)
                    speed = progress.interval.steps * plan.batch_size / (progress.interval.seconds or math.inf)
                    bar.set_postfix_str(f"{speed:.0f} images/s, loss {loss:.2f}", refresh=False)
                progress.add_time(time.perf_counter() - started, waited)
                bar.update()
                if self.step == first_step + budget.UNTIMED_STEPS:
                    timed_from = progress.seconds
                elif self.step == first_step + budget.UNTIMED_STEPS + LOSS_EVERY_STEPS:
                    left = (plan.steps - self.step) * (progress.seconds - timed_from) / LOSS_EVERY_STEPS
                    logger.info(f"Estimated time left: about {budget.in_words(left * WITH_VALIDATION)}.")
                if profiler:
                    profiler.after_step(self.step)

                if validates:
                    is_stopping = is_stopping or not self._validate(should_stop)
                    saves |= is_stopping or self.has_stalled or (plan.picks_best and self._is_best())
                if saves:
                    self._save()
                if is_stopping:
                    return

    def _read_losses(self, unread: list[tf.Tensor]) -> float:
        """Empties the list of the latest steps' losses, and returns their mean."""
        losses = list(map(float, unread))
        unread.clear()
        self._require_finite(math.isfinite(mean := sum(losses) / len(losses)))
        for step, loss in enumerate(losses, self.step - len(losses) + 1):
            self._progress.add_loss(step, self.plan.steps, loss)
        if self._journal:
            self._journal.add_loss(self.step, mean)
        return mean

    def _require_finite(self, is_finite: bool) -> None:
        if not is_finite:
            raise guards.diverged(self.plan, self._run, self.step, self._devices.dtype == tf.float16)

    def _snapshot(self, names: Iterable[str]) -> State:
        arrays = {name: np.asarray(self._learner.variables[name].numpy()) for name in names}
        self._require_finite(all(np.isfinite(array).all() for array in arrays.values()))
        return arrays

    def _is_best(self) -> bool:
        steps = [row["step"] for row in self._rows]
        return best_step(self._rows, steps) == steps[-1]

    def _validate(self, should_stop: Callable[[], bool]) -> bool:
        """Adds a line of metrics, unless a stop cuts it short."""
        plan, is_last = self.plan, self.step == self.plan.steps
        validator, pictures = self._validator or (self._make_validator() if is_last else None), None
        scores: Scores = {}
        if validator:
            validator.load(self._snapshot(plan.network.array_shapes()))
            if (pictures := validator.detect(should_stop)) is None:
                return False
            scores = validator.score(pictures)
        self._rows.append(metrics_row(plan, self.step, self._progress, scores if plan.val else {}))
        self._progress.interval = Interval()
        logger.info(describe_row(plan, self._rows[-1]))
        if validator and pictures:
            if self._journal:
                self._journal.add_findings(self.step, validator.split, pictures, self._is_best() or not plan.picks_best)
            if is_last or (2 * self.step >= plan.steps and not self._has_warned):
                ap50 = mean_score(list(scores["ap50"].values()))
                if warning := guards.nothing_detected(self._progress.curve(), pictures, ap50, validator.split.name):
                    logger.warning(warning)
                    self._has_warned = True
        if self._journal:
            self._journal.add_row(self._rows, self._progress)
        return True

    def _save(self) -> None:
        if self._saves and self._journal:
            self._saves.save(self._snapshot(self._learner.variables), self._progress)
            self._journal.flush()
