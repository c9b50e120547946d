"""The ops of a training pass: batch norm on the batch's own statistics, dropout and mixed precision."""

from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from yolo.darknet.layer import Layer
from yolo.darknet.layers import BATCH_NORM_EPSILON, Connected, Convolution, Dropout, Upsample
from yolo.darknet.network import Network
from yolo.model import fused_norm, patches, winograd
from yolo.model.ops import Activation, Parameters, Tensor
from yolo.model.tensorflow_ops import TensorFlowOps
from yolo.pipeline import seeds


@dataclass
class Training(TensorFlowOps):
    """One pass, and the batch statistics that it leaves behind. Layers that come folded run as in inference."""

    seed: tf.Tensor  # As `seeds.for_each_image` takes it.
    xla: bool = False
    dtype: tf.DType = tf.float32  # Of the hidden layers' outputs. Weights, statistics and logits are float32.
    synced_images: int = 0  # If given, batch norm is over all replicas, which have this many images together.
    on_gpu: bool = False
    max_connected_gradient: tf.Tensor | None = None  # Darknet clips what arrives at a connected layer's output.
    statistics: dict[str, tf.Tensor] = field(default_factory=dict)

    def logit_layers(self, network: Network) -> set[int]:
        """A new_coords head gets logits, on which its loss is stable, in place of the logistic before it."""
        return {network.predictor(head).index for head in network.heads}

    def receive(self, x: Tensor, is_precise: bool) -> Tensor:
        return tf.cast(x, tf.float32 if is_precise else self.dtype)

    def emit(self, layer: Layer, x: Tensor) -> Tensor:
        if isinstance(layer, Connected) and self.max_connected_gradient is not None:
            return _clip_gradient(x, self.max_connected_gradient)
        return x

    @property
    def _runs_op_by_op_on_cpu(self) -> bool:
        return not (self.on_gpu or self.xla)

    def convolve(self, layer: Convolution, x: Tensor, kernel: Any) -> Tensor:
        if self._runs_op_by_op_on_cpu and winograd.is_faster(layer, x):
            return winograd.convolve(x, self.weight(kernel, x))
        return super().convolve(layer, x, kernel)

    def slide(self, layer: Convolution, x: Tensor, kernel: Any, mode: str) -> Tensor:
        if self._runs_op_by_op_on_cpu and patches.is_faster(layer, x, mode):
            return patches.convolve(x, self.weight(kernel, x), layer.stride)
        return super().slide(layer, x, kernel, mode)

    def slice(self, x: Tensor, axis: int, start: int, stop: int, step: int = 1) -> Tensor:
        if step > 1:
            return super().slice(x, axis, start, stop, step)
        # A split's gradient is several times faster than a strided slice's.
        return tf.split(x, [start, stop - start, -1], axis)[1]

    def normalise(self, x: Tensor, owner: str, parameters: Parameters, activation: Activation) -> Tensor:
        bias, scale = parameters[f"{owner}/bias"], parameters.get(f"{owner}/scale")
        if scale is None:
            return super().normalise(x, owner, parameters, activation)
        if self.synced_images:
            x, mean, variance = _normalise_over_replicas(x, scale, bias, self.synced_images)
            x = activation(self, x)
        elif self._runs_op_by_op_on_cpu and fused_norm.is_faster(x):
            x, mean, variance = fused_norm.normalise(x, self.weight(scale, x), self.weight(bias, x), activation)
        else:
            x, mean, variance, *_ = tf.raw_ops.FusedBatchNormV3(
                x=x, scale=scale, offset=bias, mean=[], variance=[], epsilon=BATCH_NORM_EPSILON
            )
            x = activation(self, x)
        self.statistics |= {f"{owner}/mean": mean, f"{owner}/variance": variance}
        return x

    def dropout(self, layer: Dropout, x: Tensor) -> Tensor:
        draws = seeds.for_each_image(self.seed, layer.index, tf.shape(x)[0], layer.shape)
        return x * tf.cast(draws >= layer.probability, x.dtype) / (1 - layer.probability)

    def upsample(self, layer: Upsample, x: Tensor) -> Tensor:
        if not self.xla:
            return super().upsample(layer, x)
        # XLA has no gradient for the resize op.
        return self.reshape(tf.tile(x[:, :, None, :, None], [1, 1, layer.stride, 1, layer.stride, 1]), layer.shape)


def _normalise_over_replicas(x: tf.Tensor, scale: Any, bias: Any, images: int) -> tuple[tf.Tensor, ...]:
    """What FusedBatchNormV3 would return for all replicas' images together."""
    wide = tf.cast(x, tf.float32)
    # In float64, one exchange is enough: the variance survives being added to the square of the mean.
    mean, variance = (tf.cast(moment, tf.float64) for moment in tf.nn.moments(wide, [0, 1, 2]))
    weighted = tf.stack([mean, variance + mean * mean]) * (x.shape[0] / images)
    mean, square = tf.unstack(tf.distribute.get_replica_context().all_reduce("SUM", weighted))
    mean, variance = tf.cast(mean, tf.float32), tf.cast(square - mean * mean, tf.float32)
    normalised = (wide - mean) * (scale * tf.math.rsqrt(variance + BATCH_NORM_EPSILON)) + bias
    count = images * x.shape[1] * x.shape[2]
    return tf.cast(normalised, x.dtype), mean, variance * (count / max(count - 1, 1))


def _clip_gradient(x: tf.Tensor, limit: tf.Tensor) -> tf.Tensor:
    limit = tf.cast(limit, x.dtype)
    return tf.custom_gradient(lambda x: (tf.identity(x), lambda gradient: tf.clip_by_value(gradient, -limit, limit)))(x)
