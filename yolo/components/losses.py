"""What training makes small."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import NonNegativeFloat, PositiveInt

from yolo.config.registry import register
from yolo.darknet.heads import YoloV1Head
from yolo.darknet.network import Network
from yolo.darknet.training_keys import LossKeys

if TYPE_CHECKING:
    from yolo.objectives.objective import Objective


class Loss:
    """Gives a scalar, summed over the images, for each head's `logits`.

    It may also ask for `targets`, the `network`, `images_seen` and a `seed`. The targets are `Assigned` predictions,
    whose number then divides the sum. With `takes_truths` they are plain `Truths`, and the batch size divides it.
    """

    category: ClassVar = "loss"
    takes_truths: ClassVar[bool] = False
    __call__: Callable[..., Any]


def check_heads(loss: Callable[..., Any], name: str, network: Network) -> None:
    """Refuses a head that the loss cannot train. Unlike its objective, this needs no TensorFlow."""
    for head in network.heads:
        if getattr(loss, "takes_truths", False):
            LossKeys.read(head)
        elif isinstance(head, YoloV1Head):
            raise head.section.error(f"this head has no anchors, which {name} needs. Leave --loss out.")


def objective_of(loss: Callable[..., Any]) -> Objective:
    """The loss, with its targets and its normaliser. A user's loss may be a plain function."""
    from yolo.objectives.anchor_matching import AnchorMatching
    from yolo.objectives.plain_boxes import PlainBoxes
    from yolo.objectives.task_aligned import TaskAligned

    if isinstance(loss, TaskAlignedLoss):
        return TaskAligned(loss)
    return PlainBoxes(loss) if getattr(loss, "takes_truths", False) else AnchorMatching(loss)


@register
@dataclass(frozen=True)
class TaskAlignedLoss(Loss):
    """Each box trains the predictions that already find it best: the modern recipe's.

    Args:
        box_gain: The weight of 1 - CIoU.
        edge_gain: The weight of the edges' error, relative to the box's size.
        objectness_gain: The weight of the objectness.
        class_gain: The weight of the classes.
        top_k: The most predictions that one box trains.
    """

    box_gain: NonNegativeFloat = 5.0
    edge_gain: NonNegativeFloat = 2.0
    objectness_gain: NonNegativeFloat = 1.0
    class_gain: NonNegativeFloat = 1.0
    top_k: PositiveInt = 10

    def __call__(self, logits: Sequence[Any], targets: Any, network: Any) -> Any:
        from yolo.objectives.task_aligned import Gains, task_aligned_loss

        gains = Gains(self.box_gain, self.edge_gain, self.objectness_gain, self.class_gain)
        return task_aligned_loss(network, logits, targets, self.top_k, gains)


@register
@dataclass(frozen=True)
class ModernLoss(Loss):
    """Each box trains the anchors of about its size, with CIoU for boxes and cross-entropy for the rest.

    Args:
        box_gain: The weight of 1 - CIoU.
        objectness_gain: The weight of the objectness.
        class_gain: The weight of the classes.
    """

    box_gain: NonNegativeFloat = 2.0
    objectness_gain: NonNegativeFloat = 1.0
    class_gain: NonNegativeFloat = 1.0

    def __call__(self, logits: Sequence[Any], targets: Any, network: Any) -> Any:
        from yolo.objectives.anchor_matching import modern_loss

        gains = self.box_gain, self.objectness_gain, self.class_gain
        return modern_loss(network, logits, targets.heads, targets.crowds, gains)


@register
@dataclass(frozen=True)
class DarknetLoss(Loss):
    """Darknet's own for each kind of head, shaped by the keys in the cfg."""

    takes_truths: ClassVar = True

    def __call__(self, logits: Sequence[Any], targets: Any, network: Any, images_seen: Any, seed: Any) -> Any:
        from yolo.objectives.darknet.total import darknet_loss

        return darknet_loss(network, logits, targets, images_seen, seed)
