"""Runs the manual's shell blocks as they are written, on small stand-ins for the files that they name."""

import contextlib
import importlib
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from benchmarks.run import BenchmarkSettings
from tests.export.test_add_nms import write_detector
from tests.helpers import ROOT, TINY_CFG, make_records, run_command, small_cfg
from tests.inference.test_foreign_models import write_caffe
from tests.test_docs import PAGES, RUNTIMES, blocks
from tests.test_install import BUILD_WHEEL
from yolo.config.flags import parse_flags
from yolo.darknet.fresh import fresh_weights
from yolo.darknet.network import read_body
from yolo.darknet.weights import write_weights
from yolo.datasets.records import open_records
from yolo.datasets.synthetic import SHAPES, draw_voc_folder
from yolo.support.files import find_config
from yolo.training.distributed.cluster import read_cluster

SETTINGS_PAGE = ROOT / "docs/settings.md"
# The README is followed from top to bottom. The block of the C++ example is run with that example.
SCRIPTS = {"README": "".join(blocks(ROOT / "README.md", "sh"))} | {
    f"{page.stem}-{number}": text
    for page in PAGES
    if page not in (ROOT / "README.md", RUNTIMES)
    for number, text in enumerate(blocks(page, "sh"))
}
# All that differs from the manual, beside a run's length and input, and a tiny network in place of the default one.
STAND_INS = {"ckpt-1500": "ckpt-400", "--steps=6000": "--steps=402", "300x300 --blob.swap_rb": "160x128 --blob.swap_rb"}
SHORT_RUN = ["--steps=2", "--image_size=96x96"]


def commands_in(script):
    for written, stand_in in STAND_INS.items():
        script = re.sub(r"\s+".join(map(re.escape, written.split())), stand_in, script)
    return list(filter(None, (shlex.split(line, comments=True) for line in script.replace("\\\n", "").splitlines())))


def write_model(cfg, weights):
    network = read_body(cfg)
    write_weights(weights, network, fresh_weights(network, seed=0))


def write_images(folder):
    draw_voc_folder(folder / "my_images", {"train": 16, "trainval": 16, "val": 4, "test": 4})
    for name in ("mine", "more", "bccd"):
        make_records(folder / "my_images", folder / "tfrecords" / name)
    for seed, year in enumerate(["VOC2007", "VOC2012"]):
        draw_voc_folder(folder / "VOCdevkit" / year, {"trainval": 16} | ({} if seed else {"test": 4}), seed=seed)
        (folder / year).symlink_to(Path("VOCdevkit", year))
    links = {"images": "JPEGImages", "annotations": "Annotations"} | dict.fromkeys(
        ["photos", "new_photos"], "JPEGImages/val"
    )
    for name, target in links.items():
        (folder / name).symlink_to(Path("my_images", target))
    shutil.copy(folder / "photos/val_0000.jpg", folder / "dog.jpg")

    (folder / "obj").mkdir()
    (folder / "obj/obj.names").write_text("\n".join(SHAPES))
    for split, listed in {"train": "train.txt", "val": "valid.txt"}.items():
        records = list(open_records(folder / "tfrecords/mine").split(split))
        (folder / "obj" / listed).write_text("".join(f"data/obj/{record.filename}\n" for record in records))
        for record in records:
            (image := folder / "obj" / record.filename).write_bytes(record.encoded)
            rows = zip(record.labels, record.boxes, strict=True)
            lines = [f"{n} {(x1 + x2) / 2} {(y1 + y2) / 2} {x2 - x1} {y2 - y1}\n" for n, (x1, y1, x2, y2) in rows]
            image.with_suffix(".txt").write_text("".join(lines))


def write_models(folder, exported):
    (folder / "old.cfg").write_text(small_cfg("yolo"))
    (folder / "mine.cfg").write_text(TINY_CFG)
    (folder / "darknet53.cfg").write_text(TINY_CFG.partition("[yolo]")[0] + "[avgpool]\n[softmax]\n")
    for cfg in (folder / "old.cfg", folder / "darknet53.cfg", find_config("yolov4-tiny", ".cfg")):
        write_model(cfg, folder / f"{cfg.stem}.weights")
    names = {"old.names": SHAPES, "coco.txt": SHAPES, "voc.txt": list(SHAPES)[:2], "coco.names": map(str, range(80))}
    for name, classes in names.items():
        (folder / name).write_text("\n".join(classes))
    write_detector(folder / "yolov8n.onnx")
    write_caffe(folder)
    (folder / "ssd.prototxt").rename(folder / "deploy.prototxt")
    shutil.copy(exported / "model_opencv.pb", folder / "frozen.pb")
    (folder / "graph.pbtxt").touch()


@pytest.fixture(scope="module")
def files(exported, tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    write_images(folder)
    write_models(folder, exported)
    (folder / "run.flags").write_text("\n".join(commands_in(blocks(SETTINGS_PAGE, "sh")[0])[0][2:]))
    (folder / "run.yaml").write_text(*blocks(SETTINGS_PAGE, "yaml"))
    return folder


def run_verb(verb, *arguments, is_tiny):
    *arguments, _, output = arguments if ">" in arguments else [*arguments, ">", "printed.txt"]
    if verb == "train" and "--restore" not in str(arguments):
        names_a_start = re.search("--model|--weights", str(arguments))
        arguments = [re.sub("--time=.*", "--time=1s", argument) for argument in arguments]
        arguments += SHORT_RUN["--time=1s" in arguments :] + ["--model=mine.cfg"] * (is_tiny and not names_a_start)
    with Path(output).open("w") as file, contextlib.redirect_stdout(file):
        importlib.import_module(f"yolo.{verb}").main(arguments)
    printed = Path(output).read_text()
    assert {"train": "model is runs/", "evaluate": "COCO: AP", "detect": "Found", "freeze": "Wrote"}.get(
        verb, " "
    ) in printed


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_commands_run(name, files, trained, small_yolox, tmp_path, monkeypatch, request):
    script = SCRIPTS[name]
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "project", symlinks=True))
    shutil.copytree(trained[0], "runs/v1")
    if not re.search("--run_dir=runs/mine|run.flags", script):
        shutil.copytree(trained[0], "runs/mine")
    if "hf://" in script:
        request.getfixturevalue("backbone")
    if "my_parts.py" in script:  # What it registers would stay in this process.
        Path("my_parts.py").write_text(*blocks(SETTINGS_PAGE, "python"))
        run_command(*commands_in(script)[0][1:], *SHORT_RUN, "--model=mine.cfg")
        return

    for words in commands_in(script):
        match words:
            case ["yolotf", *arguments]:
                run_verb(*arguments, is_tiny=name != "README")
            case ["export", variable]:  # test_devices.py starts several hosts.
                with monkeypatch.context() as patch:
                    patch.setenv(*variable.split("=", 1))
                    assert read_cluster().size == 2
            case ["make", target]:  # One runs these tests, and the other the demo's own.
                subprocess.run(["make", "--dry-run", target], cwd=ROOT, check=True, capture_output=True)
            case [_, "-m", "benchmarks.run", *flags]:  # It takes hours. test_benchmarks.py runs small rows.
                parse_flags(BenchmarkSettings, flags)
            case _:
                assert words == BUILD_WHEEL  # test_install.py runs it.
