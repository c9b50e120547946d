"""What the numbers of each kind of head mean.

Decoding keeps to three axes, which every runtime reads alike, and to constants no longer than a side of the grid.
"""

from collections.abc import Sequence

import numpy as np

from yolo.darknet.heads import AnchorHead, GaussianYolo, Region, YoloV1Head
from yolo.darknet.layer import Head
from yolo.darknet.network import Network
from yolo.model.ops import Ops, Tensor

LOG_SIZES = (-80.0, 20.0)  # Far beyond any real box; they keep exp() finite.


def decode_heads(network: Network, heads: Sequence[Tensor], ops: Ops) -> dict[str, Tensor]:
    """`boxes` [N, A, 4] (x1, y1, x2, y2 in fractions of the input) and `scores` [N, A, C]."""
    with ops.scope("decode"):
        decoded = [decode(head, x, network.size_wh, ops) for head, x in zip(network.heads, heads, strict=True)]
        boxes, scores = (ops.concat(parts, 1) for parts in zip(*decoded, strict=True))
    return {"boxes": boxes, "scores": scores}


def decode(head: Head, output: Tensor, size_wh: tuple[int, int], ops: Ops) -> tuple[Tensor, Tensor]:
    """Boxes [N, slots, 4] and scores [N, slots, classes] from the head's input [N, rows, columns, channels]."""
    match head:
        case AnchorHead():
            return _decode_anchors(head, output, size_wh, ops)
        case YoloV1Head():
            return _decode_v1(head, output, ops)
    raise NotImplementedError(type(head).__name__)


def split_anchors(head: AnchorHead, output: Tensor, ops: Ops) -> list[Tensor]:
    """The box entries, objectness and classes, each [N, slots, entries]."""
    sizes = [head.BOX_ENTRIES, 1, head.classes]
    return ops.split(ops.reshape(output, [head.slots, sum(sizes)]), sizes)


def offsets_and_gains(head: AnchorHead, box_entries: Tensor, ops: Ops) -> tuple[Tensor, Tensor]:
    """For [N, K, BOX_ENTRIES]: each centre in cells from its cell's corner, and each size over its anchor's.

    Under new_coords, the entries are already past the logistic.
    """
    if isinstance(head, GaussianYolo):
        box_entries = ops.slice(box_entries, 2, 0, head.BOX_ENTRIES, 2)
    xy, wh = ops.split(box_entries, [2, 2])
    if head.new_coords:
        gains = wh * wh * 4.0
    else:
        xy, gains = ops.apply("sigmoid", xy), ops.apply("exp", ops.clip(wh, *LOG_SIZES))
    return xy if head.scale_x_y == 1 else xy * head.scale_x_y - (head.scale_x_y - 1) / 2, gains


def corners(centres: Tensor, halves: Tensor, ops: Ops) -> Tensor:
    return ops.concat([centres - halves, centres + halves], 2)


def anchor_boxes(head: AnchorHead, box_entries: Tensor, size_wh: tuple[int, int], ops: Ops) -> Tensor:
    """[N, slots, 4]"""
    offsets, gains = offsets_and_gains(head, box_entries, ops)
    halves_wh = np.divide(head.anchors_wh, size_wh).ravel() / 2
    halves = _repeating_affine(gains, halves_wh, np.zeros_like(halves_wh), 1, ops)
    return corners(_centres(offsets, head.shape.height, head.shape.width, ops), halves, ops)


def _repeating_affine(x: Tensor, gains: np.ndarray, biases: np.ndarray, run: int, ops: Ops) -> Tensor:
    """x * gains + biases, where each pair serves `run` successive numbers of x, over and over."""
    columns = (part.astype(np.float32)[:, None] for part in (gains, biases))
    return ops.reshape(ops.affine(ops.reshape(x, [len(gains), run]), *columns), x.shape[1:])


def _centres(offsets: Tensor, rows: int, columns: int, ops: Ops) -> Tensor:
    """From offsets in cells, [N, slots, 2], to fractions of the input."""
    slots = offsets.shape[1]
    parts = zip(ops.split(offsets, [1, 1]), (columns, rows), (slots // (rows * columns), slots // rows), strict=True)
    return ops.concat(
        [_repeating_affine(x, np.full(n, 1 / n), np.arange(n) / n, run, ops) for x, n, run in parts],
        2,
    )


def _decode_anchors(head: AnchorHead, output: Tensor, size_wh: tuple[int, int], ops: Ops) -> tuple[Tensor, Tensor]:
    box_entries, objectness, classes = split_anchors(head, output, ops)
    if not head.new_coords:
        objectness = ops.apply("sigmoid", objectness)
        classes = ops.apply("softmax" if isinstance(head, Region) else "sigmoid", classes)
    if isinstance(head, GaussianYolo):
        x, y, w, h = ops.split(ops.apply("sigmoid", ops.slice(box_entries, 2, 1, head.BOX_ENTRIES, 2)), [1] * 4)
        objectness = objectness * ((x + y + w + h) * -0.25 + 1.0)
    return anchor_boxes(head, box_entries, size_wh, ops), classes * objectness


def split_v1(head: YoloV1Head, output: Tensor, ops: Ops) -> tuple[Tensor, Tensor, Tensor]:
    """Class scores [N, cells, classes], confidences [N, slots, 1] and box entries [N, slots, 4]."""
    cells = head.side**2
    sizes = [cells * head.classes, head.slots, 4 * head.slots]
    classes, confidences, boxes = ops.split(ops.reshape(output, [1, sum(sizes)]), sizes)
    classes = ops.reshape(classes, [cells, head.classes])
    return (
        ops.apply("softmax", classes) if head.softmax else classes,
        ops.reshape(confidences, [head.slots, 1]),
        ops.reshape(boxes, [head.slots, 4]),
    )


def v1_boxes(head: YoloV1Head, box_entries: Tensor, ops: Ops) -> Tensor:
    """[N, slots, 4]"""
    xy, wh = ops.split(box_entries, [2, 2])
    return corners(_centres(xy, head.side, head.side, ops), (wh * wh if head.has_root_sizes else wh) * 0.5, ops)


def _decode_v1(head: YoloV1Head, output: Tensor, ops: Ops) -> tuple[Tensor, Tensor]:
    classes, confidences, box_entries = split_v1(head, output, ops)
    classes = ops.reshape(ops.concat([classes] * head.boxes_per_cell, 2), [head.slots, head.classes])
    return v1_boxes(head, box_entries, ops), classes * confidences
