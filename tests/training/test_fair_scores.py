"""A score is called validation only if it is one, and a model the best only if it is."""

import shutil

import pytest

from tests.helpers import FIXTURES, TINY_CFG, make_records, members, train_here, write_sample
from yolo.config.settings import EvaluateSettings, FreezeSettings
from yolo.export.exporter import export_model
from yolo.inference.evaluation import evaluate_model
from yolo.runs.export_info import read_export_info
from yolo.support.errors import YoloError

PAIR = [("cat", 11, 21, 50, 60), ("dog", 55, 5, 90, 30)]


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level("INFO", "yolo")
    (tmp_path / "net.cfg").write_text(TINY_CFG)


def short_run(*flags, run="run"):
    return train_here("--data=records", "--model=net.cfg", f"--run_dir={run}", "--steps=2", *flags)


def test_images_that_were_trained_on_are_not_scored_after_another_draw(tmp_path, caplog):
    for number in range(40):
        write_sample(tmp_path / "data", str(number), PAIR)
    first = members(make_records("data", "records", val_share=0.4))
    short_run()
    second = members(make_records("data", "records", val_share=0.4, seed=1, max_side=64))
    unseen = len(set(second["val"]) - set(first["train"]))
    assert 0 < unseen < len(second["val"])
    report = evaluate_model(EvaluateSettings(model="run"))
    assert (report["images"], report["trained_on"]) == (unseen, len(second["val"]) - unseen)
    assert sum(each["truths"] for each in report["per_class"].values()) == 2 * unseen

    train_here("--data=records", "--model=run", "--run_dir=tuned", "--steps=2")
    assert f"val, {unseen} images" in caplog.text
    make_records("data", "records", val_share=0.4)
    assert evaluate_model(EvaluateSettings(model="tuned"))["images"] == unseen
    assert evaluate_model(EvaluateSettings(model="run", split="train"))["trained_on"] == len(first["train"])
    assert "so these scores are no validation" in caplog.text


def test_a_validation_split_that_is_all_trained_on_is_none(tmp_path, caplog):
    write_sample(tmp_path / "data/train", "a", PAIR)
    shutil.copytree("data/train", "data/val")
    make_records("data", "records")
    assert short_run().metrics()[0]["ap"] is None
    assert "has not been validated" in caplog.text and "The best model" not in caplog.text
    with pytest.raises(YoloError, match="the run trained on 1 of the 1 images of val"):
        evaluate_model(EvaluateSettings(model="run"))


def test_an_earlier_releases_run_knows_its_images_by_their_digest(tmp_path, caplog):
    run = FIXTURES / "0.3.0/run"
    assert evaluate_model(EvaluateSettings(model=run, data=run.parent / "records", split="train"))["trained_on"] > 0
    write_sample(
        tmp_path / "data/val", "a", [(name, 11, 21, 50, 60) for name in (run / "labels.txt").read_text().split()]
    )
    assert evaluate_model(EvaluateSettings(model=run, data=make_records("data", "records")))["trained_on"] is None
    assert "may have been trained on" in caplog.text


def test_no_boxes_to_validate_on_and_a_class_with_none_to_train_on(tmp_path, caplog):
    write_sample(tmp_path / "data/train", "a", PAIR[:1])
    write_sample(tmp_path / "data/val", "b", [])
    write_sample(tmp_path / "data/test", "c", PAIR)
    make_records("data", "records")
    short_run()
    assert "the val split has no boxes" in caplog.text and "no training boxes of dog" in caplog.text
    assert "The last model is" in caplog.text
    assert evaluate_model(EvaluateSettings(model="run"))["split"] == "test"
    with pytest.raises(YoloError, match="the val split has no boxes"):
        short_run("--val_split=val", run="other")


def test_a_fine_tune_that_does_harm_says_so(exported, shapes_records, caplog):
    flags = f"--model={exported / 'model.cfg'}", f"--weights={exported / 'model.weights'}"
    run = train_here(f"--data={shapes_records}", *flags, "--run_dir=run", "--steps=10", "--lr=0.2")
    assert "model.names" in run.settings.read_text()
    assert "worse than the model that it started from" in caplog.text and "The best model" not in caplog.text
    assert str(exported) not in run.report.read_text()


def test_classes_that_the_model_lacks_are_named_and_not_averaged_in(tmp_path, caplog):
    folder = FIXTURES / "0.3.0"
    known, other = (folder / "export/model.names").read_text().split()
    (tmp_path / "names.txt").write_text(f"{known}\nsomething else")
    settings = {"model": folder / "export", "data": folder / "records"}
    whole, part = (evaluate_model(EvaluateSettings(**settings, labels=labels)) for labels in (None, "names.txt"))
    assert part["ap50"] == whole["per_class"][known]["ap50"] > 0
    assert part["coco"]["ap"] == whole["per_class"][known]["coco"]["ap"]
    assert part["classes_not_in_model"] == [other] and f"no class called {other}" in caplog.text


def test_crowded_images_raise_the_limits_of_an_export(tmp_path):
    crowd = [("cat", 1 + 4 * x, 1 + 4 * y, 4 + 4 * x, 4 + 4 * y) for x in range(20) for y in range(20)]
    write_sample(tmp_path / "data", "a", [*crowd, PAIR[1]])
    make_records("data", "records")
    short_run()
    shutil.rmtree("records")
    for given, expected in [({}, (800, 802)), ({"max_per_class": 5}, (5, 802))]:
        folder = export_model(FreezeSettings(model="run", formats="onnx", padded=True, **given))
        limits = read_export_info(folder).of_file("model_nms_padded.onnx").suppression
        assert (limits.max_per_class, limits.max_detections) == expected
