import re
import shutil

import numpy as np
import pytest

from tests.helpers import TINY_CFG, make_records, write_sample
from yolo.config.settings import TrainSettings
from yolo.config.values import ImageSize
from yolo.datasets.synthetic import draw_voc_folder
from yolo.support.errors import YoloError
from yolo.training.planning.anchors import cluster_sizes
from yolo.training.planning.choices import choose_augmentation, choose_images_seen, choose_input_size
from yolo.training.planning.dataset_statistics import DatasetStatistics
from yolo.training.planning.plan import plan_run


def survey(size_wh, extent):
    return DatasetStatistics(np.array([size_wh]), np.zeros(1, int), np.full((1, 2), extent), np.zeros(1, int))


def plan(records, **settings):
    return plan_run(TrainSettings(data=records, run_dir="unused", **{"model": "yolotf-nano"} | settings))


def test_the_input_follows_the_images_shape_and_the_objects_size():
    assert choose_input_size(survey((640, 480), 0.3), "scratch") == (256, 192)
    assert choose_input_size(survey((480, 640), 0.3), "scratch") == (192, 256)
    assert choose_input_size(survey((2000, 2000), 0.005), "scratch") == (640, 640)
    assert choose_input_size(survey((128, 128), 0.3), "coco") == (128, 128)


def test_a_short_time_gets_a_smaller_input_and_a_long_one_no_larger(shapes_records, small_yolox, monkeypatch):
    monkeypatch.setattr("yolo.training.planning.choices.has_nvidia_driver", bool)
    monkeypatch.setattr("yolo.training.planning.choices.SMALL_OBJECT_PIXELS", 200)
    short, long, untimed = (plan(shapes_records, model=None, time=time).network.size_wh for time in ("1s", "9h", None))
    assert short[0] < long[0] and long == untimed


def test_large_objects_get_fewer_mosaics():
    large, small = (choose_augmentation(survey((640, 480), extent), "scratch")["mosaic"] for extent in (0.7, 0.1))
    assert large < 0.5 < small
    assert choose_augmentation(survey((640, 480), 0.1), "coco")["mosaic"] < small


def test_the_length_follows_the_start_the_classes_and_the_images():
    cases = [(100, 3, "scratch"), (100, 3, "imagenet"), (100, 20, "imagenet"), (100, 9000, "coco"), (5000, 3, "coco")]
    lengths = [choose_images_seen(images, ImageSize(256, 192), *rest) for images, *rest in cases]
    assert lengths == [20_000, 6000, 10_000, 24_000, 50_000]


def test_boxes_too_small_for_the_input_get_a_size_that_serves(tmp_path, caplog):
    draw_voc_folder(tmp_path / "data", {"train": 10}, sides=(8, 12))
    records = make_records(tmp_path / "data", tmp_path / "records")
    plan(records, image_size=(128, 96))
    (advised,) = re.findall(r"at an input of 128x96, .* too small to find well. Use --image_size=(\w+)", caplog.text)
    caplog.clear()
    plan(records, image_size=advised)
    plan(records)
    assert not caplog.records


def test_images_that_are_seen_only_once_are_not_cached(shapes_records):
    assert [plan(shapes_records, epochs=epochs).cache_train for epochs in (1, 2)] == [False, True]


def test_anchors_find_the_clusters_and_cope_with_one_box():
    sizes = np.repeat([[100, 50], [10, 10], [20, 60]], 50, axis=0) * np.random.default_rng(0).uniform(
        0.95, 1.05, (150, 2)
    )
    np.testing.assert_allclose(cluster_sizes(sizes, np.zeros(150, int), 3), [[10, 10], [20, 60], [100, 50]], rtol=0.03)
    np.testing.assert_allclose(cluster_sizes(np.array([[9, 7]]), np.zeros(1, int), 2), [[9, 7], [9, 7]])


def test_a_users_cfg_keeps_its_size_and_anchors_unless_they_miss(shapes_records, tmp_path):
    cfg = tmp_path / "net.cfg"
    cfg.write_text(TINY_CFG)
    network = plan(shapes_records, model=cfg).network
    assert (network.size_wh, network.classes, network.heads[0].anchors_wh) == ((64, 48), 4, [(8, 8), (24, 20)])
    assert plan(shapes_records, model=cfg, image_size=(1024, 768)).has_fitted_anchors
    assert not plan(shapes_records, model=cfg, image_size=(1024, 768), anchors="keep").has_fitted_anchors


def test_what_the_user_sets_stays(shapes_records):
    chosen = plan(shapes_records, epochs=3, batch_size=7, learning_rate=0.123, image_size=(96, 64))
    assert (chosen.steps, chosen.batch_size, chosen.settings.learning_rate, chosen.network.size_wh) == (
        86,
        7,
        0.123,
        (96, 64),
    )
    assert plan_run(chosen.settings).settings == chosen.settings
    with pytest.raises(YoloError, match=r"an input of 100x100 does not fit.* multiples of 32"):
        plan(shapes_records, image_size=(100, 100))


def test_validation_never_defaults_to_trained_images_and_test_picks_no_model(tmp_path):
    lists = tmp_path / "data/ImageSets/Main"
    lists.mkdir(parents=True)
    for name, ids in {"train": "a", "val": "b", "trainval": "a\nb", "test": "c"}.items():
        write_sample(tmp_path / "data", ids[-1])
        (lists / f"{name}.txt").write_text(ids)
    records = make_records(tmp_path / "data", tmp_path / "out")
    plans = (
        plan(records),
        plan(records, train_split="trainval"),
        plan(records, train_split="trainval", val_split="test"),
    )
    assert [(item.val.name, item.picks_best) for item in plans] == [("val", True), ("test", False), ("test", True)]
    with pytest.raises(YoloError, match="there is no split 'dev'"):
        plan(records, val_split="dev")


def test_records_can_be_moved(shapes_records, tmp_path):
    assert plan(shutil.copytree(shapes_records, tmp_path / "moved")).train.images == 200
