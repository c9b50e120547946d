import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT
from yolo.__main__ import VERBS
from yolo.config.flags import format_flagfile, parse_flags
from yolo.config.settings import FreezeSettings, TrainSettings
from yolo.support.errors import YoloError

REQUIRED = ["--data=records", "--run_dir=run"]


def test_flags_become_typed_settings():
    flags = ["--image_size=320x256", "--learning_rate", "1e-3", "--augment.flip", "--nocache", "--xla"]
    settings = parse_flags(TrainSettings, REQUIRED + flags)
    assert settings.image_size == (320, 256)
    assert (settings.learning_rate, settings.augment.flip, settings.cache, settings.xla) == (0.001, True, False, True)
    assert parse_flags(FreezeSettings, ["--model=m", "--formats=darknet, pb"]).formats == ("darknet", "pb")


def test_a_written_flagfile_gives_the_same_settings(tmp_path):
    settings = parse_flags(TrainSettings, ["--data=my data=1", "--run_dir=é", "--image_size=96", "--augment.hue=0"])
    (tmp_path / "a.flags").write_text(format_flagfile(settings))
    assert parse_flags(TrainSettings, [f"--flagfile={tmp_path / 'a.flags'}"]) == settings


def test_a_flagfile_from_windows_works_and_later_flags_win(tmp_path):
    path = tmp_path / "a.flags"
    path.write_bytes('\ufeff# note\r\n--data = "my data" \r\n\r\n--run_dir=run\r\n--steps=5\r\n--seed=3'.encode())
    settings = parse_flags(TrainSettings, ["--seed=1", "--flagfile", str(path), "--steps=7"])
    assert (settings.data, settings.steps, settings.seed) == (Path("my data"), 7, 3)


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.flags")), ids=lambda path: path.name)
def test_shipped_flagfiles_are_found_from_anywhere(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert parse_flags(TrainSettings, [f"--flagfile=configs/{path.name}"]).run_dir == Path("runs", path.stem)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--run_dir=run"], "--data is required"),
        ([*REQUIRED, "--epoch=3"], "unknown flag --epoch. Did you mean --epochs"),
        ([*REQUIRED, "--steps=0"], "--steps=0: it should be greater than 0"),
        ([*REQUIRED, "--image_size=big"], "--image_size=big: write it as WIDTHxHEIGHT"),
        ([*REQUIRED, "--augment.hue=nan"], "--augment.hue=nan"),
        ([*REQUIRED, "--model=s3://bucket/net.cfg"], "local file or folder"),
        ([*REQUIRED, "--plugins="], "--plugins=: give the path"),
        ([*REQUIRED, "stray"], "unexpected argument 'stray'"),
        (["--flagfile=absent.flags"], "absent.flags: no such .flags file"),
    ],
)
def test_bad_flags_are_named(flags, message):
    with pytest.raises(YoloError, match=message):
        parse_flags(TrainSettings, flags)


def test_faults_in_a_flagfile_give_its_line(tmp_path):
    path = tmp_path / "a.flags"
    for line, message in [("--seeed=1", ":2: unknown flag"), ("steps 5", ":2: cannot"), (f"--flagfile={path}", "nest")]:
        path.write_text(f"--data=x\n{line}\n")
        with pytest.raises(YoloError, match=message):
            parse_flags(TrainSettings, [f"--flagfile={path}"])


@pytest.mark.parametrize("verb", VERBS)
def test_help_does_not_import_tensorflow(verb):
    result = subprocess.run([sys.executable, "-X", "importtime", "-m", "yolo", verb, "--help"], capture_output=True)
    assert result.stdout.startswith(f"usage: yolotf {verb}".encode())
    assert b"tensorflow" not in result.stderr
