import json
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
import tensorflow as tf

import yolo
from tests.helpers import TINY_CFG, command_line, make_records, read_json, run_command, user_environment
from tests.sprites import ARROWS, LIGHTS
from yolo.config.flags import parse_flags
from yolo.config.settings import TrainSettings
from yolo.datasets.drawn import draw_voc_folder
from yolo.errors import YoloError
from yolo.runs.folder import RunFolder
from yolo.training.trainer import train


@pytest.fixture
def tiny_flags(shapes_records, tmp_path):
    (tmp_path / "net.cfg").write_text(TINY_CFG.replace("[maxpool]", "[dropout]\nprobability=.1\n[maxpool]"))
    return [f"--data={shapes_records}", f"--model={tmp_path / 'net.cfg'}"]


def test_a_run_learns_quietly_and_says_what_it_chose(trained):
    run, result = trained
    assert result.stderr == ""
    assert all(word in result.stdout for word in ("fitted to the data", "rate 0.", "images/s", "left", "triangle"))
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert [row["step"] for row in rows] == [100, 200, 300, 400]
    assert rows[0].keys() >= {"step", "epoch", "seconds", "loss", "ap50", "images_per_second", "input_wait"}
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
    run.write_metrics([row | {"ap50": float(row["step"] == 300)} for row in run.metrics()])
    run.rotate(keep=1)
    assert (run.saved_steps(), run.best_step(run.saved_steps())) == ([300, 400], 300)
    assert tf.train.latest_checkpoint(run.backup) == str(run.checkpoint(400))
    run.write_metrics([row | {"ap50": 0.5} for row in run.metrics()])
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


def test_an_interrupted_run_resumes_to_the_same_bits(tiny_flags, tmp_path):
    flags = [*tiny_flags, "--steps=1000", "--save_every_steps=50", "--val_split=none", "--keep=1"]
    whole, broken = RunFolder(tmp_path / "whole"), RunFolder(tmp_path / "broken")
    run_command("train", *flags, f"--run_dir={whole.path}")

    command = command_line("train", *flags, f"--run_dir={broken.path}")
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=user_environment()
    ) as process:
        while not broken.checkpoint_steps() and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGSTOP)
        rival = subprocess.run(command, capture_output=True)
        process.send_signal(signal.SIGINT)
        process.send_signal(signal.SIGCONT)
        assert b"The same command resumes" in process.communicate()[1]
    assert b"another run is using this folder" in rival.stderr
    assert process.returncode == 1

    assert "Resuming from step" in run_command("train", *flags, f"--run_dir={broken.path}", "--nocache").stdout
    assert broken.weights(1000).read_bytes() == whole.weights(1000).read_bytes()


def test_two_devices_match_one(shapes_records, tmp_path):
    # Batch norm is per device, so leave it out.
    (tmp_path / "net.cfg").write_text(TINY_CFG.replace("batch_normalize=1", ""))
    flags = [f"--data={shapes_records}", f"--model={tmp_path / 'net.cfg'}", "--steps=6", "--optimizer=sgd"]
    for devices in (1, 2):
        result = run_command("train", *flags, f"--run_dir={tmp_path / str(devices)}", f"--cpu_devices={devices}")
        assert f"{devices} CPU" in result.stdout
    one, two = (np.fromfile(RunFolder(tmp_path / name).weights(6), "<f4", offset=20) for name in "12")
    np.testing.assert_allclose(two, one, atol=1e-5)


def test_divergence_stops_the_run_and_saves_nothing_bad(tiny_flags, tmp_path):
    flags = [*tiny_flags, f"--run_dir={tmp_path / 'run'}", "--steps=100", "--learning_rate=1e30"]
    with pytest.raises(YoloError, match=r"diverged .* --learning_rate"):
        train(parse_flags(TrainSettings, flags))
    assert RunFolder(tmp_path / "run").saved_steps() == []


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
    scores = score_defaults(records, tmp_path, "val", "--steps=400", "--image_size=160x128")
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
def test_defaults_learn_bccd(shared, tmp_path):
    records = make_records(shared / "datasets/BCCD", tmp_path / "records")
    assert score_defaults(records, tmp_path, "test", "--train_split=trainval")["ap50"] >= 0.88
