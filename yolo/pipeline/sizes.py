"""Input sizes that change during a run, by the rule of AlexeyAB's Darknet for a cfg's `random`."""

import numpy as np
import tensorflow as tf

from yolo.pipeline import seeds

STEPS_PER_SIZE = 10
LAST_STEPS = 100  # These and the first ten have the largest size, so a lack of memory shows at once.
_CHOICES = 64


def size_choices(input_wh: tuple[int, int], factor: float, unit: int) -> list[tuple[int, int]]:
    """Sizes that are equally likely, in rising order and with repeats."""
    if factor == 1:
        return [input_wh]
    factors = np.linspace(1, factor, _CHOICES // 2)
    sizes = []
    for scale in [*(1 / factors[::-1]), *factors]:
        width, height = (unit * int(scale * side / unit + 1.5) for side in input_wh)
        sizes.append(input_wh if scale <= 1 and (width > input_wh[0] or height > input_wh[1]) else (width, height))
    return sizes


def draw_choice(choices: int, seed: int, step: tf.Tensor, steps: int) -> tf.Tensor:
    """Which of the choices this step takes."""
    draw = seeds.uniform(seed, seeds.SIZE, step // STEPS_PER_SIZE, [])
    is_largest = (step < STEPS_PER_SIZE) | (step >= steps - LAST_STEPS)
    return tf.where(is_largest, choices - 1, tf.minimum(tf.cast((draw + 1) / 2 * choices, tf.int32), choices - 1))
