"""The package as users get it: from a wheel or a git URL, and run outside the checkout."""

import re
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import metadata

import pytest

from tests.export.test_add_nms import write_detector
from tests.helpers import ROOT, read_json, user_environment
from yolo.__main__ import VERBS

BUILD_WHEEL = ["pip", "wheel", "--no-deps", "--wheel-dir=dist", "."]
NEEDS_AN_EXTRA = {
    "freeze --model=demo/run --formats=onnx": "onnx",
    "freeze --model=demo/run --formats=tflite": "tflite",
    "freeze --model=demo/run --formats=coreml": "coreml",
    "freeze --model=demo/run --formats=opencv": "opencv",
    "detect --model=demo/run --source=clip.mp4": "opencv",
    "add_nms --input=theirs.onnx --output=with_nms.onnx": "onnx",
}


def call(folder, *command, status=0, **variables):
    environment = {name: value for name, value in user_environment().items() if name != "PYTHONPATH"} | variables
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy, so that building leaves nothing in the checkout."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("yolo", "configs"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = shutil.copytree(source, tmp_path_factory.mktemp("build") / "source")
    call(folder, sys.executable, "-m", *BUILD_WHEEL, "--no-build-isolation")
    return next(folder.glob("dist/*.whl"))


def test_the_wheel_has_every_file_and_finds_its_configs(source, wheel, tmp_path):
    expected = {file.relative_to(source).as_posix() for file in source.glob("*/**/*.*")}
    packed = {name.replace("yolo/configs/", "configs/") for name in zipfile.ZipFile(wheel).namelist()}
    assert expected - packed == set()

    call(
        tmp_path,
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-compile",
        "--target=site",
        wheel,
    )
    for command in ("configure analyze yolotf-nano.cfg", "configure analyze configs/quick.flags"):
        printed = call(
            tmp_path, tmp_path / "site/bin/yolotf", *command.split(), PYTHONPATH=str(tmp_path / "site")
        ).stdout
        assert re.search(f"{re.escape(str(tmp_path))}/site/yolo/configs/.*: no faults", printed)


def test_the_manual_lists_the_extras():
    listed = re.findall(r"(?m)^\| `(\w+)` \|", (ROOT / "BUILD.md").read_text())
    assert sorted(listed) == sorted(metadata("yolotf").get_all("Provides-Extra"))


class Install:
    """A new environment. Calling it runs its `yolotf`, and notes the verbs that worked."""

    def __init__(self, folder, requirement):
        self.folder, self.pip, self.verbs = folder, folder / "environment/bin/pip", set()
        call(folder, sys.executable, "-m", "venv", "environment")
        if subprocess.run([self.pip, "index", "versions", "tensorflow", "--retries=1"], capture_output=True).returncode:
            pytest.skip("no package index can be reached")
        call(folder, self.pip, "install", "--no-compile", requirement)

    def __call__(self, command, status=0):
        self.verbs.update(() if status else command.split()[:1])
        return call(self.folder, self.pip.with_name("yolotf"), *command.split(), status=status)


def run_every_verb_but_add_nms(yolotf, folder):
    assert yolotf("demo").stderr == ""
    assert read_json(folder / "demo/scores.json")["ap50"] >= 0.9
    yolotf("make_tfrecords --data_dir=demo/data --output_dir=tfrecords/mine")
    assert "yolotf-nano.cfg" in yolotf("train --flagfile=configs/quick.flags --steps=2 --image_size=64x64").stdout
    assert "saved_model" in yolotf("freeze --model=runs/quick --formats=pb,darknet,saved_model").stdout
    assert " circle" in yolotf("detect --model=demo/run --source=demo/data/JPEGImages/val").stdout
    assert "COCO: AP 0." in yolotf("evaluate --model=demo/run").stdout
    assert "loaded" in yolotf("make_weights --from_model=demo/run --model=yolotf-nano.cfg --output=new.weights").stdout
    assert "GFLOPs" in yolotf("summary --model=yolov4-tiny.cfg").stdout
    assert "no faults" in yolotf("configure analyze voc.flags").stdout
    write_detector(folder / "theirs.onnx")


@pytest.mark.slow
def test_the_wheel_works_with_no_extra_and_names_each_that_is_missing(wheel, tmp_path):
    yolotf = Install(tmp_path, wheel)
    run_every_verb_but_add_nms(yolotf, tmp_path)
    (tmp_path / "clip.mp4").touch()
    for command, extra in NEEDS_AN_EXTRA.items():
        message = yolotf(command, status=1).stderr
        assert re.fullmatch(rf"error: .*needs yolotf\[{extra}\]\. Install it with: pip install .*\n", message)

    call(tmp_path, yolotf.pip, *message.partition("with: pip")[2].split())
    assert "Wrote" in yolotf(command).stdout
    assert yolotf.verbs == VERBS.keys()


@pytest.mark.slow
def test_a_git_url_gives_every_verb(source, tmp_path):
    repository = shutil.copytree(source, tmp_path / "repository")
    for command in ("init", "add .", "-c user.name=test -c user.email=test@example.org commit --message=all"):
        call(repository, "git", *command.split())
    yolotf = Install(tmp_path, f"yolotf[onnx,opencv] @ git+file://localhost{repository}")
    shutil.rmtree(repository)
    run_every_verb_but_add_nms(yolotf, tmp_path)
    assert "Wrote" in yolotf("add_nms --input=theirs.onnx --output=with_nms.onnx").stdout
    assert "onnxruntime, opencv" in yolotf("freeze --model=demo/run --formats=onnx").stdout
    assert yolotf.verbs == VERBS.keys()
