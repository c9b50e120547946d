"""Seeded sets of rows, as detectors, trackers and labelling tools write them, give their boxes."""

import numpy as np
import pytest

from yolo.datasets.text_rows import has_confidence_first, learn_layout, parse_row, read_row


def key_points(random, centre, size, count, visibility=()):
    points = centre + size * random.uniform(-0.5, 0.5, (count, 2))
    return [value for point in points for value in (*point, *visibility)]


def polygon(random, centre, size, count):
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False) + random.uniform(0, 6)
    points = np.column_stack([np.cos(angles), np.sin(angles)])
    return (centre + size * ((points - points.min(axis=0)) / np.ptp(points, axis=0) - 0.5)).ravel().tolist()


ROWS = {
    "confidence": lambda r, c, s: [*c, *s, r.random()],
    "track": lambda r, c, s: [*c, *s, r.integers(1, 90)],
    "confidence and track": lambda r, c, s: [*c, *s, r.random(), r.integers(1, 3)],
    "one key point": lambda r, c, s: [*c, *s, *key_points(r, c, s, 1)],
    "two key points": lambda r, c, s: [*c, *s, *key_points(r, c, s, 2)],
    "17 key points": lambda r, c, s: [*c, *s, *key_points(r, c, s, 17)],
    "visibility": lambda r, c, s: [*c, *s, *key_points(r, c, s, 4, [2])],
    "predicted pose": lambda r, c, s: [*c, *s, *key_points(r, c, s, 5, [0.9]), r.random()],
    "oriented box": lambda r, c, s: polygon(r, c, s, 4),
    "oriented box and confidence": lambda r, c, s: [*polygon(r, c, s, 4), r.random()],
    "polygon": lambda r, c, s: polygon(r, c, s, r.integers(4, 30)),
    "polygons and boxes": lambda r, c, s: polygon(r, c, s, r.integers(3, 9)) if r.random() < 0.5 else [*c, *s],
}


@pytest.mark.parametrize("kind", ROWS)
def test_each_kind_of_row_gives_its_box(kind):
    for seed in range(20):
        random, lines, boxes = np.random.default_rng(seed), [], []
        for _ in range(40):
            size = random.uniform(0.05, 0.5, 2)
            centre = random.uniform(size / 2, 1 - size / 2)
            lines.append(" ".join(f"{value:g}" for value in [0, *ROWS[kind](random, centre, size)]))
            boxes.append([*(centre - size / 2), *(centre + size / 2)])
        layout = learn_layout(parse_row(line)[1:] for line in lines)
        np.testing.assert_allclose([read_row(line, [], layout).corners for line in lines], boxes, atol=1e-5)


@pytest.mark.parametrize("line", ["1 0,3 0,5 0,4 0,5", "1,.3,.5,.4,.5", "1, 0.3, 0.5, 0.4, 0.5", "1;0,3;0,5;0,4;0,5"])
def test_commas_between_numbers_or_in_them(line):
    assert parse_row(line) == [1, 0.3, 0.5, 0.4, 0.5]


def test_a_confidence_before_the_box_is_noticed():
    assert has_confidence_first([[0.95, 0.3, 0.5, 0.4, 0.5], [0.9, 0.5, 0.5, 0.3, 0.2]])
    assert not has_confidence_first([[0.3, 0.5, 0.4, 0.5, 0.95], [0.5, 0.5, 0.3, 0.2, 0.4]])
