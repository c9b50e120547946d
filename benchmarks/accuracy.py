"""What training learns in its time, beside Ultralytics from scratch. One evaluator scores both."""

import math
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from benchmarks.measure import ROOT, Row, Run, limit_row, report_row, run_worker, yolotf
from benchmarks.peers import write_text_labels
from yolo.darknet.network import read_network
from yolo.datasets.records import open_records
from yolo.files import write_json
from yolo.runs.folder import RunFolder

GOAL_AP50, MUST_BE_SOONER = 0.87, 5.0
MAX_SHORTFALL = 0.01  # Of the final AP50.
MAX_WAITING_SHARE = 0.1
PEER_RACE = {"size": 256, "epochs": 40}


def _train(records: Path, scratch: Path, *flags: str) -> Run:
    """A whole `yolotf train` process. Its `curve` is of training seconds and AP50."""
    run = RunFolder(Path(tempfile.mkdtemp(dir=scratch)))
    command, started, times = yolotf("train", *flags, f"--data={records}", f"--run_dir={run.path}"), time.time(), {}
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or ():
            times[line.strip().partition(" ")[0]] = time.time()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    rows, ended = run.metrics(), time.time()
    starts = [0, *(row["seconds"] for row in rows)]
    stepping = sum((row["seconds"] - start) * (1 - row["input_wait"]) for row, start in zip(rows, starts, strict=False))
    return {
        "curve": [(row["seconds"], row["ap50"]) for row in rows],
        "process_seconds": round(ended - started, 1),
        # The line about the devices comes once TensorFlow has loaded. All that follows counts, the cache's filling too.
        "waiting": 1 - stepping / (max(times.values()) - times["devices"]),
        "size_wh": read_network(run.cfg).size_wh,
    }


def _peer_folder(records: Path, train: str, val: str, scratch: Path) -> dict[str, object]:
    folder, opened = Path(tempfile.mkdtemp(dir=scratch)), open_records(records)
    write_text_labels(opened.split(train), folder / "train")
    write_text_labels(opened.split(val), folder / "val")
    keys = "boxes", "labels", "difficult"
    truths = [{key: getattr(record, key).tolist() for key in keys} for record in opened.split(val)]
    write_json(folder / "truths.json", truths)
    return {"folder": folder, "classes": opened.index.classes}


def _final(run: Run) -> Run:
    return run | {"value": run["curve"][-1][1]}


def _time_to_goal(run: Run, otherwise: float) -> Run:
    return run | {"value": next((seconds for seconds, ap50 in run["curve"] if ap50 >= GOAL_AP50), otherwise)}


def race_rows(records: Path, peer_python: Path, scratch: Path, seeds: int) -> Iterator[Row]:
    """On BCCD's `trainval`, scored on `test`, with the shipped recipes."""
    data, runs = _peer_folder(records, "trainval", "test", scratch), []
    for seed in range(seeds):
        flags = "--train_split=trainval", f"--seed={seed}"
        quick = _train(records, scratch, "--flagfile=configs/quick.flags", *flags, "--validate_every_steps=25")
        full = _train(records, scratch, "--flagfile=configs/bccd.flags", *flags)
        runs.append(
            (quick, full, run_worker(peer_python, "accuracy_ultralytics", scratch, seed=seed, **data, **PEER_RACE))
        )
    curves = {name: [each[place]["curve"] for each in runs] for place, name in enumerate(("quick", "full", "peer"))}

    # A run that never gets there counts as endless if it is ours, and as there at its end if it is the peer's.
    times = [(_time_to_goal(quick, math.inf), _time_to_goal(peer, peer["curve"][-1][0])) for quick, _, peer in runs]
    yield report_row(f"seconds to AP50 {GOAL_AP50}", MUST_BE_SOONER, times, less_is_better=True) | {"curves": curves}
    row = report_row("final AP50", 1.0, [(_final(full), _final(peer)) for _, full, peer in runs])
    seconds = {name: [each[place]["process_seconds"] for each in runs] for place, name in enumerate(("quick", "full"))}
    yield row | {"must_reach": round(1 - MAX_SHORTFALL / row["theirs"], 3), "process_seconds": seconds}
    yield limit_row("share of a run spent waiting", [full["waiting"] for _, full, _ in runs], MAX_WAITING_SHARE)


def set_rows(sets: Mapping[str, Path], peer_python: Path, scratch: Path) -> Iterator[Row]:
    """Our defaults, as a whole process, against twice that time of the peer's training at the same input area."""
    for name, records in sets.items():
        ours = _train(records, scratch)
        budget = {
            "size": 32 * round(math.sqrt(math.prod(ours["size_wh"])) / 32),
            "seconds": 2 * ours["process_seconds"],
        }
        data = _peer_folder(records, "train", "val", scratch)
        theirs = run_worker(peer_python, "accuracy_ultralytics", scratch, seed=0, **data, **budget)
        yield report_row(f"AP50, {name}", 1.0, [(_final(ours), _final(theirs))]) | {"runs": [ours, theirs | budget]}
