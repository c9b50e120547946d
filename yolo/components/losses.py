"""What training makes small."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from pydantic import NonNegativeFloat

from yolo.config.registry import register


class Loss:
    """Gives a scalar, summed over the pictures, for each head's `logits`.

    It may also ask for `targets`, the `network`, `images_seen` and a `seed`. The targets are `Assigned` slots, whose
    number then divides the sum. With `takes_truths` they are plain `Truths`, and the batch size divides it.
    """

    category: ClassVar = "loss"
    takes_truths: ClassVar[bool] = False
    __call__: Callable[..., Any]


@register
@dataclass(frozen=True)
class ModernLoss(Loss):
    """CIoU for boxes, and cross-entropy for objectness and classes: the modern recipe's.

    Args:
        box_gain: The weight of 1 - CIoU.
        objectness_gain: The weight of the objectness.
        class_gain: The weight of the classes.
    """

    box_gain: NonNegativeFloat = 2.0
    objectness_gain: NonNegativeFloat = 1.0
    class_gain: NonNegativeFloat = 1.0

    def __call__(self, logits: Sequence[Any], targets: Any, network: Any) -> Any:
        from yolo.model.modern_loss import modern_loss

        gains = self.box_gain, self.objectness_gain, self.class_gain
        return modern_loss(network, logits, targets.heads, targets.crowds, gains)


@register
@dataclass(frozen=True)
class DarknetLoss(Loss):
    """Darknet's own for each kind of head, shaped by the keys in the cfg."""

    takes_truths: ClassVar = True

    def __call__(self, logits: Sequence[Any], targets: Any, network: Any, images_seen: Any, seed: Any) -> Any:
        from yolo.model.darknet_loss.total import darknet_loss

        return darknet_loss(network, logits, targets, images_seen, seed)
