import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.helpers import make_records
from yolo.datasets.records import open_records
from yolo.metrics.boxes import ImageBoxes, areas
from yolo.metrics.coco import coco_scores
from yolo.metrics.confusion import above, outcomes
from yolo.metrics.voc import rank_detections, voc_scores


def image(true_columns, columns, difficult=()):
    """One class. Each box is 10x10 at the given x, and detections come best first."""

    def boxes(xs):
        return np.array([[x, 0, x + 10, 10] for x in xs], float).reshape(-1, 4)

    truths, found = len(true_columns), len(columns)
    flags = np.isin(np.arange(truths), difficult)
    return ImageBoxes(
        boxes(true_columns),
        np.zeros(truths, int),
        flags,
        boxes(columns),
        1 / np.arange(1, found + 1),
        np.zeros(found, int),
    )


def test_voc_by_hand():
    # Hit, miss, hit, repeat, with three truths: precision 1 up to recall 1/3, then 2/3 up to recall 2/3.
    scored, absent = voc_scores([image([0, 20, 40], [0, 90, 20, 0])], classes=2)
    assert scored == pytest.approx(((1 + 2 / 3) / 3, (4 + 3 * 2 / 3) / 11, 3))
    assert absent == (None, None, 0)


def test_voc_ignores_difficult_objects_and_gives_no_second_choice():
    assert voc_scores([image([0, 20], [20, 20, 0], difficult=[1])], 1)[0] == (1, 1, 1)
    assert voc_scores([image([0, 3], [0, 1])], 1)[0].ap50 == 0.5


def test_voc07_counts_a_recall_of_exactly_three_tenths():
    assert voc_scores([image(range(0, 200, 20), [0, 20, 40])], 1)[0].ap50_voc07 == pytest.approx(4 / 11)


def test_images_with_no_truths_or_no_detections_count():
    scored = [image([], [0]), image([0], [0]), image([0], [])]
    assert voc_scores(scored, 1)[0].ap50 == 0.25
    assert coco_scores(scored, 1)[0]["ar100"] == 0.5


def random_images(seed):
    random, images = np.random.default_rng(seed), []
    for _ in range(25):
        count, found = random.integers(0, 9), random.choice([0, 5, 30, 400])
        corners = random.integers(0, 100, (count + 1, 2))
        truths = np.hstack([corners, corners + random.choice([16, 32, 60, 96, 150], (count + 1, 2))]).astype(float)
        labels, sources = random.integers(0, 3, count + 1), random.integers(0, count + 1, found)
        boxes = truths[sources] + random.integers(-6, 7, (found, 4))
        scores = -np.sort(-random.random(found).round(2))
        found = boxes, scores, labels[sources]
        flags = np.zeros(count, bool), random.random(count) < 0.15
        masks = areas(truths[:count]) * random.choice([0.5, 1], count)
        images.append(ImageBoxes(truths[:count], labels[:count], flags[0], *found, flags[1], masks))
    return images


def assert_equals_pycocotools(scored, classes):
    truths, found = [], []
    for number, item in enumerate(scored):
        masks = areas(item.gt_boxes) if item.gt_areas is None else item.gt_areas
        rows = zip(item.gt_boxes, item.gt_labels.tolist(), masks, item.crowds, strict=True)
        for (x1, y1, x2, y2), label, area, is_crowd in rows:
            box = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": area, "iscrowd": int(is_crowd)}
            truths.append({"id": len(truths) + 1, "image_id": number, "category_id": label} | box)
        for (x1, y1, x2, y2), label, score in zip(item.boxes, item.labels.tolist(), item.scores, strict=True):
            found.append({"image_id": number, "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score})
    reference = COCO()
    images, categories = ([{"id": number} for number in range(count)] for count in (len(scored), classes))
    reference.dataset = {"info": {}, "images": images, "categories": categories, "annotations": truths}
    reference.createIndex()
    together, each = coco_scores(scored, classes)
    for labels, ours in [(range(classes), together), *(([label], each[label]) for label in range(classes))]:
        evaluator = COCOeval(reference, reference.loadRes(found), "bbox")
        evaluator.params.catIds = list(labels)
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
        np.testing.assert_allclose(list(ours.values()), evaluator.stats, rtol=0, atol=1e-9)
    return together


@pytest.mark.parametrize("seed", range(4))
def test_coco_equals_pycocotools(seed):
    assert_equals_pycocotools(random_images(seed), 4)


def test_coco_equals_pycocotools_on_real_detections(shared, tmp_path):
    folder, images = shared / "datasets/VOC2012-sample", []
    split = open_records(make_records(folder, tmp_path, labels=folder / "labels.txt", val_share=0)).split("train")
    for record in split:
        file = (folder / "detections" / record.filename).with_suffix(".txt")
        rows = np.array(file.read_text().split() if file.exists() else [], float).reshape(-1, 6)
        rows = rows[np.argsort(-rows[:, 1], kind="stable")]
        truths = record.boxes.astype(float) * (record.size_wh * 2), record.labels, np.zeros_like(record.difficult)
        images.append(ImageBoxes(*truths, rows[:, 2:], rows[:, 1], rows[:, 0].astype(int)))
    assert assert_equals_pycocotools(images, len(split.classes))["ap50"] > 0.5


def test_cocos_limit_follows_crowded_images():
    places = list(range(0, 20 * 250, 20))
    figures, _ = coco_scores([image(places, places)], 1)
    assert (figures["ap"], figures["ar100"], figures["ar10"]) == pytest.approx((1, 1, 10 / 250))


def test_the_best_f1_by_hand():
    # Scores 1, 1/2, 1/3, 1/4 for hit, miss, hit, miss: the best cut keeps three.
    ranking = rank_detections([image([0, 20, 40], [0, 90, 20, 70])], classes=2)
    assert ranking.best_f1() == ranking.best_f1(0) == pytest.approx(((1 / 3 + 1 / 4) / 2, 2 / 3, 2 / 3, 2 / 3))
    assert ranking.best_f1(1) is None


@pytest.mark.parametrize("seed", range(4))
def test_the_best_threshold_gives_its_f1_and_no_other_gives_more(seed):
    scored = random_images(seed)

    def f1(threshold):
        ranking = rank_detections([above(item, threshold) for item in scored], 4)
        return 2 * ranking.is_hit.sum() / (len(ranking.is_hit) + ranking.truths.sum())

    best = rank_detections(scored, 4).best_f1()
    assert f1(best.threshold) == pytest.approx(best.f1) == max(map(f1, np.arange(-0.005, 1, 0.01)))


def test_confusions_by_hand():
    # Found as its own class despite a better-scored rival; mistaken; missed; difficult. Then a stray.
    item = image([0, 20, 40, 60], [0, 0, 20, 60, 90], difficult=[3])._replace(labels=np.array([1, 0, 1, 0, 0]))
    assert outcomes(item).tolist() == [[0, 0], [0, 1], [0, -1], [-1, 1], [-1, 0]]
