"""What the input pipeline and the training step know of a way to train a head."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from yolo.config.registry import call
from yolo.darknet.network import Network
from yolo.pipeline.batches import Boxes


@dataclass(frozen=True)
class Objective(ABC):
    component: Callable[..., tf.Tensor]  # The loss that the settings name: one of ours, or the user's.

    @abstractmethod
    def encode(self, network: Network, batch_size: int, boxes: Boxes) -> Any:
        """A batch's targets, as nested tensors whose first axis is the batch. It runs in the tf.data graph."""

    @abstractmethod
    def normaliser(self, targets: Any, batch_size: int) -> tf.Tensor:
        """What the whole batch's loss is divided by. Each replica calls it, with its own targets.

        It depends on the labels alone, so it is the same however a batch is divided between devices and subdivisions.
        """

    def loss(
        self, network: Network, logits: Sequence[tf.Tensor], targets: Any, images_seen: tf.Tensor, seed: tf.Tensor
    ) -> tf.Tensor:
        """The sum over these images."""
        return call(self.component, logits, targets=targets, network=network, images_seen=images_seen, seed=seed)


def total_over_replicas(count: tf.Tensor, batch_size: int) -> tf.Tensor:
    """The floor keeps a batch that is nearly all background from outweighing the others."""
    return tf.maximum(tf.distribute.get_replica_context().all_reduce("SUM", count), batch_size)
