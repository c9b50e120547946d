# Made by `yolotf configure stub`. Change the settings in yolo/config/settings.py, and run it again.
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal

from yolo.api.results import ClassScores as ClassScores
from yolo.api.results import Export as Export
from yolo.api.results import Records as Records
from yolo.api.results import Run as Run
from yolo.api.results import Scores as Scores
from yolo.api.results import SplitCounts as SplitCounts
from yolo.training.callbacks.base import Callback as Callback
from yolo.training.callbacks.base import CheckpointEvent as CheckpointEvent
from yolo.training.callbacks.base import EndEvent as EndEvent
from yolo.training.callbacks.base import Metrics as Metrics
from yolo.training.callbacks.base import StartEvent as StartEvent
from yolo.training.callbacks.base import StepEvent as StepEvent
from yolo.training.callbacks.base import ValidationEvent as ValidationEvent

__all__ = [
    "Callback",
    "CheckpointEvent",
    "ClassScores",
    "EndEvent",
    "Export",
    "Metrics",
    "Records",
    "Run",
    "Scores",
    "SplitCounts",
    "StartEvent",
    "StepEvent",
    "ValidationEvent",
    "evaluate",
    "freeze",
    "make_tfrecords",
    "train",
]

def evaluate(
    *,
    model: str | PathLike[str] | None = None,
    weights: str | PathLike[str] | None = None,
    labels: str | PathLike[str] | None = None,
    checkpoint: str | int | None = "best",
    image_size: int | tuple[int, int] | str | None = None,
    engine: Literal["auto", "onnxruntime", "tensorflow", "litert", "opencv"] | None = "auto",
    blob: Mapping[str, Any] | None = None,
    profile: bool | None = False,
    data: str | PathLike[str] | None = None,
    split: str | None = None,
    output: str | PathLike[str] | None = None,
    score_threshold: float | None = 0.001,
    iou_threshold: float | None = None,
    config: str | PathLike[str] | None = None,
    flagfile: str | PathLike[str] | None = None,
) -> Scores:
    """Scores a model on a split of records.

    Args:
        model: A run folder, a checkpoint, a .cfg, an export, yolox-nano, yolox-tiny, yolox-s, or a .prototxt or .pbtxt.
        weights: The .weights, .caffemodel or .pb that goes with model=. Default: the one of the same name beside it.
        labels: Class names, one per line, in the model's order. Default: those stored with the model, or else numbers.
        checkpoint: Which model of a run folder: best, last or a step.
        image_size: The input, as WxH. Default: the model's own.
        engine: What runs the model. auto takes the fastest that is installed and can read it.
        blob: A dict with any of: scale, mean, swap_rb, crop.
        profile: Run the model in OpenCV, and print the time that each layer takes.
        data: Records: from make_tfrecords, the Object Detection API, Roboflow or TFDS's voc. Default: those of the run.
        split: The split to score on. Default: the one that the run validated on, or val, or else test.
        output: A JSON file for the figures.
        score_threshold: The lowest score that counts as a detection.
        iou_threshold: Of two boxes of a class that overlap by more, the weaker goes. Default: 0.45, or that of a file's
            own NMS.
        config: A YAML file of settings.
        flagfile: A file of flags. Keyword arguments win over both.
    """

def freeze(
    *,
    model: str | PathLike[str] | None = None,
    weights: str | PathLike[str] | None = None,
    labels: str | PathLike[str] | None = None,
    checkpoint: str | int | None = "best",
    image_size: int | tuple[int, int] | str | None = None,
    score_threshold: float | None = 0.25,
    iou_threshold: float | None = 0.45,
    max_per_class: int | None = 300,
    padded: bool | None = False,
    max_detections: int | None = 300,
    formats: Sequence[Literal["pb", "darknet", "onnx", "tflite", "saved_model", "opencv", "coreml"]]
    | Literal["pb", "darknet", "onnx", "tflite", "saved_model", "opencv", "coreml"]
    | None = None,
    output_dir: str | PathLike[str] | None = None,
    precision: Literal["float32", "float16", "int8"] | None = "float32",
    nms: bool | None = True,
    batch_size: int | None = None,
    opset: int | None = 17,
    data: str | PathLike[str] | None = None,
    split: str | None = None,
    max_ap50_drop: float | None = 0.05,
    config: str | PathLike[str] | None = None,
    flagfile: str | PathLike[str] | None = None,
) -> Export:
    """Exports a model. Each file is reloaded in its own runtime, and compared with the model.

    Args:
        model: A run folder, a checkpoint, a .cfg, an export, yolox-nano, yolox-tiny, yolox-s, or a .prototxt or .pbtxt.
        weights: The .weights, .caffemodel or .pb that goes with model=. Default: the one of the same name beside it.
        labels: Class names, one per line, in the model's order. Default: those stored with the model, or else numbers.
        checkpoint: Which model of a run folder: best, last or a step.
        image_size: The input, as WxH. Default: the model's own.
        score_threshold: The lowest score that a file with NMS reports.
        iou_threshold: In a file with NMS, a box that overlaps a better one of its class by more than this is dropped.
        max_per_class: The most boxes of one class that a file with NMS reports for an image. freeze raises it for
            crowded data.
        padded: Give NMS outputs a fixed shape, for TensorRT and NPUs: max_detections= rows an image, and their count.
        max_detections: The most boxes for an image in a padded file, and in model_opencv.pb. freeze raises it for
            crowded data.
        formats: Of pb, darknet, onnx, tflite, saved_model, opencv and coreml. Default: pb,darknet, or what precision=
            suits.
        output_dir: Where the files go. Default: export/ in a local run folder, or else here.
        precision: float16 is for onnx, tflite and coreml, and int8 for tflite. Other formats stay float32.
        nms: For onnx and tflite, also write a file with NMS inside.
        batch_size: Fix the batch of the onnx and tflite files. Default: any, but 1 for tflite with NMS.
        opset: Of the onnx files.
        data: Records to calibrate int8 on, and to check and score files on. Default for int8 and image_size=: the
            run's.
        split: The split that int8 and image_size= are scored on. Default: val, or else test.
        max_ap50_drop: An int8 export fails if any class loses more AP50 than this.
        config: A YAML file of settings.
        flagfile: A file of flags. Keyword arguments win over both.
    """

def make_tfrecords(
    *,
    data_dir: Sequence[str | PathLike[str]] | str | PathLike[str] | None = None,
    output_dir: str | PathLike[str] | None = None,
    labels: str | PathLike[str] | None = None,
    annotations_dir: str | PathLike[str] | None = None,
    images_dir: str | PathLike[str] | None = None,
    format: Literal["voc", "coco", "text"] | None = None,
    unlabelled: Literal["skip", "background"] | None = "skip",
    confirm_join: bool | None = False,
    max_side: int | None = None,
    xml_encoding: str | None = None,
    exif_frame: Literal["upright", "stored"] | None = "upright",
    zero_based: bool | None = False,
    size_mismatch: Literal["skip", "rescale", "trust_pixels"] | None = "skip",
    val_share: float | None = 0.2,
    seed: int | None = 0,
    workers: int | None = None,
    config: str | PathLike[str] | None = None,
    flagfile: str | PathLike[str] | None = None,
) -> Records:
    """Checks labelled images, and compiles them into records.

    Args:
        data_dir: The folder with the labels, images and any split lists, or its data.yaml. Repeat it to join several.
        output_dir: Where the records go. Default: tfrecords/NAME, after the data folder.
        labels: The classes to keep, in order: one per line, or a .pbtxt or data.yaml. Default: all.
        annotations_dir: The labels' folder, or one COCO file, when it is not inside data_dir=.
        images_dir: The image folder, when it is not inside data_dir=.
        format: Which labels to read: voc, coco or text. Default: for each image, the first of those that it has.
        unlabelled: What becomes of an image that has no labels.
        confirm_join: Join sets that label different classes, although what one leaves unlabelled is trained as
            background.
        max_side: Store larger images with their longer side at this many pixels. Default: as they are.
        xml_encoding: The encoding of XML that does not declare its own, such as gbk or cp1251. Default: UTF-8.
        exif_frame: How a photo with an EXIF turn was shown for labelling, where its labels cannot tell.
        zero_based: The XML holds 0-based box edges, not VOC's 1-based inclusive pixels.
        size_mismatch: When <size> is not the image's: skip it, rescale its boxes, or keep them as written.
        val_share: The fraction held out for validation when the data brings no split, or only train.
        seed: The seed of that split.
        workers: Worker processes. Default: one per core.
        config: A YAML file of settings.
        flagfile: A file of flags. Keyword arguments win over both.
    """

def train(
    *,
    data: str | PathLike[str] | None = None,
    run_dir: str | PathLike[str] | None = None,
    model: str | PathLike[str] | None = None,
    weights: str | PathLike[str] | None = None,
    weights_labels: str | PathLike[str] | None = None,
    restore: str | PathLike[str] | None = None,
    restore_variables: Sequence[str] | str | None = None,
    freeze_layers: int | None = None,
    freeze_batch_norm: bool | None = None,
    train_split: str | None = None,
    val_split: str | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    time: str | None = None,
    batch_size: int | None = None,
    subdivisions: int | None = None,
    image_size: int | tuple[int, int] | str | None = None,
    letterbox: bool | None = None,
    anchors: Literal["auto", "fit", "keep"] | None = "auto",
    recipe: Literal["modern", "darknet"] | None = "modern",
    optimizer: str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None = None,
    schedule: str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None = None,
    loss: str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None = None,
    plugins: Sequence[str] | str | None = None,
    learning_rate: float | None = None,
    weight_decay: float | None = 0.05,
    augment: Mapping[str, Any] | None = None,
    preview: int | None = None,
    seed: int | None = 0,
    save_every_steps: int | None = None,
    validate_every_steps: int | None = None,
    keep: int | None = 20,
    keep_every_hours: float | None = None,
    meta_once: bool | None = False,
    save_variables: Sequence[str] | str | None = None,
    patience: int | None = None,
    profile: bool | None = False,
    cache: bool | None = None,
    xla: bool | None = None,
    precision: Literal["auto", "float32", "bfloat16", "float16"] | None = "auto",
    sync_batch_norm: bool | None = None,
    gpus: Sequence[int] | int | None = None,
    gpu_memory_fraction: float | None = None,
    cpu_devices: int | None = None,
    config: str | PathLike[str] | None = None,
    flagfile: str | PathLike[str] | None = None,
    callbacks: Sequence[Callback] = (),
) -> Run:
    """Trains a detector. Whatever is not given follows from the data. The same call again resumes.

    Args:
        data: Records: from make_tfrecords, the Object Detection API, Roboflow or TFDS's voc. It may be on gs://.
        run_dir: Where checkpoints, weights, metrics and the report go. It may be on gs://.
        model: yolox-nano (the default), yolox-tiny or yolox-s; a .cfg (a path or a shipped name); or a run or export
            folder.
        weights: To start from: .weights for the cfg or its backbone, or a timm MobileNetV4 (hf://NAME or .safetensors).
        weights_labels: The class names of weights=. Classes that are still there keep their head rows. Default: those
            beside it.
        restore: Begin where a checkpoint of another run stands, such as runs/old/backup/model.ckpt-500.
        restore_variables: Take only these weights from restore=, and begin at step 0. For instance:
            layer_*,-layer_20/*.
        freeze_layers: Leave this many leading layers as they are. Default: for the yolox-* models, those at strides 2
            and 4.
        freeze_batch_norm: Normalise by the starting statistics, as inference does, and not by each batch's. Default:
            for yolox-*.
        train_split: The split to train on. Default: train, or else trainval.
        val_split: The split to score on, or none. Default: val, unless it is trained on.
        epochs: The length of the run, in passes over the data.
        steps: The length of the run, in batches. Of epochs=, steps= and time=, the last one given counts.
        time: The length of the run by the clock, such as 90s, 10m or 2h. The steps and the input size are fitted to it.
        batch_size: Images per step, over all devices.
        subdivisions: Run each batch in this many parts, to save memory. Batch norm sees one part at a time.
        image_size: The input, as WxH. Default: from the data for the yolox-* and yolotf-* networks, otherwise the
            cfg's.
        letterbox: Keep each image's shape and pad it, rather than stretch it. Default: off, unless a cfg says
            letter_box=1.
        anchors: auto fits them to the data for the yolotf-* networks, and when the cfg's miss over 2% of the boxes.
        recipe: modern ignores the cfg's training keys. darknet follows them, except where a flag is given.
        optimizer: Muon, AdamW, SGD, RMSProp or your own. Options follow a dot: optimizer.momentum=. Default: the
            recipe's.
        schedule: Schedules, whose fractions of the peak learning rate are multiplied together. Default: the recipe's.
        loss: TaskAlignedLoss, ModernLoss, DarknetLoss or your own. Default: the recipe's.
        plugins: Your own .py files or modules, which register components. YAML and a run's flagfile cannot name them.
        learning_rate: The peak learning rate; --lr for short. Default: to suit the optimiser and the length of the run.
        weight_decay: Each step shrinks the kernels by this times the learning rate.
        augment: A dict with any of: mosaic, scale, stretch, shift, jitter, resize, multiscale, flip, hue, saturation,
            brightness, closing, extra.
        preview: Do not train: save this many augmented batches as images, in the run folder's preview/.
        seed: The seed of the initial weights, the order and the augmentation.
        save_every_steps: Steps between checkpoints. Default: at each validation. There is also one every ten minutes.
        validate_every_steps: Steps between validations. Default: about ten in a run.
        keep: How many of the latest checkpoints to keep, beside the best. 0 keeps all.
        keep_every_hours: Also keep for good one checkpoint in each stretch of this many hours of training.
        meta_once: Write the graph once, as model.ckpt.meta, and not beside every checkpoint.
        save_variables: With each checkpoint, also write subset.ckpt-STEP with only these variables. For instance:
            layer_*.
        patience: Stop early after this many validations with no better mAP50-95. Default: never.
        profile: Trace ten steps, print where their time goes, and train on.
        cache: Keep decoded images in memory. Default: for two epochs or more, if they fit in a quarter of what is free.
        xla: Compile the forward and backward pass. Default: on a GPU only.
        precision: Of the hidden layers' arithmetic. auto takes the 16-bit type that a GPU is built for, and float32 on
            a CPU.
        sync_batch_norm: Normalise over all devices' images together. Default: when a device has under four.
        gpus: The GPUs to use, such as 0,2. Default: all.
        gpu_memory_fraction: Take at most this fraction of each GPU's memory. Default: what the run needs.
        cpu_devices: Train on this many logical CPUs. Default: all GPUs, or else the CPU.
        config: A YAML file of settings.
        flagfile: A file of flags. Keyword arguments win over both.
        callbacks: Instances of `Callback`, which see the run's events and can stop it.
    """
