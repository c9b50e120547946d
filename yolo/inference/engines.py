"""What runs a model: one engine for each kind of file."""

from abc import ABC, abstractmethod

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from yolo.darknet.network import Network
from yolo.darknet.weights import Arrays
from yolo.errors import YoloError
from yolo.model.forward import fold_batch_norm
from yolo.model.graph import predict
from yolo.runtime import uses_onednn
from yolo.storage import Location


class Engine(ABC):
    def __call__(self, batch: np.ndarray) -> dict[str, np.ndarray]:
        """The outputs of `yolo.model.graph.predict` for float32 RGB [N, H, W, 3] in 0..1."""
        if len(batch) == 1 and uses_onednn() and not tf.config.get_visible_devices("GPU"):
            # There, a lone picture is far slower than two.
            return {name: output[:1] for name, output in self._run(batch.repeat(2, axis=0)).items()}
        return self._run(batch)

    @abstractmethod
    def _run(self, batch: np.ndarray) -> dict[str, np.ndarray]: ...


class NetworkEngine(Engine):
    """A Darknet network. Its weights can be replaced without tracing it again."""

    def __init__(self, network: Network, arrays: Arrays, device: str | None = None) -> None:
        self._network, self._device = network, device
        with tf.device(device):
            self._folded = folded = {name: tf.Variable(array) for name, array in fold_batch_norm(network, arrays)}
        signature = [tf.TensorSpec([None, *network.image])]
        self._predict = tf.function(lambda images: predict(network, folded, images), signature, autograph=False)

    def load(self, arrays: Arrays) -> None:
        for name, array in fold_batch_norm(self._network, arrays):
            self._folded[name].assign(array)

    def _run(self, batch: np.ndarray) -> dict[str, np.ndarray]:
        with tf.device(self._device):
            return {name: tensor.numpy() for name, tensor in self._predict(batch).items()}


class FrozenGraphEngine(Engine):
    """A model.pb, run as TensorFlow's C++ API would run it."""

    def __init__(self, path: Location) -> None:
        try:
            with tf.Graph().as_default() as graph:
                tf.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="")
            heads = [op.name for op in graph.get_operations() if op.name.startswith("head_")]
            self._input = graph.get_tensor_by_name("input:0")
            self._outputs = {name: graph.get_tensor_by_name(f"{name}:0") for name in ["boxes", "scores", *heads]}
        except (DecodeError, KeyError, ValueError, tf.errors.OpError):
            raise YoloError(f"{path}: this is damaged, or was not made by yolotf. Freeze the model again.") from None
        self._session = tf.compat.v1.Session(graph=graph)

    def _run(self, batch: np.ndarray) -> dict[str, np.ndarray]:
        return self._session.run(self._outputs, {self._input: batch})
