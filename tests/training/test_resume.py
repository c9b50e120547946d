import random
import shutil
import signal
import time

import numpy as np
import pytest

from tests.helpers import command_line, run_command, start, train_here, wait_until
from yolo.runs.folder import RunFolder
from yolo.runs.saver import read_checkpoint, write_checkpoint
from yolo.support.errors import YoloError
from yolo.training.engine import checkpoints, validation

STEPS = 600


@pytest.fixture(scope="module")
def flags(tiny_flags):
    return [*tiny_flags, f"--steps={STEPS}", "--save_every_steps=25", "--validate_every_steps=200", "--keep=3"]


@pytest.fixture(scope="module")
def unbroken(flags, tmp_path_factory):
    return train_here(*flags, f"--run_dir={tmp_path_factory.mktemp('unbroken')}")


def assert_same_result(run, unbroken):
    ours, theirs = (read_checkpoint(each.checkpoint(STEPS)) for each in (run, unbroken))
    clocks = {"training/seconds", "training/interval"}
    assert [name for name in theirs.keys() - clocks if ours[name].tobytes() != theirs[name].tobytes()] == []
    assert run.weights(STEPS).read_bytes() == unbroken.weights(STEPS).read_bytes()
    rows = [[(row["step"], row["loss"], row["ap50"]) for row in each.metrics()] for each in (run, unbroken)]
    assert rows[0] == rows[1]
    assert run.best_step(run.saved_steps()) == unbroken.best_step(unbroken.saved_steps())


@pytest.mark.parametrize("kills", [2, pytest.param(10, marks=pytest.mark.slow)])
def test_a_run_that_is_killed_again_and_again_ends_with_the_same_bits(flags, unbroken, tmp_path, kills):
    run, dice, cut_saves = RunFolder(tmp_path), random.Random(kills), 0
    for kill, step in enumerate(sorted(dice.sample(range(25, STEPS - 100, 25), kills))):
        with start(command_line("train", *flags, f"--run_dir={run.path}")) as process:
            step = max([step, *(25 + last for last in run.saved_steps())])
            # A checkpoint begins with its weights and ends with its index.
            while not run.weights(step).exists() and max(run.checkpoint_steps(), default=0) < step:
                assert process.poll() is None, process.communicate()
            time.sleep(kill % 2 * dice.uniform(0, 0.1))
            process.kill()
        cut_saves += run.saved_steps() != run.checkpoint_steps()
    print(f"{cut_saves} of {kills} kills fell inside a checkpoint")
    assert cut_saves or kills < 10
    train_here(*flags, f"--run_dir={run.path}")
    assert_same_result(run, unbroken)
    assert {file.name for file in run.backup.iterdir()} - {"damaged"} == {
        file.name for file in unbroken.backup.iterdir()
    }


@pytest.mark.parametrize("number", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.slow)])
def test_a_signal_saves_and_fails_and_a_rival_is_kept_out(flags, unbroken, tmp_path, number):
    run = RunFolder(tmp_path)
    with start(command_line("train", *flags, f"--run_dir={run.path}")) as process:
        wait_until(run.checkpoint_steps, process)
        process.send_signal(signal.SIGSTOP)
        rival = run_command("train", *flags, f"--run_dir={run.path}", status=1)
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)
        assert f"saved at step {process.wait() and run.checkpoint_steps()[-1]}. The same" in process.communicate()[1]
    assert "another run is using this folder" in rival.stderr
    assert process.returncode == 1
    assert_same_result(train_here(*flags, f"--run_dir={run.path}", "--nocache"), unbroken)


def test_a_validation_that_a_signal_cuts_short_is_made_up(tiny_flags, tmp_path, monkeypatch):
    flags = [*tiny_flags, "--steps=4", f"--run_dir={tmp_path}"]
    with monkeypatch.context() as patch, pytest.raises(YoloError, match="stopped and saved at step 4"):
        load = validation.Validator.load
        patch.setattr(validation.Validator, "load", lambda *args: (load(*args), signal.raise_signal(signal.SIGTERM)))
        train_here(*flags)
    assert RunFolder(tmp_path).metrics() == []
    assert [row["step"] for row in train_here(*flags).metrics()] == [4]


def flip_a_bit(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize(
    ("part", "damage"),
    [
        ("data-00000-of-00001", flip_a_bit),
        ("index", lambda file: file.unlink()),
        pytest.param("index", lambda file: file.write_bytes(file.read_bytes()[:99]), marks=pytest.mark.slow),
        pytest.param("index", flip_a_bit, marks=pytest.mark.slow),
        pytest.param("data-00000-of-00001", lambda file: file.write_bytes(b""), marks=pytest.mark.slow),
    ],
)
def test_a_moved_run_falls_back_from_a_damaged_checkpoint(unbroken, tmp_path, caplog, part, damage):
    run = RunFolder(shutil.copytree(unbroken.path, tmp_path / "moved [1]"))
    damage(run.backup / f"model.ckpt-{STEPS}.{part}")
    train_here(f"--flagfile={run.settings}")
    assert f"step {STEPS} is damaged or incomplete, so the run goes back to step {STEPS - 25}" in caplog.text
    assert (run.damaged / f"model-{STEPS}.weights").exists()
    assert_same_result(run, unbroken)


def test_nothing_is_moved_when_every_checkpoint_is_damaged(unbroken, tmp_path):
    run = RunFolder(shutil.copytree(unbroken.path, tmp_path / "run"))
    for file in run.backup.glob("*.data-*"):
        flip_a_bit(file)
    with pytest.raises(YoloError, match=r"every checkpoint is damaged.* --weights="):
        train_here(f"--flagfile={run.settings}")
    assert run.checkpoint_steps() == unbroken.checkpoint_steps()


def test_a_run_goes_on_from_step_100_000_of_a_checkpoint_with_only_the_essentials(unbroken, tmp_path, caplog):
    run = RunFolder(shutil.copytree(unbroken.path, tmp_path / "run"))
    arrays = read_checkpoint(run.checkpoint(STEPS)) | {"global_step": np.array(100_000)}
    for name in ("interval", "loss_curve", "loss_scale_bits"):
        del arrays[f"training/{name}"]
    write_checkpoint(run.checkpoint(100_000), arrays)
    run.settings.write_text(run.settings.read_text().replace(f"--steps={STEPS}", "--steps=100003"))
    with caplog.at_level("INFO"):
        train_here(f"--flagfile={run.settings}", "--subdivisions=2")
    assert "Changed since the last start: --subdivisions was not set and is now 2." in caplog.text
    assert "Resuming from step 100,000" in caplog.text
    assert run.metrics()[-1]["step"] == 100_003


def test_saves_come_by_the_clock_too(tiny_flags, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "SAVE_EVERY_SECONDS", 0)
    assert train_here(*tiny_flags, "--steps=3", f"--run_dir={tmp_path}").checkpoint_steps() == [1, 2, 3]
