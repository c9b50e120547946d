"""Passing small values between the hosts of a run. Every host must make the same calls in the same order."""

import logging
import pickle
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import tensorflow as tf

from yolo.support.errors import YoloError
from yolo.training.distributed.cluster import Cluster

logger = logging.getLogger(__name__)

_GROUP_KEY = 1 << 20  # Clear of those that tf.distribute hands out.


def join(cluster: Cluster) -> tf.distribute.Strategy:
    logger.info(f"Host {cluster.rank} of {cluster.size}: waiting until all of {', '.join(cluster.addresses)} are up.")
    is_main = threading.current_thread() is threading.main_thread()
    # Python could not act on Ctrl-C during the wait.
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL) if is_main else None
    try:
        return tf.distribute.MultiWorkerMirroredStrategy()
    except tf.errors.OpError as error:
        raise YoloError(
            f"TF_CONFIG: the hosts could not connect ({error.message.partition(chr(10))[0][:200]}). "
            f"Check that {cluster.addresses[cluster.rank]} is this host and a free port, and that all have started."
        ) from None
    finally:
        if is_main:
            signal.signal(signal.SIGINT, handler)


@contextmanager
def naming_lost_hosts(cluster: Cluster) -> Iterator[None]:
    try:
        yield
    except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError) as error:
        if cluster.size == 1:
            reason = error.message.strip().rpartition("\n")[2][:200]
            raise YoloError(f"the storage cannot be reached ({reason}). The same command resumes.") from None
        raise YoloError(
            "another host has stopped or cannot be reached; its own log says why. "
            "Run the same command on every host again to resume from the last checkpoint."
        ) from None


def gather[T](cluster: Cluster, value: T) -> list[T]:
    """Every host's value, by rank."""
    if cluster.size == 1:
        return [value]
    data = pickle.dumps((cluster.rank, value))
    words = _gather_words(cluster, np.array([len(data) // 8], np.int64)).max()
    padded = np.frombuffer(data.ljust(8 << int(words).bit_length(), b"\0"), np.int64)
    by_rank = dict(pickle.loads(row.tobytes()) for row in _gather_words(cluster, padded))
    return [by_rank[rank] for rank in range(cluster.size)]


def anyone(cluster: Cluster, is_so: bool) -> bool:
    return bool(_gather_words(cluster, np.array([is_so], np.int64)).any()) if cluster.size > 1 else is_so


def _gather_words(cluster: Cluster, words: np.ndarray) -> np.ndarray:
    """[hosts, n] from int64 [n]. TensorFlow remembers every instance key, so n is a power of two and has its own."""
    with tf.device("CPU:0"):
        return tf.raw_ops.CollectiveGatherV2(
            input=words[None],
            group_size=cluster.size,
            group_key=_GROUP_KEY,
            instance_key=_GROUP_KEY + len(words).bit_length(),
            ordering_token=[],
        ).numpy()
