"""What an augmentation may change of the geometry. It needs no TensorFlow."""

from typing import Any, NamedTuple


class View(NamedTuple):
    """How B images are to be placed, beyond what the usual augmentation draws."""

    zoom_xy: Any  # float32 [B, 2], where 1 changes nothing.
    shift_xy: Any  # float32 [B, 2], as fractions of the input.
