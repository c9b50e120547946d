"""Checkpoints in the format of tf.compat.v1.train.Saver.

The averaged weights have the plain names (layer_3/kernel), and are what the .meta graph restores. Everything that
only training needs is under `training/`.
"""

import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf

from yolo.darknet.network import Network
from yolo.errors import YoloError
from yolo.files import write_bytes
from yolo.model.forward import fold_batch_norm
from yolo.model.graph import add_named_graph

STEP_NAME = "global_step"


def build_meta_graph(network: Network) -> bytes:
    """The .meta file, which is the same for every step. Zero initialisers keep the weights out of it."""
    v1 = tf.compat.v1
    with tf.Graph().as_default():
        variables = {
            name: v1.get_variable(name, shape, initializer=v1.zeros_initializer(), use_resource=True)
            for name, shape in network.array_shapes().items()
        }
        with tf.name_scope("fold_batch_norm"):
            folded = dict(fold_batch_norm(network, variables))
        add_named_graph(network, folded)
        saver = v1.train.Saver(variables | {STEP_NAME: v1.train.get_or_create_global_step()})
        return saver.export_meta_graph(clear_devices=True).SerializeToString()


def write_checkpoint(prefix: Path, arrays: Mapping[str, np.ndarray], meta_graph: bytes) -> None:
    write_bytes(prefix.with_name(f"{prefix.name}.meta"), meta_graph)
    names = sorted(arrays)
    try:
        with tf.device("CPU:0"):
            tensors = [tf.constant(arrays[name]) for name in names]
            tf.raw_ops.SaveV2(
                prefix=bytes(prefix), tensor_names=names, shape_and_slices=[""] * len(names), tensors=tensors
            )
    except tf.errors.OpError:
        raise YoloError(f"{prefix}: the checkpoint could not be written. Free some space, then run again.") from None


def read_checkpoint(prefix: Path, names: Iterable[str]) -> dict[str, np.ndarray]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = prefix.parent
        if set("*?[").intersection(str(folder)):  # TensorFlow would take the path for a pattern.
            folder = Path(scratch, "backup")
            folder.symlink_to(prefix.parent.resolve())
        try:
            reader = tf.compat.v1.train.NewCheckpointReader(os.fspath(folder / prefix.name))
            return {name: reader.get_tensor(name) for name in names}
        except (tf.errors.OpError, IndexError, ValueError):
            raise YoloError(f"{prefix}: this checkpoint is damaged. Remove its files to use an earlier one.") from None
