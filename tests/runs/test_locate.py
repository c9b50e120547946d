"""A path gives the model that it means, with its own classes and intact weights, or a message that says why not."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import yolo
from tests.helpers import FIXTURES, read_json, train_here
from yolo.config.flags import parse_flags
from yolo.config.settings import DetectSettings, EvaluateSettings, FreezeSettings, TrainSettings
from yolo.darknet.network import read_network
from yolo.export.exporter import export_model
from yolo.inference.evaluation import evaluate_model
from yolo.inference.results import detect_files
from yolo.support.errors import YoloError

BATCH = np.random.default_rng(0).random((1, 48, 64, 3), np.float32)
IMAGE = np.uint8(BATCH[0] * 255)
NEW_RUN = "--data=records", "--model=net.cfg", "--run_dir=new", "--steps=4"


@pytest.fixture(autouse=True)
def release(tmp_path, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(FIXTURES / "0.3.0", tmp_path / "project"))
    return folder


@pytest.mark.parametrize(
    ("model", "file"),
    [
        ("run", "given.txt"),
        ("export/model.pb", "given.txt"),
        ("run", "run/labels.txt"),
        ("run/binaries/model-150.weights", "run/labels.txt"),
        ("new", "new/labels.txt"),
        ("export", "export/model.names"),
    ],
)
def test_names_may_be_changed_but_not_reordered(release, model, file):
    if model == "new":
        train_here(*NEW_RUN, "--val_split=none")
    first, second = yolo.load(model).names
    labels = file if file == "given.txt" else None
    (release / file).write_text(f"{first}\nrenamed\n")
    assert yolo.load(model, labels=labels).names == [first, "renamed"]
    if file == "run/labels.txt":
        assert evaluate_model(EvaluateSettings(model=model, data="records"))["classes_not_in_model"] == []
    (release / file).write_text(f"{second}\n{first}\n")
    with pytest.raises(YoloError, match=f"{file}: this lists the model's class names in another order"):
        yolo.load(model, labels=labels)


@pytest.mark.parametrize("name", ["run", "new"])
def test_damaged_weights_give_way_to_their_checkpoint(release, caplog, name):
    if name == "new":
        train_here(*NEW_RUN)
    step, hole = (4, 8) if name == "new" else (150, 4096)
    expected, weights = yolo.load(name, checkpoint=step).heads(BATCH), release / f"{name}/binaries/model-{step}.weights"
    with weights.open("r+b") as file:
        file.seek(1500)
        file.write(bytes(hole))
    for detector in (yolo.load(name, checkpoint=step), yolo.load(weights), yolo.load(f"{name}/model.cfg", weights)):
        np.testing.assert_array_equal(detector.heads(BATCH)[0], expected[0])
    assert "damaged, so its checkpoint is used" in caplog.text
    train_here(
        "--data=records", f"--model={weights}", "--run_dir=tuned", "--steps=1", "--lr=1e-9", "--freeze_batch_norm"
    )
    np.testing.assert_allclose(yolo.load("tuned").heads(BATCH)[0], expected[0], atol=1e-3)


def test_damaged_weights_with_no_checkpoint_are_refused(release):
    weights = export_model(FreezeSettings(model="run", formats="darknet")) / "model.weights"
    weights.write_bytes(weights.read_bytes()[:-8] + bytes(8))
    with pytest.raises(YoloError, match=r"model\.weights: this file is damaged"):
        yolo.load("run/export")


def test_parts_of_a_run_and_files_of_other_frameworks(release):
    assert all(yolo.load(f"run/{part}").names for part in ("backup", "backup/checkpoint", "binaries"))
    shutil.copy("run/backup/model.ckpt-150.data-00000-of-00001", "shard.weights")
    with pytest.raises(YoloError, match="data shard of a TensorFlow checkpoint"):
        yolo.load("run/model.cfg", "shard.weights")
    (release / "best.pt").write_bytes(b"PK\3\4" + bytes(2 << 20))
    for action in (lambda: yolo.load("best.pt"), lambda: train_here(*NEW_RUN, "--model=best.pt")):
        with pytest.raises(YoloError, match=r"best\.pt: this is a PyTorch file.* ONNX.* add_nms"):
            action()
    with pytest.raises(YoloError, match=r"multiples of 32\. Use 416x288"):
        yolo.load("yolotf-nano.cfg", write_nano(release), image_size=(410, 300))
    with pytest.raises(YoloError, match=r"gone/settings\.flags: no such \.flags file\. Check the path\.$"):
        parse_flags(TrainSettings, ["--flagfile=gone/settings.flags"])


def write_nano(folder):
    floats = read_network(FIXTURES.parent.parent / "configs/yolotf-nano.cfg").floats
    (folder / "nano.weights").write_bytes(np.int32([0, 2, 5, 0, 0]).tobytes() + bytes(4 * floats))
    return folder / "nano.weights"


@pytest.mark.parametrize("slip", ["activaton=leaky", "Activation=leaky", "batch_normalise=1", "strid=2", "sise=3"])
def test_a_misspelt_key_that_would_change_the_boxes_is_refused(release, slip):
    text = (release / "net.cfg").read_text().replace("[convolutional]", f"[convolutional]\n{slip}\nnote=1", 1)
    (release / "net.cfg").write_text(text)
    with pytest.raises(
        YoloError, match=rf"net\.cfg:\d+: \[convolutional\] has no key {slip.partition('=')[0]}\. Did you"
    ):
        read_network(release / "net.cfg")
    (release / "run/model.cfg").write_text(text)  # 0.3.0 would have trained and stored that.
    assert yolo.load("run").names


def test_thresholds_on_a_file_with_nms_apply_or_are_refused(release, caplog):
    limits = {"score_threshold": 0.001, "iou_threshold": 0.7}
    folder = export_model(FreezeSettings(model="run", formats="onnx", **limits))
    inside, outside = yolo.load(folder / "model_nms.onnx"), yolo.load(folder / "model.onnx")
    assert len(inside.detect(IMAGE, 0.001)[0]) == len(outside.detect(IMAGE, **limits)[0])
    assert len(inside.detect(IMAGE, 0.001, 0.1)[0]) < len(inside.detect(IMAGE, 0.001)[0])
    with pytest.raises(YoloError, match=r"reports no score below 0\.001"):
        inside.detect(IMAGE, score_threshold=0.0001)
    with pytest.raises(YoloError, match=r"drops overlaps above 0\.7"):
        detect_files(DetectSettings(model=folder / "model_nms.onnx", source=write_photo(release), iou_threshold=0.9))
    assert "limit" not in caplog.text
    export_model(FreezeSettings(model="run", formats="onnx", max_per_class=2, **limits))
    yolo.load(folder / "model_nms.onnx").detect(IMAGE, 0.001)
    assert "reached this file's limit of 2 boxes" in caplog.text


def write_photo(folder):
    (folder / "a.ppm").write_bytes(b"P6 64 48 255 " + IMAGE.tobytes())
    return folder / "a.ppm"


def test_an_export_at_another_size_is_scored(release, caplog):
    folder = export_model(FreezeSettings(model="run", formats="darknet", image_size=(256, 192), data="records"))
    scores = read_json(folder / "model.json")["resized"]
    assert scores["256x192"]["ap50"] < 0.5 * scores["64x48"]["ap50"] and "mAP50-95 falls from" in caplog.text
    export_model(FreezeSettings(model="run", formats="darknet", image_size=(128, 96)))
    assert "may be much less accurate" in caplog.text


def test_the_later_length_wins_and_a_second_model_is_refused(release, caplog):
    def lengths(*flags):
        settings = parse_flags(TrainSettings, ["--flagfile=run/settings.flags", *flags])
        return settings.epochs, settings.steps, settings.time

    assert lengths("--epochs=8") == lengths("--time=1m", "--epochs=8") == (8, None, None)
    assert (lengths("--time=1m"), lengths("--epochs=null")) == ((None, None, 60), (None, 400, None))
    assert caplog.messages == ["--epochs comes after --time and sets the same thing, so --time is not used."]
    (release / "both.yaml").write_text("steps: 5\nepochs: 2")
    with pytest.raises(YoloError, match="both set the run's length"):
        parse_flags(TrainSettings, ["--data=a", "--run_dir=b", "--config=both.yaml"])
    with pytest.raises(YoloError, match="--model is given twice, as a and b"):
        parse_flags(EvaluateSettings, ["--model=a", "--model=b"])


@pytest.mark.parametrize("line", ["--plugins=gift.py", "-plugins=gift", "--flagfile=more.flags"])
def test_a_runs_flagfile_never_runs_code(release, line, caplog):
    (release / "gift.py").write_text("open('ran', 'w').close()")
    (release / "more.flags").write_text("--plugins=gift.py")
    (release / "bare").mkdir()
    for name in ("run/settings.flags", "run/other.flags", "bare/settings.flags"):
        (release / name).write_text(f"--data=records\n--run_dir=x\n{line}\n")
        assert parse_flags(TrainSettings, [f"--flagfile={name}"]).plugins is None
    assert not (release / "ran").exists() and "name them yourself with --plugins" in caplog.text


def test_resuming_without_plugins_keeps_their_line(release):
    (release / "my_own_parts.py").write_text("open('ran', 'w').close()")
    (release / "mine.flags").write_text("--plugins=my_own_parts.py")
    run = train_here(*NEW_RUN, "--flagfile=mine.flags")
    train_here(*NEW_RUN, "--keep=3")
    assert (release / "ran").exists()
    assert {"--keep=3", f"--plugins={release / 'my_own_parts.py'}"} <= set(run.settings.read_text().splitlines())


def test_onnx_runtime_loads_with_its_telemetry_off(release):
    program = """
import os, sys, yolo
sys.addaudithook(lambda event, args: event == "import" and args[0] == "onnxruntime" and print(os.environ.get(NAME)))
NAME = "ORT_DISABLE_TELEMETRY"
yolo.load("run")
"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ORT_")}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).split() == ["1"]
