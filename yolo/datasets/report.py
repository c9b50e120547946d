"""report.html of a records folder: counts, the boxes' sizes and positions, sample images, and the faults."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np

from yolo.datasets.images import decode_resized, read_image_bytes
from yolo.datasets.problems import Problem, group_problems
from yolo.datasets.samples import Sample
from yolo.support import pages
from yolo.support.errors import counted
from yolo.support.pages import E

REPORT_FILE = "report.html"
SURVEYED_IMAGES = 2000
SHOWN_IMAGES = 12
SHOWN_BOXES = 300  # In one image.
SHOWN_PROBLEMS = 100  # Of one kind.
IMAGE_SIDE = 400
GRID = 20


def data_report(
    name: str, summary: Mapping[str, Any], samples: Sequence[Sample], problems: Sequence[Problem], pool: Executor
) -> str:
    labels = {name: label for label, name in enumerate(summary["classes"])}
    # The order of the digests is a fair draw that owes nothing to the order of the files.
    surveyed = sorted(samples, key=lambda sample: sample.sha256)[:SURVEYED_IMAGES]
    shown = _choose_shown(surveyed, labels)
    previews = pool.map(_preview, shown)
    boxes = np.array([item.corners for sample in surveyed for item in sample.objects if item.name in labels]).reshape(
        -1, 4
    )
    basis = f"From {len(boxes):,} boxes in {len(surveyed):,} images. Darker means more."
    charts = (
        pages.heat_map("Centres", (boxes[:, :2] + boxes[:, 2:]) / 2, GRID, "left to right", "top to bottom"),
        pages.heat_map("Sizes, as fractions of the image", boxes[:, 2:] - boxes[:, :2], GRID, "width", "height"),
        _size_chart(np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(axis=1))),
    )
    totals = (
        f"{counted(summary['images'], 'image')}, {counted(summary['boxes'], 'box')}, {counted(len(labels), 'class')}"
    )
    return pages.page(
        f"Data: {name}",
        E.p(f"{totals}, {counted(len(problems), 'problem')}."),
        E.h2("Boxes per class"),
        _class_table(summary["splits"], labels),
        E.h2("Sizes and positions"),
        E.p(basis),
        E.div(*charts, CLASS="row"),
        E.h2("Images"),
        E.div(*(_figure(sample, jpeg, labels) for sample, jpeg in zip(shown, previews, strict=True)), CLASS="row"),
        E.h2("Problems"),
        *(_problem_list(kind, group) for kind, group in group_problems(problems).items()),
        E.p("All are listed in summary.json." if problems else "None were found."),
    )


def _class_table(splits: Mapping[str, Any], labels: Mapping[str, int]) -> Any:
    counts = {name: [split["boxes_per_class"][name] for split in splits.values()] for name in labels}
    most = max(map(max, counts.values()))
    rows = [[name, *row, pages.bar(max(row) / most, labels[name])] for name, row in counts.items()]
    totals = [[f"all {key}", *(split[key] for split in splits.values()), ""] for key in ("boxes", "images")]
    return pages.table(["class", *splits, ""], rows + totals)


def _size_chart(extents: np.ndarray) -> Any:
    edges = [0, 1, 2, 4, 8, 16, 32, 64, 100]
    counts, _ = np.histogram(100 * extents, edges)
    rows = [
        [f"{low} to {high}%", int(count), pages.bar(count / counts.max(initial=1))]
        for low, high, count in zip(edges, edges[1:], counts, strict=False)
    ]
    return E.figure(E.figcaption("Mean side, against the image's"), pages.table(["side", "boxes", ""], rows))


def _choose_shown(samples: Sequence[Sample], labels: Mapping[str, int]) -> list[Sample]:
    """First images that each show a new class, then any."""
    unseen, chosen = set(labels), {}
    for sample in samples:
        if not unseen.isdisjoint(sample.boxes_per_class):
            unseen -= sample.boxes_per_class.keys()
            chosen[sample.sha256] = sample
    for sample in samples[:SHOWN_IMAGES]:
        chosen.setdefault(sample.sha256, sample)
    return list(chosen.values())[:SHOWN_IMAGES]


def _shown_size(sample: Sample) -> tuple[int, int]:
    width, height = (max(1, round(side * IMAGE_SIDE / max(sample.size_wh))) for side in sample.size_wh)
    return width, height


def _preview(sample: Sample) -> str:
    return pages.jpeg_address(decode_resized(read_image_bytes(sample.image), _shown_size(sample)))


def _figure(sample: Sample, jpeg: str, labels: Mapping[str, int]) -> Any:
    boxes = [(item.corners, item.name, labels[item.name]) for item in sample.objects if item.name in labels]
    return E.figure(pages.boxed_image(jpeg, _shown_size(sample), boxes[:SHOWN_BOXES]), E.figcaption(sample.image.name))


def _problem_list(kind: str, group: Sequence[Problem]) -> Any:
    items = [E.li(E.code(problem.file), f": {problem.message}") for problem in group[:SHOWN_PROBLEMS]]
    more = [E.li(f"and {len(group) - SHOWN_PROBLEMS:,} more")] if len(group) > SHOWN_PROBLEMS else []
    return E.details(
        E.summary(f"{kind}: {len(group):,}"), E.ul(*items, *more), **{"open": ""} if len(group) <= 5 else {}
    )
