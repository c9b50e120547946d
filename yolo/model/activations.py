"""Darknet's element-wise activations, with its constants."""

from collections.abc import Callable

import tensorflow as tf


def _with_outer_slope(x: tf.Tensor, low: float, high: float, slope: float) -> tuple[tf.Tensor, tf.Tensor]:
    """The part of x inside low..high, and the rest times the slope."""
    inside = tf.clip_by_value(x, low, high)
    return inside, slope * (x - inside)


def _plse(x: tf.Tensor) -> tf.Tensor:
    inside, outside = _with_outer_slope(x, -4.0, 4.0, 0.01)
    return inside / 8 + 0.5 + outside


def _stair(x: tf.Tensor) -> tf.Tensor:
    steps = tf.floor(x / 2)
    return steps + tf.nn.relu(x - 2 * steps - 1)


ACTIVATIONS: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "linear": lambda x: x,
    "leaky": lambda x: tf.nn.leaky_relu(x, 0.1),
    "revleaky": lambda x: tf.nn.leaky_relu(x, 0.1),
    "relie": lambda x: tf.nn.leaky_relu(x, 0.01),
    "ramp": lambda x: tf.nn.relu(x) + 0.1 * x,
    "relu": tf.nn.relu,
    "relu6": tf.nn.relu6,
    "logistic": tf.sigmoid,
    "loggy": lambda x: 2 * tf.sigmoid(x) - 1,
    "tanh": tf.tanh,
    "hardtan": lambda x: tf.clip_by_value(x, -1.0, 1.0),
    "lhtan": lambda x: tf.add(*_with_outer_slope(x, 0.0, 1.0, 0.001)),
    "plse": _plse,
    "stair": _stair,
    "elu": tf.nn.elu,
    "selu": lambda x: 1.0507 * (tf.nn.relu(x) + 1.6732 * tf.nn.elu(tf.minimum(x, 0.0))),
    "gelu": lambda x: 0.5 * x * (1 + tf.tanh(x * (0.797885 + 0.035677 * x * x))),
    "swish": lambda x: x * tf.sigmoid(x),
    "mish": lambda x: x * tf.tanh(tf.nn.softplus(x)),
    "hard_mish": lambda x: 0.5 * x * tf.clip_by_value(x + 2, 0.0, 2.0),
}
