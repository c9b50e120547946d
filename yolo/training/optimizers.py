"""Update rules. A rule updates one variable, and names the state that it keeps for it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from yolo.darknet.layers import Convolution
from yolo.darknet.network import Network
from yolo.darknet.weights import KERNEL_ROLES
from yolo.training.recipes import Recipe


class Rule(NamedTuple):
    slots: tuple[str, ...]
    apply: Callable[..., None]  # (recipe, variable, gradient, rate, updates so far and this one, *slots)


@dataclass(frozen=True)
class Update:
    """How one array is trained."""

    recipe: Recipe
    rule: Rule
    rate_share: float
    decay: float

    def apply(
        self, variable: tf.Variable, gradient: tf.Tensor, rate: tf.Tensor, step: tf.Tensor, slots: Sequence[tf.Variable]
    ) -> None:
        if self.rate_share != 1:
            rate *= self.rate_share
        if self.decay and self.recipe.decays_through_gradient:
            gradient += self.decay * variable
        elif self.decay:
            variable.assign(variable * (1 - rate * self.decay))
        self.rule.apply(self.recipe, variable, gradient, rate, step, *slots)


def _sgd(
    recipe: Recipe, variable: tf.Variable, gradient: tf.Tensor, rate: tf.Tensor, _: tf.Tensor, velocity: tf.Variable
) -> None:
    """The rate multiplies the whole velocity, as in Darknet, so a change of rate acts at once."""
    tf.raw_ops.ResourceApplyMomentum(
        var=variable.handle,
        accum=velocity.handle,
        lr=rate,
        grad=gradient,
        momentum=recipe.momentum,
        use_nesterov=recipe.nesterov,
    )


def _adam(
    recipe: Recipe,
    variable: tf.Variable,
    gradient: tf.Tensor,
    rate: tf.Tensor,
    step: tf.Tensor,
    mean: tf.Variable,
    square: tf.Variable,
) -> None:
    beta1, beta2, epsilon = recipe.adam
    tf.raw_ops.ResourceApplyAdam(
        var=variable.handle,
        m=mean.handle,
        v=square.handle,
        beta1_power=beta1**step,
        beta2_power=beta2**step,
        lr=rate,
        beta1=beta1,
        beta2=beta2,
        epsilon=epsilon,
        grad=gradient,
    )


def _rmsprop(
    _: Recipe, variable: tf.Variable, gradient: tf.Tensor, rate: tf.Tensor, __: tf.Tensor, square: tf.Variable
) -> None:
    mean_square = square.assign(0.9 * square + 0.1 * tf.square(gradient))
    tf.raw_ops.ResourceApplyGradientDescent(
        var=variable.handle, alpha=rate, delta=gradient * tf.math.rsqrt(mean_square + 1e-10)
    )


def _muon(
    _: Recipe, variable: tf.Variable, gradient: tf.Tensor, rate: tf.Tensor, __: tf.Tensor, velocity: tf.Variable
) -> None:
    """Nesterov momentum, made orthogonal so that every direction learns alike, at the size of an Adam step."""
    momentum = 0.9
    direction = gradient + momentum * velocity.assign(momentum * velocity + gradient)
    matrix = tf.reshape(direction, [-1, variable.shape[-1]])
    variable.assign_sub(tf.reshape(orthogonalise(matrix), variable.shape) * (rate * 0.2 * math.sqrt(max(matrix.shape))))


def orthogonalise(matrix: tf.Tensor) -> tf.Tensor:
    """Takes the singular values near 1 by Newton-Schulz steps, with the coefficients of Keller Jordan's Muon."""
    is_tall = matrix.shape[0] >= matrix.shape[1]
    identity = tf.eye(min(matrix.shape))
    matrix *= tf.math.rsqrt(2 * tf.nn.l2_loss(matrix) + 1e-20)
    for _ in range(5):
        gram = tf.matmul(matrix, matrix, transpose_a=is_tall, transpose_b=not is_tall)
        factor = 3.4445 * identity + tf.matmul(gram, 2.0315 * gram - 4.7750 * identity)
        matrix = tf.matmul(matrix, factor) if is_tall else tf.matmul(factor, matrix)
    return matrix


RULES = {
    "sgd": Rule(("velocity",), _sgd),
    "adamw": Rule(("mean", "square"), _adam),
    "rmsprop": Rule(("square",), _rmsprop),
    "muon": Rule(("velocity",), _muon),
}


def choose_updates(network: Network, recipe: Recipe, frozen_layers: int) -> dict[str, Update]:
    """The update of each trained array. Muon suits the dense convolutions between the first layer and the last ones."""
    settings, updates = recipe.settings, {}
    first = next(layer for layer in network.layers if layer.floats)
    outer = {first.index, *(network.predictor(head).index for head in network.heads)}
    for layer in network.layers[frozen_layers:]:
        is_hidden = isinstance(layer, Convolution) and layer.groups == 1 and layer.index not in outer
        for role in layer.array_shapes():
            if role not in ("mean", "variance"):
                is_kernel = role in KERNEL_ROLES
                name = "adamw" if settings.optimizer == "muon" and not (is_kernel and is_hidden) else settings.optimizer
                share, decay = recipe.rate_share(layer, is_kernel), settings.weight_decay * is_kernel
                updates[f"{layer.name}/{role}"] = Update(recipe, RULES[name], share, decay)
    return updates
