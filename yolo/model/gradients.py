"""What the hand-written gradients share."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def in_own_scope(gradients: Callable[..., Any]) -> Callable[..., Any]:
    """Names a gradient's ops as TensorFlow names its own, so that a profile gives their time to the right layer."""
    scope = f"gradient_tape/{tf.get_current_name_scope()}/"

    def scoped(*upstream: tf.Tensor) -> Any:
        with tf.name_scope(scope):
            return gradients(*upstream)

    return scoped
