"""Each kind of head learns under each recipe, and what it learns goes back to Darknet."""

import shutil
import subprocess

import cv2
import numpy as np
import pytest
from PIL import Image

import yolo
from tests.helpers import HEAD_KINDS, make_records, small_cfg
from yolo.config.settings import FreezeSettings, TrainSettings
from yolo.datasets.synthetic import draw_voc_folder
from yolo.demo import SPLIT_SIZES
from yolo.export.exporter import export_model
from yolo.training.trainer import train

# The steps, and the AP50 to reach on the demo's validation images under the modern and the darknet recipe.
# YOLOv1 has separate weights for every cell, so it needs far more steps to score as the others do.
SHORT_RUN = {"detection": (600, 0.05, 0.05)} | dict.fromkeys(HEAD_KINDS[1:], (600, 0.4, 0.3))
LONG_RUN = {"detection": (6000, 0.55, 0.3)} | dict.fromkeys(HEAD_KINDS[1:], (2000, 0.85, 0.75))
QUICK = [("detection", "modern"), ("region", "modern"), ("yolo", "darknet"), ("Gaussian_yolo", "modern")]


@pytest.fixture(scope="module")
def demo_data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    draw_voc_folder(folder / "data", SPLIT_SIZES)
    make_records(folder / "data", folder / "records")
    return folder


def learn(demo_data, folder, head, recipe, steps, *floors):
    (folder / "net.cfg").write_text(small_cfg(head, steps, rate=0.01))
    settings = {"recipe": recipe, "steps": steps, "validate_every_steps": steps, "image_size": (128, 128)}
    settings["augment"] = {"mosaic": 0} if head == "detection" else {}
    run = train(TrainSettings(data=demo_data / "records", run_dir=folder / "run", model=folder / "net.cfg", **settings))
    print(head, recipe, steps, run.metrics()[-1]["ap50"])
    assert run.metrics()[-1]["ap50"] >= floors[recipe == "darknet"]
    return export_model(FreezeSettings(model=run.path, formats=["darknet"]))


def network_sized_images(demo_data, folder):
    paths = [folder / f"{number}.png" for number in range(8)]
    for path, source in zip(paths, sorted(demo_data.glob("data/JPEGImages/test/*")), strict=False):
        Image.open(source).resize((128, 128)).save(path)
    return paths


def darknet_detections(export, paths, folder):
    """For each image, rows of class, score, x1, y1, x2, y2 from the real program."""
    (folder / "list.txt").write_text("".join(f"{path}\n" for path in paths))
    (folder / "a.data").write_text(f"valid=list.txt\nnames={export / 'model.names'}\nresults=.\n")
    command = [
        "darknet",
        "detector",
        "valid",
        "a.data",
        export / "model.cfg",
        export / "model.weights",
        "-out",
        "found_",
    ]
    subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=120)
    rows = [[] for _ in paths]
    for label, name in enumerate((export / "model.names").read_text().split()):
        for line in (folder / f"found_{name}.txt").read_text().splitlines():
            image, score, *corners = line.split()
            rows[int(image)].append([label, float(score), *(np.array(corners, float) - 1)])
    return [np.reshape(found, (-1, 6)) for found in rows]


def assert_darknet_agrees(export, paths, folder):
    if not shutil.which("darknet"):
        pytest.skip("the darknet program is not installed")
    compared = 0
    for ours, theirs in zip(
        yolo.load(export).detect(paths, 0.02), darknet_detections(export, paths, folder), strict=True
    ):
        rows = np.column_stack([ours.labels, ours.scores, np.minimum(ours.boxes, 127)])  # Darknet clips a pixel sooner.
        theirs[:, 2:] = theirs[:, 2:].clip(0, 127)
        for first, second in ((rows, theirs), (theirs, rows)):
            for row in first[first[:, 1] > 0.1]:
                assert (np.abs(second - row) < [0.5, 2e-3, *[0.05] * 4]).all(axis=1).any(), row
                compared += 1
    assert compared >= 16


def assert_opencv_agrees(export, paths):
    """OpenCV cannot decode every head, so compare what goes into it."""
    body = (export / "model.cfg").read_text().rpartition("\n[")[0]
    (export / "body.cfg").write_text(body)
    reference = cv2.dnn.readNetFromDarknet(str(export / "body.cfg"), str(export / "model.weights"))
    batch = np.divide([Image.open(path) for path in paths], 255, dtype=np.float32)
    reference.setInput(batch.transpose(0, 3, 1, 2).copy())
    np.testing.assert_allclose(yolo.load(export).heads(batch)[0], reference.forward().transpose(0, 2, 3, 1), atol=5e-3)


@pytest.mark.parametrize(
    ("head", "recipe", "length"),
    [pytest.param(*case, SHORT_RUN, id="-".join(case)) for case in QUICK]
    + [
        pytest.param(head, recipe, LONG_RUN, marks=pytest.mark.slow, id=f"{head}-{recipe}-long")
        for head in HEAD_KINDS
        for recipe in ("modern", "darknet")
    ],
)
def test_a_head_learns_and_runs_elsewhere(demo_data, tmp_path, head, recipe, length):
    export = learn(demo_data, tmp_path, head, recipe, *length[head])
    paths = network_sized_images(demo_data, tmp_path)
    if head in ("detection", "region", "yolo"):
        assert_darknet_agrees(export, paths, tmp_path)
    else:
        assert_opencv_agrees(export, paths)
