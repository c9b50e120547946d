"""What a cfg says about training, with the meanings and defaults of AlexeyAB's Darknet."""

import logging
import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import Self

from yolo.darknet.cfg import Section
from yolo.darknet.heads import Region, YoloV1Head
from yolo.darknet.layer import Head
from yolo.darknet.network import Network

logger = logging.getLogger(__name__)

POLICIES = ("constant", "steps", "step", "exp", "poly", "sigmoid", "random", "sgdr")
IOU_LOSSES = ("mse", "iou", "giou", "diou", "ciou")
_NOT_FOLLOWED = "mixup cutmix blur gaussian_noise onlyforward dont_update burnin_update train_only_bn dropblock"


@dataclass(frozen=True)
class LossKeys:
    """The keys of a head that shape its loss. Each kind of head reads only some."""

    # [detection] and [region]
    coord_scale: float
    object_scale: float
    noobject_scale: float
    class_scale: float
    rescore: bool
    forced: bool
    random: bool
    bias_match: bool
    # [region] and later
    ignore_thresh: float
    focal_loss: bool
    # [yolo] and [Gaussian_yolo]
    iou_loss: str
    iou_thresh: float
    iou_normalizer: float
    obj_normalizer: float
    cls_normalizer: float
    uc_normalizer: float
    delta_normalizer: float
    max_delta: float
    label_smooth_eps: float
    objectness_smooth: bool
    class_multipliers: tuple[float, ...] | None

    @classmethod
    def read(cls, head: Head) -> Self:
        section = head.section
        if section.number("truth_thresh", 1) < 1:
            raise section.error("values below 1 are not supported in training. Use 1.", "truth_thresh")
        section.word("iou_thresh_kind", "iou", ["iou"])
        max_delta, multipliers = section.number("max_delta", math.inf, least=0), None
        if "counters_per_class" in section.values:
            counts = section.numbers("counters_per_class")
            if len(counts) != head.classes or min(counts) <= 0:
                raise section.error(f"give {head.classes} positive counts, or remove the line.", "counters_per_class")
            multipliers = tuple(min(max(counts) / count, max_delta) for count in counts)
        return cls(
            coord_scale=section.number("coord_scale", 1),
            object_scale=section.number("object_scale", 1),
            noobject_scale=section.number("noobject_scale", 1),
            class_scale=section.number("class_scale", 1),
            rescore=section.switch("rescore"),
            forced=section.switch("forced"),
            random=isinstance(head, YoloV1Head) and section.switch("random"),
            bias_match=section.switch("bias_match"),
            ignore_thresh=section.number("thresh" if isinstance(head, Region) else "ignore_thresh", 0.5),
            focal_loss=section.switch("focal_loss"),
            iou_loss=section.word("iou_loss", "mse", IOU_LOSSES),
            iou_thresh=section.number("iou_thresh", 1),
            iou_normalizer=section.number("iou_normalizer", 0.75),
            obj_normalizer=section.number("obj_normalizer", 1),
            cls_normalizer=section.number("cls_normalizer", 1),
            uc_normalizer=section.number("uc_normalizer", 1),
            delta_normalizer=section.number("delta_normalizer", 1),
            max_delta=max_delta,
            label_smooth_eps=section.number("label_smooth_eps", 0),
            objectness_smooth=section.switch("objectness_smooth"),
            class_multipliers=multipliers,
        )


def read_schedule(net: Section, peak: float, steps: int, seed: int) -> Callable[[int], float]:
    """The rate at each iteration, counted from 1. `peak` and `steps` stand for learning_rate and max_batches."""
    burn_in, power = net.number("burn_in", 0), net.number("power", 4, least=0)
    policy = _read_policy(net, peak, steps, power, seed)
    return lambda step: peak * ((step / burn_in) ** power if step < burn_in else policy(step))


def _read_policy(net: Section, peak: float, steps: int, power: float, seed: int) -> Callable[[int], float]:
    """The fraction of the peak learning rate."""
    match net.word("policy", "constant", POLICIES):
        case "steps":
            starts, scales = net.numbers("steps"), net.numbers("scales")
            if len(scales) < len(starts) or min(scales) < 0:
                raise net.error(f"give one scale, at least 0, for each of the {len(starts)} steps.", "scales")
            changes = list(zip(starts, scales, strict=False))
            return lambda step: math.prod(scale for _, scale in takewhile(lambda change: change[0] <= step, changes))
        case "step":
            scale, length = net.number("scale", 1, least=0, most=1), net.number("step", 1, least=1)
            return lambda step: scale ** (step // length)
        case "exp":
            gamma = net.number("gamma", 1, least=0, most=1)
            return lambda step: gamma**step
        case "poly":
            return lambda step: (1 - step / steps) ** power
        case "sigmoid":
            gamma, middle = net.number("gamma", 1), net.number("step", 1)
            return lambda step: (1 - math.tanh(gamma * (step - middle) / 2)) / 2
        case "random":
            return lambda step: random.Random(f"{seed} {step}").random() ** power
        case "sgdr":
            floor = net.number("learning_rate_min", 1e-5, least=0) / peak
            cycle, growth = net.number("sgdr_cycle", steps, least=1), net.integer("sgdr_mult", 2)
            return lambda step: floor + (1 - floor) * (1 + math.cos(math.pi * _phase(step, cycle, growth))) / 2
    return lambda _: 1.0


def _phase(step: float, cycle: float, growth: int) -> float:
    """How far, up to 1, the step is through its cycle."""
    if growth == 1:
        return step % cycle / cycle or 1.0
    while step > cycle:
        step, cycle = step - cycle, cycle * growth
    return step / cycle


def read_stops(network: Network) -> list[tuple[int, float]]:
    """For each stopbackward: how many leading layers it freezes, and the iteration at which that ends."""
    stops = [(layer.index + 1, layer.section.integer("stopbackward", 0, least=0)) for layer in network.layers]
    return [(layers, math.inf if value == 1 else value) for layers, value in stops if value]


def warn_of_keys_not_followed(network: Network) -> None:
    for key in _NOT_FOLLOWED.split():
        sections = (network.net, *(layer.section for layer in network.layers))
        if section := next((section for section in sections if section.number(key, 0)), None):
            logger.warning(f"{section.where(key)}: {key} is not supported, so the run goes without it.")
