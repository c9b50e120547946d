"""The verbs from Python: silent, from any thread, twice in a process, and with results that stand for their folders."""

import inspect
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import yolo
from tests.helpers import FIXTURES, ROOT, TINY_CFG, read_json, user_environment, write_sample
from yolo import api, evaluate
from yolo.cli.stub import api_stub
from yolo.config.settings import TrainSettings

RELEASE = FIXTURES / "0.3.0"
TINY = {"data": RELEASE / "records", "model": RELEASE / "net.cfg"}


class Recorder(api.Callback):
    def __init__(self, stops_at=None):
        self.events, self._stops_at = [], stops_at

    def note(self, event):
        self.events.append(event)
        if (type(event), event.step) == self._stops_at:
            self.stop()

    on_start = on_step = on_validation = on_checkpoint = on_end = note

    def steps(self, kind):
        return [event.step for event in self.events if type(event) is kind]


def test_the_whole_job_runs_on_another_thread_and_prints_nothing(tmp_path):
    for number in range(10):
        write_sample(tmp_path / "photos", str(number), [("cat", 11, 21, 50, 60), ("dog", 55, 5, 90, 30)])
    (tmp_path / "photos/3.xml").unlink()
    (tmp_path / "net.cfg").write_text(TINY_CFG)
    program = """
import signal
from concurrent.futures import ThreadPoolExecutor
import yolo
from yolo import api

def job():
    records = api.make_tfrecords(data_dir="photos", output_dir="records")
    assert (records.classes, [problem.kind for problem in records.problems]) == (["cat", "dog"], ["unlabelled_image"])
    run = api.train(data=records, run_dir="run", model="net.cfg", steps=4, image_size=64)
    scores = api.evaluate(model=run)
    assert scores.images == records.splits["val"].images == scores.per_class["cat"].boxes
    export = api.freeze(model=run, formats=["onnx"])
    assert yolo.load(export.files["model.onnx"]).image_size == yolo.load(export).image_size == (64, 64)

ThreadPoolExecutor(1).submit(job).result()
assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
"""
    command = [sys.executable, "-c", program]
    result = subprocess.run(command, cwd=tmp_path, env=user_environment(), capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_a_command_in_the_same_process_leaves_the_api_silent(capsys):
    evaluate.main([f"--model={RELEASE / 'run'}", f"--data={RELEASE / 'records'}"])
    assert "COCO: AP" in capsys.readouterr().out
    api.evaluate(model=RELEASE / "run", data=RELEASE / "records", split="train")
    assert capsys.readouterr() == ("", "")


def test_a_callback_sees_every_event_and_the_results_match_the_files(tmp_path):
    handlers, seen = signal.getsignal(signal.SIGINT), Recorder()
    run = api.train(
        **TINY, run_dir=tmp_path, steps=20, validate_every_steps=10, augment={"flip": True}, callbacks=[seen]
    )
    assert signal.getsignal(signal.SIGINT) is handlers
    assert (type(seen.events[0]), seen.events[0].settings["augment.flip"]) == (api.StartEvent, "true")
    assert seen.events[-1] == api.EndEvent(20, 20, is_finished=True)
    assert seen.steps(api.StepEvent) == list(range(1, 21))
    assert seen.steps(api.ValidationEvent) == seen.steps(api.CheckpointEvent) == [10, 20]
    validations = [event for event in seen.events if isinstance(event, api.ValidationEvent)]
    assert [(each.ap, each.loss) for each in validations] == [(each.ap, each.loss) for each in run.history]
    assert run.best_step == max(event.step for event in validations if event.is_best)
    scores = api.evaluate(model=run, checkpoint=20, output=tmp_path / "scores.json")
    assert (scores.ap, scores.ap50) == pytest.approx((run.history[-1].ap, run.history[-1].ap50), abs=1e-3)
    assert scores.report == read_json(tmp_path / "scores.json")


@pytest.mark.parametrize("stops_at", [(api.StepEvent, 7), (api.ValidationEvent, 10)])
def test_a_stopped_run_resumes_to_the_same_weights(tmp_path, stops_at):
    settings, stopper = TINY | {"steps": 20, "validate_every_steps": 10}, Recorder(stops_at)
    with ThreadPoolExecutor(1) as pool:
        stopped = pool.submit(api.train, **settings, run_dir=tmp_path / "a", callbacks=[stopper]).result()
    assert (stopped.was_stopped, stopped.best_step) == (True, stops_at[1])
    assert stopper.events[-1] == api.EndEvent(stops_at[1], 20, is_finished=False)
    resumed = api.train(flagfile=tmp_path / "a/settings.flags", callbacks=[stopper])
    unbroken = api.train(**settings, run_dir=tmp_path / "b")
    assert not resumed.was_stopped
    assert [each.loss for each in resumed.history] == [each.loss for each in unbroken.history]
    assert len({(run.path / "binaries/model-20.weights").read_bytes() for run in (resumed, unbroken)}) == 1


@pytest.mark.parametrize(
    ("settings", "message", "named"),
    [
        ({"batch_size": 0}, "batch_size=0: it should be greater", ("batch_size",)),
        ({"batch_size": 8, "subdivisions": 3}, "subdivisions=3: it should divide", ("subdivisions",)),
        ({"epoch": 3}, "Did you mean epochs", ("epoch",)),
        ({"steps": 2, "epochs": 2}, "epochs= and steps= both set", ("epochs", "steps")),
        ({"callbacks": [print]}, "instances of yolo.api.Callback", ("callbacks",)),
    ],
)
def test_an_error_spells_its_setting_as_python_does_and_carries_it(tmp_path, settings, message, named):
    with pytest.raises(yolo.YoloError, match=message) as error:
        api.train(**TINY, run_dir=tmp_path, **settings)
    assert (error.value.settings, "--" in str(error.value)) == (named, False)


def test_editors_see_every_setting(tmp_path):
    assert set(TrainSettings.model_fields) < set(inspect.signature(api.train).parameters)
    assert "batch_size: Images per step" in api.train.__doc__
    written = subprocess.run(
        [sys.executable, "-m", "ruff", "format", "--stdin-filename=yolo/api/__init__.pyi"],
        input=api_stub(),
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=True,
    )
    assert written.stdout == (ROOT / "yolo/api/__init__.pyi").read_text(), "run `make generated`"


def test_a_result_is_drawn_and_turned_into_dicts(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (90, 120, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    detector, before = yolo.load(RELEASE / "run", image_size=64), pixels.copy()
    from_array, from_file = detector.detect([pixels, tmp_path / "a.png"], score_threshold=0.01)
    (streamed,) = detector.detect(iter([pixels]), score_threshold=0.01)
    drawn = np.asarray(from_array.plot())
    assert drawn.shape == pixels.shape and (drawn != pixels).any() and (pixels == before).all()
    assert from_file.plot().tobytes() == streamed.plot(pixels).tobytes() == drawn.tobytes()
    assert from_file._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(yolo.YoloError, match=r"plot\(image\)"):
        streamed.plot()
    first = from_array.to_dicts()[0]
    assert (first["name"], first["box"]) == (from_array.names[0], pytest.approx(from_array.boxes[0], abs=0.01))
