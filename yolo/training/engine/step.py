"""The variables of a run, and the step that updates them."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from yolo.components.losses import objective_of
from yolo.darknet.network import Network
from yolo.model.folding import Folded
from yolo.model.forward import forward
from yolo.model.training_ops import Training
from yolo.pipeline import seeds
from yolo.runs.saver import STEP_NAME
from yolo.training.distributed.devices import Devices
from yolo.training.distributed.feed import Targets
from yolo.training.engine.optimizers import Update, choose_updates
from yolo.training.planning.plan import Plan

Batch = tuple[tf.Tensor, Targets]
PartialSums = tuple[
    tf.Tensor, dict[str, tf.Tensor]
]  # Of the loss, and of each gradient and batch statistic. They add up.
State = dict[str, np.ndarray]  # The variables, by their names in a checkpoint.

SCALE_NAME = "training/loss_scale_bits"  # Under float16, the loss is multiplied by 2 to the whole part of this.
FIRST_SCALE_BITS, MAX_SCALE_BITS = 10.0, 24.0
STEPS_PER_SCALE_BIT = 1024


def _updates(plan: Plan) -> dict[str, Update]:
    return choose_updates(plan.network, plan.recipe, plan.frozen_layers(plan.steps))


def initial_state(plan: Plan, weights: Mapping[str, np.ndarray]) -> State:
    state: State = {STEP_NAME: np.array(0, np.int64), SCALE_NAME: np.array(FIRST_SCALE_BITS, np.float32), **weights}
    for name, update in _updates(plan).items():
        state[f"training/raw/{name}"] = weights[name]
        state |= {f"training/{slot}/{name}": np.zeros(weights[name].shape, np.float32) for slot in update.slots}
    return state


class Learner:
    """Holds the raw weights, their EMA and the optimiser's state, on all devices. The chief's `state` counts."""

    def __init__(self, plan: Plan, devices: Devices, state: State) -> None:
        self._plan, self._devices, self._updates = plan, devices, _updates(plan)
        self._objective = objective_of(plan.recipe.loss)
        with devices.strategy.scope():
            self.variables = {name: tf.Variable(state[name]) for name in sorted(state)}
        self._raw = {name: self.variables[f"training/raw/{name}"] for name in self._updates}
        # Arrays of one shape share a trace, which takes seconds off the start of a run. With mirrored variables, a
        # shared trace updates the wrong arrays.
        shared = tf.function(_train_array, autograph=False, experimental_attributes={"_noinline": True})
        self._train_array = shared if devices.count == 1 else _train_array
        self.traces: dict[tuple[tuple[int, int], int], Callable[..., tf.Tensor]] = {}
        self.while_compiling: Callable[[], object] = bool  # Other work that the run will need, to overlap with that.

    def restart(self, plan: Plan, state: State) -> None:
        """Goes back to this state, under the same plan with another length. The traced steps stay."""
        self._plan = plan
        for name, variable in self.variables.items():
            variable.assign(state[name])

    def step(self, number: int, batches: Sequence[Batch], spec: Any) -> tf.Tensor:
        """Takes step `number`, counted from 1, on a batch for each of this host's devices, and returns its loss.

        It is traced once for each input size and count of frozen layers, whatever the length of the target lists.
        """
        _, height, width, _ = batches[0][0].shape
        size_wh, frozen = key = (width, height), self._plan.frozen_layers(number)
        schedule_values = tf.constant(self._plan.recipe.schedule_values(number), tf.float32)
        if key in self.traces:
            return self.traces[key](batches, schedule_values)
        step = partial(self._take_step, self._plan.network.with_size(size_wh), frozen)
        self.traces[key] = tf.function(step, autograph=False).get_concrete_function(spec, tf.TensorSpec([3]))
        # The first call optimises the graph, for seconds, on one core and without Python's lock.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(self.while_compiling)
            return self.traces[key](batches, schedule_values)

    def _take_step(
        self, network: Network, frozen: int, batches: Sequence[Batch], schedule_values: tf.Tensor
    ) -> tf.Tensor:
        strategy, shares = self._devices.strategy, self._devices.own_slices(self._plan.batch_size)

        @tf.autograph.experimental.do_not_convert
        def on_replica() -> PartialSums:
            # Its number is a constant, which a graph that is being traced can tell.
            own = tf.get_static_value(tf.distribute.get_replica_context().replica_id_in_sync_group) % len(shares)
            return self._on_replica(network, frozen, batches[own], shares[own])

        loss, parts = strategy.run(on_replica)
        with tf.name_scope("combine"):
            pairs = [(part, self.variables[name]) for name, part in parts.items()]
            totals = dict(zip(parts, strategy.extended.batch_reduce_to("SUM", pairs), strict=True))
            loss = strategy.reduce("SUM", loss, axis=None)
        with tf.name_scope("update"):
            self._update(totals, schedule_values)
        return loss

    def _on_replica(self, network: Network, frozen: int, batch: Batch, rows: range) -> PartialSums:
        plan, devices = self._plan, self._devices
        divisor, step = self._objective.normaliser(batch[1], plan.batch_size), self.variables[STEP_NAME].read_value()
        scale = 2 ** tf.floor(self.variables[SCALE_NAME]) if devices.dtype == tf.float16 else None
        parts = plan.parts(len(rows)) * devices.lanes
        # Frozen layers run as in inference, on their stored statistics.
        constants, frozen_names = dict(Folded(network, self.variables, frozen).items()), network.array_shapes(frozen)
        raw = {name: variable for name, variable in self._raw.items() if name not in frozen_names}
        with tf.GradientTape() as folding:  # Once for all parts.
            layers = Folded(network, self.variables | raw).items() if plan.settings.freeze_batch_norm else raw.items()
            trained = {name: tf.convert_to_tensor(array) for name, array in layers if name not in frozen_names}
        compute: Callable[..., PartialSums] = partial(self._compute, network, constants, trained, parts)
        if devices.xla:
            compute = tf.function(compute, jit_compile=True, autograph=False)

        def compute_part(first: tf.Tensor | int, part: Batch) -> PartialSums:
            sample = step * plan.batch_size + rows.start + tf.cast(first, tf.int64)
            return compute(*part, divisor, scale, step, seeds.derive(plan.settings.seed, seeds.DROPOUT, sample))

        loss, sums = _sum_over_parts(compute_part, batch, parts, devices.lanes, unroll=devices.sync_batch_norm)
        upstream = [sums.pop(name) for name in trained]
        return loss, folding.gradient(list(trained.values()), raw, upstream, unconnected_gradients="zero") | sums

    def _compute(
        self,
        network: Network,
        constants: dict[str, tf.Tensor],
        trained: dict[str, tf.Tensor],
        parts: int,
        images: tf.Tensor,
        targets: Targets,
        divisor: tf.Tensor,
        scale: tf.Tensor | None,
        step: tf.Tensor,
        seed: tf.Tensor,
    ) -> PartialSums:
        plan, devices = self._plan, self._devices
        synced_images = devices.sync_batch_norm * plan.batch_size // parts
        training = Training(seed, devices.xla, devices.dtype, synced_images, devices.on_gpu)
        if limit := plan.recipe.max_connected_delta:
            training.max_connected_gradient = limit / plan.batch_size * (1.0 if scale is None else scale)
        images = tf.cast(tf.ensure_shape(images, [None, *network.image]), tf.float32) * (1 / 255)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(trained)
            logits = forward(network, constants | trained, images, training)
            with tf.name_scope("loss"):
                loss = self._objective.loss(network, logits, targets, (step + 1) * plan.batch_size, seed) / divisor
        gradients = tape.gradient(loss, trained, scale, unconnected_gradients="zero")
        if scale is not None:
            gradients = {name: gradient / scale for name, gradient in gradients.items()}
        weight = images.shape[0] / plan.batch_size
        return loss, gradients | {name: value * weight for name, value in training.statistics.items()}

    def _update(self, totals: dict[str, Any], schedule_values: tf.Tensor) -> None:
        strategy, limit = self._devices.strategy, self._plan.recipe.max_gradient_norm
        step = tf.cast(self.variables[STEP_NAME] + 1, tf.float32)
        rate, weights_ema_rate, statistics_ema_rate = tf.unstack(schedule_values)
        gradients = [strategy.experimental_local_results(totals[name])[0] for name in totals if name in self._raw]
        norm = tf.linalg.global_norm(gradients)  # It is pruned where nothing needs it.
        clip = limit / tf.maximum(norm, limit) if limit else None

        def apply() -> None:
            for name, total in totals.items():
                if name in self._raw:
                    update = self._updates[name]
                    slots = [self.variables[f"training/{slot}/{name}"] for slot in update.slots]
                    arguments = self._raw[name], total, slots, update, clip, rate, step, weights_ema_rate
                    strategy.extended.update(self.variables[name], self._train_array, arguments)
                else:
                    strategy.extended.update(self.variables[name], _follow, (total, statistics_ema_rate))

        if self._devices.dtype == tf.float16:
            bits = self.variables[SCALE_NAME]
            # An overflow skips the step and halves the scale. At a scale of 1 it is divergence, and is let through.
            applies = tf.math.is_finite(norm) | (bits < 1)
            tf.cond(applies, apply, lambda: None)
            bits.assign(
                tf.where(applies, tf.minimum(bits + 1 / STEPS_PER_SCALE_BIT, MAX_SCALE_BITS), tf.floor(bits) - 1)
            )
        else:
            apply()
        self.variables[STEP_NAME].assign_add(1)


def _cut(batch: Any, first: tf.Tensor | int, size: int) -> Any:
    def cut(whole: tf.Tensor) -> tf.Tensor:
        return (
            whole if whole.shape[0] == size else tf.ensure_shape(whole[first : first + size], [size, *whole.shape[1:]])
        )

    return tf.nest.map_structure(cut, batch)


def _sum_over_parts(
    compute: Callable[[Any, Any], PartialSums], batch: Any, parts: int, lanes: int, unroll: bool
) -> PartialSums:
    """Runs the parts of a batch, `lanes` at a time, so that only those have their activations in memory."""
    size = batch[0].shape[0] // parts
    if parts == 1 or unroll:  # Replicas cannot meet inside a loop of the graph.
        sums = compute(0, _cut(batch, 0, size))
        for first in range(size, parts * size, size):
            with tf.control_dependencies(tf.nest.flatten(sums)):
                part = _cut(batch, first, size)
            sums = tf.nest.map_structure(tf.add, sums, compute(first, part))
        return sums

    @tf.function(autograph=False)
    def compute_part(number: tf.Tensor) -> PartialSums:
        return compute(number * size, _cut(batch, number * size, size))

    traced = compute_part.get_concrete_function(tf.TensorSpec([], tf.int32))
    zeros = tf.nest.map_structure(lambda output: tf.zeros(output.shape), traced.structured_outputs)
    return tf.while_loop(
        lambda number, _: number < parts,
        lambda number, sums: (number + 1, tf.nest.map_structure(tf.add, sums, traced(number))),
        (0, zeros),
        parallel_iterations=lanes,
    )[1]


@tf.autograph.experimental.do_not_convert
def _follow(average: tf.Variable, value: tf.Tensor, ema_rate: tf.Tensor) -> None:
    tf.raw_ops.ResourceApplyGradientDescent(var=average.handle, alpha=ema_rate, delta=average - value)


@tf.autograph.experimental.do_not_convert
def _train_array(
    average: tf.Variable,
    raw: tf.Variable,
    gradient: tf.Tensor,
    slots: list[tf.Variable],
    update: Update,
    clip: tf.Tensor | None,
    rate: tf.Tensor,
    step: tf.Tensor,
    ema_rate: tf.Tensor,
) -> None:
    with tf.name_scope("update"):
        update.apply(raw, gradient if clip is None else gradient * clip, rate, step, slots)
        _follow(average, raw, ema_rate)
