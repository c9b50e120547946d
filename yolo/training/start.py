"""What a run starts from: its weights, and its classes where it upgrades an earlier model."""

import logging
from dataclasses import dataclass
from pathlib import Path

from yolo.config.settings import BACKBONE_NETWORK, SCRATCH_NETWORK, TrainSettings
from yolo.darknet.backbone import BACKBONE, fetch, is_backbone
from yolo.darknet.fresh import fresh_weights
from yolo.darknet.network import Network, read_network
from yolo.darknet.transfer import Source, Transfer, fine_tune, read_source
from yolo.darknet.weights import classes_that_fit, count_floats, layers_that_fit
from yolo.datasets.names import read_names
from yolo.errors import YoloError
from yolo.files import find_config
from yolo.runs.locate import darknet_files
from yolo.training.choices import prefers_backbone
from yolo.training.survey import Survey

logger = logging.getLogger(__name__)

FROM_SCRATCH, FROM_IMAGENET = (Path(SCRATCH_NETWORK), None), (Path(BACKBONE_NETWORK), BACKBONE)


@dataclass(frozen=True)
class Start:
    classes: list[str]  # Of the model to train, by label. They are the records', perhaps in another order.
    source: Source | None
    old_classes: list[str] | None  # Of the source, where the user has named them.

    def weights(self, network: Network, settings: TrainSettings) -> Transfer:
        fresh = fresh_weights(network, settings.seed, normalised_gain=2 if settings.recipe == "darknet" else 1)
        if not self.source:
            return Transfer(fresh, [], [], [layer.index for layer in network.layers if layer.floats])
        if self.old_classes:
            labels = {name: label for label, name in enumerate(self.old_classes)}
            return fine_tune(self.source, network, fresh, [labels.get(name) for name in self.classes])
        # With no names to go by, as many classes are taken for the same classes.
        is_same = self.source.network.classes == network.classes
        return fine_tune(self.source, network, fresh, [label if is_same else None for label in range(network.classes)])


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


def choose_start(settings: TrainSettings, survey: Survey, images: int) -> tuple[Path, str | None]:
    """The cfg and the weights of a run that names neither."""
    if settings.recipe == "modern" and not settings.restore and prefers_backbone(survey, images):
        try:
            fetch(BACKBONE)
            return FROM_IMAGENET
        except YoloError:
            logger.warning(
                f"{BACKBONE} could not be downloaded, so this run starts from scratch and may score lower. Give its "
                f"model.safetensors as --weights in a new --run_dir, or --model={SCRATCH_NETWORK} to download nothing."
            )
    return FROM_SCRATCH


def find_start(settings: TrainSettings, network: Network, classes: list[str]) -> Start:
    """Takes the network at its cfg's own size, and the records' classes."""
    source = read_source(settings.weights, network) if settings.weights else None
    if not (source and settings.weights_labels):
        return Start(classes, source, None)
    if not source.is_whole:
        raise YoloError(f"{settings.weights}: a backbone has no classes. Leave --weights_labels out.")
    old = read_names(settings.weights_labels, classes)
    if len(old) != source.network.classes:
        raise YoloError(
            f"{settings.weights_labels}: this lists {len(old)} names, but {settings.weights} has "
            f"{source.network.classes} classes. Give the list that it was trained with."
        )
    # Programs that use the deployed model go by its ids.
    return Start(list(dict.fromkeys(old + classes)) if set(old) <= set(classes) else classes, source, old)
