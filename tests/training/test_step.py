import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import TINY_CFG, make_records, write_sample
from yolo.config.settings import TrainSettings
from yolo.training.feed import planned_batches
from yolo.training.optimizers import orthogonalise, scheduled_rate
from yolo.training.plan import plan_run
from yolo.training.step import Learner


def take_steps(records, xla=False, **settings):
    """The losses, the variables, the lengths of the target lists, and how often the step was traced."""
    plan = plan_run(TrainSettings(data=records, run_dir="unused", **settings))
    learner, batches = Learner(plan, tf.distribute.OneDeviceStrategy("CPU:0"), xla), planned_batches(plan)
    step = tf.function(learner.step, input_signature=batches.element_spec, autograph=False)
    losses, lengths = zip(*((float(step(*batch)), batch[1].heads[0].slots.shape[1]) for batch in batches), strict=True)
    arrays = {name: variable.numpy() for name, variable in learner.variables().items()}
    return np.array(losses), arrays, set(lengths), step.experimental_get_tracing_count()


@pytest.fixture
def tiny_cfg(tmp_path):
    (tmp_path / "net.cfg").write_text(TINY_CFG)
    return tmp_path / "net.cfg"


@pytest.mark.parametrize("optimizer", ["muon", "adamw", "sgd"])
def test_each_optimiser_lowers_the_loss_in_one_trace(shapes_records, optimizer):
    losses, _, lengths, traces = take_steps(shapes_records, image_size=(96, 64), optimizer=optimizer, steps=150)
    assert losses[-20:].mean() < 0.95 * losses[:10].mean()
    assert 1 < len(lengths) < 5
    assert traces == 1


def test_pictures_without_objects_train(tmp_path, tiny_cfg):
    write_sample(tmp_path / "data", "object")
    for number in range(7):
        write_sample(tmp_path / "data", f"empty{number}", [])
    records = make_records(tmp_path / "data", tmp_path / "out", val_share=0)
    losses, arrays, _, _ = take_steps(records, model=tiny_cfg, steps=80, batch_size=1)
    assert np.median(losses[-16:]) < 0.5 * np.median(losses[:16])
    assert all(np.isfinite(array).all() for array in arrays.values())


def test_xla_gives_the_same_steps(shapes_records):
    settings = {"steps": 2, "image_size": (64, 64), "optimizer": "sgd", "batch_size": 4}
    (plain_losses, plain, *_), (losses, compiled, *_) = (
        take_steps(shapes_records, xla, **settings) for xla in (False, True)
    )
    np.testing.assert_allclose(losses, plain_losses, rtol=1e-3)
    np.testing.assert_allclose(compiled["layer_1/kernel"], plain["layer_1/kernel"], atol=1e-3)
    np.testing.assert_allclose(compiled["layer_1/variance"], plain["layer_1/variance"], rtol=1e-2)


@pytest.mark.parametrize(
    "cfg",
    ["cfg/yolov4-tiny", "pretrained/yolo-fastest-1.1"]
    + [pytest.param(f"cfg/{name}", marks=pytest.mark.slow) for name in ("yolov3-tiny", "yolov7-tiny")],
)
def test_stock_networks_take_steps(shared, shapes_records, cfg):
    model = shared / "darknet" / f"{cfg}.cfg"
    losses, arrays, _, _ = take_steps(shapes_records, model=model, steps=2, batch_size=2, image_size=(96, 64))
    assert np.isfinite(losses).all()
    assert np.isfinite(arrays["layer_0/bias"]).all()
    assert arrays["layer_0/bias"].any()


@pytest.mark.parametrize("shape", [(72, 16), (16, 48)])
def test_orthogonalising_evens_out_the_singular_values(shape):
    matrix = np.random.default_rng(0).normal(size=shape).astype(np.float32) * np.linspace(
        0.1, 1, shape[1], dtype=np.float32
    )
    np.testing.assert_allclose(np.linalg.svd(orthogonalise(tf.constant(matrix)), compute_uv=False), 1, atol=0.35)


def test_the_rate_rises_then_falls():
    np.testing.assert_allclose(
        scheduled_rate(2.0, tf.constant([1.0, 50, 525, 1000]), 1000), [0.04, 2, 1.02, 0.04], rtol=1e-4
    )
