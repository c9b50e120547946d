"""Per-class NMS in TensorFlow ops that TFLite has built in. Every shape is fixed until the padding is taken off."""

import tensorflow as tf

from yolo.runs.export_info import Suppression


def best_rows(boxes: tf.Tensor, scores: tf.Tensor, suppression: Suppression) -> tf.Tensor:
    """Rows of x1, y1, x2, y2, score and class, best first and then zeros, for one image's [A, 4] and [A, C]."""
    slots, classes = scores.shape
    limit = min(suppression.max_per_class or slots, slots)
    by_class = tf.transpose(scores)
    chosen, counts = zip(
        *(
            tf.raw_ops.NonMaxSuppressionV4(
                boxes=boxes,
                scores=own,
                max_output_size=limit,
                iou_threshold=suppression.iou_threshold,
                score_threshold=suppression.score_threshold,
                pad_to_max_output_size=True,
            )
            for own in tf.unstack(by_class)
        ),
        strict=True,
    )
    is_used = tf.cast(tf.range(limit) < tf.stack(counts)[:, None], tf.int32)  # [C, limit]
    places = tf.reshape(tf.stack(chosen) * is_used + tf.range(classes)[:, None] * slots, [-1])
    kept = tf.gather(tf.reshape(by_class, [-1]), places) * tf.cast(tf.reshape(is_used, [-1]), tf.float32)
    rows = suppression.max_detections or classes * limit
    kept, order = tf.math.top_k(kept, min(rows, classes * limit))
    places = tf.gather(places, order)
    columns = [tf.gather(boxes, places % slots), kept[:, None], tf.cast(places // slots, tf.float32)[:, None]]
    found = tf.concat(columns, axis=1) * tf.cast(kept > 0, tf.float32)[:, None]
    return tf.pad(found, [[0, rows - found.shape[0]], [0, 0]])


def named_outputs(rows: tf.Tensor, suppression: Suppression) -> dict[str, tf.Tensor]:
    """A file's outputs, from `best_rows` of each image, [N, rows, 6]."""
    is_used = rows[:, :, 4] > 0
    if suppression.max_detections:
        return {"detections": rows, "counts": tf.reduce_sum(tf.cast(is_used, tf.int32), axis=1)}
    places = tf.where(is_used)
    return {"detections": tf.gather_nd(rows, places), "batch_index": tf.gather(places, 0, axis=1)}
