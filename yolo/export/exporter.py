"""Writing an export folder. No file is left there until it has been reloaded and compared with the model."""

import importlib
import logging
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from yolo.config.settings import MAX_BOXES, Format, FreezeSettings
from yolo.datasets.listing import walk_files
from yolo.datasets.records import Records, Split
from yolo.export import samples
from yolo.export.comparison import probe_images
from yolo.export.folder import model_digest, plan_handover
from yolo.export.job import Job
from yolo.export.verification import ExportVerifier, naming_layers
from yolo.runs.export_info import INFO_FILE, ExportInfo
from yolo.runs.folder import run_of
from yolo.runs.locate import DarknetModel, locate_from_settings
from yolo.support.errors import YoloError
from yolo.support.extras import Extra, install_command, opencv_reads, require_extra
from yolo.support.files import write_json
from yolo.support.runtime import start_tensorflow
from yolo.support.tables import table

logger = logging.getLogger(__name__)

MAX_FLOATS = 500_000_000  # Protocol buffers and flatbuffers end at 2 GB.
REAL_PROBES = 4


class _Writer(NamedTuple):
    module: str  # In this package, with a function `files(job)`.
    names: str  # Of its files. A bare suffix stands for the variants of `Job.variants`.
    extra: Extra | None = None
    precisions: tuple[str, ...] = ()  # Beside float32.


WRITERS: dict[Format, _Writer] = {
    "pb": _Writer("frozen_graph", "model.pb"),
    "darknet": _Writer("darknet_files", "model.cfg model.weights model.names"),
    "onnx": _Writer("onnx_files", ".onnx", "onnx", ("float16",)),
    "tflite": _Writer("tflite", ".tflite", "tflite", ("float16", "int8")),
    "saved_model": _Writer("saved_model", "saved_model"),
    "opencv": _Writer("opencv_graph", "model_opencv.pb", "opencv"),
    "coreml": _Writer("coreml", ".mlpackage", "coreml", ("float16",)),
}
DEFAULT_FORMATS: dict[str, tuple[Format, ...]] = {
    "float32": ("pb", "darknet"),
    "float16": ("onnx", "tflite"),
    "int8": ("tflite",),
}


def export_model(settings: FreezeSettings) -> Path:
    """Writes the export folder and returns its path."""
    formats, model = _choose_formats(settings), locate_from_settings(settings)
    if not isinstance(model, DarknetModel):
        raise YoloError(f"{model.path}: this is already frozen. Give the run folder, or the cfg and weights.")
    if model.network.floats > MAX_FLOATS and formats != ["darknet"]:
        raise YoloError(f"{model.path}: only Darknet's files can hold over 2 GB of weights. Use --formats=darknet.")
    home = model.run.path if model.run and isinstance(model.run.path, Path) else Path()
    folder = settings.output_dir or home / "export"
    if model.path.resolve().parent == folder.resolve():
        raise YoloError(f"{folder}: the model's own weights are in this folder. Choose another --output_dir.")
    info, records = _describe(model), samples.open_samples(settings)
    job = Job(model, _with_limits(settings, model, records))
    handover = plan_handover(folder, _file_names(job, formats), info.model_sha256)
    train = records.split(records.train_name) if records else None
    val = samples.scored_split(model, records, settings.split) if records and settings.precision == "int8" else None
    info.resized = samples.score_resized(model, settings, records) if settings.image_size else None

    with handover.ledger.staging(INFO_FILE, handover.leaving, handover.keep_in) as scratch:
        written = _write_and_check(job, formats, scratch, train, val)
        info.files = handover.staying | written
        write_json(scratch / INFO_FILE, info.model_dump(exclude={"resized"} if info.resized is None else None))

    replaced = ", in place of an earlier model" if handover.replaces_a_model else ""
    logger.info(f"Wrote to {folder}{replaced}:\n{_tabulate(folder, written)}")
    if handover.keep_in:
        logger.info(f"The earlier model had other formats, so its files are kept, in {handover.keep_in}.")
    if "coreml" in formats:
        logger.info("Core ML runs only on a Mac, so its numbers have not been checked. Compare them there.")
    return folder


def _file_names(job: Job, formats: list[Format]) -> list[str]:
    names = []
    for writer in map(WRITERS.__getitem__, formats):
        precision = job.settings.precision if job.settings.precision in writer.precisions else "float32"
        variants = [
            name for name, nms in job.variants(writer.names, precision) if not (nms and writer.extra == "coreml")
        ]
        names += variants if writer.names.startswith(".") else writer.names.split()
    return names


def _with_limits(settings: FreezeSettings, model: DarknetModel, records: Records | None) -> FreezeSettings:
    """Raises the limits on a file's boxes that the user has not set, to twice what the most crowded image has."""
    run = run_of(model.path)
    crowds = [most] if run and (most := run.info().most_boxes) else []
    if records := records or (None if crowds else samples.records_at_hand(model)):
        crowds.append(samples.most_boxes(records.split(records.train_name)))
    wanted = zip(("max_per_class", "max_detections"), np.max([(0, 0), *crowds], axis=0).tolist(), strict=True)
    limits = {name: min(2 * most, MAX_BOXES) for name, most in wanted if name not in settings.model_fields_set}
    if raised := {name: limit for name, limit in limits.items() if limit > getattr(settings, name)}:
        flags = " ".join(f"--{name}={limit}" for name, limit in raised.items())
        logger.info(f"The training images are crowded, so files with NMS get {flags}.")
    return settings.model_copy(update=raised)


def _choose_formats(settings: FreezeSettings) -> list[Format]:
    precision = settings.precision
    formats = list(dict.fromkeys(settings.formats or DEFAULT_FORMATS[precision]))
    able = [name for name, writer in WRITERS.items() if precision in ("float32", *writer.precisions)]
    if set(able).isdisjoint(formats):
        raise YoloError(f"--precision={precision} is for {' and '.join(able)}. Add one to --formats, or leave it out.")
    for name in formats:
        if extra := WRITERS[name].extra:
            require_extra(extra, f"--formats={name}")
    if "opencv" in formats and not opencv_reads(".pb"):
        raise YoloError(f"--formats=opencv: OpenCV 5 cannot read it. Use onnx, or: {install_command('opencv')}")
    return formats


def _describe(model: DarknetModel) -> ExportInfo:
    network, (width, height) = model.network, model.network.size_wh
    preprocessing: dict[str, Any] = {
        "channels": "RGB",
        "range": [0, 1],
        "interpolation": "bilinear, half-pixel centres",
    }
    if network.letterbox:
        preprocessing["before_blobFromImage"] = "fit the image inside the input, centred on grey 128"
    blob = {"scalefactor": 1 / 255, "size": [width, height], "mean": [0, 0, 0], "swapRB": True, "crop": False}
    return ExportInfo(
        **model.info.model_dump(include=set(ExportInfo.model_fields)),
        preprocessing=preprocessing | {"blobFromImage": blob},
        model_sha256=model_digest(model),
        files={},
    )


def _write_and_check(
    job: Job, formats: list[Format], folder: Path, train: Split | None, val: Split | None
) -> dict[str, dict[str, Any]]:
    model, probes = job.model, probe_images(job.model.network.size_wh)
    if train:
        real = samples.input_pixels(list(samples.spread(train, REAL_PROBES).values()), train, model.info)
        # Noise lies outside the ranges that int8 is calibrated for.
        probes = real if val else np.concatenate([real, probes])
    if train and val:
        job.calibration = samples.input_pixels(samples.calibration_records(train, model.names), train, model.info)
        logger.info(f"Calibrating on {len(job.calibration):,} images of {train.name}.")
    start_tensorflow()
    import tensorflow as tf

    tf.config.experimental.enable_tensor_float_32_execution(False)  # On a GPU, it would round the reference.
    verifier, written = ExportVerifier(model, probes), {}
    for name in formats:
        with naming_layers(model, f"the {name} export"):
            for file in importlib.import_module(f"yolo.export.{WRITERS[name].module}").files(job):
                written[file.name] = facts = verifier.write(file, folder)
                if contents := _contents(folder / file.name):
                    facts["contents"] = contents
                written |= {companion: {} for companion in file.companions}
                if val and file.precision == "int8" and not file.suppression:
                    reduced = verifier.reload(folder / file.name, model.info, file.engines[0])
                    facts["ap50"] = samples.compare_scores(verifier.reference, reduced, val, job.settings.max_ap50_drop)
    return written


def _contents(path: Path) -> list[str]:
    """The files in an export that is a folder."""
    return sorted(file.relative_to(path).as_posix() for file in walk_files(path))


def _tabulate(folder: Path, written: dict[str, dict[str, Any]]) -> str:
    def row(name: str, facts: dict[str, Any]) -> list[str]:
        size = sum((folder / name / inner).stat().st_size for inner in facts.get("contents", [""]))
        checked = facts.get("checked_in")
        return [name, f"{size:,}", f"{facts['max_difference']:.1e}" if checked else "", ", ".join(checked or ())]

    return table([["", "bytes", "difference", "when reloaded in"], *(row(*item) for item in written.items())])
