"""ONNX Runtime, on an exported file or straight on a Darknet network."""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Self

import numpy as np

from yolo.darknet.network import Network
from yolo.darknet.weights import Arrays
from yolo.inference.engine import Engine, Outputs, Runner, fractions
from yolo.model.folding import Folded
from yolo.model.onnx_ops import OnnxOps, build_onnx
from yolo.model.onnx_winograd import WinogradOnnxOps
from yolo.support.runtime import cpu_count, import_onnxruntime

onnxruntime = import_onnxruntime()

_GPU = "CUDAExecutionProvider"
_TYPES = {"tensor(float16)": np.float16, "tensor(double)": np.float64}


def has_gpu() -> bool:
    return _GPU in onnxruntime.get_available_providers()


class Session:
    """Takes a model's one input, and gives all its outputs by name. Threads may share it."""

    def __init__(self, model: bytes | Path, threads: int = 0) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        # Idle threads would otherwise spin on while the caller decodes the next image.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        providers = ([(_GPU, {"use_tf32": 0})] if has_gpu() else []) + ["CPUExecutionProvider"]
        self._session = onnxruntime.InferenceSession(model, options, providers)
        (self.input,) = self._session.get_inputs()
        self._outputs = [output.name for output in self._session.get_outputs()]

    def __call__(self, batch: np.ndarray) -> Outputs:
        feed = {self.input.name: batch.astype(_TYPES.get(self.input.type, np.float32), copy=False)}
        return dict(zip(self._outputs, self._session.run(None, feed), strict=True))


class OnnxEngine(Engine):
    name = "ONNX Runtime"

    def __init__(self, open_session: Callable[[int], Session]) -> None:
        super().__init__(workers=cpu_count())
        self._session = functools.cache(open_session)

    @classmethod
    def of_file(cls, model: bytes) -> Self:
        engine = cls(functools.partial(Session, model))
        if isinstance(size := engine._session(1).input.shape[0], int):
            engine.batch_size, engine.has_fixed_batch = size, True
        return engine

    @classmethod
    def of_network(cls, network: Network, arrays: Arrays) -> Self:
        def open_session(threads: int) -> Session:
            spelling, batch_size = (WinogradOnnxOps, 1) if threads == 1 and not has_gpu() else (OnnxOps, None)
            # From a file, the weights are mapped. From memory, they would be copied twice more.
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
                with Path(scratch, "weights").open("wb") as weights:
                    folded = Folded(network, arrays)
                    model = build_onnx(network, folded, batch_size=batch_size, outside=weights, spelling=spelling)
                (path := Path(scratch, "model.onnx")).write_bytes(model.SerializeToString())
                return Session(path, threads)

        engine = cls(open_session)
        engine.has_fixed_batch = not has_gpu()
        return engine

    def _open(self, threads: int) -> Runner:
        session = self._session(threads)
        return lambda batch: session(fractions(batch.transpose(0, 3, 1, 2)))
