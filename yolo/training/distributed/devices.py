"""The devices that a run trains on, and how they divide a batch."""

import logging
import math
import os
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

import tensorflow as tf

from yolo.config.settings import TrainSettings
from yolo.support.errors import YoloError
from yolo.support.runtime import cpu_count, has_nvidia_driver
from yolo.training.distributed import hosts
from yolo.training.distributed.cluster import Cluster
from yolo.training.planning.plan import Plan

logger = logging.getLogger(__name__)

MIN_NORM_IMAGES = 4  # Batch norm on fewer is too noisy to learn well.


@dataclass(frozen=True)
class Devices:
    strategy: tf.distribute.Strategy
    cluster: Cluster
    names: list[str]  # Of this host's.
    on_gpu: bool
    xla: bool
    dtype: tf.DType
    sync_batch_norm: bool
    lanes: int  # How many parts of a batch one CPU runs side by side.

    @property
    def count(self) -> int:
        return len(self.names) * self.cluster.size

    def own_slices(self, items: int) -> list[range]:
        """The items that fall to each of this host's devices."""
        first = self.cluster.rank * len(self.names)
        return divide(items, self.count)[first : first + len(self.names)]

    def __str__(self) -> str:
        words = [
            f"{self.count} {'GPU' if self.on_gpu else 'CPU'}"
            + (f" on {self.cluster.size} hosts" if self.cluster.size > 1 else ""),
            self.dtype.name + (" with loss scaling" if self.dtype == tf.float16 else ""),
            ("XLA" if self.xla else ""),
            ("synchronised batch norm" if self.sync_batch_norm else ""),
        ]
        return ", ".join(filter(None, words))


def divide(items: int, shares: int) -> list[range]:
    """Successive ranges, as even as they can be."""
    return [range(*ends) for ends in pairwise(items * number // shares for number in range(shares + 1))]


def open_devices(plan: Plan, cluster: Cluster) -> Devices:
    """Call it before any TensorFlow op."""
    settings = plan.settings
    gpus = _choose_gpus(settings)
    names = [f"GPU:{number}" for number in range(len(gpus))] or _logical_cpus(settings.cpu_devices or 1, cluster)
    count = len(names) * cluster.size
    if count > plan.batch_size:
        raise YoloError(
            f"{count} devices cannot share a batch of {plan.batch_size}. "
            f"Use fewer, or --batch_size={8 * count} in a new --run_dir."
        )
    sync_batch_norm = count > 1 and _syncs_batch_norm(plan, count)
    lanes = _open_lanes(plan) if count == 1 and not (gpus or settings.xla) else 1
    if cluster.size > 1:
        strategy = hosts.join(cluster)
    elif count > 1:
        strategy = tf.distribute.MirroredStrategy(names, None if gpus else tf.distribute.ReductionToOneDevice())
    else:
        strategy = tf.distribute.OneDeviceStrategy(names[0])
    xla = bool(gpus) and not sync_batch_norm if settings.xla is None else settings.xla
    precision = _best_precision(gpus) if settings.precision == "auto" else settings.precision
    return Devices(strategy, cluster, names, bool(gpus), xla, tf.as_dtype(precision), sync_batch_norm, lanes)


def _open_lanes(plan: Plan) -> int:
    """Cores work faster on images of their own than on one op together. Only batch statistics tie images together."""
    if not plan.settings.freeze_batch_norm or plan.settings.subdivisions:
        return 1
    most = min(cpu_count(), plan.batch_size // 2)  # See uses_onednn.
    lanes = max((count for count in range(1, most + 1) if plan.batch_size % count == 0), default=1)
    if lanes == cpu_count() and "TF_NUM_INTRAOP_THREADS" not in os.environ:
        with suppress(RuntimeError):  # A process that has already run an op keeps its threads.
            tf.config.threading.set_intra_op_parallelism_threads(1)
    return lanes


def _choose_gpus(settings: TrainSettings) -> list[tf.config.PhysicalDevice]:
    present = tf.config.list_physical_devices("GPU")
    numbers = [] if settings.cpu_devices else sorted(set(settings.gpus or range(len(present))))
    if max(numbers, default=0) >= len(present) and (settings.gpus or settings.gpu_memory_fraction):
        raise YoloError(
            f"TensorFlow sees {len(present)} GPUs, so --gpus and --gpu_memory_fraction cannot be met. They count "
            "from 0. Leave these flags out, or set TF_CPP_MIN_LOG_LEVEL=0 to see why a GPU is not found."
        )
    if not (present or settings.cpu_devices or "CUDA_VISIBLE_DEVICES" in os.environ) and has_nvidia_driver():
        logger.warning(
            "there is an NVIDIA driver, but TensorFlow finds no GPU, so the run is on the CPU. Install its libraries "
            'with: pip install "tensorflow[and-cuda]". TF_CPP_MIN_LOG_LEVEL=0 shows what is missing.'
        )
    chosen = [present[number] for number in numbers]
    tf.config.set_visible_devices(chosen, "GPU")
    if settings.gpu_memory_fraction:
        # Only a session's options take a fraction. The allocators that it sets up last as long as the process.
        v1 = tf.compat.v1
        options = v1.GPUOptions(
            per_process_gpu_memory_fraction=settings.gpu_memory_fraction,
            visible_device_list=",".join(map(str, numbers)),
        )
        v1.Session(graph=tf.Graph(), config=v1.ConfigProto(gpu_options=options)).close()
    return chosen


def _logical_cpus(count: int, cluster: Cluster) -> list[str]:
    if count > 1:
        if cluster.size > 1:
            raise YoloError("with TF_CONFIG, a host without GPUs is one device. Leave --cpu_devices out, or make it 1.")
        logical = [tf.config.LogicalDeviceConfiguration()] * count
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], logical)
    return [f"CPU:{number}" for number in range(count)]


def _best_precision(gpus: list[tf.config.PhysicalDevice]) -> str:
    """Tensor cores came with compute capability 7, and learnt bfloat16 with 8."""
    details = map(tf.config.experimental.get_device_details, gpus)
    major = min((each.get("compute_capability", (0,))[0] for each in details), default=0)
    return "bfloat16" if major >= 8 else "float16" if major == 7 else "float32"


def _syncs_batch_norm(plan: Plan, devices: int) -> bool:
    settings, largest_share = plan.settings, math.ceil(plan.batch_size / devices)
    is_in_parts = plan.parts(largest_share) > 1
    if settings.sync_batch_norm and is_in_parts and plan.batch_size % devices:
        raise YoloError(
            f"--sync_batch_norm with --subdivisions needs a batch that {devices} devices share evenly, which "
            f"{plan.batch_size} is not. Change --batch_size or the devices."
        )
    if settings.sync_batch_norm is None:
        is_needed = plan.batch_size // devices < MIN_NORM_IMAGES and not settings.freeze_batch_norm
        return is_needed and not (is_in_parts or settings.xla)
    return settings.sync_batch_norm
