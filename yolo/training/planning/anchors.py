"""Fitting anchors to the data's boxes. All sizes are width and height in input pixels."""

import numpy as np

from yolo.darknet.heads import Region
from yolo.darknet.network import Network

MAX_RATIO = 4.0


def anchor_recall(network: Network, boxes_wh: np.ndarray) -> float:
    """The fraction of boxes that are within reach of some anchor."""
    misfits = np.abs(np.log(boxes_wh[:, None] / np.array(network.anchors_wh))).max(axis=2)
    return float(np.mean(misfits.min(axis=1) < np.log(MAX_RATIO)))


def cluster_sizes(boxes_wh: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """[count, 2], smallest first. K-means on logarithms, where a class weighs the root of its number of boxes."""
    points, weights = np.log(np.maximum(boxes_wh, 2.0)), np.bincount(labels)[labels] ** -0.5
    order = np.argsort(points.sum(axis=1), kind="stable")
    quantiles = np.cumsum(weights[order]) / weights.sum()
    centres = points[order[np.searchsorted(quantiles, (np.arange(count) + 0.5) / count)]]
    for _ in range(30):
        nearest = np.square(points[:, None] - centres).sum(axis=2).argmin(axis=1)
        for cluster in np.unique(nearest):
            centres[cluster] = np.average(points[nearest == cluster], axis=0, weights=weights[nearest == cluster])
    return np.exp(centres[np.argsort(centres.sum(axis=1))])


def fit_anchors(network: Network, boxes_wh: np.ndarray, labels: np.ndarray) -> Network:
    """The network with new anchors: whole pixels, and the smallest on the finest grid."""
    heads = sorted(network.anchor_heads, key=lambda head: -head.shape.width)
    count = sum(len(head.mask) for head in heads)
    every = max(1, len(labels) // 20_000)
    anchors_wh = cluster_sizes(boxes_wh[::every], labels[::every], count).round()
    numbers, edits = iter(range(count)), {}
    for head in heads:
        mask = [next(numbers) for _ in head.mask]
        if isinstance(head, Region):  # It lists only its own anchors, in grid cells.
            cells_wh = anchors_wh[mask] * (head.shape.width, head.shape.height) / network.size_wh
            edits[head.index] = {"anchors": _listed(cells_wh)}
        else:
            edits[head.index] = {"mask": _listed(mask), "anchors": _listed(anchors_wh), "num": str(count)}
    return network.edited(edits)


def _listed(numbers: np.ndarray | list[int]) -> str:
    return ",".join(f"{number:g}" for number in np.ravel(numbers))
