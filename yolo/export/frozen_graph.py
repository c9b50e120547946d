"""model.pb: constants and stock ops only, with batch norm folded in and box decoding inside."""

import tensorflow as tf

from yolo.export.job import File, Job
from yolo.model.forward import predict
from yolo.model.frozen_ops import FrozenOps
from yolo.support.files import write_bytes


def add_graph(job: Job) -> dict[str, tf.Tensor]:
    """Builds the model in the default graph, and returns its outputs."""
    images = tf.compat.v1.placeholder(tf.float32, [None, *job.model.network.image], name="input")
    outputs = predict(job.model.network, job.folded, images, FrozenOps())
    # OpenCV drops an Identity, and its name with it.
    return {
        name: tf.identity(x, name) if name.startswith("head_") else tf.reshape(x, [-1, *x.shape[1:]], name)
        for name, x in outputs.items()
    }


def files(job: Job) -> list[File]:
    with tf.Graph().as_default() as graph:
        add_graph(job)
    data = graph.as_graph_def().SerializeToString(deterministic=True)
    tensors = job.input_tensor() | job.output_tensors()
    return [File("model.pb", lambda path, _: write_bytes(path, data), ("tensorflow", "opencv"), tensors)]
