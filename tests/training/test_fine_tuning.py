import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

import yolo
from tests.helpers import SCRATCH, make_records, read_json, run_command
from tests.training.test_plan import plan
from tests.training.test_runs import score_defaults
from yolo.darknet.network import read_network
from yolo.darknet.weights import read_weights
from yolo.datasets.names import read_names
from yolo.runs.locate import locate_model
from yolo.support.errors import YoloError


def test_a_coco_model_keeps_its_size_decoding_anchors_and_body(fastest, shapes_records):
    chosen = plan(shapes_records, model=fastest["model"], weights=fastest["weights"])
    network, source = chosen.network, chosen.start.source.network
    assert (network.size_wh, network.anchors_wh, network.classes) == ((320, 320), source.anchors_wh, 4)
    assert chosen.initial.describe() == "loaded: layers 0-119, 125-128; resized for the classes: layers 120, 129"


def test_old_names_decide_the_order_only_when_all_remain(trained, shapes_records, tmp_path):
    names, run = tmp_path / "old.names", trained[0]
    cfg, weights = (Path(shutil.copy(run / name, tmp_path)) for name in ("model.cfg", "binaries/model-400.weights"))
    settings = {"model": cfg, "weights": weights, "weights_labels": names}
    names.write_text("star\ncircle\ntriangle\nsquare")
    assert plan(shapes_records, **settings).start.classes == ["star", "circle", "triangle", "square"]
    names.write_text("star\ncircle\nkite\nsquare")
    assert plan(shapes_records, **settings).start.classes == ["circle", "square", "star", "triangle"]
    names.write_text("star\ncircle")
    with pytest.raises(YoloError, match=r"old.names: this lists 2 names, but .* has 4 classes"):
        plan(shapes_records, **settings)


def test_a_run_a_checkpoint_or_an_export_brings_its_cfg_weights_and_names(trained, exported, shapes_records):
    run, last = (
        trained[0],
        read_weights(trained[0] / "binaries/model-400.weights", read_network(trained[0] / "model.cfg")),
    )
    for start in ({"model": run / "backup/model.ckpt-400"}, {"model": exported}, {"model": None, "weights": exported}):
        found = plan(shapes_records, **start)
        assert found.start.old_classes == ["circle", "square", "star", "triangle"]
        assert found.network.size_wh == (160, 128) and not found.has_fitted_anchors
        assert all(np.array_equal(found.initial.arrays[name], array) for name, array in last.items())
    assert plan(shapes_records, model=run).settings.weights == locate_model(run).path
    with pytest.raises(YoloError, match=r"model\.onnx: training starts from Darknet files"):
        plan(shapes_records, model=exported / "model.onnx")


@pytest.mark.slow
def test_an_upgrade_keeps_ids_appends_new_classes_and_compares(shapes_folder, shapes_records, tmp_path):
    (tmp_path / "old.txt").write_text("triangle\ncircle\n")
    old_records = make_records(shapes_folder, tmp_path / "records", labels=tmp_path / "old.txt")
    old, new = tmp_path / "old", tmp_path / "new"
    run_command("train", f"--data={old_records}", f"--run_dir={old}", SCRATCH, "--steps=300", "--image_size=128x96")
    flags = [f"--model={old / 'model.cfg'}", f"--weights={old / 'binaries/model-300.weights'}", "--steps=300"]
    flags += [f"--weights_labels={old / 'labels.txt'}", f"--data={shapes_records}", f"--run_dir={new}"]
    result = run_command("train", *flags, "--freeze_layers=2")
    assert result.stderr == ""
    assert read_names(new / "labels.txt") == yolo.load(new).names == ["triangle", "circle", "square", "star"]
    assert re.search(r"triangle +0 +0 +kept\n +circle +1 +1 +kept\n +square +- +2 +fresh", result.stdout)

    table = result.stdout.partition("old model")[2]
    for run, column, options in ((old, 0, ["--checkpoint=last"]), (new, 1, [])):
        run_command("evaluate", f"--model={run}", f"--data={shapes_records}", f"--output={run / 's.json'}", *options)
        scores = read_json(run / "s.json")["per_class"]
        for name in read_names(run / "labels.txt"):
            assert re.search(f"{name}(.*)", table)[1].split()[column] == f"{scores[name]['ap50']:.3f}"
            assert scores[name]["ap50"] > 0.2  # Crossed labels would score nothing.
    assert "old model" in run_command("train", f"--flagfile={new / 'settings.flags'}").stdout


@pytest.mark.slow
def test_the_imagenet_start_trains_and_exports(backbone, shapes_records, tmp_path, monkeypatch):
    monkeypatch.delenv("YOLOTF_WEIGHTS_DIR")
    flags = [f"--data={shapes_records}", f"--run_dir={tmp_path}", "--steps=30", "--image_size=96x64"]
    result = run_command("train", *flags)
    assert re.fullmatch("(warning: .*(nothing is detected|starts from ImageNet).*\n)*", result.stderr)
    assert re.search(r"yolotf-mobilenet.cfg.*\n.*loaded: layers 0-52; fresh: layers 54-", result.stdout)
    for start in ([], [f"--weights={backbone}"]):
        assert "already taken all" in run_command("train", *flags, *start).stdout
    run_command("freeze", f"--model={tmp_path}")
    batch = np.random.default_rng(0).random((1, 64, 96, 3), np.float32)
    reference = cv2.dnn.readNetFromDarknet(str(tmp_path / "export/model.cfg"), str(tmp_path / "export/model.weights"))
    reference.setInput(batch.transpose(0, 3, 1, 2).copy())
    found = yolo.load(tmp_path / "export/model.pb").heads(batch)[0]
    layers = reference.getLayerNames()
    feeder = layers[next(number for number, name in enumerate(layers) if name.startswith("permute")) - 1]
    np.testing.assert_allclose(reference.forward(feeder).transpose(0, 2, 3, 1), found, atol=2e-2)


@pytest.mark.slow
def test_yolo_fastest_learns_bccd_from_its_unedited_cfg(shared, fastest, tmp_path):
    records = make_records(shared / "datasets/BCCD", tmp_path / "records")
    flags = [f"--model={fastest['model']}", f"--weights={fastest['weights']}", "--train_split=trainval"]
    assert score_defaults(records, tmp_path, "test", *flags)["ap50"] >= 0.88
