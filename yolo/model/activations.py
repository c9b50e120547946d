"""Darknet's element-wise activations, with its constants."""

from yolo.model.ops import Activation, Ops, Tensor


def _with_outer_slope(ops: Ops, x: Tensor, low: float, high: float, inner: float, outer: float) -> Tensor:
    """Through 0, with one slope inside low..high and another outside."""
    return ops.clip(x, low, high) * (inner - outer) + x * outer


def _stair(ops: Ops, x: Tensor) -> Tensor:
    steps = ops.apply("floor", x * 0.5)
    return steps + ops.apply("relu", x - steps * 2.0 - 1.0)


def _selu(ops: Ops, x: Tensor) -> Tensor:
    positive = ops.apply("relu", x)
    return (positive + ops.apply("elu", x - positive) * 1.6732) * 1.0507


ACTIVATIONS: dict[str, Activation] = {
    "linear": lambda ops, x: x,
    "leaky": lambda ops, x: ops.leaky_relu(x, 0.1),
    "revleaky": lambda ops, x: ops.leaky_relu(x, 0.1),
    "relie": lambda ops, x: ops.leaky_relu(x, 0.01),
    "ramp": lambda ops, x: ops.apply("relu", x) + x * 0.1,
    "relu": lambda ops, x: ops.apply("relu", x),
    "relu6": lambda ops, x: ops.apply("relu6", x),
    "logistic": lambda ops, x: ops.apply("sigmoid", x),
    "loggy": lambda ops, x: ops.apply("sigmoid", x) * 2.0 - 1.0,
    "tanh": lambda ops, x: ops.apply("tanh", x),
    "hardtan": lambda ops, x: ops.clip(x, -1.0, 1.0),
    "lhtan": lambda ops, x: _with_outer_slope(ops, x, 0.0, 1.0, 1.0, 0.001),
    "plse": lambda ops, x: _with_outer_slope(ops, x, -4.0, 4.0, 0.125, 0.01) + 0.5,
    "stair": _stair,
    "elu": lambda ops, x: ops.apply("elu", x),
    "selu": _selu,
    "gelu": lambda ops, x: x * (ops.apply("tanh", x * (x * x * 0.035677 + 0.797885)) * 0.5 + 0.5),
    "swish": lambda ops, x: x * ops.apply("sigmoid", x),
    "mish": lambda ops, x: ops.mish(x),
    "hard_mish": lambda ops, x: x * ops.clip(x * 0.5 + 1.0, 0.0, 1.0),
}
