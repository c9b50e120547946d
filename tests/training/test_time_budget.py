"""--time. The clock's readings are given, so that nothing here depends on speed."""

import re

import pytest

from tests.helpers import train_here
from yolo.config.flags import parse_flags
from yolo.config.settings import TrainSettings
from yolo.support.errors import YoloError
from yolo.training.engine import budget
from yolo.training.planning.plan import plan_run


@pytest.mark.parametrize(
    ("seconds", "step_seconds", "validation_seconds"), [(90, 0.2, 3), (7200, 0.01, 60), (600, 4, 0)]
)
def test_the_steps_and_their_validations_fill_the_time(tiny_flags, seconds, step_seconds, validation_seconds):
    plan = plan_run(parse_flags(TrainSettings, [*tiny_flags, "--run_dir=unused", f"--time={seconds}s"]))
    plan = plan.with_steps(budget.steps_that_fit(plan, seconds, step_seconds, validation_seconds))
    validations = sum(map(plan.validates, range(1, plan.steps + 1)))
    assert 0.9 * seconds < plan.steps * step_seconds + validations * validation_seconds <= seconds


def test_a_timed_run_equals_one_of_as_many_steps_and_resumes_with_them(tiny_flags, tmp_path, monkeypatch):
    def measure_step(take_step, *_):
        take_step()  # Its update must leave no trace.
        return 1000.0

    monkeypatch.setattr(budget, "measure_step", measure_step)
    flags = *tiny_flags, "--save_every_steps=10"
    timed = train_here(*flags, f"--run_dir={tmp_path / 'timed'}", "--time=9h")
    assert re.search(r"^--steps=32$", timed.settings.read_text(), re.MULTILINE)
    weights = train_here(*flags, f"--run_dir={tmp_path / 'counted'}", "--steps=32").weights(32).read_bytes()
    assert timed.weights(32).read_bytes() == weights

    monkeypatch.delattr(budget, "measure_step")
    for file in timed.files_of(32):
        file.unlink()
    assert train_here(*flags, f"--run_dir={timed.path}", "--time=9h").weights(32).read_bytes() == weights
    with pytest.raises(YoloError, match="--time was 9h and is now 10m"):
        train_here(*flags, f"--run_dir={timed.path}", "--time=10m")


@pytest.mark.parametrize(
    ("flags", "words"),
    [("--time=10", "10m"), ("--time=0s", "--time")],
)
def test_a_time_that_is_unclear_is_refused(flags, words):
    with pytest.raises(YoloError, match=words):
        parse_flags(TrainSettings, ["--data=records", "--run_dir=run", *flags.split()])
