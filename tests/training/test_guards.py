import resource
import shlex

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import command_line, make_records, start, train_here, write_sample
from tests.training.test_plan import plan
from yolo.config.flags import parse_flags
from yolo.config.settings import TrainSettings
from yolo.runs.folder import RunFolder
from yolo.support.errors import YoloError
from yolo.training.distributed.cluster import Cluster
from yolo.training.distributed.devices import open_devices
from yolo.training.distributed.feed import planned_batches
from yolo.training.engine import step, validation
from yolo.training.planning.plan import plan_run

STILL = {"mosaic": 0, "scale": 0, "stretch": 0, "shift": 0}


def test_divergence_keeps_the_last_good_checkpoint_and_its_advice_works(tiny_flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    take = step.Learner.step

    def poisoned(learner, number, *batch):
        if number == 8:
            learner.variables["training/raw/layer_0/bias"].assign([np.nan] * 8)
        return take(learner, number, *batch)

    with (
        monkeypatch.context() as patch,
        pytest.raises(YoloError, match=r"diverged by step 10.* step 5 is intact") as error,
    ):
        patch.setattr(step.Learner, "step", poisoned)
        train_here(*tiny_flags, "--run_dir=run", "--steps=12", "--save_every_steps=5")
    assert RunFolder(tmp_path / "run").saved_steps() == [5]
    assert train_here(*shlex.split(str(error.value).partition("yolotf train")[2])).checkpoint_steps() == [10, 12]


def test_a_wild_rate_saves_nothing(tiny_flags, tmp_path):
    with pytest.raises(YoloError, match=r"diverged .* Nothing has been saved.* --learning_rate"):
        train_here(*tiny_flags, f"--run_dir={tmp_path}", "--steps=100", "--learning_rate=1e30")
    assert RunFolder(tmp_path).saved_steps() == []


def test_a_disk_too_small_for_the_saves_is_refused_at_the_start(tiny_flags, tmp_path):
    with pytest.raises(YoloError, match=r"MB free, but 1,000,000,000,000 more checkpoints need .* --keep"):
        train_here(*tiny_flags, f"--run_dir={tmp_path}", f"--steps={10**12}", "--save_every_steps=1", "--keep=0")


def test_a_disk_that_fills_up_gets_a_message_and_the_run_resumes(tiny_flags, tmp_path):
    flags = [*tiny_flags, f"--run_dir={tmp_path}", "--steps=20", "--save_every_steps=10"]
    with start(command_line("train", *flags)) as process:
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (16_000, 16_000))
        errors = process.communicate()[1]
    assert process.returncode == 1
    assert errors.count("\n") == 1
    assert "If the disk is full, free some space or lower --keep" in errors
    assert train_here(*flags).checkpoint_steps() == [10, 20]


def test_a_step_that_cannot_fit_in_memory_is_refused(tiny_flags, tmp_path):
    with pytest.raises(YoloError, match=r"a step needs over .* GB .* --subdivisions=\d\d+"):
        train_here(*tiny_flags, f"--run_dir={tmp_path}", "--batch_size=4096", "--image_size=8192")


@pytest.mark.parametrize("zeros", [np.zeros, pytest.param(tf.zeros, marks=pytest.mark.slow)])
def test_an_allocation_that_fails_names_the_remedy(tiny_flags, tmp_path, monkeypatch, zeros):
    monkeypatch.setattr(step.Learner, "step", lambda *_: zeros([1 << 58]))
    with pytest.raises(YoloError, match=r"out of memory.* --subdivisions=2"):
        train_here(*tiny_flags, f"--run_dir={tmp_path}")


def test_a_falling_loss_with_no_detections_is_said_even_without_validation(tiny_flags, tmp_path, caplog):
    train_here(*tiny_flags, f"--run_dir={tmp_path}", "--steps=100", "--val_split=none")
    assert "but nothing is detected in train" in caplog.text


def test_patience_stops_early_and_more_of_it_goes_on(tiny_flags, tmp_path, monkeypatch):
    scores = iter([0, 0, 0, 0.5, 0.4, 0.5, 0.3, 0.2])
    monkeypatch.setattr(
        validation.Validator, "score", lambda *_: {"ap": {"circle": next(scores)}, "ap50": {"circle": 1}}
    )
    flags = [*tiny_flags, f"--run_dir={tmp_path}", "--steps=100", "--validate_every_steps=2", "--save_every_steps=50"]
    assert train_here(*flags, "--patience=2").checkpoint_steps()[-1] == 12
    assert train_here(*flags, "--patience=2").checkpoint_steps()[-1] == 12
    run = train_here(*flags, "--patience=4")
    assert (run.checkpoint_steps()[-1], run.best_step(run.checkpoint_steps())) == (16, 12)
    with pytest.raises(YoloError, match="--patience goes by the validation scores"):
        train_here(*flags, "--patience=4", "--val_split=none")


@pytest.mark.parametrize("loss", ["TaskAlignedLoss", "ModernLoss", "DarknetLoss"])
def test_a_thousand_boxes_all_reach_the_loss_difficult_ones_too(tmp_path, loss):
    corners = [(1 + 16 * column, 1 + 24 * row) for column in range(40) for row in range(25)]
    objects = [("dot", x + 2, y + 2, x + 13, y + 13, f"<difficult>{y // 24 % 2}</difficult>") for x, y in corners]
    write_sample(tmp_path / "data", "dots", objects, (640, 608))
    records = make_records(tmp_path / "data", tmp_path / "records", val_share=0)
    settings = {"steps": 1, "batch_size": 1, "image_size": (640, 608), "augment": STILL | {"jitter": 0}}
    ((_, targets),) = planned_batches(plan(records, loss=loss, **settings))
    lists = getattr(targets, "heads", [getattr(targets, "ground_truth", targets)])
    boxes = np.concatenate([part.boxes[part.used > 0] for part in lists])
    assert len(np.unique(boxes, axis=0)) == 1000


@pytest.mark.slow
def test_a_run_that_fails_while_its_pipeline_is_at_work_never_crashes(tiny_flags, tmp_path, monkeypatch):
    monkeypatch.setattr(step.Learner, "step", lambda *_: np.zeros([1 << 58]))
    for _ in range(40):
        with pytest.raises(YoloError, match="out of memory"):
            train_here(*tiny_flags, f"--run_dir={tmp_path}")


def test_a_driver_with_no_usable_gpu_is_named(tiny_flags, tmp_path, monkeypatch, caplog):
    if tf.config.list_physical_devices("GPU"):
        pytest.skip("TensorFlow finds a GPU here")
    (tmp_path / "nvidia-smi").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for flags, count in ((["--cpu_devices=1"], 0), ([], 1)):
        open_devices(plan_run(parse_flags(TrainSettings, [*tiny_flags, "--run_dir=unused", *flags])), Cluster())
        assert caplog.text.count("tensorflow[and-cuda]") == count
