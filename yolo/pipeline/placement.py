"""Scale, shift and flip: drawn once, then applied alike to the pixels, in one resample, and to the boxes."""

from typing import NamedTuple

import tensorflow as tf

from yolo.config.augment import AugmentSettings
from yolo.darknet.network import LETTERBOX_GREY
from yolo.pipeline.view import View

DRAWS = 7
JITTER_DRAWS = 6
MIN_WINDOW_SHARE = 0.05


class Placement(NamedTuple):
    """For each of B images, a window of it and the rectangle of the input that the window fills."""

    window_xywh: tf.Tensor  # int32 [B, 4], in pixels of the reduced image.
    target_xywh: tf.Tensor  # int32 [B, 4], in input pixels.
    mirrored: tf.Tensor  # bool [B]


def draw_placement(
    draws: tf.Tensor,
    jitter_draws: tf.Tensor,
    sizes_wh: tf.Tensor,
    input_wh: tuple[int, int],
    letterbox: bool,
    augment: AugmentSettings,
    is_closing: tf.Tensor,
    view: View,
) -> Placement:
    """Takes draws [B, DRAWS] and [B, JITTER_DRAWS] from -1..1, and the images' reduced sizes, float32 [B, 2]."""
    zoom, stretch, position, shift, flip = tf.split(draws, [1, 1, 2, 2, 1], axis=1)
    strength = tf.where(is_closing, 0.5, 1.0)
    canvas = tf.constant(input_wh, tf.float32)
    shown = 1.0  # The fraction of each side of the image that is fitted to the input.
    if augment.jitter is not None:
        before, after = _draw_margins(jitter_draws * strength, augment.jitter, augment.resize or 1)
        shown = tf.maximum(1 - before - after, MIN_WINDOW_SHARE)
    fitted = (
        sizes_wh * tf.reduce_min(canvas / (sizes_wh * shown), axis=1, keepdims=True) if letterbox else canvas / shown
    )
    placed = fitted * (1 + zoom * augment.scale * strength) * (1 + stretch * augment.stretch * strength * [0.5, -0.5])
    placed *= view.zoom_xy
    if augment.jitter is None:  # A small image lands anywhere in the input, and a large one shows any part of itself.
        origin = (canvas - placed) * (1 + position) / 2
    else:
        origin = (canvas - placed * (1 + before - after)) / 2
    origin += shift * augment.shift * strength * tf.minimum(canvas, placed) + view.shift_xy * canvas

    low = tf.clip_by_value(tf.round(origin), 0.0, canvas - 1)
    high = tf.clip_by_value(tf.round(origin + placed), low + 1, canvas)
    decoded_wh = tf.math.ceil(sizes_wh)
    window_low = tf.clip_by_value(tf.round((low - origin) / placed * sizes_wh), 0.0, decoded_wh - 1)
    window_high = tf.clip_by_value(tf.round((high - origin) / placed * sizes_wh), window_low + 1, decoded_wh)
    mirrored = (flip > 0) & ~is_closing & augment.flip
    # The rectangle is mirrored with its pixels, so that a cropped side still lies on the input's border.
    corner = tf.where(mirrored & [True, False], canvas - high, low)
    return Placement(
        window_xywh=tf.cast(tf.concat([window_low, window_high - window_low], axis=1), tf.int32),
        target_xywh=tf.cast(tf.concat([corner, high - low], axis=1), tf.int32),
        mirrored=mirrored[:, 0],
    )


def _draw_margins(draws: tf.Tensor, jitter: float, resize: float) -> list[tf.Tensor]:
    """How far the left and top edges, then the right and bottom ones, move in: two [B, 2], in fractions of a side."""
    outmost, inmost = (1 - resize) / 2, (1 - 1 / resize) / 2
    zooms = outmost + (inmost - outmost) * (1 + draws[:, 4:]) / 2
    return tf.split(draws[:, :4] * jitter + tf.repeat(zooms, 2, axis=1), 2, axis=1)


def place_pixels(
    window: tf.Tensor, target_xywh: tf.Tensor, mirrored: tf.Tensor, input_wh: tuple[int, int]
) -> tf.Tensor:
    """One image's window, uint8 [h, w, 3], on a grey input. Returns rows, uint8 [H, 3 * W], which copy fastest."""
    x, y, width, height = tf.unstack(target_xywh)
    # The resize is vectorised for float32 only: casting first halves its time.
    resized = tf.raw_ops.ResizeBilinear(
        images=tf.cast(window[None], tf.float32), size=[height, width], half_pixel_centers=True
    )
    pixels = tf.cast(resized, tf.uint8)[0]
    pixels = tf.cond(mirrored, lambda: tf.reverse(pixels, [1]), lambda: pixels)
    margins = [[y, input_wh[1] - y - height], [3 * x, 3 * (input_wh[0] - x - width)]]
    rows = tf.pad(tf.reshape(pixels, [height, 3 * width]), margins, constant_values=LETTERBOX_GREY)
    return tf.ensure_shape(rows, [input_wh[1], 3 * input_wh[0]])


def place_boxes(boxes: tf.Tensor, images: tf.Tensor, sizes_wh: tf.Tensor, placement: Placement) -> tf.Tensor:
    """Takes boxes [K, 4] from fractions of their images to input pixels, without clipping them."""
    window_xy, window_wh = tf.split(tf.cast(placement.window_xywh, tf.float32), 2, axis=1)
    target_xy, target_wh = tf.split(tf.cast(placement.target_xywh, tf.float32), 2, axis=1)
    backwards = tf.cast(placement.mirrored, tf.float32)[:, None] * [1.0, 0.0]
    zoom = target_wh / window_wh * (1 - 2 * backwards)
    origin = target_xy + backwards * target_wh - window_xy * zoom
    corners = tf.reshape(boxes, [-1, 2, 2]) * tf.gather(sizes_wh * zoom, images)[:, None]
    corners += tf.gather(origin, images)[:, None]
    return tf.concat([tf.reduce_min(corners, axis=1), tf.reduce_max(corners, axis=1)], axis=1)
