import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from yolo.config.settings import RecordsSettings
from yolo.darknet.network import read_network
from yolo.datasets.compiler import compile_records

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"

TINY_CFG = """\
[net]
width=64
height=48

[convolutional]
batch_normalize=1
filters=8
size=3
stride=2
pad=1
activation=leaky

[maxpool]
size=2
stride=2

[convolutional]
batch_normalize=1
filters=16
size=3
stride=2
pad=1
activation=leaky

[convolutional]
filters=14
size=1
activation=logistic

[yolo]
mask=0,1
anchors=8,8, 24,20
num=2
classes=2
scale_x_y=2
new_coords=1
"""


def network_from(text, folder):
    (folder / "net.cfg").write_text(text)
    return read_network(folder / "net.cfg")


def user_environment():
    """Without the variables that this process set for its own TensorFlow."""
    return {name: value for name, value in os.environ.items() if not name.startswith("TF_")}


def command_line(verb, *flags):
    program = [ROOT / "scripts" / "make_tfrecords.py"] if verb == "make_tfrecords" else ["-m", f"yolo.{verb}"]
    return [sys.executable, *map(str, [*program, *flags])]


def run_command(verb, *flags, status=0, cwd=None):
    result = subprocess.run(command_line(verb, *flags), capture_output=True, text=True, cwd=cwd, env=user_environment())
    assert result.returncode == status, result.stdout + result.stderr
    return result


def make_records(data_dir, output_dir, **settings):
    return compile_records(RecordsSettings(data_dir=data_dir, output_dir=output_dir, **settings))


def read_json(path):
    return json.loads(path.read_text())


def voc_xml(objects, size=(100, 80), filename=""):
    """Objects are (name, xmin, ymin, xmax, ymax), with any further XML for the object as a sixth item."""
    text = f"<annotation><filename>{filename}</filename>"
    if size:
        text += f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    for name, x1, y1, x2, y2, *extra in objects:
        box = f"<bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox>"
        text += f"<object>{''.join(extra)}<name>{name}</name>{box}</object>\n"
    return text + "</annotation>"


def write_sample(folder, stem, objects=(("cat", 11, 21, 50, 60),), size=(100, 80), suffix=".jpg"):
    """A picture of noise that depends on its name, with its XML beside it."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(list(f"{folder.name}/{stem}".encode()))
    Image.fromarray(random.integers(0, 256, (size[1], size[0], 3), np.uint8)).save(folder / f"{stem}{suffix}")
    (folder / f"{stem}.xml").write_text(voc_xml(objects, size), encoding="utf-8")
