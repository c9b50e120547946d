"""From a located model to a detector. TensorFlow starts here, after the files have been checked."""

from typing import TYPE_CHECKING

from yolo.runs.locate import DarknetModel, FrozenModel
from yolo.runtime import start_tensorflow

if TYPE_CHECKING:
    from yolo.inference.detector import Detector


def load_detector(model: DarknetModel | FrozenModel) -> "Detector":
    start_tensorflow()
    from yolo.inference.detector import Detector
    from yolo.inference.engines import FrozenGraphEngine, NetworkEngine

    if isinstance(model, FrozenModel):
        info = model.info
        return Detector(
            FrozenGraphEngine(model.path), model.names, (info.width, info.height), info.resize == "letterbox"
        )
    network = model.network
    return Detector(NetworkEngine(network, model.arrays), model.names, network.size_wh, network.letterbox)
