"""Model Garden's YOLO pipeline, as its scaled_yolo experiment builds it. This runs in an environment of its own."""

from importlib.metadata import version
from pathlib import Path

from benchmarks.measure import Run, pipeline_rates, serve


def _write_records(images: Path, records: Path) -> None:
    import numpy as np
    import tensorflow as tf
    from official.vision.data import tfrecord_lib

    with tf.io.TFRecordWriter(str(records)) as writer:
        for path in images.iterdir():
            encoded, text = path.read_bytes(), (images.with_name("labels") / f"{path.stem}.txt").read_text()
            labels, x, y, width, height = np.array(text.split(), float).reshape(-1, 5).T
            sides = tf.io.extract_jpeg_shape(encoded).numpy()[:2].tolist()
            features = tfrecord_lib.image_info_to_feature_dict(*sides, path.name, path.stem, encoded, "jpg")
            edges = {"xmin": x - width / 2, "xmax": x + width / 2, "ymin": y - height / 2, "ymax": y + height / 2}
            lists = {f"bbox/{name}": edge for name, edge in edges.items()} | {"class/label": labels.astype(int) + 1}
            features |= {f"image/object/{key}": tfrecord_lib.convert_to_feature(v.tolist()) for key, v in lists.items()}
            writer.write(tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString())


def measure(images: str, size: int, batch_size: int, batches: int) -> Run:
    from official.projects.yolo.configs.yolo import scaled_yolo
    from official.projects.yolo.tasks.yolo import YoloTask

    _write_records(Path(images), records := Path(images).with_name("garden.tfrecord"))
    config = scaled_yolo().task
    config.model.input_size = [size, size, 3]
    data = config.train_data
    data.override({"input_path": str(records), "global_batch_size": batch_size, "shuffle_buffer_size": 64})
    data.parser.mosaic.mixup_frequency = 0.0  # Ours has none.
    rates = pipeline_rates(iter(YoloTask(config).build_inputs(data)), batch_size, batches, warmup=2)
    return rates | {"name": f"Model Garden {version('tf-models-official')}"}


if __name__ == "__main__":
    serve(measure)
