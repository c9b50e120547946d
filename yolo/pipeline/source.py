"""The records of a split in training order, from the disk or from memory. Both ways give the same pixels.

Each epoch shuffles the blocks, groups them into windows, and shuffles each window. The disk is read in long runs,
and the stream can begin at any sample without replaying the ones before. A window is shuffled in lanes, each of which
feeds certain rows of the batch, so a host reads only the blocks behind its own rows.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

from yolo.datasets.foreign import IMAGE_KEYS, ForeignSplit
from yolo.datasets.records import Record, Split
from yolo.datasets.tfrecord import BOX_KEYS, FIRST_LABEL
from yolo.pipeline import seeds
from yolo.pipeline.decoding import decode_window, reduced_size
from yolo.pipeline.rows import Rows

WINDOW_BLOCKS = 64
LANE_BLOCKS = 8
PARALLEL_READS = 8
CROWD = -1  # The label of a box around many objects that are not labelled one by one.
_as_written = tf.autograph.experimental.do_not_convert  # AutoGraph would take a second and change nothing.


class Labelled(NamedTuple):
    """B images, still to be fetched, and their K boxes."""

    keys: tf.Tensor  # [B]: the encoded images, or their numbers in the cache.
    sizes_wh: tf.Tensor  # int32 [B, 2]
    image_indices: tf.Tensor  # int32 [K]: which image each box is in.
    boxes: tf.Tensor  # float32 [K, 4]: x1, y1, x2, y2 as fractions of the image.
    labels: tf.Tensor  # int32 [K], from 0, or CROWD.


def _parse(records: tf.Tensor) -> Labelled:
    features = {key: tf.io.VarLenFeature(tf.float32) for key in BOX_KEYS} | {
        "image/object/class/label": tf.io.VarLenFeature(tf.int64),
        "image/object/is_crowd": tf.io.VarLenFeature(tf.int64),
        "image/encoded": tf.io.FixedLenFeature([], tf.string),
        "image/width": tf.io.FixedLenFeature([], tf.int64),
        "image/height": tf.io.FixedLenFeature([], tf.int64),
    }
    parsed = tf.io.parse_example(records, features)
    labels, crowds = parsed["image/object/class/label"], parsed["image/object/is_crowd"].values
    crowds = tf.pad(crowds, [[0, tf.size(labels.values) - tf.size(crowds)]])  # Records have the flags for all or none.
    return Labelled(
        keys=parsed["image/encoded"],
        sizes_wh=tf.cast(tf.stack([parsed["image/width"], parsed["image/height"]], axis=1), tf.int32),
        image_indices=tf.cast(labels.indices[:, 0], tf.int32),
        boxes=tf.stack([parsed[key].values for key in BOX_KEYS], axis=1),
        labels=tf.where(crowds > 0, CROWD, tf.cast(labels.values, tf.int32) - FIRST_LABEL),
    )


class _Table(NamedTuple):
    """The labels of all of a split's images."""

    sizes_wh: tf.Tensor
    starts: tf.Tensor  # Of each image's boxes.
    counts: tf.Tensor
    boxes: tf.Tensor
    labels: tf.Tensor

    @classmethod
    def of(cls, sizes_wh: Any, counts: Any, boxes: Any, labels: Any) -> Self:
        sizes_wh, counts, labels = (tf.cast(part, tf.int32) for part in (sizes_wh, counts, labels))
        return cls(sizes_wh, tf.cumsum(counts, exclusive=True), counts, tf.cast(boxes, tf.float32), labels)

    @classmethod
    def of_records(cls, records: Sequence[Record]) -> Self:
        sizes_wh, counts = np.array([item.size_wh for item in records]), np.array([len(item.boxes) for item in records])
        labels = np.concatenate([np.where(item.is_crowd, CROWD, item.labels) for item in records])
        return cls.of(sizes_wh, counts, np.concatenate([item.boxes for item in records]), labels)

    def look_up(self, keys: tf.Tensor, numbers: tf.Tensor) -> Labelled:
        rows = _ranges(self.starts, self.counts, numbers)
        boxes, labels = tf.gather(self.boxes, rows.values), tf.gather(self.labels, rows.values)
        return Labelled(keys, tf.gather(self.sizes_wh, numbers), tf.cast(rows.value_rowids(), tf.int32), boxes, labels)


class DiskSource:
    """Streams records, and decodes only the part of each image that is used."""

    def __init__(self, split: Split, input_wh: tuple[int, int]) -> None:
        self.input_wh = input_wh  # The largest input, which no image is reduced below.
        self._images = split.images
        self._paths = tf.constant([bytes(split.folder / shard.file) for shard in split.shards])
        blocks = [(number, *block) for number, shard in enumerate(split.shards) for block in shard.blocks]
        self._shards, self._offsets, self._counts = map(tf.constant, np.array(blocks, np.int64).T)
        self._block_starts = tf.cumsum(self._counts, exclusive=True)
        self._table = _Table.of_records(split.records) if isinstance(split, ForeignSplit) else None

    def stream(self, seed: int, first_step: int, rows: Rows) -> tf.data.Dataset:
        """An endless stream of these rows of each batch: their images' numbers and records, as `load` takes them."""
        blocks, first_sample = len(self._counts), first_step * rows.batch_size
        windows = -(-blocks // WINDOW_BLOCKS)
        lanes = rows.lanes(min(blocks, WINDOW_BLOCKS) // LANE_BLOCKS)

        def block_order(epoch: tf.Tensor | int) -> tuple[tf.Tensor, tf.Tensor]:
            """The blocks, and where in the run each begins."""
            order = _permutation(blocks, seeds.derive(seed, seeds.BLOCK_ORDER, epoch))
            return order, epoch * self._images + tf.cumsum(tf.gather(self._counts, order), exclusive=True)

        @_as_written
        def epoch_windows(epoch: tf.Tensor) -> tf.data.Dataset:
            return tf.data.Dataset.from_tensor_slices(block_order(epoch)).batch(WINDOW_BLOCKS)

        @_as_written
        def choose(number: tf.Tensor, window: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            numbers = tf.cast(_ranges(self._block_starts, self._counts, window[0]).values, tf.int32)
            positions = window[1][0] + tf.range(tf.size(numbers, tf.int64))
            row = positions % rows.batch_size
            order = _shuffle_in_lanes(tf.gather(lanes, row), seeds.derive(seed, seeds.WINDOW_ORDER, number))
            is_own = (positions >= first_sample) & (row >= rows.numbers.start) & (row < rows.numbers.stop)
            return tf.gather(numbers, order)[is_own]

        epoch = first_sample // self._images
        window = int(np.searchsorted(block_order(epoch)[1].numpy()[::WINDOW_BLOCKS], first_sample, side="right")) - 1
        numbered = tf.data.Dataset.range(epoch, 2**62).flat_map(epoch_windows).enumerate(epoch * windows)
        chosen = numbered.skip(window).map(choose).filter(_as_written(lambda numbers: tf.size(numbers) > 0))
        samples = chosen.map(_as_written(lambda numbers: (numbers, self._keys(numbers)))).prefetch(1).unbatch()
        return samples.batch(len(rows.numbers), drop_remainder=True)

    def load(self, numbers: tf.Tensor, records: tf.Tensor) -> Labelled:
        if self._table is None:
            return _parse(records)
        images = tf.io.parse_example(records, dict.fromkeys(IMAGE_KEYS, tf.io.FixedLenFeature([], tf.string, "")))
        return self._table.look_up(tf.strings.join(list(images.values())), numbers)

    def window(self, key: tf.Tensor, reduction: tf.Tensor, window_xywh: tf.Tensor) -> tf.Tensor:
        """uint8 [h, w, 3]: part of an image, where the window is in pixels of its reduced size."""
        return decode_window(key, reduction, window_xywh)

    def _keys(self, numbers: tf.Tensor) -> tf.Tensor:
        def read_block(block: tf.Tensor) -> tf.Tensor:
            variant = tf.raw_ops.TFRecordDatasetV2(
                filenames=tf.gather(self._paths, self._shards[block][None]),
                compression_type="",
                buffer_size=256 << 10,
                byte_offsets=self._offsets[block][None],
            )
            rest_of_shard = tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))
            return rest_of_shard.batch(self._counts[block]).take(1).get_single_element()

        numbers = tf.cast(numbers, tf.int64)
        homes = tf.searchsorted(self._block_starts, numbers, side="right") - 1
        blocks, places = tf.unique(homes)
        counts = tf.gather(self._counts, blocks)
        records = tf.data.Dataset.from_tensor_slices(blocks).map(read_block, PARALLEL_READS).unbatch()
        wanted = tf.gather(tf.cumsum(counts, exclusive=True), places) + numbers - tf.gather(self._block_starts, homes)
        return tf.gather(records.batch(tf.reduce_sum(counts)).get_single_element(), wanted)


class MemorySource(DiskSource):
    """Decodes every image once, at its reduced size, and keeps it."""

    def __init__(self, split: Split, input_wh: tuple[int, int]) -> None:
        super().__init__(split, input_wh)
        records = tf.data.TFRecordDataset(self._paths).enumerate().batch(1).map(self._decode_whole, tf.data.AUTOTUNE)
        self._pixels, *labels = _collect(records, self._images)
        self._cached_table = _Table.of(*labels)

    @_as_written
    def _decode_whole(self, number: tf.Tensor, record: tf.Tensor) -> tuple[tf.Tensor, ...]:
        labelled = DiskSource.load(self, number, record)
        reductions, sizes_wh = reduced_size(labelled.sizes_wh, self.input_wh)
        whole = tf.pad(tf.cast(tf.math.ceil(sizes_wh[0]), tf.int32), [[2, 0]])
        pixels = decode_window(labelled.keys[0], reductions[0], whole)
        return pixels, labelled.sizes_wh, tf.shape(labelled.labels), labelled.boxes, labelled.labels

    def load(self, numbers: tf.Tensor, records: tf.Tensor) -> Labelled:
        return self._cached_table.look_up(numbers, numbers)

    def window(self, key: tf.Tensor, reduction: tf.Tensor, window_xywh: tf.Tensor) -> tf.Tensor:
        pixels = tf.raw_ops.TensorListGetItem(
            input_handle=self._pixels, index=key, element_shape=[-1, -1, 3], element_dtype=tf.uint8
        )
        x, y, width, height = tf.unstack(window_xywh)
        return tf.slice(pixels, [y, x, 0], [height, width, 3])

    def _keys(self, numbers: tf.Tensor) -> tf.Tensor:
        return numbers


@tf.function(autograph=False)
def _collect(records: tf.data.Dataset, count: int) -> tuple[tf.Tensor, ...]:
    iterator = iter(records)

    def add(number: tf.Tensor, arrays: list[tf.TensorArray]) -> tuple[tf.Tensor, list[tf.TensorArray]]:
        return number + 1, [array.write(number, part) for array, part in zip(arrays, next(iterator), strict=True)]

    empty = [tf.TensorArray(part.dtype, count, infer_shape=False) for part in records.element_spec]
    _, (pixels, *labels) = tf.while_loop(lambda number, _: number < count, add, (0, empty))
    # The pixels stay a list of tensors: fetching one copies nothing, and they never exist twice.
    return pixels.flow, *(array.concat() for array in labels)


def _ranges(starts: tf.Tensor, counts: tf.Tensor, rows: tf.Tensor) -> tf.RaggedTensor:
    first = tf.gather(starts, rows)
    return tf.ragged.range(first, first + tf.gather(counts, rows))


def _shuffle_in_lanes(lanes: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Which of n records each of n positions takes, where a lane's positions share one stretch of the records."""
    shuffled = _permutation(tf.size(lanes), seed)
    by_lane = tf.gather(shuffled, tf.argsort(tf.gather(tf.sort(lanes), shuffled), stable=True))
    return tf.gather(by_lane, tf.math.invert_permutation(tf.argsort(lanes, stable=True)))


def _permutation(count: tf.Tensor | int, seed: tf.Tensor) -> tf.Tensor:
    return tf.random.experimental.stateless_shuffle(tf.range(count), seed, alg="philox")
