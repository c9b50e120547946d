"""The COCO detectors that `--model` knows by name."""

from pathlib import Path
from typing import NamedTuple

from yolo.darknet.network import Network
from yolo.darknet.weights import Arrays
from yolo.importers.downloads import find_file
from yolo.support.errors import YoloError
from yolo.support.storage import Location

RELEASE = "https://github.com/Megvii-BaseDetection/YOLOX/releases/download/0.1.1rc0"
CHECKSUMS = {
    "yolox-nano": "c789161ed43c8269fcd4e67c67eeeb4e80c622da2eb296a20bc6007bd18a0b7d",
    "yolox-tiny": "427cc366d34e27ff7a03e2899b5e3671425c262ea2291f88bb942bc1cc70b0f7",
    "yolox-s": "c5c2d13e59ae883e6af3b45daea64af4833a4951c92d116ec270d9ddbe998063",
}
_COCO_NAMES = (
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,stop sign,parking meter,"
    "bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,backpack,umbrella,handbag,tie,suitcase,frisbee,"
    "skis,snowboard,sports ball,kite,baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,"
    "wine glass,cup,fork,knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,"
    "couch,potted plant,bed,dining table,toilet,tv,laptop,mouse,remote,keyboard,cell phone,microwave,oven,toaster,"
    "sink,refrigerator,book,clock,vase,scissors,teddy bear,hair drier,toothbrush"
)
COCO_NAMES = _COCO_NAMES.split(",")


class Pretrained(NamedTuple):
    network: Network
    arrays: Arrays
    names: list[str]
    path: Path


def is_pretrained(model: Location | None) -> bool:
    """A file or folder of the same name wins, as it does over a shipped cfg."""
    return bool(model and str(model) in CHECKSUMS and not model.exists())


def address_of(name: str) -> str:
    return f"{RELEASE}/{name.replace('-', '_')}.onnx"


def fetch_pretrained(name: str) -> Path:
    return find_file(address_of(name), CHECKSUMS[name])


def read_pretrained(name: str) -> Pretrained:
    from yolo.importers.yolox import import_yolox

    network, arrays = import_yolox(path := fetch_pretrained(name))
    if {head.classes for head in network.heads} != {len(COCO_NAMES)}:
        raise YoloError(
            f"{path}: this model does not have COCO's {len(COCO_NAMES)} classes. Replace it with {address_of(name)}."
        )
    return Pretrained(network, arrays, list(COCO_NAMES), path)
