import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import TINY_CFG, command_line, read_json, run_command, start, write_sample


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("make_tfrecords --data_dir=gone", "gone: no such folder"),
        ("make_tfrecords --data_dir=empty", "empty: no VOC .xml files"),
        ("train --data=gone --run_dir=run", "gone: no such folder"),
        ("train --data=empty --run_dir=run", "empty: this is not a records folder"),
        ("train --data=records --run_dir=run --model=bad.cfg", "bad.cfg:7: filters=eight"),
        ("train --data=records --run_dir=run --model=net.cfg --weights=short.weights", "short.weights: .* 100 bytes"),
        ("train --data=records --run_dir=net.cfg", "net.cfg: File exists"),
        ("train --data=records --run_dir=run --sede=1", "Did you mean --seed"),
        ("train --data=records --run_dir=run --weights_labels=net.cfg", "classes of --weights"),
        ("train --data=records --run_dir=run --model=net.cfg --recipe=darknet --batch_size=8", "no max_batches"),
        ("make_weights --from_model=net.cfg --from_weights=short.weights --model=net.cfg --output=a", "100 bytes"),
        ("train --data=records --run_dir=run --weights=short.weights", "short.weights: weights need their cfg"),
        ("train --data=records --run_dir=run --model=empty", "empty: this is not a run folder"),
        ("train --data=records --run_dir=run --model=body.cfg", "body.cfg: there is no .yolo. or other head"),
        ("make_weights --from_model=net.cfg --model=net.cfg --output=a", "net.cfg: .* --from_weights"),
        ("evaluate --model=net.cfg", "net.cfg: .* Give their records as --data"),
        ("freeze --model=gone", "gone: no such model"),
        ("freeze --model=empty", "empty: this is not a run folder"),
        ("freeze --model=net.cfg", "net.cfg: .* --weights"),
        ("freeze --model=short.weights", "short.weights: weights need their cfg"),
        ("freeze --model=net.cfg --weights=short.weights", "short.weights: this file has 100 bytes"),
        ("freeze --model=net.cfg --formats=onnx --precision=int8", "--precision=int8 is for tflite"),
        ("add_nms --input=net.cfg --output=a.onnx", "net.cfg: this is not a whole ONNX file"),
        ("detect --model=net.cfg --source=gone.jpg", "gone.jpg: no such file"),
        ("detect --model=net.cfg --source=empty", "empty: no images"),
        ("evaluate --model=net.cfg --weights=gone.weights --data=records", "gone.weights: no such file"),
        ("evaluate --model=net.cfg --data=records --split=test", "no split 'test'. Choose from: train, val"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(shapes_records, tmp_path, command, message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "records").symlink_to(shapes_records)
    (tmp_path / "net.cfg").write_text(TINY_CFG)
    (tmp_path / "bad.cfg").write_text(TINY_CFG.replace("filters=8", "filters=eight"))
    (tmp_path / "body.cfg").write_text(TINY_CFG.partition("[yolo]")[0])
    (tmp_path / "short.weights").write_bytes(bytes(100))
    before = set(tmp_path.iterdir())
    result = run_command(*command.split(), status=1, cwd=tmp_path)
    assert re.fullmatch(f"error: .*{message}.*\n", result.stderr)
    assert set(tmp_path.iterdir()) == before


def test_a_name_that_the_console_cannot_show_is_escaped(tmp_path):
    write_sample(tmp_path / "data", "a", [("猫", 11, 21, 50, 60)])
    command = command_line("make_tfrecords", f"--data_dir={tmp_path / 'data'}", f"--output_dir={tmp_path / 'out'}")
    with start(command, PYTHONIOENCODING="cp1252") as process:
        assert "\\u732b" in process.communicate()[0]
    assert process.returncode == 0


def test_the_console_command_has_the_same_verbs():
    yolotf = Path(sys.executable).with_name("yolotf")
    assert "--run_dir" in subprocess.run([yolotf, "train", "--help"], capture_output=True, text=True).stdout
    for verb in ("freez", "export"):
        assert "Did you mean freeze?" in subprocess.run([yolotf, verb], capture_output=True, text=True).stderr


def test_the_demo_runs_the_main_job(tmp_path):
    result = run_command("demo", cwd=tmp_path)
    assert result.stderr == ""
    assert read_json(tmp_path / "demo/scores.json")["ap50"] >= 0.9
    assert (
        len(read_json(tmp_path / "demo/results/detections.json")) == len(list(tmp_path.glob("demo/results/*.jpg"))) > 0
    )
