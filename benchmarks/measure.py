"""Running a measurement in a process of its own, and comparing two in alternating repeats."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
WARMUP_BATCHES = 20
WARMUP_STEPS = 2
OFFLINE = {"YOLO_OFFLINE": "true", "YOLO_VERBOSE": "false", "NO_GCE_CHECK": "true", "TF_CPP_MIN_LOG_LEVEL": "3"}

Run = dict[str, Any]  # It has a `value`. A peer's also has its `name`.
Row = dict[str, Any]


def pipeline_rates(batches: Iterator[Any], batch_size: int, count: int, warmup: int = WARMUP_BATCHES) -> Run:
    """Images per second of all this process's threads' CPU time, and per second on the clock."""
    for _ in range(warmup):
        next(batches)
    cpu_start, start = time.process_time(), time.perf_counter()
    for _ in range(count):
        next(batches)
    images = count * batch_size
    return {"value": images / (time.process_time() - cpu_start), "per_second": images / (time.perf_counter() - start)}


def images_per_second(steps: Iterator[Any], batch_size: int, seconds: float) -> float:
    """Over whole steps that take at least this long together, once the first few are done."""
    for _ in range(WARMUP_STEPS):
        next(steps)
    started, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < seconds:
        next(steps)
        count += 1
    return count * batch_size / elapsed


def yolotf(verb: str, *flags: str) -> list[str]:
    return [sys.executable, "-m", "yolo", verb, *flags]


def seconds_of(command: Sequence[str], status: int = 0) -> float:
    """Of a whole process, which must end with this status."""
    started = time.perf_counter()
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if done.returncode != status:
        raise RuntimeError(f"{command} ended with status {done.returncode}:\n{done.stderr}")
    return time.perf_counter() - started


def run_worker(python: Path | str, module: str, scratch: Path, **arguments: Any) -> Run:
    """Calls `measure(**arguments)` of a module in a fresh interpreter, with the peers kept off the network."""
    environment = os.environ | OFFLINE | {"YOLO_CONFIG_DIR": str(scratch)}
    command = [str(python), "-m", f"benchmarks.{module}", json.dumps(arguments, default=str)]
    output = subprocess.run(command, cwd=ROOT, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


def serve(measure: Callable[..., Run]) -> None:
    """The other end of `run_worker`."""
    print(json.dumps(measure(**json.loads(sys.argv[1]))))


def report_row(name: str, must_reach: float, runs: Sequence[Sequence[Run]], less_is_better: bool = False) -> Row:
    """Each pair is our run and the peer's."""
    ours, theirs = (sorted(float(f"{run['value']:.4g}") for run in side) for side in zip(*runs, strict=True))
    medians = [statistics.median(ours), statistics.median(theirs)]
    dividend, divisor = reversed(medians) if less_is_better else medians
    return {
        "name": name,
        "peer": runs[0][1]["name"],
        "ours": medians[0],
        "theirs": medians[1],
        "ratio": round(dividend / max(divisor, 1e-9), 3),
        "must_reach": must_reach,
        "our_repeats": ours,
        "their_repeats": theirs,
    }


def limit_row(name: str, values: Sequence[float], limit: float) -> Row:
    """For a goal that has no peer: the values should stay under the limit."""
    runs = [({"value": value}, {"value": limit, "name": "the limit"}) for value in values]
    return report_row(name, 1.0, runs, less_is_better=True)
