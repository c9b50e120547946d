import json
import os
import signal
import socket
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from yolo.cli.callbacks import StopOnSignal
from yolo.config.flags import parse_flags
from yolo.config.settings import RecordsSettings, TrainSettings
from yolo.darknet.network import read_network
from yolo.datasets.compiler import compile_records
from yolo.datasets.records import open_records
from yolo.training.trainer import train

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
FIXTURES = ROOT / "tests/fixtures"
SCRATCH = "--model=yolotf-nano.cfg"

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


_BODY = """\
[net]
width=96
height=96
batch=8
learning_rate={rate}
burn_in=50
power=2
max_batches={steps}
policy=steps
steps={late}
scales=0.1
flip=0
""" + "".join(
    f"[convolutional]\nbatch_normalize=1\nfilters={filters}\nsize=3\nstride={stride}\npad=1\nactivation=leaky\n"
    for filters, stride in [(16, 2), (32, 2), (32, 1), (48, 2), (48, 1), (64, 2), (64, 1)]
)
_PREDICTOR = "[convolutional]\nsize=1\nfilters={}\nactivation={}\n"
_ANCHORS = "classes=4\nnum=2\njitter=0.1\nanchors="
_HEADS = {
    "detection": "[convolutional]\nbatch_normalize=1\nfilters=16\nsize=1\nactivation=leaky\n"
    "[connected]\noutput=896\nactivation=linear\n[detection]\nclasses=4\nside=8\nnum=2\ncoords=4\nsqrt=1\n"
    "rescore=1\ncoord_scale=5\nnoobject_scale=0.5\njitter=0.1\n",
    "region": _PREDICTOR.format(18, "linear")
    + f"[region]\n{_ANCHORS}1,1.2, 1.8,2.2\nsoftmax=1\nbias_match=1\nrescore=1\nthresh=0.6\nobject_scale=5\n",
    "yolo": _PREDICTOR.format(18, "linear") + f"[yolo]\n{_ANCHORS}16,19, 29,35\nignore_thresh=0.7\n",
    "new_coords": _PREDICTOR.format(18, "logistic") + f"[yolo]\n{_ANCHORS}16,19, 29,35\nnew_coords=1\nscale_x_y=2\n"
    "iou_loss=ciou\niou_normalizer=0.07\niou_thresh=0.2\n",
    "Gaussian_yolo": _PREDICTOR.format(26, "linear")
    + f"[Gaussian_yolo]\n{_ANCHORS}16,19, 29,35\niou_loss=giou\niou_normalizer=0.1\nuc_normalizer=0.1\nmax_delta=5\n",
}
HEAD_KINDS = list(_HEADS)


def small_cfg(head, steps=1000, rate=0.003):
    """A network for the four drawn shapes, with this kind of head, that the original Darknet can run if it has it."""
    return _BODY.format(steps=steps, late=steps * 4 // 5, rate=rate) + _HEADS[head]


def network_from(text, folder):
    (folder / "net.cfg").write_text(text)
    return read_network(folder / "net.cfg")


def user_environment():
    """Without the variables that this process set for its own TensorFlow."""
    return {name: value for name, value in os.environ.items() if not name.startswith("TF_")}


def unused_address():
    """One on loopback, where a connection is refused."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"http://127.0.0.1:{server.getsockname()[1]}"


def command_line(verb, *flags):
    program = (
        [ROOT / "scripts" / f"{verb}.py"] if (ROOT / "scripts" / f"{verb}.py").exists() else ["-m", f"yolo.{verb}"]
    )
    return [sys.executable, *map(str, [*program, *flags])]


def start(command, **environment):
    """As from a terminal, where Ctrl-C works, even if the tests themselves run in the background."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    heed_interrupts = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(command, **pipes, env=user_environment() | environment, preexec_fn=heed_interrupts)


def run_command(verb, *flags, status=0, cwd=None):
    result = subprocess.run(command_line(verb, *flags), capture_output=True, text=True, cwd=cwd, env=user_environment())
    assert result.returncode == status, result.stdout + result.stderr
    return result


def train_here(*flags):
    """In this process, which saves the start of TensorFlow."""
    return train(parse_flags(TrainSettings, flags), [StopOnSignal()])


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.002)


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
    """An image of noise that depends on its name, with its XML beside it."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(list(f"{folder.name}/{stem}".encode()))
    Image.fromarray(random.integers(0, 256, (size[1], size[0], 3), np.uint8)).save(folder / f"{stem}{suffix}")
    (folder / f"{stem}.xml").write_text(voc_xml(objects, size), encoding="utf-8")


def members(records):
    opened = open_records(records)
    return {name: sorted(record.filename for record in opened.split(name)) for name in opened.index.splits}


def problems_of(records):
    """The messages of each kind."""
    found = {}
    for problem in read_json(records / "summary.json")["problems"]:
        found.setdefault(problem["kind"], []).append(f"{problem['file']}: {problem['message']}")
    return found


def objects_of(split):
    """Each image's objects as name, x1, y1, x2, y2 in pixels, by file name."""
    return {
        record.filename: [
            (split.classes[label], *np.round(box.astype(float) * (record.size_wh * 2), 2).tolist())
            for label, box in zip(record.labels, record.boxes, strict=True)
        ]
        for record in split
    }
