import colorsys
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tests.helpers import make_records, voc_xml
from yolo.components import View
from yolo.config.augment import AugmentSettings
from yolo.datasets import shards
from yolo.datasets.records import open_records
from yolo.pipeline import colour, placement, sizes, source
from yolo.pipeline.batches import BatchPlan, training_batches
from yolo.pipeline.rows import Rows

INPUT_WH = (160, 128)
# Every JPEG reduction, odd sizes, a PNG and an image smaller than the input.
IMAGES = [
    (200, 150, "jpg"),
    (333, 501, "jpg"),
    (701, 523, "jpg"),
    (1403, 1101, "jpg"),
    (643, 517, "png"),
    (120, 90, "png"),
]
STILL = {"mosaic": 0, "scale": 0, "stretch": 0, "shift": 0, "flip": False, "hue": 0, "saturation": 0, "brightness": 0}


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    """Grey images with a red, a green and a blue block each, named for their channel, and two with nothing."""
    folder, random = tmp_path_factory.mktemp("blocks"), np.random.default_rng(0)
    for number in range(26):
        width, height, suffix = IMAGES[number % len(IMAGES)]
        pixels, objects = np.full((height, width, 3), 90 + number, np.uint8), []
        for channel, cell in enumerate(random.permutation(4)[: 3 * (number < 24)]):
            low = (np.array([cell % 2, cell // 2]) / 2 + random.uniform(0.03, 0.15, 2)) * (width, height)
            (x1, y1), (x2, y2) = low.astype(int), (low + random.uniform(0.18, 0.32, 2) * (width, height)).astype(int)
            pixels[y1:y2, x1:x2] = 30 + 190 * np.eye(3)[channel]
            objects.append((channel, x1 + 1, y1 + 1, x2, y2))
        Image.fromarray(pixels).save(folder / f"{number}.{suffix}", quality=95, subsampling=0)
        (folder / f"{number}.xml").write_text(voc_xml(objects, (width, height)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shards, "SHARD_RECORDS", 3)
        return open_records(make_records(folder, folder / "records", val_share=0)).split("train")


def batches(split, steps=6, batch_size=8, first_step=0, seed=0, cached=False, letterbox=False, rows=None, **augment):
    plan = BatchPlan(
        Rows.covering(batch_size, rows),
        [INPUT_WH],
        letterbox,
        AugmentSettings(**{"mosaic": 1, "flip": True, "closing": 0} | augment),
        seed,
        steps,
    )
    reader = (source.MemorySource if cached else source.DiskSource)(split, INPUT_WH)
    return list(training_batches(reader, plan, lambda boxes, _: boxes, first_step).as_numpy_iterator())


def same(first, second):
    pairs = zip(tf.nest.flatten(first), tf.nest.flatten(second), strict=True)
    return all(np.array_equal(a, b) for a, b in pairs)


@pytest.mark.parametrize(
    "options",
    [
        STILL,
        STILL | {"scale": 0.6},
        STILL | {"stretch": 0.5},
        STILL | {"shift": 0.5},
        STILL | {"flip": True},
        STILL | {"flip": True, "shift": 0.5},
        STILL | {"hue": 0.05, "saturation": 0.3, "brightness": 0.25},
        STILL | {"mosaic": 1},
        STILL | {"jitter": 0.3, "resize": 1.5, "flip": True},
        STILL | {"jitter": 0.3, "letterbox": True},
        {},
        {"letterbox": True, "cached": True},
        *({"batch_size": size} for size in (1, 2, 3, 6)),
    ],
    ids=lambda options: ",".join(f"{k}={v}" for k, v in options.items() if STILL.get(k) != v) or str(len(options)),
)
def test_boxes_cover_their_objects(split, options):
    columns, rows = np.meshgrid(np.arange(INPUT_WH[0]) + 0.5, np.arange(INPUT_WH[1]) + 0.5)
    points = np.stack([columns, rows], axis=2)

    def inside(box, margin):
        return ((points > box[:2] - margin) & (points < box[2:] + margin)).all(axis=2)

    checked = coloured = covered = 0
    for images, boxes in batches(split, steps=12, **options):
        assert images.dtype == np.uint8
        assert images.shape[1:] == (128, 160, 3)
        for number, image in enumerate(images.astype(int)):
            for channel in range(3):
                mask = image[..., channel] - np.delete(image, channel, axis=2).max(axis=2) > 40
                own = boxes.boxes[(boxes.pictures == number) & (boxes.labels == channel)] * (INPUT_WH * 2)
                # Each box is full of its colour, to within a pixel and a half of its edges...
                assert all(mask[inside(box, -1.5)].all() for box in own)
                checked, coloured = checked + len(own), coloured + mask.sum()
                covered += (mask & np.any([inside(box, 1.5) for box in own], axis=0)).sum()
    # ...and the colour lies in the boxes, but for the slivers that cutting leaves unlabelled.
    is_cut = any(options.get(name, 1) for name in ("mosaic", "scale", "stretch", "shift")) or "jitter" in options
    assert covered / coloured >= (0.94 if is_cut else 1)
    assert checked > 20


def test_each_augmentation_does_something(split):
    still = batches(split, 1, **STILL)
    for name, value in {"mosaic": 1, "scale": 0.3, "stretch": 0.3, "shift": 0.2, "jitter": 0.2, "flip": True}.items():
        assert not same(batches(split, 1, **STILL | {name: value})[0][1].boxes, still[0][1].boxes), name
    assert not same(batches(split, 1, **STILL | {"hue": 0.1})[0][0], still[0][0])


def test_a_batch_depends_on_seed_and_step_alone(split, monkeypatch):
    monkeypatch.setattr(source, "WINDOW_BLOCKS", 4)
    whole = batches(split, steps=12, batch_size=6)
    assert same(batches(split, steps=12, batch_size=6, cached=True), whole)
    for first_step in (1, 3, 7):
        assert same(batches(split, steps=12, batch_size=6, first_step=first_step), whole[first_step:])
    assert not same(batches(split, steps=12, batch_size=6, seed=1), whole)
    assert len(batches(split, steps=10**9 + 2, first_step=10**9)) == 2


@pytest.mark.parametrize("lane_blocks", [1, 8])
def test_an_epoch_shows_each_image_once_in_a_new_order(split, monkeypatch, lane_blocks):
    monkeypatch.setattr(source, "LANE_BLOCKS", lane_blocks)
    monkeypatch.setattr(source, "WINDOW_BLOCKS", 4)
    samples = source.DiskSource(split, INPUT_WH).stream(0, 0, Rows.covering(8)).unbatch()
    stream = [record for _, record in samples.take(52).as_numpy_iterator()]
    assert len(set(stream[:26])) == 26
    assert Counter(stream[:26]) == Counter(stream[26:])
    assert stream[:26] != stream[26:]


def test_a_host_makes_its_own_rows_from_its_own_blocks(split, monkeypatch):
    monkeypatch.setattr(source, "LANE_BLOCKS", 2)
    halves = [batches(split, steps=5, first_step=1, rows=rows) for rows in (range(1, 3), range(4, 8))]
    for (whole, _), (first, _), (second, _) in zip(batches(split, steps=5)[1:], *halves, strict=True):
        np.testing.assert_array_equal(np.concatenate([first, second]), whole)

    # Over an epoch, the halves have at most the block at their border in common.
    homes = np.repeat(np.arange(len(split.shards)), [shard.images for shard in split.shards])
    streams = (source.DiskSource(split, INPUT_WH).stream(0, 0, Rows(8, rows)) for rows in (range(4), range(4, 8)))
    first, second = ({home for numbers, _ in stream.take(3) for home in homes[numbers]} for stream in streams)
    assert len(first & second) <= 1 < min(len(first), len(second))


def test_nothing_is_mirrored_unless_asked_for(split):
    defaults = STILL | {"flip": AugmentSettings().flip}
    assert same(batches(split, 2, **defaults), batches(split, 2, **STILL))


def test_the_closing_steps_have_no_mosaic_or_flip(split):
    closing = batches(split, 4, **STILL | {"mosaic": 1, "flip": True, "closing": 0.5})
    still = batches(split, 4, **STILL)
    assert [same(a, b) for a, b in zip(closing, still, strict=True)] == [False, False, True, True]


def test_default_colour_jitter_keeps_hues_apart():
    hues = np.arange(12) / 12
    image = np.array([[colorsys.hsv_to_rgb(hue, 0.8, 200) for hue in hues]], np.uint8)
    draws = np.array(np.meshgrid(*[[-1, 1]] * 3), np.float32).reshape(3, 8).T
    matrices = colour.draw_colour(draws, AugmentSettings(), tf.constant(False))
    for row in colour.apply_colour(np.repeat(image[None], 8, axis=0), matrices).numpy()[:, 0]:
        turned = np.array([colorsys.rgb_to_hsv(*pixel / 255)[0] for pixel in row])
        assert np.abs((turned - hues + 0.5) % 1 - 0.5).max() < 1 / 24


def test_jitter_moves_each_edge_by_its_own_draw():
    augment = AugmentSettings(**STILL, jitter=0.2)
    draws = tf.constant([[0.5, -1, 1, 0.25, 0, 0]])  # Left in by 10%, top out by 20%, right in by 20%, bottom in by 5%.
    arguments = tf.ones([1, placement.DRAWS]), draws, tf.constant([[200.0, 100]]), (70, 115)
    window, target, _ = placement.draw_placement(*arguments, False, augment, tf.constant(False), View(1.0, 0.0))
    assert (window.numpy().tolist(), target.numpy().tolist()) == ([[20, 0, 140, 95]], [[0, 20, 70, 95]])
    window, target, _ = placement.draw_placement(*arguments, True, augment, tf.constant(False), View(1.0, 0.0))
    assert (window.numpy().tolist(), target.numpy()[0, 2:].tolist()) == ([[20, 0, 140, 100]], [70, 50])


def test_darknets_colour_rises_and_falls_by_the_same_factor():
    augment, draws = AugmentSettings(**STILL | {"brightness": 1 / 3}), tf.constant([[0.0, 0, 1], [0, 0, -1]])
    matrices = colour.draw_colour(draws, augment, tf.constant(False), by_ratio=True)
    np.testing.assert_allclose(matrices, [1.5 * np.eye(3), np.eye(3) / 1.5], atol=1e-6)


def test_random_sizes_hold_for_ten_steps_and_the_largest_opens_and_closes(split):
    assert sorted({width for width, _ in sizes.size_choices((416, 416), 1.4, 32)}) == list(range(320, 609, 32))
    choices = sizes.size_choices((64, 64), 1.4, 32)
    plan = BatchPlan(Rows.covering(2), choices, False, AugmentSettings(**STILL), 0, 300)
    stream = training_batches(source.MemorySource(split, choices[-1]), plan, lambda _, size: tf.constant(size))
    sides = np.array([[images.shape[2], size[0]] for images, size in stream]).reshape(30, 20)
    assert (sides == sides[:, :1]).all()
    assert set(sides[:, 0]) == {64, 96, 128}
    assert set(sides[[0, *range(20, 30)], 0]) == {128}
