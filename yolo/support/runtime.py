"""Starting TensorFlow: quietly, and with its fast CPU kernels on."""

import os
import platform
import shutil
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import psutil

_ONEDNN = "TF_ENABLE_ONEDNN_OPTS"
STDERR_LOCK = threading.RLock()  # Held while descriptor 2 leads nowhere.


def cpu_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def available_memory() -> int:
    """Free bytes. In a container the system's figure is the host's, so its own limit counts too."""
    limits = [Path("/sys/fs/cgroup", name) for name in ("memory.max", "memory/memory.limit_in_bytes")]
    words = [path.read_text().strip() for path in limits if path.is_file()]
    return min([psutil.virtual_memory().available, *(int(word) for word in words if word.isdecimal())])


def has_nvidia_driver() -> bool:
    return bool(shutil.which("nvidia-smi"))


def import_onnxruntime() -> Any:
    """With its telemetry off, unless the user's own variable says otherwise. It reads that as it loads."""
    is_off = os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1") == "1"
    import onnxruntime

    if is_off:
        onnxruntime.disable_telemetry_events()  # For a program that has imported it already.
    return onnxruntime


def uses_onednn() -> bool:
    """oneDNN is faster on batches, but with AVX2 a hundred times slower on a batch of one (TensorFlow 2.22)."""
    return os.environ.get(_ONEDNN) == "1"


def start_tensorflow(onednn: bool = True) -> None:
    """Call before importing a module that imports TensorFlow."""
    with tensorflow_prepared(onednn):
        import tensorflow  # noqa: F401


@contextmanager
def tensorflow_prepared(onednn: bool = True) -> Iterator[None]:
    """If the block imports TensorFlow, it starts as we want it. Variables set by the user win."""
    if "tensorflow" in sys.modules:
        yield
        return
    wanted = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "TF_CPP_MIN_LOG_LEVEL": "3"}
    if platform.machine().lower() in ("x86_64", "amd64"):
        # TensorFlow leaves oneDNN off on AVX2 processors, where it is also the faster choice.
        wanted[_ONEDNN] = str(int(onednn))
    added = {name: value for name, value in wanted.items() if name not in os.environ}
    os.environ.update(added)
    is_quiet = os.environ["TF_CPP_MIN_LOG_LEVEL"] == "3"
    with native_logs_hidden() if is_quiet else nullcontext():
        yield
    if "tensorflow" not in sys.modules:
        for name in added:
            del os.environ[name]
    elif is_quiet:
        sys.modules["tensorflow"].get_logger().setLevel("ERROR")


class _LateTensorFlow:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        start_tensorflow()
        return getattr(sys.modules["tensorflow"], name)


late_tensorflow: Any = _LateTensorFlow()  # For a module that must load at once: it imports on first use.


@contextmanager
def native_logs_hidden() -> Iterator[None]:
    """Some libraries write notices straight to descriptor 2, whatever their log level."""
    with STDERR_LOCK, Path(os.devnull).open("wb") as null:
        sys.stderr.flush()
        stderr = os.dup(2)
        try:
            os.dup2(null.fileno(), 2)
            yield
        finally:
            sys.stderr.flush()
            os.dup2(stderr, 2)
            os.close(stderr)
