"""The objective of a loss that does all of its own assignment, as Darknet's do."""

import tensorflow as tf

from yolo.darknet.network import Network
from yolo.objectives.objective import Objective
from yolo.objectives.padded_lists import Truths, encode_truths
from yolo.pipeline.batches import Boxes


class PlainBoxes(Objective):
    def encode(self, network: Network, batch_size: int, boxes: Boxes) -> Truths:
        return encode_truths(batch_size, *boxes)

    def normaliser(self, targets: Truths, batch_size: int) -> tf.Tensor:
        return tf.constant(batch_size, tf.float32)
