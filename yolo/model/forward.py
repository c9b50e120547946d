"""The forward pass, written once. Given variables it trains; given folded constants it is the frozen graph."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import tensorflow as tf

from yolo.darknet.layer import IMAGE, Head, Layer
from yolo.darknet.layers import (
    BATCH_NORM_EPSILON,
    Activated,
    AveragePool,
    BatchNorm,
    Connected,
    Convolution,
    Crop,
    Dropout,
    Gate,
    Local,
    Pool,
    Reorg,
    Route,
    Shortcut,
    Upsample,
)
from yolo.darknet.network import Network
from yolo.model.activations import ACTIVATIONS
from yolo.pipeline import seeds

Parameters = Mapping[str, Any]  # Arrays, tensors or variables, keyed as in Network.array_shapes.


@dataclass
class Training:
    """What a training pass needs beyond the weights, and the batch statistics that it leaves behind."""

    seed: tf.Tensor  # As `seeds.for_each_picture` takes it.
    xla: bool = False
    dtype: tf.DType = tf.float32  # Of the hidden layers' outputs. Weights, statistics and logits are float32.
    synced_pictures: int = 0  # If given, batch norm is over all replicas, which have this many pictures together.
    max_connected_gradient: tf.Tensor | None = None  # Darknet clips what arrives at a connected layer's output.
    statistics: dict[str, tf.Tensor] = field(default_factory=dict)


def forward(
    network: Network, parameters: Parameters, images: tf.Tensor, training: Training | None = None
) -> list[tf.Tensor]:
    """Each head's input, [N, rows, columns, channels], for float32 RGB images [N, H, W, 3] in 0..1.

    Without `training`, the parameters must come from `fold_batch_norm`. With it, only those of frozen layers do, and
    a new_coords head gets logits, on which its loss is stable, in place of the logistic that the cfg puts before it.
    """
    outputs = layer_outputs(network, parameters, images, training)
    return [outputs[head.index] for head in network.heads]


def layer_outputs(
    network: Network, parameters: Parameters, images: tf.Tensor, training: Training | None = None
) -> dict[int, tf.Tensor]:
    """As `forward`, for every layer by its number."""
    logits = {network.predictor(head).index for head in network.heads} if training else set()
    outputs = {IMAGE: images}
    for layer in network.layers:
        with tf.name_scope(layer.name):
            inputs = [outputs[index] for index in layer.inputs]
            if training:
                dtype = tf.float32 if layer.index in logits or isinstance(layer, Head) else training.dtype
                inputs = [tf.cast(source, dtype) for source in inputs]
            output = _apply(layer, inputs, parameters, training)
            if isinstance(layer, Activated) and layer.index not in logits:
                output = ACTIVATIONS[layer.activation](output)
            if isinstance(layer, Connected) and training and training.max_connected_gradient is not None:
                output = _clip_gradient(output, training.max_connected_gradient)
        outputs[layer.index] = output
    return outputs


def _apply(layer: Layer, inputs: list[tf.Tensor], parameters: Parameters, training: Training | None) -> tf.Tensor:
    x = inputs[0]

    def own(role: str, owner: str = layer.name) -> tf.Tensor:
        return tf.cast(parameters[f"{owner}/{role}"], x.dtype)

    match layer:
        case Convolution():
            x = _convolve(layer, x, own("kernel", layer.owner))
            return _normalise(x, layer.owner, parameters, training)
        case Connected():
            flat = tf.reshape(tf.transpose(x, [0, 3, 1, 2]), [-1, layer.input_count])
            x = tf.matmul(flat, own("matrix"), transpose_b=True)
            return _normalise(tf.reshape(x, [-1, *layer.shape]), layer.name, parameters, training)
        case BatchNorm():
            x = x * own("gain") if f"{layer.name}/gain" in parameters else x
            return _normalise(x, layer.name, parameters, training)
        case Local():
            return _local(layer, x, own("kernels"), own("bias"))
        case AveragePool():
            return tf.reduce_mean(x, axis=[1, 2], keepdims=True)
        case Gate():
            return x * inputs[1]
        case Reorg():
            return _reorg(layer, x)
        case Crop():
            top, left = (x.shape[1] - layer.shape.height) // 2, (x.shape[2] - layer.shape.width) // 2
            x = x[:, top : top + layer.shape.height, left : left + layer.shape.width]
            return 2 * x - 1 if layer.rescales else x
        case Pool():
            return _pool(layer, x)
        case Route():
            if layer.groups > 1:
                inputs = [tf.split(source, layer.groups, axis=3)[layer.group_id] for source in inputs]
            return tf.concat(inputs, axis=3) if len(inputs) > 1 else inputs[0]
        case Shortcut():
            for source in inputs[1:]:
                x += _with_channels(source, layer.shape.channels)
            return x
        case Upsample() if training and training.xla:  # XLA has no gradient for the resize op.
            repeated = tf.tile(x[:, :, None, :, None], [1, 1, layer.stride, 1, layer.stride, 1])
            return tf.reshape(repeated, [-1, *layer.shape])
        case Upsample():
            return tf.raw_ops.ResizeNearestNeighbor(images=x, size=layer.shape[:2])
        case Dropout() if training:
            draws = seeds.for_each_picture(training.seed, layer.index, tf.shape(x)[0], layer.shape)
            return x * tf.cast(draws >= layer.probability, x.dtype) / (1 - layer.probability)
        case Dropout() | Head():
            return x
    raise NotImplementedError(type(layer).__name__)


def _normalise(x: tf.Tensor, owner: str, parameters: Parameters, training: Training | None) -> tf.Tensor:
    """Batch norm on the batch's own statistics, or only the bias where there is none or it is folded in."""
    bias, scale = parameters[f"{owner}/bias"], parameters.get(f"{owner}/scale")
    if scale is None or training is None:
        return tf.nn.bias_add(x, tf.cast(bias, x.dtype))
    if training.synced_pictures:
        x, mean, variance = _normalise_over_replicas(x, scale, bias, training.synced_pictures)
    else:
        x, mean, variance, *_ = tf.raw_ops.FusedBatchNormV3(
            x=x, scale=scale, offset=bias, mean=[], variance=[], epsilon=BATCH_NORM_EPSILON
        )
    training.statistics |= {f"{owner}/mean": mean, f"{owner}/variance": variance}
    return x


def _normalise_over_replicas(x: tf.Tensor, scale: Any, bias: Any, pictures: int) -> tuple[tf.Tensor, ...]:
    """What FusedBatchNormV3 would return for all replicas' pictures together."""
    wide = tf.cast(x, tf.float32)
    # In float64, one exchange is enough: the variance survives being added to the square of the mean.
    mean, variance = (tf.cast(moment, tf.float64) for moment in tf.nn.moments(wide, [0, 1, 2]))
    weighted = tf.stack([mean, variance + mean * mean]) * (x.shape[0] / pictures)
    mean, square = tf.unstack(tf.distribute.get_replica_context().all_reduce("SUM", weighted))
    mean, variance = tf.cast(mean, tf.float32), tf.cast(square - mean * mean, tf.float32)
    normalised = (wide - mean) * (scale * tf.math.rsqrt(variance + BATCH_NORM_EPSILON)) + bias
    count = pictures * x.shape[1] * x.shape[2]
    return tf.cast(normalised, x.dtype), mean, variance * (count / max(count - 1, 1))


def _clip_gradient(x: tf.Tensor, limit: tf.Tensor) -> tf.Tensor:
    limit = tf.cast(limit, x.dtype)
    return tf.custom_gradient(lambda x: (tf.identity(x), lambda gradient: tf.clip_by_value(gradient, -limit, limit)))(x)


def _convolve(layer: Convolution, x: tf.Tensor, kernel: Any) -> tf.Tensor:
    if layer.dilation > 1:
        # A dilated convolution is a plain one over each interleaved sub-grid, and only that has a gradient on a CPU.
        plain = replace(layer, dilation=1, padding=layer.size // 2)
        rate = [layer.dilation] * 2
        paddings = [[0, -side % layer.dilation] for side in x.shape[1:3]]
        x = tf.space_to_batch(x, rate, paddings)
        x = _convolve(replace(plain, shape=layer.shape._replace(height=x.shape[1], width=x.shape[2])), x, kernel)
        return tf.batch_to_space(x, rate, paddings)
    x, padding = _pad(x, layer, layer.padding, 0.0)
    strides = [1, layer.stride, layer.stride, 1]
    if layer.groups == 1:
        return tf.nn.conv2d(x, kernel, strides, padding)
    if layer.groups == layer.input_channels:
        return tf.nn.depthwise_conv2d(
            x, tf.reshape(kernel, [layer.size, layer.size, layer.groups, -1]), strides, padding
        )
    # A grouped Conv2D has no gradient on most CPUs.
    parts = zip(tf.split(x, layer.groups, axis=3), tf.split(kernel, layer.groups, axis=3), strict=True)
    return tf.concat([tf.nn.conv2d(part, weights, strides, padding) for part, weights in parts], axis=3)


def _local(layer: Local, x: tf.Tensor, kernels: Any, bias: Any) -> tf.Tensor:
    height, width, _ = layer.shape
    x = tf.pad(x, [[0, 0], [layer.padding] * 2, [layer.padding] * 2, [0, 0]])
    patches = tf.image.extract_patches(
        x, [1, layer.size, layer.size, 1], [1, layer.stride, layer.stride, 1], [1] * 4, "VALID"
    )
    # To [positions, N, entries], with the entries in the kernels' order.
    patches = tf.transpose(tf.reshape(patches, [-1, height * width, layer.size**2, layer.input_channels]), [1, 0, 3, 2])
    x = tf.matmul(tf.reshape(patches, [height * width, -1, kernels.shape[2]]), kernels, transpose_b=True)
    return tf.reshape(tf.transpose(x, [1, 0, 2]), [-1, *layer.shape]) + tf.transpose(bias, [1, 2, 0])


def _reorg(layer: Reorg, x: tf.Tensor) -> tf.Tensor:
    if layer.is_space_to_depth:
        return tf.nn.space_to_depth(x, layer.stride) if layer.stride > 1 else x
    # Darknet reads its channels-first memory as if the input already had the larger sides.
    (_, height, width, channels), stride = x.shape, layer.stride
    x = tf.reshape(tf.transpose(x, [0, 3, 1, 2]), [-1, channels // stride**2, height, stride, width, stride])
    x = tf.reshape(tf.transpose(x, [0, 3, 5, 1, 2, 4]), [-1, layer.shape.channels, *layer.shape[:2]])
    return tf.transpose(x, [0, 2, 3, 1])


def _pool(layer: Pool, x: tf.Tensor) -> tf.Tensor:
    if layer.is_average:
        total, count = (
            tf.nn.avg_pool2d(padded, layer.size, layer.stride, padding)
            for padded, padding in (
                _pad(part, layer, layer.padding // 2, 0.0) for part in (x, tf.ones_like(x[..., :1]))
            )
        )
        return total / count
    x, padding = _pad(x, layer, layer.padding // 2, float(x.dtype.min))
    return tf.nn.max_pool2d(x, layer.size, layer.stride, padding)


def _pad(x: tf.Tensor, layer: Convolution | Pool, before: int, value: float) -> tuple[tf.Tensor, str]:
    """Gives the windows Darknet's positions. Returns the input, and the padding mode for the op.

    SAME is used where it agrees with Darknet. An op's explicit padding would leave oneDNN, so the rest is a Pad.
    """
    sides = list(zip(x.shape[1:3], layer.shape[:2], strict=True))
    totals = [max((out - 1) * layer.stride + layer.size - side, 0) for side, out in sides]
    if before == 0 and not any(totals):
        return x, "VALID"
    is_same = all(out == -(-side // layer.stride) for side, out in sides) and all(
        total // 2 == before for total in totals
    )
    # oneDNN is ten times slower on a padded convolution that is wider than its input.
    if is_same and (isinstance(layer, Pool) or min(x.shape[1:3]) >= layer.size):
        return x, "SAME"
    paddings = [[0, 0], *([before, max(total - before, 0)] for total in totals), [0, 0]]
    return tf.pad(x, paddings, constant_values=value), "VALID"


def _with_channels(x: tf.Tensor, channels: int) -> tf.Tensor:
    """A shortcut adds only the channels that both sides have."""
    if x.shape[3] < channels:
        return tf.pad(x, [[0, 0], [0, 0], [0, 0], [0, channels - x.shape[3]]])
    return x[:, :, :, :channels] if x.shape[3] > channels else x


def fold_batch_norm(network: Network, parameters: Parameters, layers: int | None = None) -> Iterator[tuple[str, Any]]:
    """The named weights and bias of all or the first layers, with the batch norm inside. Takes arrays or tensors.

    They come one layer at a time, so that a caller who copies them never holds them all twice.
    """
    for layer in network.layers[:layers]:
        own = {role: parameters[f"{layer.name}/{role}"] for role in layer.array_shapes()}
        if "scale" in own:
            gain = own.pop("scale") / (own.pop("variance") + BATCH_NORM_EPSILON) ** 0.5
            own["bias"] = own["bias"] - own.pop("mean") * gain
            if "kernel" in own:
                own["kernel"] = own["kernel"] * gain
            elif "matrix" in own:
                own["matrix"] = own["matrix"] * gain[:, None]
            else:
                own["gain"] = gain
        yield from ((f"{layer.name}/{role}", array) for role, array in own.items())
