"""Damages one file again and again, and gives it to the commands. Each must succeed or fail with a message.

It is a program, so that a hang, a crash or runaway memory ends only this process:

    python -m tests.damage CASE FIRST_SEED LAST_SEED FOLDER
"""

import contextlib
import faulthandler
import importlib
import io
import os
import random
import re
import shutil
import struct
import sys
import threading
import time
import traceback
from pathlib import Path

import psutil

from tests.helpers import FIXTURES, TINY_CFG, write_sample
from yolo.cli.command import run_command
from yolo.config.settings import TrainSettings
from yolo.datasets.tfrecord import _checksum
from yolo.training.planning.plan import plan_run

HANG_SECONDS = 120
RUNAWAY_BYTES = 3 << 30

VALUES = ["", "0", "-1", "1", "2", "3", "7", "0.5", "-0.0", "1e-40", "999", "65536", "1000000", "2147483648", "1e39"]
VALUES += [
    "1e400",
    "9" * 30,
    "9" * 5000,
    "nan",
    "NaN",
    "inf",
    "null",
    "true",
    "[]",
    "{}",
    '""',
    "[[1]]",
    "1,2",
    "x",
    "猫",
]
VALUES += ["*a", "&a", "!x", "../x", "\0", "\\ud800", "[" * 3000]
_TOKEN = re.compile(rb"-?\d+\.?\d*|\"[^\"\n]*\"|[A-Za-z_]+")

EVERY_LAYER = TINY_CFG.replace(
    "[maxpool]",
    "[convolutional]\nfilters=8\nsize=3\npad=1\ngroups=2\ndilation=2\nactivation=mish\n[shortcut]\nfrom=-2\n"
    "[reorg]\nstride=2\n[upsample]\nstride=2\n[route]\nlayers=-1,-3\ngroups=2\ngroup_id=1\n[dropout]\nprobability=0.1\n"
    "[local_avgpool]\nsize=3\nstride=1\npadding=2\n[convolutional]\nfilters=8\nsize=3\npadding=1\n[maxpool]",
).replace("height=48", "height=48\nbatch=4\nmax_batches=2\npolicy=steps\nsteps=1\nscales=0.1\nburn_in=1\nhue=0.1")
RUN_YAML = """\
data: records
run_dir: new
model: net.cfg
steps: 2
image_size: 64x48
augment: {flip: true, scale: 0.2, extra: [Greyscale]}
components:
  gentle: &a !SGD {momentum: 0.5}
optimizer: !Muon {fallback: gentle}
schedule:
  - !LinearWarmup {steps: 1}
  - !PiecewiseDecay {milestones: [1, 2]}
"""

_SHARD = "records/shapes-train.tfrecord-00000-of-00001"
_ON = "--data=records --run_dir=new"
_DETECT = "detect --source=data/a.jpg --score_threshold=0.001 --model="
_READ_RECORDS = ["evaluate --model=run --data=records --split=train", f"plan {_ON} --model=net.cfg"]
_TRAIN = f"train {_ON} --steps=2 --model="
_CONVERT = "make_tfrecords --output_dir=new --workers=1 --data_dir="
# The files, of which each seed damages one, and the commands. `plan` is `train` up to its first use of TensorFlow.
CASES = {
    "cfg": (
        ["every.cfg"],
        [
            "summary --model=every.cfg",
            "configure analyze every.cfg",
            f"{_DETECT}every.cfg",
            f"plan {_ON} --model=every.cfg --weights=every.weights --recipe=darknet",
        ],
    ),
    "weights": (["every.weights"], [f"{_DETECT}every.cfg", f"plan {_ON} --model=every.cfg --weights=every.weights"]),
    "xml": (["data/a.xml"], [f"{_CONVERT}data"]),
    "data.yaml": (["text/data.yaml", "text/a.txt"], [f"{_CONVERT}text"]),
    "yaml": (["run.yaml"], ["configure analyze run.yaml", "plan --config=run.yaml"]),
    "records": (["records/index.json", "records/index.json", _SHARD], _READ_RECORDS),
    "foreign records": (["foreign/train.record"], [each.replace("=records", "=foreign") for each in _READ_RECORDS]),
    "run": (["run/run.json", "run/metrics.jsonl", "run/labels.txt", "run/model.cfg"], [f"{_DETECT}run"]),
    "export": (["export/model.json", "export/model.names"], [f"{_DETECT}export"]),
    "cfg in training": (["every.cfg"], [f"{_TRAIN}every.cfg", "freeze --model=every.cfg --output_dir=new/export"]),
    "yaml in training": (["run.yaml"], ["train --config=run.yaml"]),
    "records in training": (["records/index.json", _SHARD], [f"{_TRAIN}net.cfg", f"{_TRAIN}net.cfg --cache"]),
    "foreign records in training": (["foreign/train.record"], [f"{_TRAIN}net.cfg --data=foreign"]),
    "run in training": (
        [
            "run/settings.flags",
            "run/metrics.jsonl",
            "run/findings.json",
            "run/run.json",
            "run/backup/model.ckpt-178.index",
        ],
        ["train --data=records --model=net.cfg --run_dir=run --steps=400"],
    ),
}


def damage(data, dice):
    """Text mostly gets one wrong word or line, as from an editor. Anything may get what a disk or a copy does."""
    at, span = dice.randrange(len(data) + 1), dice.choice([1, 1, 4, 60])
    if b"\0" not in data and dice.random() < 0.8:
        if dice.random() < 0.75 and (tokens := list(_TOKEN.finditer(data))):
            token = dice.choice([each for each in tokens if each[0][-1:].isdigit()] * 3 + tokens)
            word = dice.choice(VALUES).encode() if dice.random() < 0.85 else dice.choice(tokens)[0]
            return data[: token.start()] + word + data[token.end() :]
        lines = data.split(b"\n")
        line = lines.pop(dice.randrange(len(lines)))
        for _ in range(dice.randrange(3)):
            lines.insert(dice.randrange(len(lines) + 1), line)
        return b"\n".join(lines)
    at = dice.choice([at, at, min(at, dice.randrange(24))])  # Headers matter most.
    fill = dice.choice([dice.randbytes(span), dice.randbytes(span), bytes(span), b"\xff" * span, b"\x7e" * span])
    changed = data[:at] + fill + data[at + span :]
    return dice.choice([changed] * 4 + [data[:at], data[:at] + data[at + span :], data[:at] + fill + data[at:]])


def damage_inside_records(data, dice):
    """The checksums stay right, as when the tool that wrote the file was at fault."""
    payloads = []
    while data:
        (length,) = struct.unpack("<Q", data[:8])
        payloads.append(data[12 : 12 + length])
        data = data[16 + length :]
    number = dice.randrange(len(payloads))
    cut = dice.choice([0, len(payloads[number]) - 600])  # The labels come last.
    payloads[number] = payloads[number][:cut] + damage(payloads[number][cut:], dice)
    parts = (part for payload in payloads for part in (struct.pack("<Q", len(payload)), payload))
    return b"".join(part + _checksum(part) for part in parts)


def write_sound_files():
    shutil.copytree(FIXTURES / "0.2.0", ".", dirs_exist_ok=True)
    Path("every.cfg").write_text(EVERY_LAYER)
    Path("run.yaml").write_text(RUN_YAML)
    assert run("make_weights --from_model=run --model=every.cfg --output=every.weights")
    write_sample(Path("data"), "a", [("cat", 11, 21, 50, 60, "<difficult>0</difficult>"), ("dog", 5, 5, 30, 40)])
    for folder in ("text", "foreign"):
        Path(folder).mkdir()
    shutil.copy("data/a.jpg", "text")
    Path("text/a.txt").write_text("0 0.5 0.5 0.2 0.3\n1 0.3 0.3 0.1 0.1\n")
    Path("text/data.yaml").write_text("path: .\ntrain: [text]\nnc: 2\nnames:\n  0: cat\n  1: dog\n")
    shutil.copy(_SHARD, "foreign/train.record")


def run(command):
    """Whether it succeeds. Anything but that or one message is raised."""
    verb, *arguments = command.split()
    shutil.rmtree("new", ignore_errors=True)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as stderr:
        try:
            if verb == "plan":
                run_command(verb, TrainSettings, plan_run, arguments)
            else:
                importlib.import_module(f"yolo.{verb}").main(arguments)
            status = 0
        except SystemExit as stop:
            status = stop.code
    starts = [line.partition(" ")[0] for line in stderr.getvalue().splitlines() if not line.startswith("  ")]
    assert [start for start in starts if start != "warning:"] == ["error:"] * status, stderr.getvalue()
    assert len(stderr.getvalue()) < 20_000, stderr.getvalue()[:1000]
    if verb == "detect" and not status:
        assert not re.search(r"[ \[](NaN|-?Infinity)", Path("results/detections.json").read_text())
    return not status


def stop_runaway_memory():
    while (used := psutil.Process().memory_info().rss) < RUNAWAY_BYTES:
        time.sleep(0.02)
    print(f"runaway memory: {used:,} bytes", file=sys.__stderr__, flush=True)
    faulthandler.dump_traceback(sys.__stderr__)
    os._exit(1)


def main(case, first_seed, last_seed, folder):
    threading.Thread(target=stop_runaway_memory, daemon=True).start()
    sound, work = Path(folder, "sound").absolute(), Path(folder, "work").absolute()
    sound.mkdir(parents=True)
    os.chdir(sound)
    write_sound_files()
    (files, commands), failures = CASES[case], 0
    for seed in [None, *range(int(first_seed), int(last_seed) + 1)]:
        os.chdir(folder)
        shutil.rmtree(work, ignore_errors=True)
        os.chdir(shutil.copytree(sound, work))
        dice = random.Random(f"{case} {seed}")
        file = Path(dice.choice(files))
        if seed is not None:
            harm = damage_inside_records if file.suffix == ".record" else damage
            file.write_bytes(harm(file.read_bytes(), dice))
        for command in commands:
            Path(folder, "latest").write_text(f"seed {seed}, {file}: {command}")
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True, file=sys.__stderr__)
            try:
                succeeds = run(command)
                assert succeeds or seed is not None, "the sound files are refused"
                if seed is not None:
                    print("result" if succeeds else "message")
            except Exception:
                failures += 1
                print(f"seed {seed}, {file}: {command}\n{traceback.format_exc(-4)[-1500:]}", file=sys.stderr)
    sys.exit(failures > 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
