"""A network in words and figures."""

from collections.abc import Mapping

from yolo.darknet.heads import AnchorHead
from yolo.darknet.layer import Head, Layer
from yolo.darknet.layers import Activated, Convolution, Local, Pool
from yolo.darknet.network import Network
from yolo.support.errors import counted
from yolo.support.tables import table


def describe_network(network: Network) -> str:
    return (
        f"{layer_table(network)}\n{network.path.name}: input {network.image}, {len(network.layers)} layers, "
        f"{network.floats:,} parameters ({4 * network.floats / 1e6:.1f} MB), {network.flops / 1e9:.3f} GFLOPs an image"
    )


def layer_table(network: Network, notes: Mapping[int, str] | None = None) -> str:
    rows = [
        [
            f"{layer.index:>3} {layer.section.name} {' '.join(_details(layer))}",
            layer.shape,
            f"{layer.floats:,}" if layer.floats else "",
            f"{layer.flops / 1e6:,.1f}" if layer.flops else "",
            (notes or {}).get(layer.index, ""),
        ]
        for layer in network.layers
    ]
    return table([["layer", "output", "parameters", "MFLOPs", ""], *rows])


def _details(layer: Layer) -> list[str]:
    words = []
    if layer.inputs != (layer.index - 1,) or layer.section.name == "route":
        words.append(f"of {','.join(map(str, layer.inputs))}")
    if isinstance(layer, Convolution | Local | Pool):
        words.append(f"{layer.size}x{layer.size}/{layer.stride}")
    if isinstance(layer, Convolution) and layer.groups > 1:
        words.append(f"in {layer.groups} groups")
    if isinstance(layer, Activated) and layer.activation != "linear":
        words.append(layer.activation)
    if isinstance(layer, Head):
        words.append(counted(layer.classes, "class"))
    if isinstance(layer, AnchorHead):
        words.append(f"on {len(layer.mask)} anchors")
    return words
