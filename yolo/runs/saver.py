"""Checkpoints in the format of tf.compat.v1.train.Saver.

The EMA weights have the plain names (layer_3/kernel), and are what the .meta graph restores. Everything that
only training needs is under `training/`.
"""

import errno
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tensorflow as tf

from yolo.darknet.layer import Layer
from yolo.darknet.network import Network
from yolo.model.folding import Folded
from yolo.model.forward import predict
from yolo.model.tensorflow_ops import TensorFlowOps
from yolo.support.errors import YoloError
from yolo.support.storage import Location, os_errors

STEP_NAME = "global_step"


class DamagedCheckpointError(YoloError):
    pass


class _NamingOps(TensorFlowOps):
    def emit(self, layer: Layer, x: tf.Tensor) -> tf.Tensor:
        return tf.identity(x, "output")


def build_meta_graph(network: Network) -> bytes:
    """The .meta file, which is the same for every step. Zero initialisers keep the weights out of it."""
    v1 = tf.compat.v1
    with tf.Graph().as_default():
        variables = {
            name: v1.get_variable(name, shape, initializer=v1.zeros_initializer(), use_resource=True)
            for name, shape in network.array_shapes().items()
        }
        with tf.name_scope("fold_batch_norm"):
            folded = dict(Folded(network, variables).items())
        images = v1.placeholder(tf.float32, [None, *network.image], name="input")
        for name, output in predict(network, folded, images, _NamingOps()).items():
            tf.identity(output, name)
        saver = v1.train.Saver(variables | {STEP_NAME: v1.train.get_or_create_global_step()})
        return saver.export_meta_graph(clear_devices=True).SerializeToString()


def write_checkpoint(prefix: Location, arrays: Mapping[str, np.ndarray]) -> None:
    """Writes the data, and then the index."""
    names = sorted(arrays)
    with os_errors(prefix), tf.device("CPU:0"):
        tensors = [tf.constant(arrays[name]) for name in names]
        tf.raw_ops.SaveV2(prefix=bytes(prefix), tensor_names=names, shape_and_slices=[""] * len(names), tensors=tensors)


@contextmanager
def without_wildcards(folder: Location) -> Iterator[Location]:
    """The folder under a name that TensorFlow will not take for a pattern when it reads variables there."""
    if not (isinstance(folder, Path) and set("*?[").intersection(str(folder))):
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        (link := Path(scratch, "link")).symlink_to(folder.resolve())
        yield link


def read_checkpoint(prefix: Location, names: Iterable[str] | None = None) -> dict[str, np.ndarray]:
    """The arrays with these names, or all. Each is compared with its checksum."""
    with without_wildcards(prefix.parent) as folder:
        try:
            reader = tf.compat.v1.train.NewCheckpointReader(bytes(folder / prefix.name))
            return {name: np.asarray(reader.get_tensor(name)) for name in names or reader.get_variable_to_shape_map()}
        except (tf.errors.UnavailableError, tf.errors.PermissionDeniedError) as error:
            raise OSError(errno.EIO, error.message, str(prefix)) from None
        except tf.errors.OpError, IndexError, ValueError:
            raise DamagedCheckpointError(f"{prefix}: this checkpoint is damaged. Choose another step.") from None
