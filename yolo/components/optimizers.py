"""Update rules."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import Field, PositiveFloat

from yolo.config.registry import register
from yolo.support.runtime import late_tensorflow as tf

Decay = Annotated[float, Field(ge=0, lt=1)]
_ADAM: Any = "AdamW"


class Optimizer:
    """Updates a `variable` in place. It may also ask for the `gradient`, `rate`, `step` (from 1) and `slots`."""

    category: ClassVar = "optimizer"
    slots: ClassVar[tuple[str, ...]] = ()  # The state that it keeps: zeros of the variable's shape, in each checkpoint.
    peak_rate: ClassVar[float | None] = None  # For a short run from scratch. Without it, --learning_rate is required.
    __call__: Callable[..., None]


@register
@dataclass(frozen=True)
class AdamW(Optimizer):
    """Adam. Under the modern recipe, weight decay is kept apart from it.

    Args:
        beta1: The decay of the mean gradient.
        beta2: The decay of its mean square.
        epsilon: Added to the root of that.
    """

    beta1: Decay = 0.9
    beta2: Decay = 0.99
    epsilon: PositiveFloat = 1e-8

    slots: ClassVar = ("mean", "square")
    peak_rate: ClassVar = 0.005

    def __call__(self, variable: Any, gradient: Any, rate: Any, step: Any, slots: Sequence[Any]) -> None:
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=slots[0].handle,
            v=slots[1].handle,
            beta1_power=self.beta1**step,
            beta2_power=self.beta2**step,
            lr=rate,
            beta1=self.beta1,
            beta2=self.beta2,
            epsilon=self.epsilon,
            grad=gradient,
        )


@register
@dataclass(frozen=True)
class SGD(Optimizer):
    """Gradient descent with momentum. The rate multiplies the whole velocity, as in Darknet.

    Args:
        momentum: The decay of the velocity.
        nesterov: Look one step ahead.
    """

    momentum: Decay = 0.937
    nesterov: bool = True

    slots: ClassVar = ("velocity",)
    peak_rate: ClassVar = 0.02

    def __call__(self, variable: Any, gradient: Any, rate: Any, slots: Sequence[Any]) -> None:
        tf.raw_ops.ResourceApplyMomentum(
            var=variable.handle,
            accum=slots[0].handle,
            lr=rate,
            grad=gradient,
            momentum=self.momentum,
            use_nesterov=self.nesterov,
        )


@register
@dataclass(frozen=True)
class RMSProp(Optimizer):
    """Each gradient over the root of its mean square.

    Args:
        decay: Of the mean square.
        epsilon: Added to it.
    """

    decay: Decay = 0.9
    epsilon: PositiveFloat = 1e-10

    slots: ClassVar = ("square",)
    peak_rate: ClassVar = 0.002

    def __call__(self, variable: Any, gradient: Any, rate: Any, slots: Sequence[Any]) -> None:
        mean_square = slots[0].assign(self.decay * slots[0] + (1 - self.decay) * tf.square(gradient))
        delta = gradient * tf.math.rsqrt(mean_square + self.epsilon)
        tf.raw_ops.ResourceApplyGradientDescent(var=variable.handle, alpha=rate, delta=delta)


@register
@dataclass(frozen=True)
class Muon(Optimizer):
    """Nesterov momentum, made orthogonal so that every direction learns alike, at the size of an Adam step.

    Args:
        momentum: The decay of the velocity.
        fallback: For all but the dense convolutions' kernels between the first layer and the last ones.
    """

    momentum: Decay = 0.9
    fallback: Optimizer = _ADAM

    slots: ClassVar = ("velocity",)
    peak_rate: ClassVar = 0.01

    def __call__(self, variable: Any, gradient: Any, rate: Any, slots: Sequence[Any]) -> None:
        direction = gradient + self.momentum * slots[0].assign(self.momentum * slots[0] + gradient)
        matrix = tf.reshape(direction, [-1, variable.shape[-1]])
        size = rate * 0.2 * math.sqrt(max(matrix.shape))
        variable.assign_sub(tf.reshape(orthogonalise(matrix), variable.shape) * size)


def orthogonalise(matrix: Any) -> Any:
    """Takes the singular values near 1 by Newton-Schulz steps, with the coefficients of Keller Jordan's Muon.

    The steps work on the Gram matrix, which is several times smaller than a kernel, and their product is applied once.
    """
    is_tall = matrix.shape[0] >= matrix.shape[1]
    identity = tf.eye(min(matrix.shape))
    matrix *= tf.math.rsqrt(2 * tf.nn.l2_loss(matrix) + 1e-20)
    gram, product = tf.matmul(matrix, matrix, transpose_a=is_tall, transpose_b=not is_tall), None
    for _ in range(5):
        factor = 3.4445 * identity + tf.matmul(gram, 2.0315 * gram - 4.7750 * identity)
        gram, product = factor @ gram @ factor, factor if product is None else product @ factor
    return matrix @ product if is_tall else product @ matrix
