import os
from pathlib import Path

import pytest

from tests.helpers import SCRATCH, SHARED, TINY_CFG, make_records, run_command, unused_address
from tests.importers.yolox_graphs import write_yolox
from yolo.darknet.backbone import BACKBONE
from yolo.datasets.synthetic import draw_voc_folder
from yolo.importers.downloads import find_weights
from yolo.support.errors import YoloError
from yolo.support.runtime import start_tensorflow

start_tensorflow()
# No test downloads COCO weights from their publisher.
os.environ |= {"YOLOTF_WEIGHTS_DIR": str(SHARED / "models"), "YOLOTF_WEIGHTS_URL": unused_address()}
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests import ONNX Runtime themselves.


@pytest.fixture(scope="session")
def shared() -> Path:
    if not SHARED.is_dir():
        pytest.skip(f"the reference data is not at {SHARED}")
    return SHARED


@pytest.fixture(scope="session")
def shapes_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    draw_voc_folder(folder, {"train": 200, "val": 40})
    return folder


@pytest.fixture(scope="session")
def shapes_records(shapes_folder, tmp_path_factory):
    return make_records(shapes_folder, tmp_path_factory.mktemp("records"))


@pytest.fixture(scope="session")
def tiny_flags(shapes_records, tmp_path_factory):
    """For runs of a few seconds. The network has batch norm and dropout."""
    cfg = tmp_path_factory.mktemp("tiny") / "net.cfg"
    cfg.write_text(TINY_CFG.replace("[maxpool]", "[dropout]\nprobability=.1\n[maxpool]"))
    return [f"--data={shapes_records}", f"--model={cfg}"]


@pytest.fixture(scope="session")
def trained(shapes_records, tmp_path_factory):
    """A short real run, and the process that made it."""
    run = tmp_path_factory.mktemp("trained") / "run [1] é"
    flags = [SCRATCH, "--steps=400", "--image_size=160x128", "--save_every_steps=100", "--keep=2"]
    return run, run_command("train", f"--data={shapes_records}", f"--run_dir={run}", *flags)


@pytest.fixture(scope="session")
def exported(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    flags = ["--checkpoint=last", "--formats=pb,darknet,onnx,opencv,tflite,saved_model"]
    assert run_command("freeze", f"--model={trained[0]}", f"--output_dir={folder}", *flags).stderr == ""
    return folder


@pytest.fixture(scope="session")
def fastest(shared):
    """The flags or arguments for the real COCO weights of Yolo-Fastest."""
    folder = shared / "darknet" / "pretrained"
    stem = folder / "yolo-fastest-1.1"
    return {"model": f"{stem}.cfg", "weights": f"{stem}.weights", "labels": str(folder / "coco.names")}


@pytest.fixture
def small_yolox(tmp_path_factory, monkeypatch):
    """The yolox-* names mean small networks with random weights, in this folder."""
    folder = tmp_path_factory.mktemp("weights")
    for name, width in {"nano": 4, "tiny": 6, "s": 8}.items():
        write_yolox(folder / f"yolox_{name}.onnx", width, depthwise=name == "nano")
    monkeypatch.setenv("YOLOTF_WEIGHTS_DIR", str(folder))
    return folder


@pytest.fixture(scope="session")
def backbone():
    """The real ImageNet weights, as a local file."""
    try:
        return find_weights(BACKBONE)
    except YoloError as error:
        pytest.skip(str(error))
