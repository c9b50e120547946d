"""Records, runs and exports of earlier releases open whole, wherever they have been moved."""

import json
import shutil

import numpy as np
import pytest

import yolo
from tests.helpers import FIXTURES, read_json, train_here
from yolo.config.settings import EvaluateSettings
from yolo.datasets.records import open_records
from yolo.inference.evaluation import evaluate_model
from yolo.runs.folder import RunFolder
from yolo.runs.saver import read_checkpoint


@pytest.fixture(params=["0.1.0", "0.2.0", "0.3.0"], autouse=True)
def release(request, tmp_path, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(FIXTURES / request.param, tmp_path / "moved"))
    return folder


def test_a_later_format_is_refused_by_name(release):
    for name in ("records/index.json", "run/run.json", "export/model.json"):
        (release / name).write_text(json.dumps(read_json(release / name) | {"format_version": 2}))
    for action in (lambda: open_records(release / "records"), lambda: yolo.load("run"), lambda: yolo.load("export")):
        with pytest.raises(yolo.YoloError, match=r"format 2\. Upgrade yolotf"):
            action()


def test_the_records_hold_what_their_summary_says(release):
    records, summary = open_records(release / "records"), read_json(release / "records/summary.json")
    assert summary["format_version"] == 1
    for name, stated in summary["splits"].items():
        labels = [record.labels for record in records.split(name)]
        counts = dict(zip(records.index.classes, np.bincount(np.concatenate(labels)).tolist(), strict=True))
        assert (len(labels), counts) == (stated["images"], stated["boxes_per_class"])


@pytest.mark.parametrize("model", ["run", "checkpoint", "export", "export/model.pb"])
def test_the_model_scores_as_it_did(release, model):
    run = RunFolder(release / "run")
    path = run.checkpoint(run.checkpoint_steps()[-1]) if model == "checkpoint" else model
    found = evaluate_model(
        EvaluateSettings(model=path, data="records", checkpoint="last" if model == "run" else "best")
    )
    expected = read_json(release / "scores.json")
    assert expected["ap50"] > 0.15
    assert found["ap50"] == pytest.approx(expected["ap50"], abs=0.01)
    assert found["coco"] == pytest.approx(expected["coco"], abs=0.01)


@pytest.mark.parametrize("flags", ["--flagfile=run/settings.flags", "--run_dir=run --validate_every_steps=150"])
def test_the_run_resumes_where_it_stopped(release, flags, caplog):
    run = RunFolder(release / "run")
    (first,), stop = run.metrics(), run.checkpoint_steps()[-1]
    saves = {file: file.read_bytes() for step in run.saved_steps() for file in run.files_of(step)}
    stopped = read_checkpoint(run.checkpoint(stop))
    with caplog.at_level("INFO", "yolo"):
        train_here(*flags.split(), "--data=records", "--model=net.cfg", f"--save_every_steps={stop + 1}")

    assert f"Resuming from step {stop}." in caplog.text
    assert "--loss=ModernLoss" in run.settings.read_text()
    rows = run.metrics()
    assert [row["step"] for row in rows] == [150, 300, 400]
    assert rows[0] == first and rows[-1]["loss"] < first["loss"] and rows[-1]["seconds"] > first["seconds"]
    assert all(file.read_bytes() == data for file, data in saves.items())
    # One step on, the weights and the optimiser's state have moved, but only a little.
    stepped = read_checkpoint(run.checkpoint(stop + 1))
    for name in (name for name in stopped if name.endswith("layer_2/kernel")):
        assert 0 < np.linalg.norm(stepped[name] - stopped[name]) < 0.9 * np.linalg.norm(stopped[name]), name
