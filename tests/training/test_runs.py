import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

import yolo
from tests.helpers import SCRATCH, make_records, read_json, run_command
from tests.sprites import ARROWS, LIGHTS
from yolo.config.settings import EvaluateSettings, FreezeSettings
from yolo.datasets.synthetic import draw_voc_folder
from yolo.export.exporter import export_model
from yolo.inference.evaluation import evaluate_model
from yolo.runs.folder import RunFolder


def test_a_run_learns_quietly_and_says_what_it_chose(trained):
    run, result = trained
    assert result.stderr == ""
    assert all(
        word in result.stdout
        for word in ("fitted to the data", "rate 0.", "images/s", "input wait", "left", "triangle")
    )
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert [row["step"] for row in rows] == [100, 200, 300, 400]
    assert rows[0].keys() >= {"step", "epoch", "seconds", "loss", "ap50", "ap", "images_per_second", "input_wait"}
    assert rows[-1]["ap50"] > 0.6


def test_each_save_is_a_saver_checkpoint_and_a_weights_file(trained):
    run, _ = trained
    parts = [f"model.ckpt-{step}.{part}" for step in (300, 400) for part in ("data-00000-of-00001", "index", "meta")]
    assert sorted(file.name for file in (run / "backup").iterdir()) == ["checkpoint", *parts]
    assert sorted(file.name for file in (run / "binaries").iterdir()) == ["model-300.weights", "model-400.weights"]
    batch = np.random.default_rng(0).random((1, 128, 160, 3), np.float32)
    ways = [(run, {"checkpoint": 300}), (run / "backup/model.ckpt-300", {}), (run / "binaries/model-300.weights", {})]
    first, *others = (yolo.load(model, **options).heads(batch)[0] for model, options in ways)
    assert all(np.array_equal(first, other) for other in others)
    assert not np.array_equal(first, yolo.load(run, checkpoint="last").heads(batch)[0])


def test_the_best_and_the_last_outlive_rotation(trained, tmp_path):
    run = RunFolder(shutil.copytree(trained[0], tmp_path / "moved"))
    run.write_metrics([row | {"ap": float(row["step"] == 300)} for row in run.metrics()])
    run.rotate(keep=1)
    assert (run.saved_steps(), run.best_step(run.saved_steps())) == ([300, 400], 300)
    assert tf.train.latest_checkpoint(run.backup) == str(run.checkpoint(400))
    run.write_metrics([row | {"ap": 0.5} for row in run.metrics()])
    run.rotate(keep=1)
    assert run.saved_steps() == [400]


def test_a_finished_run_is_never_overwritten(trained):
    run, _ = trained
    before = {file: file.read_bytes() for file in run.rglob("*") if file.is_file()}
    assert "already taken all" in run_command("train", f"--flagfile={run / 'settings.flags'}").stdout
    changed = run_command(
        "train",
        f"--flagfile={run / 'settings.flags'}",
        "--seed=5",
        f"--weights={run / 'binaries/model-300.weights'}",
        status=1,
    )
    assert "it started from other --weights" in changed.stderr
    assert "--seed was 0 and is now 5" in changed.stderr
    assert {file: file.read_bytes() for file in before} == before


def score_defaults(records, folder, split, *flags):
    run_command("train", f"--data={records}", f"--run_dir={folder / 'run'}", *flags)
    model = [f"--model={folder / 'run'}", "--checkpoint=last"]
    run_command("evaluate", *model, f"--data={records}", f"--split={split}", f"--output={folder / 'scores.json'}")
    return read_json(folder / "scores.json")


def test_a_short_run_tells_left_from_right_and_red_from_green(tmp_path):
    sprites = {
        f"{kind} {name}": draw for kind, pair in (("arrow", ARROWS), ("light", LIGHTS)) for name, draw in pair.items()
    }
    draw_voc_folder(tmp_path / "data", {"train": 200, "val": 40}, sprites)
    records = make_records(tmp_path / "data", tmp_path / "records")
    scores = score_defaults(records, tmp_path, "val", SCRATCH, "--steps=400", "--image_size=160x128")
    assert min(score["ap50"] for score in scores["per_class"].values()) >= 0.8


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sprites", "labels"), [(ARROWS, "a\nb"), (LIGHTS, "a\nb"), (ARROWS, "a")], ids=["arrows", "lights", "left only"]
)
def test_defaults_destroy_no_class(tmp_path, sprites, labels):
    draw_voc_folder(tmp_path / "data", {"train": 200, "val": 30, "test": 100}, sprites)
    (tmp_path / "labels.txt").write_text(labels)
    records = make_records(tmp_path / "data", tmp_path / "records", labels=tmp_path / "labels.txt")
    scores = score_defaults(records, tmp_path, "test")
    print(scores["per_class"])
    assert min(score["ap50"] for score in scores["per_class"].values()) >= 0.9


@pytest.mark.slow
def test_defaults_learn_bccd_and_every_export_scores_the_same(shared, tmp_path):
    records = make_records(shared / "datasets/BCCD", tmp_path / "records")
    assert score_defaults(records, tmp_path, "test", "--train_split=trainval")["ap50"] >= 0.88

    def score(model, **settings):
        return evaluate_model(EvaluateSettings(model=model, data=records, split="test", **settings))["ap50"]

    run, folder = RunFolder(tmp_path / "run"), tmp_path / "export"
    for options in [
        {"formats": "pb,darknet,onnx,opencv,tflite,saved_model"},
        {"precision": "float16"},
        {"precision": "int8"},
    ]:
        export_model(FreezeSettings(model=run.path, output_dir=folder, split="test", **options))
    checkpoint = run.checkpoint(run.checkpoint_steps()[-1])
    expected = {floor: score(checkpoint, engine="tensorflow", score_threshold=floor) for floor in (0.001, 0.25)}
    files = {name: facts for name, facts in read_json(folder / "model.json")["files"].items() if facts}
    assert len(files) == 14
    for name, facts in files.items():
        floor, tolerance = 0.25 if "suppression" in facts else 0.001, 0.02 if "int8" in name else 0.002
        assert score(folder / name, score_threshold=floor) == pytest.approx(expected[floor], abs=tolerance), name
