"""Runs a .pb or a checkpoint with nothing but TensorFlow: MODEL INPUT.npy OUTPUT.npz."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

model, batch, output = sys.argv[1:]
with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    if model.endswith(".pb"):
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(Path(model).read_bytes()), name="")
    else:
        prefix = tf.train.latest_checkpoint(model)
        tf.compat.v1.train.import_meta_graph(f"{prefix}.meta").restore(session, prefix)
    np.savez(output, **session.run({"boxes": "boxes:0", "scores": "scores:0"}, {"input:0": np.load(batch)}))
assert "yolo" not in sys.modules
