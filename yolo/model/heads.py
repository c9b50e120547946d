"""What the numbers of each kind of head mean."""

import tensorflow as tf

from yolo.darknet.heads import AnchorHead, Detection, GaussianYolo, Region
from yolo.darknet.layer import Head

MAX_LOG_SIZE = 20.0  # Far beyond any real box; it keeps exp() finite.


def to_boxes(
    head: AnchorHead, entries: tf.Tensor, cells_xy: tf.Tensor, anchors_wh: tf.Tensor, size_wh: tuple[int, int]
) -> tf.Tensor:
    """Boxes [..., 4] as x1, y1, x2, y2 in fractions of the input.

    Args:
        head: The layer.
        entries: [..., BOX_ENTRIES]: the box's part of the head's input, so already past the logistic under new_coords.
        cells_xy: [..., 2]: column and row.
        anchors_wh: [..., 2]: in input pixels.
        size_wh: The network's input.
    """
    xy, wh = tf.split(entries[..., ::2] if isinstance(head, GaussianYolo) else entries, 2, axis=-1)
    if head.new_coords:
        gains = 4.0 * tf.square(wh)
    else:
        xy, gains = tf.sigmoid(xy), tf.exp(tf.minimum(wh, MAX_LOG_SIZE))
    corners_xy = cells_xy - (head.scale_x_y - 1) / 2
    centres = (xy * head.scale_x_y + corners_xy) / tf.constant([head.shape.width, head.shape.height], tf.float32)
    halves = gains * (anchors_wh / (2.0 * tf.constant(size_wh, tf.float32)))
    return tf.concat([centres - halves, centres + halves], axis=-1)


def decode(head: Head, output: tf.Tensor, size_wh: tuple[int, int]) -> tuple[tf.Tensor, tf.Tensor]:
    """Boxes [N, slots, 4] and scores [N, slots, classes] from the head's input [N, rows, columns, channels]."""
    match head:
        case AnchorHead():
            boxes, scores = _decode_anchors(head, output, size_wh)
        case Detection():
            boxes, scores = _decode_v1(head, output)
        case _:
            raise NotImplementedError(type(head).__name__)
    return tf.reshape(boxes, [-1, head.slots, 4]), tf.reshape(scores, [-1, head.slots, head.classes])


def _cells_xy(rows: int, columns: int) -> tf.Tensor:
    """[cells, 1, 2]. The grid is computed, since as a constant it could outweigh a small model."""
    cells = tf.range(rows * columns)
    return tf.cast(tf.stack([cells % columns, cells // columns], axis=1), tf.float32)[:, None]


def split_anchors(head: AnchorHead, output: tf.Tensor) -> list[tf.Tensor]:
    """The box entries, objectness and classes, each [N, cells, anchors, entries]."""
    rows, columns, channels = head.shape
    entries = tf.reshape(output, [-1, rows * columns, len(head.mask), channels // len(head.mask)])
    return tf.split(entries, [head.BOX_ENTRIES, 1, head.classes], axis=3)


def anchor_boxes(head: AnchorHead, box_entries: tf.Tensor, size_wh: tuple[int, int]) -> tf.Tensor:
    """[N, cells, anchors, 4]"""
    return to_boxes(head, box_entries, _cells_xy(*head.shape[:2]), tf.constant(head.anchors_wh), size_wh)


def _decode_anchors(head: AnchorHead, output: tf.Tensor, size_wh: tuple[int, int]) -> tuple[tf.Tensor, tf.Tensor]:
    box_entries, objectness, classes = split_anchors(head, output)
    if not head.new_coords:
        objectness = tf.sigmoid(objectness)
        classes = tf.nn.softmax(classes) if isinstance(head, Region) else tf.sigmoid(classes)
    if isinstance(head, GaussianYolo):
        objectness *= 1 - tf.reduce_mean(tf.sigmoid(box_entries[:, :, :, 1::2]), axis=3, keepdims=True)
    return anchor_boxes(head, box_entries, size_wh), objectness * classes


def split_v1(head: Detection, output: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Class scores [N, cells, classes], confidences [N, cells, boxes] and box entries [N, cells, boxes, 4]."""
    cells = head.side**2
    classes, confidences, boxes = tf.split(output, [cells * head.classes, head.slots, 4 * head.slots], axis=3)
    classes = tf.reshape(classes, [-1, cells, head.classes])
    return (
        tf.nn.softmax(classes) if head.softmax else classes,
        tf.reshape(confidences, [-1, cells, head.boxes_per_cell]),
        tf.reshape(boxes, [-1, cells, head.boxes_per_cell, 4]),
    )


def decode_v1_boxes(head: Detection, box_entries: tf.Tensor) -> tf.Tensor:
    xy, wh = tf.split(box_entries, 2, axis=3)
    centres = (xy + _cells_xy(head.side, head.side)) / head.side
    halves = (tf.square(wh) if head.has_root_sizes else wh) / 2
    return tf.concat([centres - halves, centres + halves], axis=3)


def _decode_v1(head: Detection, output: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    classes, confidences, box_entries = split_v1(head, output)
    return decode_v1_boxes(head, box_entries), tf.expand_dims(confidences, 3) * tf.expand_dims(classes, 2)
