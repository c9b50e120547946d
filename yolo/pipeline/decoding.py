"""Decoding no more of an image than the network will see."""

from functools import partial

import tensorflow as tf

from yolo.datasets.levels import BACKDROP_GREY, FULL_RANGE

_RATIOS = (1, 2, 4, 8)  # What libjpeg can divide the size by while it decodes.


def reduced_size(sizes_wh: tf.Tensor, input_wh: tuple[int, int]) -> tuple[tf.Tensor, tf.Tensor]:
    """The strongest reduction that leaves each image as large as the input. It ignores the zoom, so it can be cached.

    Returns:
        int32 [B], positions in the list of ratios; and the reduced sizes, float32 [B, 2], not rounded.
    """
    sizes_wh = tf.cast(sizes_wh, tf.float32)
    surplus = tf.reduce_min(sizes_wh / input_wh, axis=1, keepdims=True)
    reductions = tf.reduce_sum(tf.cast(surplus >= _RATIOS[1:], tf.int32), axis=1)
    return reductions, sizes_wh / tf.gather(tf.constant(_RATIOS, tf.float32), reductions)[:, None]


def decode_png(encoded: tf.Tensor) -> tf.Tensor:
    """uint8 [H, W, 3], by the rules of `datasets.levels`. Other tools' records may hold 16 bits or transparency."""
    bits, colour_type = tf.unstack(tf.io.decode_raw(tf.strings.substr(encoded, 24, 2), tf.uint8, fixed_length=2))

    def deep() -> tf.Tensor:
        values = tf.cast(tf.io.decode_png(encoded, 3, tf.uint16), tf.float32)
        window = [1, 2, 2, 1], [1, 1, 1, 1], "VALID"
        padded = tf.cond(tf.reduce_min(tf.shape(values)) > 1, lambda: values, lambda: tf.tile(values, [2, 2, 1]))
        low = tf.reduce_min(tf.nn.max_pool2d(padded[None], *window))
        high = -tf.reduce_min(tf.nn.max_pool2d(-padded[None], *window))
        low, high = tf.unstack(tf.where(high > low, [low, high], [tf.reduce_min(values), tf.reduce_max(values)]))
        stretched = tf.round(tf.clip_by_value(tf.math.divide_no_nan(values - low, high - low), 0, 1) * 255)
        return tf.cast(tf.where(high - low >= FULL_RANGE, values // 256, stretched), tf.uint8)

    def on_backdrop() -> tf.Tensor:
        colours, alpha = tf.split(tf.cast(tf.io.decode_png(encoded, 4), tf.float32), [3, 1], axis=2)
        alpha = tf.where(tf.reduce_max(alpha) > 0, alpha / 255, 1)
        return tf.cast(tf.round(colours * alpha + BACKDROP_GREY * (1 - alpha)), tf.uint8)

    is_opaque = (colour_type < 3) & (bits < 16)  # Plain grey or RGB, as nearly all are.
    kind = tf.where(is_opaque, 0, tf.where(bits == 16, 1, 2))
    return tf.switch_case(kind, [lambda: tf.io.decode_png(encoded, 3), deep, on_backdrop])


def decode_window(encoded: tf.Tensor, reduction: tf.Tensor, window_xywh: tf.Tensor) -> tf.Tensor:
    """uint8 [h, w, 3]: a window, in reduced pixels, of a JPEG or PNG."""
    window_yxhw = tf.gather(window_xywh, [1, 0, 3, 2])

    def jpeg(ratio: int) -> tf.Tensor:
        # Smooth chroma would make a window's edge differ from the same pixels of the whole image.
        return tf.io.decode_and_crop_jpeg(encoded, window_yxhw, 3, ratio, fancy_upscaling=False)

    def png() -> tf.Tensor:
        ratio = tf.gather(_RATIOS, reduction)
        y, x, height, width = tf.unstack(window_yxhw * ratio)
        pixels = decode_png(encoded)
        # The middle pixel of each square; the last row and column may have a smaller square.
        last_y, last_x = tf.unstack(tf.shape(pixels)[:2] - 1)
        pixels = tf.gather(pixels, tf.minimum(tf.range(y, y + height, ratio) + ratio // 2, last_y))
        return tf.gather(pixels, tf.minimum(tf.range(x, x + width, ratio) + ratio // 2, last_x), axis=1)

    is_png = tf.strings.substr(encoded, 0, 4) == b"\x89PNG"
    return tf.switch_case(tf.where(is_png, len(_RATIOS), reduction), [*(partial(jpeg, r) for r in _RATIOS), png])
