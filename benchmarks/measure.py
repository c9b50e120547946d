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
WARMUP_BATCHES = 20
WARMUP_STEPS = 3


def images_per_cpu_second(batches: Iterator[Any], batch_size: int, count: int) -> float:
    """Counts the CPU time of all this process's threads, once the stream is warm."""
    for _ in range(WARMUP_BATCHES):
        next(batches)
    started = time.process_time()
    for _ in range(count):
        next(batches)
    return count * batch_size / (time.process_time() - started)


def images_per_second(steps: Iterator[Any], batch_size: int, seconds: float) -> float:
    """Over whole steps that take at least this long together, once the first few are done."""
    for _ in range(WARMUP_STEPS):
        next(steps)
    started, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < seconds:
        next(steps)
        count += 1
    return count * batch_size / elapsed


def run_worker(python: Path | str, module: str, scratch: Path, **arguments: Any) -> dict[str, Any]:
    """Calls `measure(**arguments)` of a module in a fresh interpreter, with the peers kept off the network."""
    environment = os.environ | {"YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": str(scratch), "YOLO_VERBOSE": "false"}
    command = [str(python), "-m", f"benchmarks.{module}", json.dumps(arguments, default=str)]
    output = subprocess.run(command, cwd=ROOT, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


def serve(measure: Callable[..., dict[str, Any]]) -> None:
    """The other end of `run_worker`."""
    print(json.dumps(measure(**json.loads(sys.argv[1]))))


def compare(
    name: str, must_reach: float, ours: Callable[[], dict[str, Any]], theirs: Callable[[], dict[str, Any]], repeats: int
) -> dict[str, Any]:
    return report_row(name, must_reach, [(ours(), theirs()) for _ in range(repeats)])


def report_row(name: str, must_reach: float, runs: Sequence[tuple[dict[str, Any], dict[str, Any]]]) -> dict[str, Any]:
    """Each pair is our run and the peer's. Both have a `rate`, where more is better, and the peer's also its `name`."""
    our_runs, their_runs = zip(*runs, strict=True)

    def rates(runs: Sequence[dict[str, Any]]) -> list[float]:
        return sorted(round(run["rate"], 1) for run in runs)

    our_rate, their_rate = statistics.median(rates(our_runs)), statistics.median(rates(their_runs))
    return {
        "name": name,
        "peer": their_runs[0]["name"],
        "ours": our_rate,
        "theirs": their_rate,
        "ratio": round(our_rate / their_rate, 2),
        "must_reach": must_reach,
        "our_repeats": rates(our_runs),
        "their_repeats": rates(their_runs),
    }
