"""The variables of a run, and the step that updates them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from yolo.darknet.network import Network
from yolo.model.forward import Training, fold_batch_norm, forward
from yolo.pipeline import seeds
from yolo.runs.saver import STEP_NAME
from yolo.training.feed import Targets, batch_loss
from yolo.training.optimizers import Update, choose_updates
from yolo.training.plan import Plan

Shares = tuple[tf.Tensor, dict[str, tf.Tensor]]  # Of the loss, and of each gradient and batch statistic. They add up.


class Learner:
    """Holds the raw weights, their average and the optimiser's state, on all devices."""

    def __init__(self, plan: Plan, strategy: tf.distribute.Strategy, xla: bool) -> None:
        self._plan, self._strategy, self._xla = plan, strategy, xla
        self._updates = choose_updates(plan.network, plan.recipe, plan.frozen_layers(plan.steps))
        initial = plan.initial.arrays
        with strategy.scope():
            self._step = tf.Variable(0, dtype=tf.int64)
            self._average = {name: tf.Variable(array) for name, array in initial.items()}
            self._raw = {name: tf.Variable(initial[name]) for name in self._updates}
            self._slots = {
                name: [tf.Variable(tf.zeros(initial[name].shape)) for _ in update.rule.slots]
                for name, update in self._updates.items()
            }
        self.traces: dict[tuple[tuple[int, int], int], Callable[..., tf.Tensor]] = {}

    def variables(self) -> dict[str, tf.Variable]:
        """Everything that a checkpoint holds, by its name there."""
        named = {STEP_NAME: self._step, **self._average}
        for name, update in self._updates.items():
            named[f"training/raw/{name}"] = self._raw[name]
            slots = zip(update.rule.slots, self._slots[name], strict=True)
            named |= {f"training/{slot}/{name}": state for slot, state in slots}
        return named

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name, variable in self.variables().items():
            variable.assign(arrays[name])

    def step(self, number: int, batch: tuple[Any, Targets], batch_spec: tuple[Any, Any]) -> tf.Tensor:
        """Takes step `number`, counted from 1, on a distributed batch, and returns its loss.

        It is traced once for each input size and count of frozen layers, whatever the length of the target lists.
        """
        _, height, width, _ = self._strategy.experimental_local_results(batch[0])[0].shape
        size_wh, frozen = key = (width, height), self._plan.frozen_layers(number)
        if key not in self.traces:
            step = partial(self._take_step, self._plan.network.with_size(size_wh), frozen)
            self.traces[key] = tf.function(step, autograph=False).get_concrete_function(*batch_spec, tf.TensorSpec([3]))
        return self.traces[key](*batch, tf.constant(self._plan.recipe.pace(number), tf.float32))

    def _take_step(self, network: Network, frozen: int, images: Any, targets: Targets, pace: tf.Tensor) -> tf.Tensor:
        strategy, plan = self._strategy, self._plan
        compute: Callable[..., Shares] = partial(self._compute, network, frozen)
        if self._xla:
            compute = tf.function(compute, jit_compile=True, autograph=False)

        def on_replica(images: tf.Tensor, targets: Targets) -> Shares:
            replica = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int64)
            step = self._step.read_value()
            parts = plan.parts_per_device(strategy.num_replicas_in_sync)

            def compute_part(number: tf.Tensor | int, part: tuple[tf.Tensor, Targets]) -> Shares:
                counter = (step * strategy.num_replicas_in_sync + replica) * parts + tf.cast(number, tf.int64)
                seed = seeds.derive(plan.settings.seed, seeds.DROPOUT, counter)
                return compute(*part, step, seed)

            return _sum_over_parts(compute_part, (images, targets), parts)

        loss, shares = strategy.run(tf.autograph.experimental.do_not_convert(on_replica), (images, targets))
        pairs = [(share, self._average[name]) for name, share in shares.items()]
        totals = dict(zip(shares, strategy.extended.batch_reduce_to("SUM", pairs), strict=True))

        step, (rate, weights_pull, statistics_pull) = tf.cast(self._step + 1, tf.float32), tf.unstack(pace)
        clip = None
        if limit := plan.recipe.max_gradient_norm:
            gradients = [strategy.experimental_local_results(totals[name])[0] for name in totals if name in self._raw]
            clip = limit / tf.maximum(tf.linalg.global_norm(gradients), limit)
        for name, total in totals.items():
            if name in self._raw:
                state = (self._raw[name], total, self._slots[name], self._updates[name])
                strategy.extended.update(self._average[name], _train_array, (*state, clip, rate, step, weights_pull))
            else:
                strategy.extended.update(self._average[name], _follow, (total, statistics_pull))
        self._step.assign_add(1)
        return strategy.reduce("SUM", loss, axis=None)

    def _compute(
        self, network: Network, frozen: int, images: tf.Tensor, targets: Targets, step: tf.Tensor, seed: tf.Tensor
    ) -> Shares:
        plan, replicas = self._plan, self._strategy.num_replicas_in_sync
        limit = plan.recipe.max_connected_delta
        training = Training(seed, self._xla, max_connected_gradient=limit and limit / plan.batch_size)
        # Frozen layers run as in inference, on their stored statistics.
        constants = {name: tf.stop_gradient(array) for name, array in fold_batch_norm(network, self._average, frozen)}
        frozen_names = network.array_shapes(frozen)
        trained = {name: variable for name, variable in self._raw.items() if name not in frozen_names}
        images = tf.cast(tf.ensure_shape(images, [None, *network.image]), tf.float32) * (1 / 255)
        with tf.GradientTape() as tape:
            logits = forward(network, constants | trained, images, training)
            loss = batch_loss(network, logits, targets, plan.batch_size, step, seed)
        gradients = tape.gradient(loss, trained, unconnected_gradients="zero")
        parts = replicas * plan.parts_per_device(replicas)
        return loss, gradients | {name: value / parts for name, value in training.statistics.items()}


def _sum_over_parts(compute: Callable[[Any, Any], Shares], batch: Any, parts: int) -> Shares:
    """Runs the parts of a batch one after another, so that only one has its activations in memory."""
    if parts == 1:
        return compute(0, batch)
    size = batch[0].shape[0] // parts

    @tf.function(autograph=False)
    def compute_part(number: tf.Tensor) -> Shares:
        def cut(whole: tf.Tensor) -> tf.Tensor:
            return tf.ensure_shape(whole[number * size : (number + 1) * size], [size, *whole.shape[1:]])

        return compute(number, tf.nest.map_structure(cut, batch))

    traced = compute_part.get_concrete_function(tf.TensorSpec([], tf.int32))
    zeros = tf.nest.map_structure(lambda output: tf.zeros(output.shape), traced.structured_outputs)
    return tf.while_loop(
        lambda number, _: number < parts,
        lambda number, sums: (number + 1, tf.nest.map_structure(tf.add, sums, traced(number))),
        (0, zeros),
        parallel_iterations=1,
    )[1]


@tf.autograph.experimental.do_not_convert
def _follow(average: tf.Variable, value: tf.Tensor, pull: tf.Tensor) -> None:
    tf.raw_ops.ResourceApplyGradientDescent(var=average.handle, alpha=pull, delta=average - value)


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
    pull: tf.Tensor,
) -> None:
    update.apply(raw, gradient if clip is None else gradient * clip, rate, step, slots)
    _follow(average, raw, pull)
