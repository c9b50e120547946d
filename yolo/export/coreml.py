"""model.mlpackage, for iOS. Only a Mac can run Core ML, so its numbers are not checked."""

import json
from pathlib import Path

import tensorflow as tf

from yolo.export.job import File, Job
from yolo.model.forward import forward
from yolo.model.frozen_ops import FrozenOps
from yolo.model.heads import decode_heads
from yolo.runs.export_info import EMBEDDED_KEY, ModelInfo
from yolo.support.runtime import native_logs_hidden


def files(job: Job) -> list[File]:
    network, precision = job.model.network, "float16" if job.settings.precision == "float16" else "float32"
    outputs = job.output_tensors(1)

    def predict(images: tf.Tensor) -> list[tf.Tensor]:
        ops = FrozenOps()
        return list(decode_heads(network, forward(network, job.folded, images, ops), ops).values())

    def write(path: Path, info: ModelInfo) -> None:
        traced = tf.function(predict, autograph=False).get_concrete_function(
            tf.TensorSpec([1, *network.image], name="input")
        )
        with native_logs_hidden():
            import coremltools as ct

            halved = ct.transform.FP16ComputePrecision(lambda op: not op.name.startswith("decode"))
            model = ct.convert(
                [traced],
                source="tensorflow",
                inputs=[ct.ImageType("input", [1, *network.image], scale=1 / 255)],
                minimum_deployment_target=ct.target.iOS15,
                compute_precision=halved if precision == "float16" else ct.precision.FLOAT32,
                skip_model_load=True,
            )
            spec = model.get_spec()
            for output, name in zip(traced.outputs, outputs, strict=True):
                ct.utils.rename_feature(spec, output.op.name, name)
            model = ct.models.MLModel(spec, weights_dir=model.weights_dir, skip_model_load=True)
            names = json.dumps(info.classes, ensure_ascii=False)
            model.user_defined_metadata.update({"names": names, EMBEDDED_KEY: info.model_dump_json()})
            model.save(str(path))

    tensors = {"input": {"shape": [1, *network.image], "layout": "an RGB image"}} | outputs
    return [File(job.variants(".mlpackage", precision)[0][0], write, (), tensors, precision=precision)]
