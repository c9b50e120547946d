"""Addresses, on TensorFlow's file system in memory."""

import uuid

import pytest

from tests.helpers import train_here
from yolo.config.settings import EvaluateSettings, FreezeSettings
from yolo.datasets.foreign import open_any_records
from yolo.export.exporter import export_model
from yolo.inference.evaluation import evaluate_model
from yolo.runs import lock
from yolo.support.errors import YoloError
from yolo.support.files import write_bytes, write_text
from yolo.support.storage import as_location


@pytest.fixture
def bucket(monkeypatch):
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.2)
    folder = as_location(f"ram://{uuid.uuid4().hex}")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def upload(files, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        write_bytes(folder / file.name, file.read_bytes())
    return folder


def test_a_run_streams_saves_resumes_and_exports_with_no_disk(
    tiny_flags, shapes_records, bucket, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    data = upload(shapes_records.iterdir(), bucket / "records")
    flags = [*tiny_flags, "--steps=6", "--save_every_steps=2", "--keep=2", "--nocache"]
    run = train_here(*flags, f"--data={data}", f"--run_dir={bucket / 'run'}")
    assert list(tmp_path.iterdir()) == []
    expected = train_here(*flags, "--run_dir=local").weights(6).read_bytes()
    assert (run.checkpoint_steps(), run.weights(6).read_bytes()) == ([4, 6], expected)

    write_text(run.backup / "model.ckpt-6.index", "damaged")
    assert train_here(f"--flagfile={run.settings}").weights(6).read_bytes() == expected
    assert b"The worst images" in run.report.read_bytes()
    assert evaluate_model(EvaluateSettings(model=str(run.path), data=str(data)))["ap50"] == run.metrics()[-1]["ap50"]
    assert (export_model(FreezeSettings(model=str(run.checkpoint(6)))) / "model.pb").is_file()


def test_other_tools_records_are_found_at_an_address(shapes_records, bucket):
    upload(shapes_records.glob("*-val.tfrecord*"), bucket / "set" / "valid")
    assert len(list(open_any_records(bucket / "set").split("val"))) == 40


def test_a_lease_keeps_rivals_out_and_lapses_with_its_holder(bucket):
    with lock.hold_lock(bucket), pytest.raises(YoloError, match="another run is using"), lock.hold_lock(bucket):
        pass
    assert bucket.glob("*") == []
    write_text(bucket / ".lock", "left by a dead run")
    with lock.hold_lock(bucket) as require_held:
        require_held()


def test_an_unknown_scheme_is_refused_with_the_remedy(tiny_flags, tmp_path):
    for flag in ("--data", "--run_dir"):
        with pytest.raises(YoloError, match=r"s3://b/x.*: TensorFlow has no file system for s3://. Copy or mount"):
            train_here(*tiny_flags, f"--run_dir={tmp_path / 'run'}", f"{flag}=s3://b/x")
    assert list(tmp_path.iterdir()) == []
