"""What a run starts from: its weights, and its classes where it upgrades an earlier model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from yolo.config.settings import BACKBONE_NETWORK, COCO_MODEL, SCRATCH_NETWORK, TrainSettings
from yolo.darknet.backbone import BACKBONE, is_backbone
from yolo.darknet.centres import is_anchor_free, with_trainable_centres
from yolo.darknet.fresh import fresh_weights
from yolo.darknet.network import Network, read_network
from yolo.darknet.review import review_cfg
from yolo.darknet.transfer import TrainedWeights, Transfer, fine_tune
from yolo.darknet.weights import classes_that_fit, count_floats, layers_that_fit
from yolo.datasets.names import read_names
from yolo.importers.downloads import UnavailableError, find_weights
from yolo.importers.pretrained import COCO_NAMES, fetch_pretrained, is_pretrained, read_pretrained
from yolo.runs.class_names import names_of_weights, require_same_order
from yolo.runs.damage import read_intact_source
from yolo.runs.locate import darknet_files
from yolo.support.errors import YoloError, raise_all
from yolo.support.files import find_config, shipped_configs
from yolo.support.storage import Location

Origin = Literal["coco", "tuned_yolox", "imagenet", "weights", "scratch"]
TRAINED_YOLOX = ("coco", "tuned_yolox")  # These are detectors already, and need only adapt.
# The --model and --weights of a run that names neither, best first.
DEFAULT_STARTS = (Path(COCO_MODEL), None), (Path(BACKBONE_NETWORK), BACKBONE), (Path(SCRATCH_NETWORK), None)


@dataclass(frozen=True)
class Start:
    network: Network  # With the records' classes, at its own size.
    origin: Origin
    follows_data: bool  # Whether the plan chooses the input, and not the cfg.
    classes: list[str]  # Of the model to train, by label. They are the records', perhaps in another order.
    source: TrainedWeights | None
    old_classes: list[str] | None  # Of the source, where the user has named them.

    def weights(self, network: Network, seed: int, normalised_gain: float) -> Transfer:
        fresh = fresh_weights(network, seed, normalised_gain)
        if not self.source:
            return Transfer(fresh, [], [], [layer.index for layer in network.layers if layer.floats])
        return fine_tune(self.source, network, fresh, self._old_labels(self.source))

    @property
    def scored_names(self) -> list[str] | None:
        """The source's class names, if it is a detector for these classes, and so worth comparing the result with."""
        if not (self.source and self.source.is_whole):
            return None
        by_label = dict(zip(self._old_labels(self.source), self.classes, strict=True))
        if self.old_classes:
            return self.old_classes if by_label.keys() - {None} else None
        return None if None in by_label else [by_label.get(label, "") for label in range(self.source.network.classes)]

    def _old_labels(self, source: TrainedWeights) -> Sequence[int | None]:
        """For each class, the source's label whose head rows it begins with."""
        if self.old_classes:
            labels = {name: label for label, name in enumerate(self.old_classes)}
            return [labels.get(name) for name in self.classes]
        if self.origin == "coco":
            labels = {name: label for label, name in enumerate(COCO_NAMES)}
            return [labels.get(name.lower().replace("_", " ")) for name in self.classes]
        # With no names to go by, as many classes are taken for the same classes.
        is_same = source.network.classes == len(self.classes)
        return [label if is_same else None for label in range(len(self.classes))]


def with_named_start(settings: TrainSettings) -> TrainSettings:
    """Makes --model a cfg, if it or --weights is given. A trained model brings its weights and its class names."""
    model, weights, files = settings.model, settings.weights, None
    if model and weights and model.is_dir():
        model /= "model.cfg"
    if isinstance(weights, Path) and weights.is_dir():
        files = darknet_files(weights)
    elif model and not weights:
        files = darknet_files(model)
        model = None if files else model
    stored = files.names if files else model and isinstance(weights, Path) and names_of_weights(model, weights)
    if stored and settings.weights_labels:
        require_same_order(settings.weights_labels, read_names(settings.weights_labels), read_names(stored), stored)
    elif stored and not files and "weights_labels" not in settings.model_fields_set:
        settings = settings.model_copy(update={"weights_labels": stored})
    if files:
        labels = settings.weights_labels or files.names
        return settings.model_copy(
            update={"model": model or files.cfg, "weights": files.weights, "weights_labels": labels}
        )
    return settings.model_copy(update={"model": model or (weights and _usual_cfg(weights))})


def _usual_cfg(weights: Path | str) -> Path:
    if is_backbone(weights):
        return Path(BACKBONE_NETWORK)
    network, floats = read_network(find_config(SCRATCH_NETWORK, ".cfg")), count_floats(Path(weights))
    if not (classes_that_fit(network, floats) or layers_that_fit(network, floats)):
        raise YoloError(f"{weights}: weights need their cfg. Give that as --model.")
    return Path(SCRATCH_NETWORK)


def with_default_start(settings: TrainSettings) -> tuple[TrainSettings, str | None]:
    """Fills in --model and --weights. Also returns what the user should know, if that is not the usual start."""
    coco, imagenet, scratch = (
        settings.model_copy(update={"model": model, "weights": weights}) for model, weights in DEFAULT_STARTS
    )
    if settings.model:
        return settings, None
    if settings.recipe == "darknet" or settings.restore:
        return scratch, None
    try:
        fetch_pretrained(COCO_MODEL)
        return coco, None
    except UnavailableError as error:
        advice = f"{error} Then train again in a new --run_dir."
    cost = "which on a small set of photos can halve the mAP50-95 of a start from COCO"
    try:
        find_weights(BACKBONE)
        return imagenet, f"this run starts from ImageNet, {cost}. {advice}"
    except UnavailableError:
        return scratch, f"this run starts from scratch, {cost}, or worse. {advice}"


def find_start(settings: TrainSettings, classes: list[str]) -> Start:
    """Takes the records' classes."""
    assert settings.model
    origin: Origin = "scratch"
    if follows_data := is_pretrained(settings.model):
        network, arrays, _, path = read_pretrained(str(settings.model))
        origin, source, network = "coco", TrainedWeights(network, arrays, path), network.with_classes(len(classes))
    else:
        network, source = _read_network(find_config(settings.model, ".cfg"), len(classes)), None
        shipped = shipped_configs().get(network.path.name)
        follows_data = bool(
            shipped and shipped.stem.startswith("yolotf-") and network.path.resolve() == shipped.resolve()
        )
    if settings.weights:
        origin = "imagenet" if is_backbone(settings.weights) else "weights"
        source = read_intact_source(find_weights(settings.weights), network)
    network, _ = with_trainable_centres(network, {})
    source = source and TrainedWeights(*with_trainable_centres(source.network, source.arrays), source.path)
    old = _old_classes(settings, source, classes) if source and settings.weights_labels else None
    if old and source and is_anchor_free(source.network) and len(source.network.layers) == len(network.layers):
        origin = "tuned_yolox"
    if old and set(old) <= set(classes):  # Programs that use the deployed model go by its ids.
        classes = list(dict.fromkeys(old + classes))
    return Start(network, origin, follows_data, classes, source, old)


def _read_network(path: Location, classes: int) -> Network:
    try:
        return read_network(path, classes)
    except YoloError:
        if len(faults := review_cfg(path)[0]) > 1:
            raise_all(faults)
        raise


def _old_classes(settings: TrainSettings, source: TrainedWeights, classes: list[str]) -> list[str]:
    assert settings.weights_labels
    if not source.is_whole:
        raise YoloError(f"{settings.weights}: a backbone has no classes. Leave --weights_labels out.")
    old = read_names(settings.weights_labels, classes)
    if len(old) != source.network.classes:
        raise YoloError(
            f"{settings.weights_labels}: this lists {len(old)} names, but {settings.weights} has "
            f"{source.network.classes} classes. Give the list that it was trained with."
        )
    return old
