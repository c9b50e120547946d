import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from yolo.metrics.boxes import Picture
from yolo.metrics.coco import coco_scores
from yolo.metrics.voc import voc_scores


def picture(true_columns, columns, difficult=()):
    """One class. Each box is 10x10 at the given x, and detections come best first."""

    def boxes(xs):
        return np.array([[x, 0, x + 10, 10] for x in xs], float).reshape(-1, 4)

    truths, found = len(true_columns), len(columns)
    flags = np.isin(np.arange(truths), difficult)
    return Picture(
        boxes(true_columns),
        np.zeros(truths, int),
        flags,
        boxes(columns),
        1 / np.arange(1, found + 1),
        np.zeros(found, int),
    )


def test_voc_by_hand():
    # Hit, miss, hit, repeat, with three truths: precision 1 up to recall 1/3, then 2/3 up to recall 2/3.
    scored, absent = voc_scores([picture([0, 20, 40], [0, 90, 20, 0])], classes=2)
    assert scored == pytest.approx(((1 + 2 / 3) / 3, (4 + 3 * 2 / 3) / 11, 3))
    assert absent == (None, None, 0)


def test_voc_ignores_difficult_objects_and_gives_no_second_choice():
    assert voc_scores([picture([0, 20], [20, 20, 0], difficult=[1])], 1)[0] == (1, 1, 1)
    assert voc_scores([picture([0, 3], [0, 1])], 1)[0].ap50 == 0.5


def test_voc07_counts_a_recall_of_exactly_three_tenths():
    assert voc_scores([picture(range(0, 200, 20), [0, 20, 40])], 1)[0].ap50_voc07 == pytest.approx(4 / 11)


def test_pictures_with_no_truths_or_no_detections_count():
    pictures = [picture([], [0]), picture([0], [0]), picture([0], [])]
    assert voc_scores(pictures, 1)[0].ap50 == 0.25
    assert coco_scores(pictures, 1)["ar100"] == 0.5


def random_pictures(seed):
    random, pictures = np.random.default_rng(seed), []
    for _ in range(25):
        count, found = random.integers(0, 9), random.choice([0, 5, 30, 400])
        corners = random.integers(0, 100, (count + 1, 2))
        truths = np.hstack([corners, corners + random.choice([16, 32, 60, 96, 150], (count + 1, 2))]).astype(float)
        labels, sources = random.integers(0, 3, count + 1), random.integers(0, count + 1, found)
        boxes = truths[sources] + random.integers(-6, 7, (found, 4))
        scores = -np.sort(-random.random(found).round(2))
        pictures.append(Picture(truths[:count], labels[:count], np.zeros(count, bool), boxes, scores, labels[sources]))
    return pictures


@pytest.mark.parametrize("seed", range(4))
def test_coco_equals_pycocotools(seed):
    pictures, truths, found = random_pictures(seed), [], []
    for number, item in enumerate(pictures):
        for (x1, y1, x2, y2), label in zip(item.true_boxes, item.true_labels.tolist(), strict=True):
            box = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1), "iscrowd": 0}
            truths.append({"id": len(truths) + 1, "image_id": number, "category_id": label} | box)
        for (x1, y1, x2, y2), label, score in zip(item.boxes, item.labels.tolist(), item.scores, strict=True):
            found.append({"image_id": number, "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score})
    reference = COCO()
    images, categories = ([{"id": number} for number in range(count)] for count in (len(pictures), 4))
    reference.dataset = {"info": {}, "images": images, "categories": categories, "annotations": truths}
    reference.createIndex()
    evaluator = COCOeval(reference, reference.loadRes(found), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    np.testing.assert_allclose(list(coco_scores(pictures, 4).values()), evaluator.stats, atol=1e-9)
