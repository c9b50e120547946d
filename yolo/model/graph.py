"""The inference graph and its tensor names, shared by the detector, the .meta file and model.pb."""

import tensorflow as tf

from yolo.darknet.network import Network
from yolo.model.forward import Parameters, forward, layer_outputs
from yolo.model.heads import decode


def predict(network: Network, folded: Parameters, images: tf.Tensor) -> dict[str, tf.Tensor]:
    """`boxes` [N, A, 4] (x1, y1, x2, y2 in fractions of the input), `scores` [N, A, C], and head_0, head_1, ..."""
    return _decode_heads(network, forward(network, folded, images))


def _decode_heads(network: Network, heads: list[tf.Tensor]) -> dict[str, tf.Tensor]:
    with tf.name_scope("decode"):
        decoded = [decode(head, output, network.size_wh) for head, output in zip(network.heads, heads, strict=True)]
        boxes, scores = (tf.concat(parts, axis=1) for parts in zip(*decoded, strict=True))
    return {"boxes": boxes, "scores": scores} | {f"head_{number}": head for number, head in enumerate(heads)}


def add_named_graph(network: Network, folded: Parameters, names_layers: bool = False) -> list[str]:
    """Builds `predict` in the default graph on a placeholder called `input`, and returns the outputs' names."""
    images = tf.compat.v1.placeholder(tf.float32, [None, *network.image], name="input")
    outputs = layer_outputs(network, folded, images)
    named = _decode_heads(network, [outputs[head.index] for head in network.heads])
    if names_layers:
        named |= {f"{layer.name}/output": outputs[layer.index] for layer in network.layers}
    return [tf.identity(tensor, name).op.name for name, tensor in named.items()]
