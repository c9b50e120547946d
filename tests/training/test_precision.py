import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import TINY_CFG, network_from
from tests.training.test_step import assert_takes_a_step, take_steps
from yolo.darknet.fresh import fresh_weights
from yolo.model.forward import forward
from yolo.model.training_ops import Training
from yolo.training.engine import step


@pytest.fixture
def settings(tmp_path):
    return {"model": network_from(TINY_CFG, tmp_path).path, "steps": 8, "optimizer": "sgd", "batch_size": 4}


@pytest.mark.parametrize(
    ("precision", "xla"),
    [
        ("bfloat16", True),
        ("float16", False),
        pytest.param("bfloat16", False, marks=pytest.mark.slow),
        pytest.param("float16", True, marks=pytest.mark.slow),
    ],
)
def test_sixteen_bits_follow_float32_and_keep_float32_state(shapes_records, settings, precision, xla):
    exact_losses, exact, *_ = take_steps(shapes_records, **settings)
    losses, arrays, *_ = take_steps(shapes_records, xla, precision=precision, **settings)
    np.testing.assert_allclose(losses, exact_losses, rtol=0.02)
    assert not np.array_equal(losses, exact_losses)
    assert {array.dtype.name for name, array in arrays.items() if name != "global_step"} == {"float32"}
    ours, theirs = (each["training/velocity/layer_2/kernel"] for each in (arrays, exact))
    assert np.linalg.norm(ours - theirs) < 0.3 * np.linalg.norm(theirs)


def test_only_the_hidden_layers_are_narrow(tmp_path):
    network = network_from(TINY_CFG, tmp_path)
    training = Training(tf.constant([0, 0], tf.int64), dtype=tf.bfloat16)
    with tf.Graph().as_default() as graph:
        (logits,) = forward(network, fresh_weights(network, 0), tf.zeros([2, *network.image]), training)
    types = [op.outputs[0].dtype for op in graph.get_operations() if op.type == "Conv2D"]
    assert types == [tf.bfloat16, tf.bfloat16, tf.float32]
    assert {tensor.dtype for tensor in (logits, *training.statistics.values())} == {tf.float32}


def test_an_overflow_skips_the_step_and_halves_the_scale(shapes_records, settings, monkeypatch):
    monkeypatch.setattr(step, "FIRST_SCALE_BITS", 40.0)
    losses, arrays, *_ = take_steps(shapes_records, precision="float16", **settings)
    assert np.isfinite(losses).all()
    assert (arrays["global_step"], arrays[step.SCALE_NAME]) == (8, 32)
    assert not arrays["training/velocity/layer_2/kernel"].any()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "precision"),
    [
        ("yolov4-tiny", "float16"),
        ("yolov1-tiny", "float16"),
        ("yolo-fastest-1.1", "bfloat16"),
        ("yolov7-tiny", "bfloat16"),
    ],
)
def test_stock_networks_take_a_step_as_on_a_gpu(shared, shapes_records, name, precision):
    model = next((shared / "darknet").glob(f"*/{name}.cfg"))
    settings = {"recipe": "darknet", "freeze_layers": 0, "augment": {"multiscale": 1}, "precision": precision}
    assert_takes_a_step(shapes_records, model=model, image_size=(128, 128), xla=True, **settings)
