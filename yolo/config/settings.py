"""Every setting of every command, declared once. Flags, validation and help are derived from these classes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from yolo.config.augment import AugmentSettings
from yolo.config.registry import TYPE_KEY, Slot, Spec
from yolo.config.resolving import takes
from yolo.config.values import (
    AnyPath,
    Channels,
    Commas,
    Duration,
    Encoding,
    Folders,
    Fraction,
    LocalPath,
    Patterns,
    Plugins,
    Seed,
    Settings,
    Share,
    Size,
    Weights,
)

COCO_MODEL = "yolox-nano"
SCRATCH_NETWORK = "yolotf-nano.cfg"
BACKBONE_NETWORK = "yolotf-mobilenet.cfg"
MODERN_COMPONENTS = {"optimizer": "Muon", "schedule": "RiseAndFall", "loss": "TaskAlignedLoss"}
DEFAULT_OPSET = 17
SCORE_THRESHOLD, IOU_THRESHOLD = 0.25, 0.45
SCORING_THRESHOLD = 0.001  # Average precision counts far fainter detections than are worth showing.
MAX_BOXES = 100_000  # For one image, in a file with NMS.
SHORT_NAMES = {"lr": "learning_rate"}

Format = Literal["pb", "darknet", "onnx", "tflite", "saved_model", "opencv", "coreml"]
EngineName = Literal["auto", "onnxruntime", "tensorflow", "litert", "opencv"]


class RecordsSettings(Settings):
    """Check a folder of images with VOC XML, COCO JSON or Darknet text labels, and compile it into TFRecords."""

    data_dir: Folders = None
    """The folder with the labels, images and any split lists, or its data.yaml. Repeat it to join several."""
    output_dir: LocalPath | None = None
    """Where the records go. Default: tfrecords/NAME, after the data folder."""
    labels: LocalPath | None = None
    """The classes to keep, in order: one per line, or a .pbtxt or data.yaml. Default: all."""
    annotations_dir: LocalPath | None = None
    """The labels' folder, or one COCO file, when it is not inside --data_dir."""
    images_dir: LocalPath | None = None
    """The image folder, when it is not inside --data_dir."""
    format: Literal["voc", "coco", "text"] | None = None
    """Which labels to read: voc, coco or text. Default: for each image, the first of those that it has."""
    unlabelled: Literal["skip", "background"] = "skip"
    """What becomes of an image that has no labels."""
    confirm_join: bool = False
    """Join sets that label different classes, although what one leaves unlabelled is trained as background."""
    max_side: Annotated[int, Field(ge=32)] | None = None
    """Store larger images with their longer side at this many pixels. Default: as they are."""
    xml_encoding: Encoding | None = None
    """The encoding of XML that does not declare its own, such as gbk or cp1251. Default: UTF-8."""
    exif_frame: Literal["upright", "stored"] = "upright"
    """How a photo with an EXIF turn was shown for labelling, where its labels cannot tell."""
    zero_based: bool = False
    """The XML holds 0-based box edges, not VOC's 1-based inclusive pixels."""
    size_mismatch: Literal["skip", "rescale", "trust_pixels"] = "skip"
    """When <size> is not the image's: skip it, rescale its boxes, or keep them as written."""
    val_share: Annotated[float, Field(ge=0, lt=1)] = 0.2
    """The fraction held out for validation when the data brings no split, or only train."""
    seed: Seed = 0
    """The seed of that split."""
    workers: PositiveInt | None = None
    """Worker processes. Default: one per core."""

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if not (self.data_dir or (self.annotations_dir and self.images_dir)):
            raise ValueError("give --data_dir, or both --annotations_dir and --images_dir")
        if len(self.data_dir or ()) > 1 and (self.annotations_dir or self.images_dir):
            raise ValueError("--annotations_dir and --images_dir go with one --data_dir, not with several")
        return self


class TrainSettings(Settings):
    """Train a detector. Whatever is not given follows from the data. The same command again resumes."""

    RIVALS: ClassVar = ("epochs", "steps", "time")

    data: AnyPath
    """Records: from make_tfrecords, the Object Detection API, Roboflow or TFDS's voc. It may be on gs://."""
    run_dir: AnyPath
    """Where checkpoints, weights, metrics and the report go. It may be on gs://."""
    model: LocalPath | None = None
    """yolox-nano (the default), yolox-tiny or yolox-s; a .cfg (a path or a shipped name); or a run or export folder."""
    weights: Weights | None = None
    """To start from: .weights for the cfg or its backbone, or a timm MobileNetV4 (hf://NAME or .safetensors)."""
    weights_labels: LocalPath | None = None
    """The class names of --weights. Classes that are still there keep their head rows. Default: those beside it."""
    restore: AnyPath | None = None
    """Begin where a checkpoint of another run stands, such as runs/old/backup/model.ckpt-500."""
    restore_variables: Patterns = None
    """Take only these weights from --restore, and begin at step 0. For instance: layer_*,-layer_20/*."""
    freeze_layers: NonNegativeInt | None = None
    """Leave this many leading layers as they are. Default: for the yolox-* models, those at strides 2 and 4."""
    freeze_batch_norm: bool | None = None
    """Normalise by the starting statistics, as inference does, and not by each batch's. Default: for yolox-*."""
    train_split: str | None = None
    """The split to train on. Default: train, or else trainval."""
    val_split: str | None = None
    """The split to score on, or none. Default: val, unless it is trained on."""
    epochs: PositiveInt | None = None
    """The length of the run, in passes over the data."""
    steps: PositiveInt | None = None
    """The length of the run, in batches. Of --epochs, --steps and --time, the last one given counts."""
    time: Duration | None = None
    """The length of the run by the clock, such as 90s, 10m or 2h. The steps and the input size are fitted to it."""
    batch_size: Annotated[int, Field(ge=1, le=4096)] | None = None
    """Images per step, over all devices."""
    subdivisions: PositiveInt | None = None
    """Run each batch in this many parts, to save memory. Batch norm sees one part at a time."""
    image_size: Size | None = None
    """The input, as WxH. Default: from the data for the yolox-* and yolotf-* networks, otherwise the cfg's."""
    letterbox: bool | None = None
    """Keep each image's shape and pad it, rather than stretch it. Default: off, unless a cfg says letter_box=1."""
    anchors: Literal["auto", "fit", "keep"] = "auto"
    """auto fits them to the data for the yolotf-* networks, and when the cfg's miss over 2% of the boxes."""
    recipe: Literal["modern", "darknet"] = "modern"
    """modern ignores the cfg's training keys. darknet follows them, except where a flag is given."""
    optimizer: Annotated[Spec | None, *takes(Slot("optimizer"))] = None
    """Muon, AdamW, SGD, RMSProp or your own. Options follow a dot: --optimizer.momentum. Default: the recipe's."""
    schedule: Annotated[tuple[Spec, ...] | None, *takes(Slot("schedule", is_list=True))] = None
    """Schedules, whose fractions of the peak learning rate are multiplied together. Default: the recipe's."""
    loss: Annotated[Spec | None, *takes(Slot("loss"))] = None
    """TaskAlignedLoss, ModernLoss, DarknetLoss or your own. Default: the recipe's."""
    plugins: Plugins = None
    """Your own .py files or modules, which register components. YAML and a run's flagfile cannot name them."""
    learning_rate: Annotated[float, Field(gt=0)] | None = None
    """The peak learning rate; --lr for short. Default: to suit the optimiser and the length of the run."""
    weight_decay: Annotated[float, Field(ge=0)] = 0.05
    """Each step shrinks the kernels by this times the learning rate."""
    augment: AugmentSettings = Field(default_factory=AugmentSettings)
    preview: Annotated[int, Field(ge=1, le=1000)] | None = None
    """Do not train: save this many augmented batches as images, in the run folder's preview/."""
    seed: Seed = 0
    """The seed of the initial weights, the order and the augmentation."""
    save_every_steps: PositiveInt | None = None
    """Steps between checkpoints. Default: at each validation. There is also one every ten minutes."""
    validate_every_steps: PositiveInt | None = None
    """Steps between validations. Default: about ten in a run."""
    keep: NonNegativeInt = 20
    """How many of the latest checkpoints to keep, beside the best. 0 keeps all."""
    keep_every_hours: Annotated[float, Field(gt=0)] | None = None
    """Also keep for good one checkpoint in each stretch of this many hours of training."""
    meta_once: bool = False
    """Write the graph once, as model.ckpt.meta, and not beside every checkpoint."""
    save_variables: Patterns = None
    """With each checkpoint, also write subset.ckpt-STEP with only these variables. For instance: layer_*."""
    patience: PositiveInt | None = None
    """Stop early after this many validations with no better mAP50-95. Default: never."""
    profile: bool = False
    """Trace ten steps, print where their time goes, and train on."""
    cache: bool | None = None
    """Keep decoded images in memory. Default: for two epochs or more, if they fit in a quarter of what is free."""
    xla: bool | None = None
    """Compile the forward and backward pass. Default: on a GPU only."""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """Of the hidden layers' arithmetic. auto takes the 16-bit type that a GPU is built for, and float32 on a CPU."""
    sync_batch_norm: bool | None = None
    """Normalise over all devices' images together. Default: when a device has under four."""
    gpus: Annotated[tuple[NonNegativeInt, ...] | None, Commas] = None
    """The GPUs to use, such as 0,2. Default: all."""
    gpu_memory_fraction: Annotated[float, Field(gt=0, le=1)] | None = None
    """Take at most this fraction of each GPU's memory. Default: what the run needs."""
    cpu_devices: Annotated[int, Field(ge=1, le=64)] | None = None
    """Train on this many logical CPUs. Default: all GPUs, or else the CPU."""

    @classmethod
    def completed(cls, written: dict[str, Any]) -> dict[str, Any]:
        """Options that name no component belong to the recipe's own. Only a cfg can say which that is in Darknet's."""
        own = {"loss": "DarknetLoss"} if written.get("recipe") == "darknet" else MODERN_COMPONENTS
        return {
            key: {TYPE_KEY: own[key], **value}
            if key in own and isinstance(value, Mapping) and TYPE_KEY not in value
            else value
            for key, value in written.items()
        }

    @model_validator(mode="after")
    def _flags_fit_together(self) -> Self:
        if len(lengths := [f"--{name}" for name in self.RIVALS if getattr(self, name)]) > 1:
            raise ValueError(f"{' and '.join(lengths)} both set the run's length. Leave one out")
        if self.time and self.restore and not self.restore_variables:
            raise ValueError("--restore goes on to a given step. Use --steps, or add --restore_variables=layer_*")
        if self.restore_variables and not self.restore:
            raise ValueError("--restore_variables picks from the checkpoint of --restore. Give that too")
        if self.cpu_devices and (self.gpus or self.gpu_memory_fraction):
            raise ValueError("--cpu_devices trains on no GPU. Leave it out, or the flags for GPUs")
        if self.freeze_batch_norm and self.sync_batch_norm:
            raise ValueError("--freeze_batch_norm leaves nothing to synchronise. Leave it or --sync_batch_norm out")
        if self.xla and self.sync_batch_norm:
            raise ValueError("XLA cannot compile synchronised batch norm. Leave --xla or --sync_batch_norm out")
        if self.weights_labels and not self.weights:
            raise ValueError("--weights_labels names the classes of --weights. Give that too")
        return self


class WeightsSettings(Settings):
    """Make weights for a cfg from the leading layers that it shares with another. The rest start afresh."""

    from_model: LocalPath
    """The .cfg of --from_weights (a path or a shipped name), a yolox-* model, or a run or export folder."""
    from_weights: Weights | None = None
    """The weights to take over. Default: those of the folder."""
    model: LocalPath
    """The .cfg or the yolox-* network to make weights for."""
    output: LocalPath
    """The .weights file to write."""
    seed: Seed = 0
    """The seed of the fresh layers."""


class SummarySettings(Settings):
    """Print a network's layers, with their shapes, parameters and FLOPs."""

    model: AnyPath
    """A .cfg (a path or a shipped name), yolox-nano, yolox-tiny or yolox-s, or a run or export folder."""
    image_size: Size | None = None
    """The input, as WxH. Default: the cfg's."""


class ModelSettings(Settings):
    ONCE: ClassVar = ("model", "source", "data")

    model: AnyPath
    """A run folder, a checkpoint, a .cfg, an export, yolox-nano, yolox-tiny, yolox-s, or a .prototxt or .pbtxt."""
    weights: LocalPath | None = None
    """The .weights, .caffemodel or .pb that goes with --model. Default: the one of the same name beside it."""
    labels: LocalPath | None = None
    """Class names, one per line, in the model's order. Default: those stored with the model, or else numbers."""
    checkpoint: str | int = "best"
    """Which model of a run folder: best, last or a step."""
    image_size: Size | None = None
    """The input, as WxH. Default: the model's own."""


class SuppressionSettings(Settings):
    score_threshold: Share = SCORE_THRESHOLD
    """The lowest score that a file with NMS reports."""
    iou_threshold: Share = IOU_THRESHOLD
    """In a file with NMS, a box that overlaps a better one of its class by more than this is dropped."""
    max_per_class: Annotated[int, Field(ge=1, le=MAX_BOXES)] = 300
    """The most boxes of one class that a file with NMS reports for an image. freeze raises it for crowded data."""
    padded: bool = False
    """Give NMS outputs a fixed shape, for TensorRT and NPUs: --max_detections rows an image, and their count."""
    max_detections: Annotated[int, Field(ge=1, le=MAX_BOXES)] = 300
    """The most boxes for an image in a padded file, and in model_opencv.pb. freeze raises it for crowded data."""


class FreezeSettings(SuppressionSettings, ModelSettings):
    """Export a model, then reload each file in its own runtime and compare it with the model."""

    formats: Annotated[tuple[Format, ...] | None, Commas] = None
    """Of pb, darknet, onnx, tflite, saved_model, opencv and coreml. Default: pb,darknet, or what --precision suits."""
    output_dir: LocalPath | None = None
    """Where the files go. Default: export/ in a local run folder, or else here."""
    precision: Literal["float32", "float16", "int8"] = "float32"
    """float16 is for onnx, tflite and coreml, and int8 for tflite. Other formats stay float32."""
    nms: bool = True
    """For onnx and tflite, also write a file with NMS inside."""
    batch_size: Annotated[int, Field(ge=1, le=256)] | None = None
    """Fix the batch of the onnx and tflite files. Default: any, but 1 for tflite with NMS."""
    opset: Annotated[int, Field(ge=11, le=21)] = DEFAULT_OPSET
    """Of the onnx files."""
    data: AnyPath | None = None
    """Records to calibrate int8 on, and to check and score files on. Default for int8 and --image_size: the run's."""
    split: str | None = None
    """The split that int8 and --image_size are scored on. Default: val, or else test."""
    max_ap50_drop: Share = 0.05
    """An int8 export fails if any class loses more AP50 than this."""


class AddNmsSettings(SuppressionSettings):
    """Add per-class NMS to a YOLOv5, YOLOv8 or YOLO11 ONNX file, and check the result."""

    input: LocalPath
    """The ONNX file. Its output is [B, 4+C, A] as in YOLOv8 and YOLO11, or [B, A, 5+C] as in YOLOv5."""
    output: LocalPath
    """The ONNX file to write."""
    layout: Literal["auto", "yolov8", "yolov5"] = "auto"
    """Of that output. auto goes by the class names in the file, the output's values and its shape."""


class BlobSettings(Settings):
    scale: Fraction = None
    """For a foreign model in OpenCV: blobFromImage's scalefactor, such as 1/255. Default: 1, or 1/255 for Darknet."""
    mean: Channels = None
    """Its mean: one number or three, in the order in which the model takes the channels. Default: 0."""
    swap_rb: bool | None = None
    """Its swapRB: whether the model takes RGB, not BGR. Default: only for Darknet."""
    crop: bool | None = None
    """Its crop: fill the input and cut off the rest, in place of stretching. Default: no."""


class DetectorSettings(ModelSettings):
    engine: EngineName = "auto"
    """What runs the model. auto takes the fastest that is installed and can read it."""
    blob: BlobSettings = Field(default_factory=BlobSettings)
    profile: bool = False
    """Run the model in OpenCV, and print the time that each layer takes."""


class DetectSettings(DetectorSettings):
    """Find objects in an image, a folder or a video, and write drawn copies and detections.json."""

    source: LocalPath
    """An image, a folder of images, or a video."""
    output_dir: LocalPath = Path("results")
    """Where the results go."""
    score_threshold: Share = SCORE_THRESHOLD
    """The lowest score to report."""
    iou_threshold: Share | None = None
    """Of two boxes of a class that overlap by more, the weaker goes. Default: 0.45, or that of a file's own NMS."""
    draw: bool = True
    """Write a drawn copy of each image, or of the video."""


class EvaluateSettings(DetectorSettings):
    """Score a model on a split of a records folder."""

    data: AnyPath | None = None
    """Records: from make_tfrecords, the Object Detection API, Roboflow or TFDS's voc. Default: those of the run."""
    split: str | None = None
    """The split to score on. Default: the one that the run validated on, or val, or else test."""
    output: LocalPath | None = None
    """A JSON file for the figures."""
    score_threshold: Share = SCORING_THRESHOLD
    """The lowest score that counts as a detection."""
    iou_threshold: Share | None = None
    """Of two boxes of a class that overlap by more, the weaker goes. Default: 0.45, or that of a file's own NMS."""


class DemoSettings(Settings):
    """Draw a small labelled set, then convert, train, freeze, evaluate and detect. Nothing is downloaded."""

    output_dir: LocalPath = Path("demo")
    """Where everything goes."""


class ConfigureSettings(Settings):
    """Learn about settings and components, write a file of them, or check one.

    list                 the components, by category
    help NAME            a component's or a command's options, with a template and flags
    analyze FILE         every fault in a YAML file, a flagfile or a cfg, and what differs from the defaults
    generate NAME...     a commented YAML template for these components, or for a command
    reference            all settings, as Markdown
    stub                 the Python API's signatures, for editors
    """

    category: str | None = None
    """For list: only this one."""
    minimal: bool = False
    """For generate: only what is required."""
    command: str = "train"
    """For analyze: the command that the file is for."""
    plugins: Plugins = None
    """Your own .py files or modules, which register components."""


COMMANDS: dict[str, type[Settings]] = {
    "make_tfrecords": RecordsSettings,
    "train": TrainSettings,
    "freeze": FreezeSettings,
    "detect": DetectSettings,
    "evaluate": EvaluateSettings,
    "add_nms": AddNmsSettings,
    "make_weights": WeightsSettings,
    "summary": SummarySettings,
    "demo": DemoSettings,
}
