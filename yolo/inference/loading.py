"""From a located model to a detector. A runtime is imported only here, after the files have been checked."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from yolo.config.settings import BlobSettings, DetectorSettings, EngineName
from yolo.inference.detector import Detector
from yolo.inference.engine import Engine
from yolo.runs.export_info import ModelInfo
from yolo.runs.foreign import ForeignModel
from yolo.runs.locate import DarknetModel, ExportedModel, Model
from yolo.support.errors import YoloError, one_line
from yolo.support.extras import has_extra, install_command, opencv_reads, require_extra
from yolo.support.runtime import has_nvidia_driver, start_tensorflow

logger = logging.getLogger(__name__)

_NO_BLOB = BlobSettings()


@contextmanager
def open_detector(model: Model, settings: DetectorSettings) -> Iterator[Detector]:
    """For a command: it says what runs the model, and at the end what each layer took."""
    detector = load_detector(model, settings.engine, settings.blob, settings.profile)
    could_be_faster = isinstance(model, DarknetModel) and not (has_extra("onnx") or has_nvidia_driver())
    advice = f". On a CPU, ONNX Runtime is faster: {install_command('onnx')}" if could_be_faster else ""
    logger.info(f"Engine: {detector.engine.name}{advice}")
    yield detector
    if settings.profile:
        logger.info(f"Time for one image:\n{detector.engine.describe_times()}")


def load_detector(
    model: Model, engine: EngineName = "auto", blob: BlobSettings = _NO_BLOB, profile: bool = False
) -> Detector:
    if blob != _NO_BLOB and isinstance(model, ExportedModel):
        raise YoloError(f"{model.path}: an export records its own preprocessing. Leave the --blob flags out.")
    if blob == _NO_BLOB and isinstance(model, ForeignModel):
        raise YoloError(
            f"{model.path}: a foreign model needs blobFromImage's settings. Give those that it was trained with: "
            "--blob.scale, --blob.mean, --blob.swap_rb and --blob.crop. If all are the default, give --blob.scale=1."
        )
    needs_opencv = profile or blob != _NO_BLOB
    if needs_opencv and engine not in ("auto", "opencv"):
        raise YoloError("--profile and the --blob flags work in OpenCV only. Leave them out, or --engine.")
    able = _able_engines(model)
    engine = "opencv" if needs_opencv else able[0] if engine == "auto" else engine
    if engine not in able:
        raise YoloError(f"{model.path}: {engine} cannot run this. It needs --engine={' or '.join(able)}.")
    if engine == "opencv":
        return _in_opencv(model, blob, profile)
    assert not isinstance(model, ForeignModel)
    if engine == "tensorflow":
        start_tensorflow()
    else:
        require_extra("onnx" if engine == "onnxruntime" else "tflite", model.path)
    opened = _open_network(model, engine) if isinstance(model, DarknetModel) else _open_export(model)
    return Detector(opened, model.info)


def _able_engines(model: Model) -> list[EngineName]:
    """The fastest that is installed comes first."""
    if isinstance(model, DarknetModel):
        prefers_onnx = has_extra("onnx")
        if prefers_onnx and has_nvidia_driver():
            from yolo.inference import onnx_engine

            prefers_onnx = onnx_engine.has_gpu()
        return ["onnxruntime", "tensorflow", "opencv"] if prefers_onnx else ["tensorflow", "onnxruntime", "opencv"]
    if isinstance(model, ForeignModel):
        return ["opencv"]
    has_nms = model.info.suppression is not None
    match model.path.suffix.lower():
        case ".onnx":
            return ["onnxruntime"] if has_nms else ["onnxruntime", "opencv"]
        case ".tflite":
            return ["litert"]
        case ".pb":
            return ["opencv"] if has_nms else ["tensorflow", "opencv"]
    return ["tensorflow"]


def _open_network(model: DarknetModel, engine: EngineName) -> Engine:
    if engine == "onnxruntime":
        from yolo.inference.onnx_engine import OnnxEngine

        return OnnxEngine.of_network(model.network, model.arrays)
    from yolo.inference.tensorflow_engines import NetworkEngine

    return NetworkEngine(model.network, model.arrays)


def _open_export(model: ExportedModel) -> Engine:
    path = model.path
    try:
        if path.suffix.lower() == ".onnx":
            from yolo.inference.onnx_engine import OnnxEngine

            return OnnxEngine.of_file(path.read_bytes())
        if path.suffix.lower() == ".tflite":
            from yolo.inference.litert_engine import LiteRtEngine

            return LiteRtEngine(path.read_bytes())
        from yolo.inference.tensorflow_engines import FrozenGraphEngine, SavedModelEngine

        return (SavedModelEngine if path.is_dir() else FrozenGraphEngine)(path, model.info.size_wh)
    except Exception as error:  # The runtimes' errors have no narrower base.
        reason = one_line(error)[:300]
        raise YoloError(f"{path}: this is damaged, or was not made by yolotf ({reason}). Freeze it again.") from None


def _in_opencv(model: Model, blob: BlobSettings, profile: bool) -> Detector:
    require_extra("opencv", model.path)
    if not opencv_reads(model.path.suffix):
        raise YoloError(f"{model.path}: OpenCV 5 has no reader for this. Install OpenCV 4: {install_command('opencv')}")
    from yolo.inference import opencv_engine

    info: ModelInfo = model.info.model_copy(update={"resize": "crop"} if blob.crop else {})
    if isinstance(model, ForeignModel):
        read = opencv_engine.foreign_reader(model)
    else:
        blob = opencv_engine.OUR_BLOB.model_copy(update=blob.model_dump(exclude_none=True))
        if isinstance(model, DarknetModel):
            read = opencv_engine.darknet_reader(model.network, model.arrays)
            info.suppression = opencv_engine.darknet_suppression(model.network)
        else:
            read = opencv_engine.export_reader(model.path)
    return Detector(opencv_engine.OpenCvEngine(model.path, read, blob, profile), info)
