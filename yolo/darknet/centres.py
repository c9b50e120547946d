"""Heads whose centres are nearly linear, as an imported YOLOX has them."""

import numpy as np

from yolo.darknet.heads import Yolo
from yolo.darknet.network import Network
from yolo.darknet.weights import Arrays

# A step of the weights moves a centre in proportion to scale_x_y, so training needs a moderate one. This one reaches
# four cells each way, and bends by 0.02 of a cell at one.
TRAINED_SCALE_X_Y = 8


def is_anchor_free(network: Network) -> bool:
    """Whether each cell predicts one box of any size, so that the anchors are only a unit and need no fitting."""
    return all(
        isinstance(head, Yolo) and len(head.mask) == 1 and head.scale_x_y >= TRAINED_SCALE_X_Y for head in network.heads
    )


def with_trainable_centres(network: Network, arrays: Arrays) -> tuple[Network, Arrays]:
    """Narrows any wider scale_x_y, and scales the centres' weights, where `arrays` has them, to keep the slope."""
    wide = [head for head in network.anchor_heads if head.scale_x_y > TRAINED_SCALE_X_Y]
    arrays = dict(arrays)
    for head in wide:
        gains = np.ones(head.shape.channels, np.float32)
        gains[head.centre_channels()] = head.scale_x_y / TRAINED_SCALE_X_Y
        names = (f"{network.predictor(head).name}/{role}" for role in ("kernel", "bias"))
        arrays |= {name: arrays[name] * gains for name in names if name in arrays}
    return network.edited({head.index: {"scale_x_y": TRAINED_SCALE_X_Y} for head in wide}) if wide else network, arrays
