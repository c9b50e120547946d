"""What the numbers of a [yolo] head mean."""

import tensorflow as tf

from yolo.darknet.layers import Yolo

OBJECTNESS = 4  # An anchor's entries are x, y, w, h, objectness, and then the classes.
MAX_LOG_SIZE = 20.0  # Far beyond any real box; it keeps exp() finite.


def to_boxes(
    head: Yolo, entries: tf.Tensor, cells_xy: tf.Tensor, anchors_wh: tf.Tensor, size_wh: tuple[int, int]
) -> tf.Tensor:
    """Boxes [..., 4] as x1, y1, x2, y2 in fractions of the input.

    Args:
        head: The layer.
        entries: [..., 4]: x, y, w, h of the head's input, so already past the logistic under new_coords.
        cells_xy: [..., 2]: column and row.
        anchors_wh: [..., 2]: in input pixels.
        size_wh: The network's input.
    """
    xy, wh = tf.split(entries, 2, axis=-1)
    if head.new_coords:
        gains = 4.0 * tf.square(wh)
    else:
        xy, gains = tf.sigmoid(xy), tf.exp(tf.minimum(wh, MAX_LOG_SIZE))
    corners_xy = cells_xy - (head.scale_x_y - 1) / 2
    centres = (xy * head.scale_x_y + corners_xy) / tf.constant([head.shape.width, head.shape.height], tf.float32)
    halves = gains * (anchors_wh / (2.0 * tf.constant(size_wh, tf.float32)))
    return tf.concat([centres - halves, centres + halves], axis=-1)


def decode(head: Yolo, output: tf.Tensor, size_wh: tuple[int, int]) -> tuple[tf.Tensor, tf.Tensor]:
    """Boxes [N, slots, 4] and scores [N, slots, classes] from the head's input [N, rows, columns, channels]."""
    rows, columns, _ = head.shape
    entries = tf.reshape(output, [-1, rows * columns, len(head.mask), 5 + head.classes])
    # The grid is computed, since as a constant it could outweigh a small model.
    cells = tf.range(rows * columns)
    cells_xy = tf.cast(tf.stack([cells % columns, cells // columns], axis=1), tf.float32)[:, None]
    box_entries, confidences = tf.split(entries, [OBJECTNESS, 1 + head.classes], axis=3)
    boxes = to_boxes(head, box_entries, cells_xy, tf.constant(head.anchors_wh), size_wh)
    objectness, classes = tf.split(confidences if head.new_coords else tf.sigmoid(confidences), [1, head.classes], 3)
    return tf.reshape(boxes, [-1, head.slots, 4]), tf.reshape(objectness * classes, [-1, head.slots, head.classes])
