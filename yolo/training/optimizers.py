"""Update rules and the schedule. A rule updates one variable, and names the state that it keeps for it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from yolo.darknet.layers import Convolution
from yolo.darknet.network import Network

WARMUP_SHARE = 0.05
FINAL_RATE_SHARE = 0.02


class Rule(NamedTuple):
    slots: tuple[str, ...]
    apply: Callable[..., None]  # (variable, gradient, rate, updates so far and this one, *slots)


def scheduled_rate(peak: float, step: tf.Tensor, steps: int) -> tf.Tensor:
    """A linear rise, then a linear fall. `step` is float32 and counts from 1."""
    warmup_steps = min(max(steps * WARMUP_SHARE, 20), 1000, steps / 2)
    falling = 1 - (1 - FINAL_RATE_SHARE) * (step - warmup_steps) / (steps - warmup_steps)
    return peak * tf.minimum(step / warmup_steps, falling)


def _sgd(variable: tf.Variable, gradient: tf.Tensor, rate: tf.Tensor, _: tf.Tensor, velocity: tf.Variable) -> None:
    tf.raw_ops.ResourceApplyMomentum(
        var=variable.handle, accum=velocity.handle, lr=rate, grad=gradient, momentum=0.937, use_nesterov=True
    )


def _adam(
    variable: tf.Variable, gradient: tf.Tensor, rate: tf.Tensor, step: tf.Tensor, mean: tf.Variable, square: tf.Variable
) -> None:
    beta1, beta2 = 0.9, 0.99
    tf.raw_ops.ResourceApplyAdam(
        var=variable.handle,
        m=mean.handle,
        v=square.handle,
        beta1_power=beta1**step,
        beta2_power=beta2**step,
        lr=rate,
        beta1=beta1,
        beta2=beta2,
        epsilon=1e-8,
        grad=gradient,
    )


def _muon(variable: tf.Variable, gradient: tf.Tensor, rate: tf.Tensor, _: tf.Tensor, velocity: tf.Variable) -> None:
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


SGD = Rule(("velocity",), _sgd)
ADAM = Rule(("mean", "square"), _adam)
MUON = Rule(("velocity",), _muon)


def choose_rules(network: Network, optimizer: str) -> dict[str, Rule]:
    """The rule for each trained array. Muon suits the dense kernels between the first layer and the last ones."""
    trained = [name for name in network.array_shapes() if not name.endswith(("/mean", "/variance"))]
    rules = dict.fromkeys(trained, SGD if optimizer == "sgd" else ADAM)
    if optimizer == "muon":
        outer = {0, *(network.predictor(head).index for head in network.trained_heads)}
        dense = (layer for layer in network.layers if isinstance(layer, Convolution) and layer.groups == 1)
        rules |= {f"{layer.name}/kernel": MUON for layer in dense if layer.index not in outer and layer.array_shapes()}
    return rules
