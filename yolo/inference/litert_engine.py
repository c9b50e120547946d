"""LiteRT, on a TFLite file."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from yolo.inference.engine import Engine, Outputs, Runner, fractions
from yolo.support.runtime import native_logs_hidden


class LiteRtEngine(Engine):
    name = "LiteRT"
    has_fixed_batch = True  # A change of size would prepare the whole graph again.

    def __init__(self, model: bytes) -> None:
        super().__init__()
        self._model = model
        self.batch_size = int(Interpreter(model_content=model).get_input_details()[0]["shape"][0])

    def _open(self, threads: int) -> Runner:
        with native_logs_hidden():
            interpreter = Interpreter(model_content=self._model, num_threads=threads)
            interpreter.allocate_tensors()
        (images,), outputs = interpreter.get_input_details(), interpreter.get_output_details()

        def run(batch: np.ndarray) -> Outputs:
            interpreter.set_tensor(images["index"], fractions(batch))
            interpreter.invoke()
            return {output["name"]: interpreter.get_tensor(output["index"]) for output in outputs}

        return run
