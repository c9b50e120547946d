import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import ROOT, TINY_CFG, make_records, write_sample
from tests.model.test_forward import LARGE, SMALL
from yolo.components.optimizers import orthogonalise
from yolo.components.schedules import RiseAndFall
from yolo.config.flags import parse_flags
from yolo.config.settings import TrainSettings
from yolo.model import fused_norm, patches, winograd
from yolo.training.distributed.cluster import Cluster
from yolo.training.distributed.devices import open_devices
from yolo.training.distributed.feed import device_batches
from yolo.training.engine.step import Learner, initial_state
from yolo.training.planning.plan import plan_run


def take_steps(records, xla=False, **settings):
    """The losses, the variables, the lengths of the target lists, and how often the step was traced."""
    plan = plan_run(TrainSettings(data=records, run_dir="unused", xla=xla, **{"model": "yolotf-nano"} | settings))
    learner = Learner(plan, open_devices(plan, Cluster()), initial_state(plan, plan.initial.arrays))
    batches, losses, lengths = device_batches(plan, 0, [range(plan.batch_size)]), [], set()
    for number, batch in enumerate(batches, 1):
        losses.append(float(learner.step(number, batch, batches.element_spec)))
        lengths.add(tf.nest.flatten(batch[0][1])[0].shape[1])
    arrays = {name: variable.numpy() for name, variable in learner.variables.items()}
    return np.array(losses), arrays, lengths, len(learner.traces)


@pytest.fixture
def tiny_cfg(tmp_path):
    (tmp_path / "net.cfg").write_text(TINY_CFG)
    return tmp_path / "net.cfg"


@pytest.mark.parametrize("optimizer", ["muon", "adamw", "sgd", "rmsprop"])
def test_each_optimiser_lowers_the_loss_in_one_trace(shapes_records, optimizer):
    # From scratch, the task-aligned loss first rises, since its weights grow with the IoU.
    settings = {"image_size": (96, 64), "optimizer": optimizer, "steps": 150, "loss": "ModernLoss"}
    losses, _, lengths, traces = take_steps(shapes_records, **settings)
    assert losses[-20:].mean() < 0.95 * losses[:10].mean()
    assert 1 < len(lengths) < 5
    assert traces == 1


def test_the_default_objective_takes_one_trace_for_lists_of_any_length(tmp_path, tiny_cfg):
    write_sample(tmp_path / "data", "one")
    write_sample(
        tmp_path / "data", "many", [("cat", x, y, x + 9, y + 9) for x in range(1, 90, 10) for y in range(1, 70, 10)]
    )
    records = make_records(tmp_path / "data", tmp_path / "out", val_share=0)
    _, _, lengths, traces = take_steps(records, model=tiny_cfg, steps=10, batch_size=1)
    assert (len(lengths) > 1, traces) == (True, 1)


def test_images_without_objects_train(tmp_path, tiny_cfg):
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


def test_the_faster_cpu_kernels_give_the_same_steps_also_in_parts(shapes_records, monkeypatch):
    settings = {"steps": 2, "image_size": (256, 224), "optimizer": "sgd", "subdivisions": 2, "batch_size": 8}
    settings["loss"] = "ModernLoss"  # Its targets do not follow the predictions, and so do not magnify rounding.
    losses, arrays, *_ = take_steps(shapes_records, **settings)
    for module in (fused_norm, patches, winograd):
        monkeypatch.setattr(module, "is_faster", lambda *_: False)
    plain_losses, plain, *_ = take_steps(shapes_records, **settings)
    np.testing.assert_allclose(losses, plain_losses, rtol=1e-4)
    assert not all(np.array_equal(arrays[name], plain[name]) for name in plain)
    for name, expected in plain.items():
        np.testing.assert_allclose(arrays[name], expected, rtol=1e-3, atol=2e-4, err_msg=name)


def assert_takes_a_step(records, **settings):
    losses, arrays, _, _ = take_steps(records, **settings | {"steps": 1, "batch_size": 2, "subdivisions": None})
    assert np.isfinite(losses).all()
    assert all(np.isfinite(array).all() for array in arrays.values())
    first_bias = next(name for name in arrays if name.endswith("/bias"))
    assert arrays[first_bias].any()


def quick(names, chosen):
    return [pytest.param(name, marks=[] if name in chosen else pytest.mark.slow) for name in names]


@pytest.mark.parametrize("name", quick(SMALL + LARGE, ["yolov4-tiny", "yolov1-tiny", "yolov2-tiny-voc"]))
def test_stock_networks_take_a_step_by_their_own_keys(shared, shapes_records, name):
    model = next((shared / "darknet").glob(f"*/{name}.cfg"))
    settings = {"recipe": "darknet", "freeze_layers": 0, "augment": {"multiscale": 1}}
    assert_takes_a_step(shapes_records, model=model, image_size=(128, 128), **settings)


@pytest.mark.parametrize("name", quick(["yolo-fastest-1.1", "yolov7-tiny", "yolov2-voc"], ["yolo-fastest-1.1"]))
def test_stock_networks_take_a_modern_step(shared, shapes_records, name):
    assert_takes_a_step(shapes_records, model=next((shared / "darknet").glob(f"*/{name}.cfg")), image_size=(96, 64))


@pytest.mark.parametrize("name", quick(sorted(path.stem for path in ROOT.glob("configs/*.cfg")), ["yolo-3c"]))
def test_shipped_networks_take_a_step_by_their_flagfiles(shapes_records, name):
    flags = parse_flags(TrainSettings, [f"--flagfile={name}", "--image_size=128"])
    assert flags.model.stem == name
    assert_takes_a_step(shapes_records, **flags.model_dump(exclude={"data", "run_dir", "weights"}, exclude_unset=True))


@pytest.mark.parametrize("shape", [(72, 16), (16, 48)])
def test_orthogonalising_evens_out_the_singular_values(shape):
    matrix = np.random.default_rng(0).normal(size=shape).astype(np.float32) * np.linspace(
        0.1, 1, shape[1], dtype=np.float32
    )
    np.testing.assert_allclose(np.linalg.svd(orthogonalise(tf.constant(matrix)), compute_uv=False), 1, atol=0.35)


def test_the_rate_rises_then_falls():
    assert [RiseAndFall()(step, 1000) for step in (1, 50, 525, 1000)] == pytest.approx([0.02, 1, 0.51, 0.02])
