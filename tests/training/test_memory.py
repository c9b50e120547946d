import time

import numpy as np
import psutil
import pytest

from tests.helpers import TINY_CFG, command_line, make_records, start
from yolo.datasets.drawn import draw_voc_folder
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


@pytest.mark.slow
def test_memory_grows_neither_with_the_steps_nor_with_the_data(tmp_path):
    sizes = {}
    for images, steps in ((2500, 20_000), (25_000, 6000)):
        draw_voc_folder(tmp_path / f"data{images}", {"train": images, "val": 40})
        records = make_records(tmp_path / f"data{images}", tmp_path / f"records{images}")
        sizes[images] = megabytes_at_each_save(records, tmp_path / str(images), steps)
        print(images, sizes[images].round())
    assert np.median(sizes[2500][-5:]) < 1.03 * np.median(sizes[2500][3:8])
    assert np.median(sizes[25_000][-5:]) < 1.05 * np.median(sizes[2500][-5:])
