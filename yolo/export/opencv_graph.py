"""model_opencv.pb: the frozen graph, ending in the DetectionOutput op that only OpenCV has."""

from pathlib import Path

import tensorflow as tf

from yolo.export.frozen_graph import add_graph
from yolo.export.job import File, Job
from yolo.runs.export_info import ModelInfo, Suppression
from yolo.support.files import write_bytes

OUTPUT = "detection_out"


def files(job: Job) -> list[File]:
    def write(path: Path, info: ModelInfo) -> None:
        assert info.suppression
        with tf.Graph().as_default() as graph:
            outputs = add_graph(job)
            _, slots, classes = outputs["scores"].shape
            boxes = tf.reshape(outputs["boxes"], [-1, slots * 4])
            scores = tf.reshape(outputs["scores"], [-1, slots * classes])
            # The op adds each box to a prior, so the priors are zero.
            priors = tf.reshape(outputs["boxes"] * 0.0, [-1, 1, slots * 4])
        proto = graph.as_graph_def()
        node = proto.node.add(name=OUTPUT, op="DetectionOutput", input=[x.op.name for x in (boxes, scores, priors)])
        node.attr["code_type"].s = b"CORNER"
        node.attr["share_location"].b = node.attr["variance_encoded_in_target"].b = True
        node.attr["num_classes"].i = node.attr["background_label_id"].i = classes  # So that none is the background.
        node.attr["keep_top_k"].i = info.suppression.max_detections
        node.attr["confidence_threshold"].f = info.suppression.score_threshold
        node.attr["nms_threshold"].f = info.suppression.iou_threshold
        write_bytes(path, proto.SerializeToString(deterministic=True))

    limits = {"max_per_class": None, "max_detections": job.settings.max_detections}
    layout = "image, class, score, then x1, y1, x2, y2 as fractions of the input; a score of 0 is padding"
    tensors = job.input_tensor(layout="NCHW") | {OUTPUT: {"shape": [1, 1, None, 7], "layout": layout}}
    return [
        File("model_opencv.pb", write, ("opencv",), tensors, Suppression.of(job.settings).model_copy(update=limits))
    ]
