import math

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import TINY_CFG, network_from
from tests.training.test_plan import plan
from tests.training.test_step import take_steps
from yolo.config.flags import format_flagfile, parse_flags
from yolo.config.settings import TrainSettings
from yolo.darknet.training_keys import read_schedule
from yolo.model.forward import forward
from yolo.model.training_ops import Training
from yolo.objectives.darknet.total import darknet_loss
from yolo.support.errors import YoloError
from yolo.training.distributed.feed import planned_batches
from yolo.training.planning.plan import plan_run


def with_keys(folder, net="", head="", text=TINY_CFG):
    (folder / "net.cfg").write_text(text.replace("[net]", "\n".join(["[net]", *net.split()])) + "\n".join(head.split()))
    return {"model": folder / "net.cfg", "recipe": "darknet"}


@pytest.mark.parametrize(
    ("keys", "rates"),
    [
        ("", {1: 1, 100: 1}),
        ("burn_in=10", {1: 1e-4, 5: 1 / 16, 10: 1}),
        ("policy=steps steps=-1,10,50,20 scales=.1,10,.5,.5", {1: 0.1, 9: 0.1, 10: 1, 20: 1, 50: 0.25}),
        ("policy=step step=10 scale=.5", {9: 1, 10: 0.5, 35: 0.125}),
        ("policy=exp gamma=.9", {2: 0.81}),
        ("policy=poly power=2", {50: 0.25, 100: 0}),
        ("policy=sigmoid gamma=.1 step=50", {50: 0.5, 60: 1 / (1 + math.e)}),
        ("policy=sgdr sgdr_cycle=10 learning_rate_min=.4", {5: 0.6, 10: 0.2, 20: 0.6, 30: 0.2, 50: 0.6}),
    ],
)
def test_the_rate_follows_the_policy(tmp_path, keys, rates):
    net = network_from(with_keys(tmp_path, keys)["model"].read_text(), tmp_path).net
    schedule = read_schedule(net, peak=2, steps=100, seed=0)
    assert {step: schedule(step) / 2 for step in rates} == pytest.approx(rates)


def test_the_cfg_gives_the_defaults_and_flags_win(shapes_records, tmp_path):
    net = "batch=64 subdivisions=16 max_batches=2000200 learning_rate=.002 decay=.0005 mosaic=1 hue=.1 exposure=2"
    model = with_keys(tmp_path, net, "jitter=.3 random=1")
    chosen = plan(shapes_records, **model).settings
    assert (chosen.batch_size, chosen.subdivisions, chosen.steps) == (64, 16, 2_000_200)
    assert (chosen.optimizer.name, chosen.learning_rate, chosen.weight_decay) == ("SGD", 0.002, 0.0005)
    augment = chosen.augment.model_dump(exclude={"resize"})
    expected = {"mosaic": 0.5, "hue": 0.1, "brightness": 0.5, "jitter": 0.3, "multiscale": 1.4, "flip": True}
    assert {name: value for name, value in augment.items() if value} == expected
    assert plan_run(parse_flags(TrainSettings, format_flagfile(chosen).splitlines())).settings == chosen

    given = plan(shapes_records, **model, batch_size=8, optimizer="muon", augment={"flip": False}).settings
    assert (given.subdivisions, given.optimizer.name, given.augment.flip, given.augment.hue) == (2, "Muon", False, 0.1)
    modern = plan(shapes_records, model=model["model"]).settings
    assert (modern.batch_size, modern.optimizer.name, modern.augment.jitter) == (8, "Muon", None)


def test_a_test_setting_and_keys_that_are_not_followed_are_named(shapes_records, tmp_path, caplog):
    assert plan(shapes_records, **with_keys(tmp_path, "batch=1 max_batches=9 burn_in=10 mixup=1")).batch_size == 64
    assert all(words in caplog.text for words in ("batch=1 is for testing", "inside this burn-in", "mixup is not"))


@pytest.mark.parametrize(
    ("net", "head", "message"),
    [
        ("policy=setps", "", "Did you mean steps"),
        ("policy=steps steps=1,2 scales=.1", "", "one scale"),
        ("subdivisions=16", "", "at most batch=8"),
        ("", "iou_loss=cioo", "Did you mean ciou"),
        ("", "truth_thresh=.5", "below 1 are not supported"),
    ],
)
def test_a_bad_training_key_is_named_before_the_run(shapes_records, tmp_path, net, head, message):
    with pytest.raises(YoloError, match=rf"net.cfg:\d+: .*{message}"):
        plan(shapes_records, **with_keys(tmp_path, f"batch=8 max_batches=9 {net}", head))


def test_updates_follow_darknets_formula_over_subdivisions(shapes_records, tmp_path):
    net = "batch=4 subdivisions=2 max_batches=3 learning_rate=.01 momentum=.8 decay=.1 policy=steps steps=3 scales=.1"
    settings = with_keys(tmp_path, net, text=TINY_CFG.replace("filters=8", "filters=8\nlearning_rate=.5"))
    chosen = plan(shapes_records, **settings)
    arrays = {name: array for name, array in chosen.initial.arrays.items() if name.split("/")[1] not in "mean variance"}
    velocities, seed = dict.fromkeys(arrays, 0), tf.constant([0, 0], tf.int64)
    for rate, batch in zip([0.01, 0.01, 0.001], planned_batches(chosen), strict=True):
        variables = {name: tf.Variable(array) for name, array in arrays.items()}
        with tf.GradientTape() as tape:
            loss = 0
            for part in (slice(0, 2), slice(2, 4)):
                images, truths = tf.nest.map_structure(lambda whole, part=part: whole[part], batch)
                logits = forward(chosen.network, variables, tf.cast(images, tf.float32) / 255, Training(seed))
                loss += darknet_loss(chosen.network, logits, truths, tf.constant(0), seed) / 4
        for name, gradient in tape.gradient(loss, variables).items():
            velocities[name] = 0.8 * velocities[name] + gradient + 0.1 * arrays[name] * name.endswith("kernel")
            arrays[name] = arrays[name] - rate * (0.5 if name.startswith("layer_0") else 1) * velocities[name]
    found = take_steps(shapes_records, **settings)[1]
    for name, array in arrays.items():
        np.testing.assert_allclose(found[name], array, atol=2e-6, err_msg=name)


@pytest.mark.parametrize(
    ("stop", "settings", "moved"),
    [(1, {}, "23"), (5, {}, "23"), (3, {}, "023"), (1, {"recipe": "modern"}, "023"), (0, {"freeze_layers": 3}, "3")],
)
def test_frozen_layers_stay_as_they_are_statistics_and_all(shapes_records, tmp_path, stop, settings, moved):
    text = TINY_CFG.replace("[maxpool]", f"[maxpool]\nstopbackward={stop}")
    settings = with_keys(tmp_path, "batch=4 decay=.1", text=text) | {"steps": 4} | settings
    before, after = plan(shapes_records, **settings).initial.arrays, take_steps(shapes_records, **settings)[1]
    assert {name[6] for name, array in before.items() if not np.array_equal(array, after[name])} == set(moved)


def test_random_sizes_train_in_one_trace_each_also_under_xla(shapes_records, tmp_path):
    text = TINY_CFG.replace("height=48", "height=64")
    settings = with_keys(tmp_path, "batch=4 subdivisions=2 max_batches=200 letter_box=1 mosaic=1", "random=1", text)
    losses, _, _, traces = take_steps(shapes_records, **settings)
    assert traces == 3
    assert losses[-10:].mean() < losses[:10].mean()
    plain, compiled = (take_steps(shapes_records, xla, **settings, steps=2)[0] for xla in (False, True))
    np.testing.assert_allclose(compiled, plain, rtol=1e-3)
