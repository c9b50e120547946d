"""The variables of a run, and the step that updates them."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from yolo.model.forward import Training, forward
from yolo.model.loss import detection_loss
from yolo.pipeline import seeds
from yolo.runs.saver import STEP_NAME
from yolo.training.feed import Targets
from yolo.training.optimizers import Rule, choose_rules, scheduled_rate
from yolo.training.plan import Plan

MAX_GRADIENT_NORM = 10.0
MAX_AVERAGE_DECAY = 0.9999


class Learner:
    """Holds the raw weights, their average and the optimiser's state, on all devices."""

    def __init__(self, plan: Plan, strategy: tf.distribute.Strategy, xla: bool) -> None:
        self._plan, self._strategy, self._xla = plan, strategy, xla
        self._rules = choose_rules(plan.network, plan.settings.optimizer)
        initial = plan.initial_weights
        with strategy.scope():
            self._step = tf.Variable(0, dtype=tf.int64)
            self._average = {name: tf.Variable(array) for name, array in initial.items()}
            self._raw = {name: tf.Variable(initial[name]) for name in self._rules}
            self._slots = {
                name: [tf.Variable(np.zeros_like(initial[name])) for _ in rule.slots]
                for name, rule in self._rules.items()
            }
        self._replica_pass = tf.function(self._compute, jit_compile=True, autograph=False) if xla else self._compute

    def variables(self) -> dict[str, tf.Variable]:
        """Everything that a checkpoint holds, by its name there."""
        named = {STEP_NAME: self._step, **self._average}
        for name, rule in self._rules.items():
            named[f"training/raw/{name}"] = self._raw[name]
            named |= {
                f"training/{slot}/{name}": state for slot, state in zip(rule.slots, self._slots[name], strict=True)
            }
        return named

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name, variable in self.variables().items():
            variable.assign(arrays[name])

    def step(self, images: tf.Tensor, targets: Targets) -> tf.Tensor:
        """Takes one step on a distributed batch and returns its loss. Wrap it in a tf.function."""
        strategy, plan = self._strategy, self._plan

        def on_replica(images: tf.Tensor, targets: Targets) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
            replica = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int64)
            seed = seeds.derive(plan.settings.seed, seeds.DROPOUT, self._step * strategy.num_replicas_in_sync + replica)
            return self._replica_pass(images, targets, seed)

        loss, shares = strategy.run(tf.autograph.experimental.do_not_convert(on_replica), (images, targets))
        pairs = [(share, self._average[name]) for name, share in shares.items()]
        totals = dict(zip(shares, strategy.extended.batch_reduce_to("SUM", pairs), strict=True))

        step = tf.cast(self._step + 1, tf.float32)
        rate = scheduled_rate(plan.learning_rate, step, plan.steps)
        norm = tf.linalg.global_norm([strategy.experimental_local_results(totals[name])[0] for name in self._rules])
        clip = MAX_GRADIENT_NORM / tf.maximum(norm, MAX_GRADIENT_NORM)
        # The average reaches back over about the last tenth of the steps so far.
        pull = 1 - tf.minimum((step - 1) / (step + 9), MAX_AVERAGE_DECAY)
        for name, average in self._average.items():
            if name in self._rules:
                decay = plan.settings.weight_decay if name.endswith("/kernel") else 0.0
                state = (self._raw[name], totals[name], self._slots[name], self._rules[name], decay)
                strategy.extended.update(average, _train_array, (*state, clip, rate, step, pull))
            else:
                strategy.extended.update(average, _follow, (totals[name], pull))
        self._step.assign_add(1)
        return strategy.reduce("SUM", loss, axis=None)

    def _compute(self, images: tf.Tensor, targets: Targets, seed: tf.Tensor) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        """One device's share of the loss, and of each gradient and batch statistic: the shares add up."""
        network, training = self._plan.network, Training(seed, self._xla)
        with tf.GradientTape() as tape:
            logits = forward(network, self._raw, tf.cast(images, tf.float32) * (1 / 255), training)
            loss = detection_loss(network, logits, targets.heads, targets.positives[0])
        gradients = tape.gradient(loss, self._raw, unconnected_gradients="zero")
        replicas = self._strategy.num_replicas_in_sync
        return loss, gradients | {name: value / replicas for name, value in training.statistics.items()}


@tf.autograph.experimental.do_not_convert
def _follow(average: tf.Variable, value: tf.Tensor, pull: tf.Tensor) -> None:
    tf.raw_ops.ResourceApplyGradientDescent(var=average.handle, alpha=pull, delta=average - value)


@tf.autograph.experimental.do_not_convert
def _train_array(
    average: tf.Variable,
    raw: tf.Variable,
    gradient: tf.Tensor,
    slots: list[tf.Variable],
    rule: Rule,
    decay: float,
    clip: tf.Tensor,
    rate: tf.Tensor,
    step: tf.Tensor,
    pull: tf.Tensor,
) -> None:
    if decay:
        raw.assign(raw * (1 - rate * decay))
    rule.apply(raw, gradient * clip, rate, step, *slots)
    _follow(average, raw, pull)
