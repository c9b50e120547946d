"""Every command as a whole process: how soon it answers, and its time and memory on small and on large inputs."""

import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.measure import ROOT, Row, limit_row, seconds_of, yolotf
from yolo.darknet.fresh import fresh_weights
from yolo.darknet.network import read_network
from yolo.darknet.weights import write_weights

MAX_ANSWER_SECONDS = 1.0
ANSWERS = {  # And the status of each.
    "--help": (yolotf("train", "--help"), 0),
    "a mistyped flag": (yolotf("train", "--data=absent", "--run_dir=absent", "--epocs=3"), 1),
    "a missing folder": (yolotf("train", "--data=absent", "--run_dir=absent"), 1),
    "a missing file": (yolotf("detect", "--model=absent.cfg", "--source=absent.jpg"), 1),
}
INPUTS = {  # Images, their size, boxes in each, classes, and flags for training.
    "small": (100, (640, 480), 5, 3, ["--steps=20"]),
    "12 megapixels": (40, (4000, 3000), 5, 3, ["--steps=20"]),
    "80 classes, 300 boxes": (200, (640, 480), 300, 80, ["--steps=20", "--image_size=416x416"]),
    "100,000 images": (100_000, (160, 120), 5, 3, ["--steps=20", "--batch_size=8"]),
    "yolov4 at 608": (20, (640, 480), 5, 80, ["--steps=2", "--batch_size=2", "--image_size=608x608"]),
}
VAL_IMAGES = 1000  # At most.
DISTINCT_IMAGES = 10


def answer_rows(repeats: int) -> Iterator[Row]:
    for name, (command, status) in ANSWERS.items():
        yield limit_row(
            f"seconds for {name}", [seconds_of(command, status) for _ in range(repeats)], MAX_ANSWER_SECONDS
        )


def _write_set(folder: Path, images: int, size_wh: tuple[int, int], boxes: int, classes: int) -> None:
    """Blotches with boxes anywhere: nothing to learn, but as much to do."""
    random, encoded = np.random.default_rng(0), []
    folder.mkdir()
    for _ in range(DISTINCT_IMAGES):
        blotches = random.integers(0, 256, (size_wh[1] // 8, size_wh[0] // 8, 3), np.uint8)
        Image.fromarray(blotches).resize(size_wh, Image.Resampling.BILINEAR).save(folder / "0.jpg")
        encoded.append((folder / "0.jpg").read_bytes())
    (folder / "0.jpg").unlink()
    for split in ("train", "val"):
        (folder / split).mkdir()
    for number in range(images):
        stem = folder / ("val" if number < min(images // 5, VAL_IMAGES) else "train") / str(number)
        stem.with_suffix(".jpg").write_bytes(encoded[number % DISTINCT_IMAGES] + str(number).encode())
        low = random.uniform(0.01, 0.8, (boxes, 2))
        corners = np.hstack([low, low + random.uniform(0.05, 0.2, (boxes, 2))]) * (size_wh * 2)
        objects = "".join(
            f"<object><name>c{(number * boxes + place) % classes}</name><bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
            f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
            for place, (x1, y1, x2, y2) in enumerate(corners.astype(int).tolist())
        )
        stem.with_suffix(".xml").write_text(f"<annotation>{objects}</annotation>")


def _cost(command: list[str]) -> dict[str, float]:
    """The memory is that of the largest process."""
    started = time.perf_counter()
    process = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return {"seconds": round(time.perf_counter() - started, 1), "gigabytes": round(usage.ru_maxrss / 1e6, 2)}


def costs(large_cfg: Path, scratch: Path) -> Iterator[Row]:
    """These have no peer. `detect` and `evaluate` take the validation images."""
    for name, (*shape, flags) in INPUTS.items():
        (folder := scratch / name.replace(",", "")).mkdir()
        _write_set(folder / "set", *shape)  # type: ignore[arg-type]
        data, models = f"--data={folder / 'records'}", [f"--model={folder / 'run'}"]
        is_large = "yolov4" in name
        if is_large:  # On two steps' statistics, its hundred layers magnify rounding too much for an export's check.
            write_weights(folder / "fresh.weights", network := read_network(large_cfg), fresh_weights(network, 0))
            models = [f"--model={large_cfg}", f"--weights={folder / 'fresh.weights'}", "--image_size=608x608"]
        commands = {
            "make_tfrecords": [f"--data_dir={folder / 'set'}", f"--output_dir={folder / 'records'}"],
            "train": [data, f"--run_dir={folder / 'run'}", *flags, *([f"--model={large_cfg}"] if is_large else [])],
            "freeze": [*models, f"--output_dir={folder / 'export'}"],
            "evaluate": [*models, data],
            "detect": [*models, f"--source={folder / 'set' / 'val'}", f"--output_dir={folder / 'results'}"],
        }
        yield {"input": name} | {verb: _cost(yolotf(verb, *each)) for verb, each in commands.items()}
