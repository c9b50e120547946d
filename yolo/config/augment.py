"""The --augment.* settings, which the input pipeline reads without knowing the rest of a run's."""

from typing import Annotated

from pydantic import Field

from yolo.config.registry import Slot, Spec
from yolo.config.resolving import takes
from yolo.config.values import Settings, Share


class AugmentSettings(Settings):
    """How training images are varied. All but `extra` happen in one resample and one recolouring."""

    mosaic: Share | None = None
    """The fraction of images made from parts of four. Default: fewer where objects are large."""
    scale: Annotated[float, Field(ge=0, le=0.9)] = 0.35
    """Zoom by up to this much, in or out."""
    stretch: Annotated[float, Field(ge=0, le=0.5)] = 0.1
    """Change the aspect ratio by up to this much."""
    shift: Annotated[float, Field(ge=0, le=0.5)] = 0.1
    """Move by up to this fraction of the input."""
    jitter: Annotated[float, Field(ge=0, le=0.5)] | None = None
    """Move each edge of the image in or out by up to this share, as Darknet does. Default: off."""
    resize: Annotated[float, Field(ge=1, le=4)] | None = None
    """With jitter, also zoom by up to this factor, as Darknet does. Default: off."""
    multiscale: Annotated[float, Field(ge=1, le=3)] | None = None
    """Every ten steps, change the input's size by up to this factor. Default: 1, which is off."""
    flip: bool = False
    """Mirror half of the images. Turn it on only if a mirror changes no object's class."""
    hue: Annotated[float, Field(ge=0, le=0.5)] = 0.015
    """Turn hues by up to this fraction of the colour circle."""
    saturation: Share = 0.3
    """Change saturation by up to this much."""
    brightness: Share = 0.25
    """Change brightness by up to this much."""
    closing: Share = 0.15
    """This last fraction of the run has no mosaic or flip, and half the jitter. From YOLOX, the default is 0.35."""
    extra: Annotated[tuple[Spec, ...] | None, *takes(Slot("augmentation", is_list=True))] = None
    """Further augmentations, ours or your own. `yolotf configure list` names them."""
