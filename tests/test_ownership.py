"""No verb replaces or deletes a file that yolotf did not write, or that has changed since."""

import json
import shutil
from functools import partial

import pytest
from PIL import Image

from tests.export.test_add_nms import write_detector
from tests.helpers import FIXTURES, make_records, read_json, train_here, write_sample
from yolo.config.settings import (
    AddNmsSettings,
    DemoSettings,
    DetectSettings,
    EvaluateSettings,
    FreezeSettings,
    WeightsSettings,
)
from yolo.demo import run_demo
from yolo.export.exporter import export_model
from yolo.export.foreign_nms import add_nms
from yolo.inference.evaluation import evaluate_model
from yolo.inference.results import detect_files
from yolo.runs.folder import RunFolder
from yolo.support.errors import YoloError
from yolo.support.ownership import LEDGER_FILE, Ledger
from yolo.training.seeding import make_weights

OLD_RUN = "--flagfile=run/settings.flags", "--data=records", "--model=net.cfg"


@pytest.fixture(autouse=True)
def release(tmp_path, monkeypatch):
    """The records, unfinished run and export that 0.3.0 wrote."""
    monkeypatch.chdir(folder := shutil.copytree(FIXTURES / "0.3.0", tmp_path / "project"))
    write_sample(folder / "photos", "a")
    return folder


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and file.name[0] != "."}


def new_run(*flags, steps=6):
    return train_here("--data=records", "--model=net.cfg", "--run_dir=new", f"--steps={steps}", *flags)


VERBS = {
    "new/summary.json": lambda: make_records("photos", "new"),
    "new/labels.txt": lambda: make_records("photos", "new"),
    "new/scores.json": lambda: evaluate_model(EvaluateSettings(model="run", data="records", output="new/scores.json")),
    "new/detections.json": lambda: detect_files(DetectSettings(model="run", source="photos", output_dir="new")),
    "new/a.jpg": lambda: detect_files(DetectSettings(model="run", source="photos", output_dir="new")),
    "new/model.names": lambda: export_model(FreezeSettings(model="run", output_dir="new", formats="darknet")),
    "new/x.weights": lambda: make_weights(WeightsSettings(from_model="run", model="net.cfg", output="new/x.weights")),
    "new/x.onnx": lambda: add_nms(AddNmsSettings(input=write_detector("../a.onnx"), output="new/x.onnx")),
    "new/report.html": new_run,
    "new/findings.json": new_run,
    "new/preview/batch-1.jpg": lambda: new_run("--preview=1"),
}


@pytest.mark.parametrize("name", VERBS)
def test_a_verb_runs_twice_but_replaces_no_file_that_the_user_made_or_changed(release, name):
    def assert_refused():
        before = snapshot(release)
        with pytest.raises(YoloError, match=f"{file.name}: would be overwritten"):
            VERBS[name]()
        assert snapshot(release) == before

    (file := release / name).parent.mkdir(parents=True)
    file.write_text('{"mine": 1}')
    assert_refused()
    file.unlink()
    VERBS[name]()
    VERBS[name]()
    if "preview" not in name:  # As 0.3.0 left it.
        (ledger := release / "new" / LEDGER_FILE).rename("../ledger")
        VERBS[name]()
        shutil.move("../ledger", ledger)
    file.write_bytes(file.read_bytes() + b"# mine")
    assert_refused()


def test_what_an_earlier_release_wrote_is_replaced_unless_it_was_edited(release):
    make_records("photos", shutil.copytree("records", "again"))
    evaluate_model(EvaluateSettings(model="run", data="records", output="scores.json"))
    export_model(FreezeSettings(model="run", output_dir=shutil.copytree("export", "twice")))
    assert read_json(release / "again/summary.json")["images"] == 1
    for name, verb in {
        "records/labels.txt": lambda: make_records("photos", "records"),
        "export/model.cfg": lambda: export_model(FreezeSettings(model="run", output_dir="export")),
    }.items():
        (release / name).write_text((release / name).read_text() + "# mine\n")
        with pytest.raises(YoloError, match=f"{name}: would be overwritten"):
            verb()


def test_no_verb_replaces_what_another_wrote(release):
    export_model(FreezeSettings(model=new_run().path, formats="darknet"))
    make_records("photos", "mine")
    before = snapshot(release)
    targets = "run/binaries/model-150.weights", "new/export/model.weights", "new/metrics.jsonl"
    for action in [
        *(partial(evaluate_model, EvaluateSettings(model="run", data="records", output=name)) for name in targets),
        partial(make_records, "photos", "new"),
        partial(new_run, "--run_dir=mine"),
        partial(export_model, FreezeSettings(model="run", output_dir="new")),
    ]:
        with pytest.raises(YoloError, match="would be overwritten"):
            action()
    assert snapshot(release) == before


def test_the_demo_refuses_before_it_draws(release):
    (release / "demo").mkdir()
    (release / "demo/scores.json").write_text("[1]")
    with pytest.raises(YoloError, match=r"scores\.json: would be overwritten"):
        run_demo(DemoSettings())
    assert not (release / "demo/data").exists()


def test_a_run_leaves_the_users_files_and_edits_alone(release):
    names = ["other.ckpt-5.index", "good.ckpt-150.meta", "model.ckpt-150.tar.gz", "x.ckpt-1.index.tempstate7"]
    mine = {release / "run/backup" / name: "mine" for name in names}
    mine[release / "run/labels.txt"] = "first\nsecond\n"
    mine[release / "run/model.cfg"] = "# mine\n" + (release / "run/model.cfg").read_text()
    mine[release / "run/settings.flags"] = "# mine\n" + (release / "run/settings.flags").read_text()
    for file, text in mine.items():
        file.write_text(text)
    run = train_here(*OLD_RUN, "--keep=1")
    assert {file: file.read_text() for file in mine} == mine
    assert 150 not in run.saved_steps() and 400 in run.saved_steps()


def test_rotation_spares_a_checkpoint_that_the_user_has_replaced(release):
    run = new_run("--save_every_steps=2", "--val_split=none")
    run.weights(2).write_bytes(b"mine")
    RunFolder(run.path).rotate(keep=1)
    assert (run.checkpoint_steps(), run.saved_steps(), run.weights(2).read_bytes()) == ([6], [2, 6], b"mine")


def test_another_programs_run_json_opens_no_door(release):
    (release / "new").mkdir()
    for name in ("run.json", "labels.txt"):
        (release / "new" / name).write_text(json.dumps({"experiment": "mine"}))
    before = snapshot(release)
    with pytest.raises(YoloError, match="does not describe a yolotf run"):
        new_run()
    assert snapshot(release) == before


@pytest.mark.parametrize("flags", [[], ["--train_split=val"]])
def test_a_run_whose_checkpoints_were_moved_away_keeps_its_metrics(release, flags):
    run = new_run()
    for folder in (run.backup, run.binaries):
        shutil.rmtree(folder)
    before = snapshot(release)
    with pytest.raises(YoloError, match="its checkpoints are gone") as refusal:
        new_run(*flags)
    assert snapshot(release) == before and "--flagfile" not in str(refusal.value)


def test_drawn_copies_are_never_sources_and_the_users_results_folder_is(release):
    write_sample(release / "photos/results", "mine")
    (release / "photos/results/mine.xml").unlink()
    for folder in ("results", "results", "second"):
        detect_files(DetectSettings(model="run", source="photos", output_dir=f"photos/{folder}"))
        assert [entry["file"] for entry in read_json(release / f"photos/{folder}/detections.json")] == [
            "a.jpg",
            "results/mine.jpg",
        ]
    assert Image.open("photos/second/a.jpg").size == (100, 80)
    assert read_json(make_records("photos", "new", unlabelled="background") / "summary.json")["images"] == 2


def test_a_write_that_is_cut_short_leaves_the_earlier_file_ours(release, monkeypatch):
    Ledger(release).write(file := release / "x.txt", "first")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("yolo.support.ownership.move", lambda *_: 1 / 0)
        Ledger(release).write(file, "second")
    with (release / LEDGER_FILE).open("ab") as ledger:
        ledger.write(b'\n["x.t')
    Ledger(release).write(file, "third")
    assert Ledger(release).owns(file) and file.read_text() == "third"
    (link := release / "link.txt").symlink_to("nowhere")
    with pytest.raises(YoloError, match="would be overwritten"):
        Ledger(release).write(link, "x")
