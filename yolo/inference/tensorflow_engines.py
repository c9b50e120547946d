"""The engines that TensorFlow runs: a network, a frozen graph and a SavedModel."""

import io
from abc import abstractmethod

import numpy as np
import tensorflow as tf
from PIL import Image

from yolo.darknet.network import Network
from yolo.darknet.weights import Arrays
from yolo.inference.engine import Engine, Outputs, Runner, fractions, run_part
from yolo.model.folding import Folded
from yolo.model.forward import predict
from yolo.model.tensorflow_ops import TENSORFLOW
from yolo.runs.saver import without_wildcards
from yolo.support.runtime import uses_onednn
from yolo.support.storage import Location

BATCH_PIXELS = 1 << 20


class _TensorFlowEngine(Engine):
    name = "TensorFlow"

    def __init__(self, size_wh: tuple[int, int]) -> None:
        super().__init__(workers=1)
        self.batch_size = max(2, BATCH_PIXELS // (size_wh[0] * size_wh[1]))

    def __call__(self, batch: np.ndarray, in_stream: bool = False) -> Outputs:
        if len(batch) == 1 and uses_onednn() and not tf.config.get_visible_devices("GPU"):
            return run_part(self._run, batch, 0, 2)  # There, a lone image is far slower than two.
        return super().__call__(batch)

    def _open(self, threads: int) -> Runner:
        return self._run

    @abstractmethod
    def _run(self, batch: np.ndarray) -> Outputs: ...


class NetworkEngine(_TensorFlowEngine):
    """A Darknet network. Its weights can be replaced without tracing it again."""

    def __init__(self, network: Network, arrays: Arrays, device: str | None = None) -> None:
        super().__init__(network.size_wh)
        self._network, self._device = network, device
        with tf.device(device):
            self._folded = folded = {name: tf.Variable(array) for name, array in Folded(network, arrays).items()}
        signature = [tf.TensorSpec([None, *network.image])]
        self._predict = tf.function(lambda x: predict(network, folded, x, TENSORFLOW), signature, autograph=False)

    def load(self, arrays: Arrays) -> None:
        for name, array in Folded(self._network, arrays).items():
            self._folded[name].assign(array)

    def _run(self, batch: np.ndarray) -> Outputs:
        with tf.device(self._device):
            return {name: tensor.numpy() for name, tensor in self._predict(fractions(batch)).items()}


class FrozenGraphEngine(_TensorFlowEngine):
    """A model.pb, run as TensorFlow's C++ API would run it."""

    def __init__(self, path: Location, size_wh: tuple[int, int]) -> None:
        super().__init__(size_wh)
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="")
        heads = [op.name for op in graph.get_operations() if op.name.startswith("head_")]
        self._input = graph.get_tensor_by_name("input:0")
        self._outputs = {name: graph.get_tensor_by_name(f"{name}:0") for name in ["boxes", "scores", *heads]}
        self._session = tf.compat.v1.Session(graph=graph)

    def _run(self, batch: np.ndarray) -> Outputs:
        return self._session.run(self._outputs, {self._input: fractions(batch)})


class SavedModelEngine(_TensorFlowEngine):
    """Its images go in encoded, as they would through TF Serving."""

    def __init__(self, path: Location, size_wh: tuple[int, int]) -> None:
        super().__init__(size_wh)
        with without_wildcards(path) as folder:
            self._model = tf.saved_model.load(str(folder))
        self._serve = self._model.signatures["serving_default"]

    def _run(self, batch: np.ndarray) -> Outputs:
        files = [io.BytesIO() for _ in batch]
        for pixels, file in zip(batch, files, strict=True):
            Image.fromarray(pixels).save(file, "BMP")
        outputs = self._serve(input=tf.constant([file.getvalue() for file in files]))
        return {name: tensor.numpy() for name, tensor in outputs.items()}
