"""What every runtime looks like to the detector."""

import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from yolo.support.runtime import cpu_count

Outputs = dict[str, np.ndarray]
Runner = Callable[[np.ndarray], Outputs]

MAX_COPIES = 4  # Of a model that cannot be shared between threads.


class Engine(ABC):
    """Gives `boxes` and `scores`, or `detections` and `batch_index` if the model does its own NMS.

    On a CPU, whole images side by side are faster than one image on several threads. So a stream is run by
    `workers` threads, each with a runner that has its fraction of the cores, and a lone batch by a runner with all.
    """

    name: str
    batch_size = 1  # The best for a stream.
    has_fixed_batch = False

    def __init__(self, workers: int = MAX_COPIES) -> None:
        self.workers = min(workers, cpu_count())
        self._idle: dict[int, list[Runner]] = defaultdict(list)  # By their number of threads.
        self._lock = threading.Lock()

    @abstractmethod
    def _open(self, threads: int) -> Runner:
        """A function from a batch to the model's outputs, which one thread calls at a time."""

    def describe_times(self) -> str:
        """A table of each layer's time, from an engine that was asked to measure it."""
        raise NotImplementedError

    def __call__(self, batch: np.ndarray, in_stream: bool = False) -> Outputs:
        """For RGB [N, H, W, 3]: uint8, or float32 in 0..1."""
        threads = cpu_count() // self.workers if in_stream else cpu_count()
        with self._lock:
            run = self._idle[threads].pop() if self._idle[threads] else self._open(threads)
        size = self.batch_size if self.has_fixed_batch else len(batch)
        parts = [run_part(run, batch, first, size) for first in range(0, len(batch), size)]
        self._idle[threads].append(run)
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]} if parts[1:] else parts[0]


def run_part(run: Runner, batch: np.ndarray, first: int, size: int) -> Outputs:
    """The outputs for up to `size` images from `first` on, run as a batch of exactly that size."""
    part = batch[first : first + size]
    outputs = as_rows(run(part if len(part) == size else np.resize(part, (size, *part.shape[1:]))))
    if "detections" not in outputs:
        return {name: output[: len(part)] for name, output in outputs.items()}
    is_real = outputs["batch_index"] < len(part)
    return {"detections": outputs["detections"][is_real], "batch_index": outputs["batch_index"][is_real] + first}


def as_rows(outputs: Outputs) -> Outputs:
    """Takes the padding off padded outputs."""
    if "counts" not in outputs:
        return outputs
    is_used = np.arange(outputs["detections"].shape[1]) < outputs["counts"][:, None]
    return {"detections": outputs["detections"][is_used], "batch_index": np.nonzero(is_used)[0]}


def fractions(batch: np.ndarray) -> np.ndarray:
    """Contiguous float32 in 0..1."""
    if batch.dtype == np.uint8:
        return np.divide(np.ascontiguousarray(batch), 255, dtype=np.float32)
    return np.ascontiguousarray(batch, np.float32)
