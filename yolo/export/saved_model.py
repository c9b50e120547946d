"""saved_model/, for TF Serving: encoded images of any size in, and detections in their own pixels out."""

from pathlib import Path

import tensorflow as tf

from yolo.export.job import File, Job
from yolo.export.tensorflow_nms import best_rows, named_outputs
from yolo.model.forward import predict
from yolo.model.frozen_ops import FrozenOps
from yolo.pipeline.decoding import decode_png
from yolo.runs.export_info import EMBEDDED_KEY, SAVED_MODEL_ASSETS, ModelInfo, Suppression
from yolo.support.files import write_text

HEADER_BYTES = 1 << 17  # A JPEG's EXIF block is one of its first, and under 64 kB.
ORIENTATION_TAG = 274


def files(job: Job) -> list[File]:
    def write(path: Path, info: ModelInfo) -> None:
        module = tf.Module()
        signature = [tf.TensorSpec([None], tf.string, "input")]
        module.serve = tf.function(lambda input: _serve(job, info, input), signature, autograph=False)
        tf.saved_model.save(module, bytes(path).decode(), module.serve.get_concrete_function())
        (path / SAVED_MODEL_ASSETS).mkdir()
        write_text(path / SAVED_MODEL_ASSETS / EMBEDDED_KEY, info.model_dump_json())

    suppression = Suppression.of(job.settings)
    tensors = job.output_tensors(None, suppression)
    tensors["detections"]["layout"] = tensors["detections"]["layout"].replace("the input", "the upright image")
    images = {"input": {"shape": [None], "layout": "the bytes of a JPEG, PNG, BMP or GIF file, of any size"}}
    return [File("saved_model", write, ("tensorflow",), images | tensors, suppression)]


def _serve(job: Job, info: ModelInfo, encoded: tf.Tensor) -> dict[str, tf.Tensor]:
    suppression = info.suppression
    assert suppression
    images, origins, zooms = tf.map_fn(
        lambda data: _fit(_decode(data), info), encoded, fn_output_signature=(tf.float32,) * 3
    )
    outputs = predict(job.model.network, job.folded, images, FrozenOps())
    boxes = (outputs["boxes"] * (info.size_wh * 2) - origins[:, None]) * zooms[:, None]
    rows = tf.map_fn(
        lambda image: best_rows(image[0], image[1], suppression),
        (boxes, outputs["scores"]),
        fn_output_signature=tf.float32,
    )
    return named_outputs(rows, suppression)


def _fit(pixels: tf.Tensor, info: ModelInfo) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """As `inference.resizing.prepare`: the input, where the image begins in it, and source pixels per input pixel."""
    source_hw = tf.shape(pixels)[:2]
    size_hw = inner_hw = tf.constant([info.height, info.width])
    if info.resize == "letterbox":
        inner_hw = tf.clip_by_value(source_hw * size_hw[::-1] // source_hw[::-1], 1, size_hw)
    before = (size_hw - inner_hw) // 2
    margins = tf.pad(tf.stack([before, size_hw - inner_hw - before], axis=1), [[0, 1], [0, 0]])
    image = tf.pad(tf.floor(tf.image.resize(pixels, inner_hw) + 0.5), margins, constant_values=float(info.grey)) / 255
    origin, zoom = (tf.cast(tf.tile(hw[::-1], [2]), tf.float32) for hw in (before, source_hw / inner_hw))
    return tf.ensure_shape(image, [info.height, info.width, 3]), origin, zoom


def _decode(data: tf.Tensor) -> tf.Tensor:
    """Upright uint8 [H, W, 3]."""

    def jpeg() -> tf.Tensor:
        pixels, turn = tf.io.decode_jpeg(data, 3, dct_method="INTEGER_ACCURATE"), _orientation(data) - 1
        pixels = tf.transpose(pixels, tf.where(turn >= 4, [1, 0, 2], [0, 1, 2]))
        return tf.reverse(pixels, tf.where([turn % 4 >= 2, (turn + 1) % 4 >= 2])[:, 0])

    kind = tf.where(tf.io.is_jpeg(data), 0, tf.where(tf.strings.substr(data, 0, 4) == b"\x89PNG", 1, 2))
    others = lambda: decode_png(data), lambda: tf.io.decode_image(data, 3, expand_animations=False)
    return tf.switch_case(kind, [jpeg, *others])


def _orientation(jpeg: tf.Tensor) -> tf.Tensor:
    """The EXIF tag, from 1 to 8. TensorFlow's own decoders ignore it, and would leave phone photos on their side."""
    # With a mark of our own at the end, an image that has none reads as one with no tags.
    block = tf.strings.split(tf.strings.substr(jpeg, 0, HEADER_BYTES) + b"Exif\0\0", b"Exif\0\0", 1)[1]
    octets = tf.cast(tf.io.decode_raw(block + b"\0", tf.uint8), tf.int64)
    last = tf.size(octets, tf.int64) - 1

    def number(at: tf.Tensor | int, size: int) -> tf.Tensor:
        weights = tf.constant([256**place for place in range(size)], tf.int64)
        places = tf.minimum(tf.cast(at, tf.int64)[..., None] + tf.range(size, dtype=tf.int64), last)
        return tf.reduce_sum(tf.gather(octets, places) * tf.where(octets[0] == ord("I"), weights, weights[::-1]), -1)

    directory = number(4, 4)
    entries = directory + 2 + 12 * tf.range(number(directory, 2))
    values = tf.where(number(entries, 2) == ORIENTATION_TAG, number(entries + 8, 2), 1)
    return tf.maximum(tf.reduce_max(tf.where(values <= 8, values, 1)), 1)
