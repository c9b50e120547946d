"""The optimisers, schedules, augmentations and losses that come with yolotf, and the classes that others extend.

They import TensorFlow only when they are called, so that they can be listed and checked at once.
"""

from yolo.components.augmentations import Augmentation
from yolo.components.losses import Loss
from yolo.components.optimizers import Optimizer
from yolo.components.schedules import Schedule
from yolo.pipeline.view import View

__all__ = ["Augmentation", "Loss", "Optimizer", "Schedule", "View"]
