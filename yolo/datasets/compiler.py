"""From a folder of VOC XML and pictures to a records folder: check everything first, then write."""

import logging
import re
import signal
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from yolo.config.settings import RecordsSettings
from yolo.console import progress, table
from yolo.datasets.layout import Layout, find_layout
from yolo.datasets.names import read_names, write_names
from yolo.datasets.problems import Problem, format_problems
from yolo.datasets.records import FORMAT_VERSION, INDEX_FILE, Index, Shard, open_records
from yolo.datasets.samples import Sample, check_pair
from yolo.datasets.shards import plan_shards, write_shard
from yolo.datasets.splits import Splits, assign_splits
from yolo.datasets.tfds_metadata import write_tfds_metadata
from yolo.errors import YoloError, did_you_mean
from yolo.files import require_file, staged_output, write_json, write_text
from yolo.runtime import cpu_count

logger = logging.getLogger(__name__)

MAX_REVERSED_SHARE = 0.1


def compile_records(settings: RecordsSettings) -> Path:
    """Writes the records folder and returns its path."""
    if settings.labels:
        require_file(settings.labels, "a list of class names")
    layout = find_layout(settings)
    source_name = (settings.data_dir or layout.root.resolve().parent).resolve().name
    output_dir = settings.output_dir or Path("tfrecords", source_name)
    earlier_files = _earlier_files(output_dir)

    # Workers ignore Ctrl-C, so that the parent alone reports it.
    pool = ProcessPoolExecutor(
        settings.workers or cpu_count(), initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN)
    )
    try:
        samples, problems = _check_samples(pool, layout, settings)
        splits, origin, split_problems = assign_splits(layout, samples, settings.val_share, settings.seed)
        classes, class_problems = _choose_classes(samples, splits, settings.labels, layout.root)
        problems += split_problems + class_problems
        for sample in samples if settings.labels else []:
            sample.objects[:] = [item for item in sample.objects if item.name in classes]
        summary = _summarise(samples, splits, list(classes), problems)
        with staged_output(output_dir, INDEX_FILE, earlier_files) as scratch:
            write_json(scratch / "summary.json", summary)
            _write_records(pool, scratch, _dataset_name(source_name), samples, splits, classes)
    finally:
        pool.shutdown(cancel_futures=True)

    logger.info(f"Boxes per class, in splits from {origin}:\n{_format_counts(summary['splits'])}")
    if problems:
        logger.info(f"Problems (all are listed in summary.json):\n{format_problems(problems)}")
    replaced = ", in place of the earlier records" if earlier_files else ""
    logger.info(f"Wrote {summary['images']:,} images and {summary['boxes']:,} boxes to {output_dir}{replaced}.")
    return output_dir


def _earlier_files(folder: Path) -> set[str]:
    if not (folder / INDEX_FILE).exists():
        return set()
    index = open_records(folder).index
    return {INDEX_FILE, *index.other_files, *(shard.file for shard in index.shards)}


def _dataset_name(folder_name: str) -> str:
    """A name that TFDS accepts in shard names."""
    name = re.sub(r"[^a-z0-9]+", "_", folder_name.lower()).strip("_")
    return name if name[:1].isalpha() else f"data_{name}".rstrip("_")


def _check_samples(pool: Executor, layout: Layout, settings: RecordsSettings) -> tuple[list[Sample], list[Problem]]:
    samples, problems = [], list(layout.problems)
    results = pool.map(partial(check_pair, settings=settings), layout.pairs, chunksize=32)
    for sample, found in progress(results, len(layout.pairs), "checking"):
        samples += [sample] if sample else []
        problems += found
    boxes = sum(len(sample.objects) for sample in samples)
    if not boxes:
        details = f" Mend these:\n{format_problems(problems)}" if problems else " Label some objects first."
        raise YoloError(f"{layout.root}: no picture has a usable box.{details}")
    reversed_boxes = [problem for problem in problems if problem.kind == "reversed_box"]
    if len(reversed_boxes) > max(5, MAX_REVERSED_SHARE * boxes):
        raise YoloError(
            f"{reversed_boxes[0].file}: here and elsewhere, {len(reversed_boxes):,} of {boxes:,} boxes end before they "
            "begin. <xmax> and <ymax> probably hold widths and heights. Export the labels again, as corners."
        )
    return samples, problems


def _choose_classes(
    samples: Sequence[Sample], splits: Splits, labels: Path | None, root: Path
) -> tuple[dict[str, int], list[Problem]]:
    """The id of each class, in order."""
    counts = Counter(item.name for index in set().union(*splits.values()) for item in samples[index].objects)
    names = read_names(labels, known=counts) if labels else sorted(counts)
    ids = {name: number for number, name in enumerate(names)}
    if counts.keys().isdisjoint(ids):
        found = ", ".join(sorted(counts)[:20]) or "none"
        raise YoloError(f"{labels or root}: no box in any split has one of these classes. The data has: {found}.")
    problems = []
    for name in sorted(counts.keys() - ids.keys()):
        message = f"{name!r} is not listed, so its {counts[name]:,} boxes are left out."
        problems.append(Problem(str(labels), "class_left_out", message))
    spellings: dict[str, str] = {}
    for name in names:
        if name not in counts:
            message = f"no box has the class {name!r}.{did_you_mean(name, counts.keys() - ids.keys())}"
            problems.append(Problem(str(labels), "class_without_boxes", message))
        if (twin := spellings.setdefault(name.casefold(), name)) != name:
            message = f"{twin!r} ({counts[twin]:,} boxes) and {name!r} ({counts[name]:,}) are kept as two classes."
            problems.append(Problem(str(root), "similar_classes", message))
    return ids, problems


def _summarise(
    samples: Sequence[Sample], splits: Splits, classes: Sequence[str], problems: Sequence[Problem]
) -> dict[str, Any]:
    def count(members: set[int]) -> dict[str, Any]:
        boxes = Counter(item.name for index in members for item in samples[index].objects)
        per_class = {name: boxes[name] for name in classes}
        return {"images": len(members), "boxes": boxes.total(), "boxes_per_class": per_class}

    return {
        "format_version": FORMAT_VERSION,
        "classes": classes,
        **count(set().union(*splits.values())),
        "splits": {name: count(members) for name, members in splits.items()},
        "problems": [problem._asdict() for problem in problems],
    }


def _format_counts(splits: Mapping[str, Any]) -> str:
    columns = list(splits.values())
    rows = [[name, *(split["boxes_per_class"][name] for split in columns)] for name in columns[0]["boxes_per_class"]]
    totals = [[f"all {key}", *(split[key] for split in columns)] for key in ("boxes", "images")]
    return table([["", *splits], *rows, *totals])


def _stored_parts(splits: Splits) -> dict[str, list[str]]:
    """For each split, the splits whose shards hold it: trainval is train and val, and is not stored again."""
    parts: dict[str, list[str]] = {}
    for name in sorted(splits, key=lambda name: len(splits[name])):
        inside = [other for other in parts if parts[other] == [other] and splits[other] <= splits[name]]
        sizes = sum(len(splits[other]) for other in inside)
        is_union = len(inside) > 1 and sizes == len(splits[name]) == len(set().union(*map(splits.__getitem__, inside)))
        parts[name] = inside if is_union else [name]
    return {name: parts[name] for name in splits}


def _write_records(
    pool: Executor, folder: Path, dataset: str, samples: Sequence[Sample], splits: Splits, classes: dict[str, int]
) -> None:
    parts = _stored_parts(splits)
    plans = {
        name: plan_shards(dataset, name, [samples[index] for index in sorted(splits[name])])
        for name in splits
        if parts[name] == [name]
    }
    jobs = [(folder / file, members) for plan in plans.values() for file, members in plan.items()]
    results = pool.map(partial(write_shard, class_ids=classes), jobs)
    shards: dict[str, Shard] = {shard.file: shard for shard in progress(results, len(jobs), "writing", "shard")}

    write_names(folder / "labels.txt", list(classes))
    write_tfds_metadata(
        folder, dataset, list(classes), {name: [shards[file] for file in plans[name]] for name in plans}
    )
    index = Index(
        format_version=FORMAT_VERSION,
        classes=list(classes),
        shards=list(shards.values()),
        splits={name: [file for part in parts[name] for file in plans[part]] for name in splits},
        other_files=sorted(file.name for file in folder.iterdir() if file.name not in shards),
    )
    write_text(folder / INDEX_FILE, index.model_dump_json() + "\n")
