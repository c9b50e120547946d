"""The training loop: when to step, validate, save and stop. Every host runs it, and only the chief writes."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import tensorflow as tf

from yolo.config.flags import flag_values
from yolo.metrics.voc import mean_score
from yolo.runs.folder import RunFolder, best_step
from yolo.runs.saver import STEP_NAME
from yolo.support.errors import YoloError
from yolo.support.runtime import uses_onednn
from yolo.training.callbacks.base import Callback, CheckpointEvent, EndEvent, StartEvent, StepEvent, ValidationEvent
from yolo.training.callbacks.metrics_log import metrics_row
from yolo.training.distributed import hosts
from yolo.training.distributed.devices import Devices
from yolo.training.distributed.feed import device_batches, naming_bad_records, open_source
from yolo.training.engine import budget, guards
from yolo.training.engine.checkpoints import Checkpointer
from yolo.training.engine.profile import Profiler
from yolo.training.engine.progress import Interval, Progress
from yolo.training.engine.step import Learner, State, initial_state
from yolo.training.engine.validation import Validator
from yolo.training.planning.description import Scores, describe_length
from yolo.training.planning.identity import write_settings
from yolo.training.planning.plan import Plan

logger = logging.getLogger(__name__)

LOSS_EVERY_STEPS = 10  # Reading the loss makes the host wait for a GPU.
WITH_VALIDATION = 1.06  # What validations and checkpoints add to the time of the steps.
PROBED_IMAGES = 64  # Of the training split, at the end of a run that has no validation.


class Loop:
    def __init__(self, plan: Plan, run: RunFolder, devices: Devices, saves: Checkpointer | None) -> None:
        self.plan, self._run, self._devices, self._checkpointer = plan, run, devices, saves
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

    def run(
        self, make_callbacks: Callable[[Plan], Sequence[Callback]], should_stop: Callable[[], bool], started: float
    ) -> None:
        """Trains until it is finished, or until `should_stop` on any host. Either way, the step reached is saved.

        Args:
            make_callbacks: It is called once the length of the run is fixed.
            should_stop: It is asked after each step, and during a validation.
            started: Where --time counts from, on the clock of `time.monotonic`.
        """
        try:
            with naming_bad_records(self.plan):
                self._prepare(started)
                self._callbacks = make_callbacks(self.plan)
                settings = flag_values(self.plan.settings)
                start = StartEvent(self._run.path, self.step, self.plan.steps, settings, tuple(self._rows))
                for callback in self._callbacks:
                    callback.on_start(start)
                self._train(should_stop)
                for callback in self._callbacks:
                    callback.on_end(EndEvent(self.step, self.plan.steps, self.is_finished))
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
        if self._checkpointer:
            self._checkpointer.require_room(plan, self.step)
        if not devices.on_gpu:
            at_once = [len(rows) // plan.parts(len(rows)) for rows in devices.own_slices(plan.batch_size)]
            guards.require_memory(plan, self._run, sum(at_once), devices.dtype.size)
            if min(at_once) == 1 and uses_onednn():  # TensorFlow started before the plan was known.
                logger.warning("oneDNN can be very slow on one image at a time. Set TF_ENABLE_ONEDNN_OPTS=0.")
        if self.step:
            logger.info(f"Resuming from step {self.step:,}.")
        self._learner = Learner(plan, devices, self._state)
        if saves := self._checkpointer:
            self._learner.while_compiling = lambda: saves.meta_graph
        self._source = open_source(plan)
        self._validator = self._make_validator() if plan.val else None
        if plan.request.time:
            self._fit_to_time(plan.request.time, started + plan.request.time)
        self._state = {}

    def _fit_to_time(self, budget_seconds: float, deadline: float) -> None:
        """Fixes the steps and stores them, before the first step that counts."""
        plan, devices, learner = self.plan, self._devices, self._learner
        state = hosts.gather(devices.cluster, self._state if self._checkpointer else None)[0]
        assert state
        trial = device_batches(plan, 0, devices.own_slices(plan.batch_size), self._source)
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
        if self._checkpointer:
            self._checkpointer.require_room(plan, self.step)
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
        dataset = device_batches(plan, self.step, devices.own_slices(plan.batch_size), self._source)
        first_step, batches, batch_spec, unread = self.step, iter(dataset), dataset.element_spec, []
        profiler = (
            Profiler(plan, self._run, self.step, devices) if plan.settings.profile and self._checkpointer else None
        )
        while not self.is_finished:
            if profiler:
                profiler.before_step(self.step + 1)
            started = time.perf_counter()
            batch = next(batches)
            waited = time.perf_counter() - started
            self.step += 1
            unread.append(self._learner.step(self.step, batch, batch_spec))

            validates = plan.validates(self.step)
            saves = self.step == plan.steps or self.step % plan.save_every_steps == 0
            saves |= bool(self._checkpointer and self._checkpointer.is_overdue(time.perf_counter() - started))
            loss = self._read_losses(unread) if validates or saves or self.step % LOSS_EVERY_STEPS == 0 else None
            progress.add_time(time.perf_counter() - started, waited)
            self._report_step(loss)
            if (is_stopping := hosts.anyone(devices.cluster, should_stop())) and unread:
                self._read_losses(unread)
            if self.step == first_step + budget.UNTIMED_STEPS:
                timed_from = progress.seconds
            elif self.step == first_step + budget.UNTIMED_STEPS + LOSS_EVERY_STEPS:
                left = (plan.steps - self.step) * (progress.seconds - timed_from) / LOSS_EVERY_STEPS
                logger.info(f"Estimated time left: about {budget.in_words(left * WITH_VALIDATION)}.")
            if profiler:
                profiler.after_step(self.step)

            if validates:
                is_stopping = is_stopping or not self._validate(should_stop)
                is_stopping = is_stopping or hosts.anyone(devices.cluster, should_stop())
                saves |= is_stopping or self.has_stalled or (plan.picks_best and self._is_best())
            if saves or is_stopping:
                self._save()
            if is_stopping:
                return

    def _report_step(self, loss: float | None) -> None:
        plan, interval = self.plan, self._progress.interval
        speed = None if loss is None else interval.steps * plan.batch_size / interval.seconds
        event = StepEvent(self.step, plan.steps, plan.recipe.schedule_values(self.step).rate, loss, speed)
        for callback in self._callbacks:
            callback.on_step(event)

    def _read_losses(self, unread: list[tf.Tensor]) -> float:
        """Empties the list of the latest steps' losses, and returns their mean."""
        losses = list(map(float, unread))
        unread.clear()
        self._require_finite(math.isfinite(mean := sum(losses) / len(losses)))
        for step, loss in enumerate(losses, self.step - len(losses) + 1):
            self._progress.add_loss(step, self.plan.steps, loss)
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
        validator, scored = self._validator or (self._make_validator() if is_last else None), None
        scores: Scores = {}
        if validator:
            validator.load(self._snapshot(plan.network.array_shapes()))
            if (scored := validator.detect(should_stop)) is None:
                return False
            scores = validator.score(scored)
        self._rows.append(metrics_row(plan, self.step, self._progress, scores if plan.val else {}))
        self._progress.interval = Interval()
        event = ValidationEvent(
            **self._rows[-1],
            is_best=self._is_best() or not plan.picks_best,
            rows=tuple(self._rows),
            loss_curve=self._progress.curve(),
            split=validator.split if validator else None,
            images=scored or (),
        )
        for callback in self._callbacks:
            callback.on_validation(event)
        if validator and scored and (is_last or (2 * self.step >= plan.steps and not self._has_warned)):
            ap50 = mean_score(list(scores["ap50"].values()))
            if warning := guards.nothing_detected(event.loss_curve, scored, ap50, validator.split.name):
                logger.warning(warning)
                self._has_warned = True
        return True

    def _save(self) -> None:
        if self._checkpointer:
            self._checkpointer.save(self._snapshot(self._learner.variables), self._progress)
            event = CheckpointEvent(self.step, self._run.checkpoint(self.step), self._run.weights(self.step))
            for callback in self._callbacks:
                callback.on_checkpoint(event)
