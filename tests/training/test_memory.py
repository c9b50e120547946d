import shutil
import time
from itertools import cycle

import numpy as np
import psutil
import pytest

from tests.helpers import TINY_CFG, command_line, make_records, start
from yolo.runs.folder import RunFolder


def megabytes_at_each_save(records, folder, steps):
    folder.mkdir()
    (folder / "net.cfg").write_text(TINY_CFG)
    run, seen = RunFolder(folder / "run"), {}
    flags = [f"--data={records}", f"--run_dir={run.path}", f"--model={folder / 'net.cfg'}", f"--steps={steps}"]
    flags += ["--nocache", "--batch_size=8", "--keep=2", f"--save_every_steps={steps // 20}"]
    with start(command_line("train", *flags, f"--validate_every_steps={steps // 20}")) as process:
        watched = psutil.Process(process.pid)
        while (step := max(run.checkpoint_steps(), default=0)) < steps:
            assert process.poll() is None, process.communicate()
            seen.setdefault(step, watched.memory_info().rss / 1e6)
            time.sleep(0.05)
    return np.array(list(seen.values())[1:])


def copy_images(source, folder, count):
    """With bytes after each image's end, so that each counts as another."""
    folder.mkdir(parents=True)
    for number, image in zip(range(count), cycle(source.glob("JPEGImages/*/*.jpg")), strict=False):
        (folder / f"{number}.jpg").write_bytes(image.read_bytes() + f"{folder.name}{number}".encode())
        shutil.copy(source / "Annotations" / f"{image.stem}.xml", folder / f"{number}.xml")


@pytest.mark.slow
def test_memory_grows_neither_with_the_steps_nor_with_the_data(shapes_folder, tmp_path):
    """The allocator's own drift is about 5%. Holding the larger set would add 40%, and its pixels far more."""
    sizes = {}
    for images, steps in ((2500, 10_000), (25_000, 4000)):
        for split, count in (("train", images), ("val", 40)):
            copy_images(shapes_folder, tmp_path / f"data{images}" / split, count)
        records = make_records(tmp_path / f"data{images}", tmp_path / f"records{images}")
        sizes[images] = megabytes_at_each_save(records, tmp_path / str(images), steps)
        print(images, sizes[images].round())
    assert np.median(sizes[2500][-5:]) < 1.06 * np.median(sizes[2500][3:8])
    assert np.median(sizes[25_000][-5:]) < 1.1 * np.median(sizes[2500][-5:])
