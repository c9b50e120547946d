"""The usual conversion script: one process, ElementTree, a full Pillow decode and TFRecordWriter."""

import hashlib
import io
import time
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from PIL import Image

from benchmarks.measure import serve
from yolo.support.runtime import start_tensorflow


def measure(folder: str, output: str) -> dict[str, Any]:
    """The clock starts after TensorFlow's import, in this script's favour."""
    start_tensorflow()
    import tensorflow as tf

    started, labels = time.perf_counter(), dict[str, int]()
    xmls = sorted(Path(folder).glob("*.xml"))
    with tf.io.TFRecordWriter(output) as writer:
        for xml in xmls:
            data = xml.with_suffix(".jpg").read_bytes()
            image = Image.open(io.BytesIO(data))
            image.load()
            example = tf.train.Example()
            feature = example.features.feature
            texts = {"encoded": data, "format": b"jpeg", "key/sha256": hashlib.sha256(data).hexdigest().encode()}
            for key, text in (texts | dict.fromkeys(["filename", "source_id"], xml.stem.encode())).items():
                feature[f"image/{key}"].bytes_list.value.append(text)
            feature["image/width"].int64_list.value.append(image.width)
            feature["image/height"].int64_list.value.append(image.height)
            for item in ElementTree.parse(xml).findall("object"):
                name = item.findtext("name", "")
                for key, side in zip(("xmin", "ymin", "xmax", "ymax"), image.size * 2, strict=True):
                    value = float(item.findtext(f"bndbox/{key}", ""))
                    feature[f"image/object/bbox/{key}"].float_list.value.append(value / side)
                feature["image/object/class/text"].bytes_list.value.append(name.encode())
                feature["image/object/class/label"].int64_list.value.append(labels.setdefault(name, len(labels) + 1))
                feature["image/object/view"].bytes_list.value.append(item.findtext("pose", "").encode())
                for key in ("difficult", "truncated"):
                    feature[f"image/object/{key}"].int64_list.value.append(int(item.findtext(key, "0")))
            writer.write(example.SerializeToString())
    seconds = time.perf_counter() - started
    Path(output).unlink()
    return {"name": "ElementTree, Pillow and TFRecordWriter", "value": len(xmls) / seconds}


if __name__ == "__main__":
    serve(measure)
