"""From folders of labelled images to a records folder: check everything first, then write."""

import logging
import re
import shlex
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import Any

from yolo.config.settings import RecordsSettings
from yolo.datasets.annotation import Pair
from yolo.datasets.classes import check_join, choose_classes, count_boxes, numbered_classes
from yolo.datasets.layout import find_sources
from yolo.datasets.names import read_names, write_names
from yolo.datasets.problems import Problem, format_problems, without_locations
from yolo.datasets.records import FORMAT_VERSION, INDEX_FILE, Index, Shard, open_records
from yolo.datasets.report import REPORT_FILE, data_report
from yolo.datasets.samples import Sample, check_pair
from yolo.datasets.shards import plan_shards, write_shard
from yolo.datasets.splits import Splits, assign_splits, lone_split
from yolo.datasets.tfds_metadata import TFDS_FILES, write_tfds_metadata
from yolo.datasets.tfrecord import COCO_SCHEMA, SCHEMA
from yolo.support.errors import YoloError, counted
from yolo.support.files import write_json, write_text
from yolo.support.ownership import Ledger
from yolo.support.processes import worker_pool
from yolo.support.progress import progress
from yolo.support.runtime import cpu_count
from yolo.support.storage import Location
from yolo.support.tables import class_table

logger = logging.getLogger(__name__)

MANY_BOXES_FRACTION = 0.1  # Past this, faulty boxes have a common cause.


def compile_records(settings: RecordsSettings) -> Path:
    """Writes the records folder and returns its path."""
    if settings.labels:
        read_names(settings.labels)  # Its faults need not wait for the images.
    folders = settings.data_dir or [(settings.annotations_dir or Path()).resolve().parent]
    source_name = "+".join(_source_name(folder.resolve()) for folder in folders)
    output_dir = settings.output_dir or Path("tfrecords", source_name)
    ledger, earlier_files = _claim_output(output_dir, _dataset_name(source_name), settings.labels)

    with worker_pool(settings.workers or cpu_count()) as pool:
        sources = find_sources(settings)
        root, problems = sources[0].root, [problem for source in sources for problem in source.found.problems]
        samples, lone = [], lone_split([pair for each in sources for pair in each.found.pairs], settings.val_share)
        for source in sources:
            logger.info(source.description)
            pairs = [pair._replace(splits=()) for pair in source.found.pairs] if lone else source.found.pairs
            samples += _check_samples(pool, pairs, settings, problems)
            pairs.clear()
            source.found.pairs.clear()  # COCO's hold all its annotations.
        counts = count_boxes(samples)
        _check_exporter(samples, counts.total())
        problems += _check_totals(counts.total(), problems, root)

        splits, split_problems = assign_splits(samples, settings.val_share, settings.seed)
        logger.info(_describe_splits(samples, splits, settings.seed))
        if lone == "trainval":
            splits[lone] = set().union(*splits.values())
        declared = {str(source.root): source.found.classes for source in sources}
        if all(source.formats == ["text"] and not source.found.classes for source in sources):
            declared = dict.fromkeys(declared, numbered_classes(counts))
            logger.info("No class names were found, so the classes are called by number. Name them with --labels.")
        order = [name for names in declared.values() for name in names]
        classes, class_problems = choose_classes(counts, order, settings.labels, root)
        problems += split_problems + class_problems + check_join(samples, declared, classes, settings)

        summary = _summarise(samples, splits, classes)
        problems += _untrained_classes(summary["splits"], counts, root)

        inputs = [*(folder for source in sources for folder in source.folders), *filter(None, [settings.labels])]
        shared_problems = without_locations(problems, inputs)
        summary["problems"] = [problem._asdict() for problem in shared_problems]
        has_coco = any("coco" in source.formats for source in sources)
        if has_coco:
            ids = [pair for source in reversed(sources) for pair in source.found.category_ids]
            summary["category_ids"] = {name: number for number, name in ids if name in classes}
        with ledger.staging(INDEX_FILE, earlier_files) as scratch:
            write_json(scratch / "summary.json", summary)
            write_text(scratch / REPORT_FILE, data_report(source_name, summary, samples, shared_problems, pool))
            schema = SCHEMA | COCO_SCHEMA if has_coco else SCHEMA
            _write_records(
                pool, scratch, _dataset_name(source_name), samples, splits, classes, schema, settings.max_side
            )

    logger.info(f"Boxes per class:\n{_format_counts(summary['splits'])}")
    if problems:
        logger.info(f"Problems (all are listed in summary.json):\n{format_problems(problems)}")
    replaced = ", in place of the earlier records" if earlier_files else ""
    logger.info(
        f"Wrote {counted(summary['images'], 'image')} and {counted(summary['boxes'], 'box')} to {output_dir}{replaced}."
    )
    flags = shlex.join([f"--data={output_dir}", f"--run_dir={Path('runs', output_dir.resolve().name)}"])
    logger.info(f"See them in {output_dir / REPORT_FILE}. Train on them with: yolotf train {flags}")
    return output_dir


def _source_name(path: Path) -> str:
    return path.name if not path.is_file() else path.parent.name if path.stem in ("data", "dataset") else path.stem


def _claim_output(folder: Path, dataset: str, labels: Path | None) -> tuple[Ledger, set[str]]:
    """The folder's ledger and the names of the earlier records in it, unless a file of the user's is in the way."""
    ledger, earlier = Ledger(folder, "make_tfrecords"), set()
    if (folder / INDEX_FILE).exists():
        index = open_records(folder).index
        earlier = {INDEX_FILE, *index.other_files, *(shard.file for shard in index.shards)}
        earlier &= {file.name for file in folder.iterdir()}  # So no index can reach outside its folder.

        def is_listed(path: Location) -> bool:
            is_edited = (
                path.name == "labels.txt" and path.read_bytes().decode(errors="replace").splitlines() != index.classes
            )
            return path.name in earlier and not is_edited

        ledger = ledger if ledger.file.exists() else Ledger(folder, "make_tfrecords", is_listed)
    names = {*earlier, "summary.json", REPORT_FILE, "labels.txt", *TFDS_FILES}
    names |= {file.name for file in folder.glob(f"{dataset}-*.tfrecord-?????-of-?????")}
    # The user's --labels may lie there. It stays if it is what would be written.
    if labels and labels.resolve() == (folder / "labels.txt").resolve() and not ledger.owns(folder / "labels.txt"):
        names, earlier = names - {"labels.txt"}, earlier - {"labels.txt"}
    ledger.require_free(*(folder / name for name in sorted(names)))
    return ledger, earlier


def _dataset_name(folder_name: str) -> str:
    """A name that TFDS accepts in shard names."""
    name = re.sub(r"[^a-z0-9]+", "_", folder_name.lower()).strip("_")
    return name if name[:1].isalpha() else f"data_{name}".rstrip("_")


def _check_samples(
    pool: Executor, pairs: Sequence[Pair], settings: RecordsSettings, problems: list[Problem]
) -> list[Sample]:
    """The usable samples. What is wrong with any joins `problems`."""
    samples = []
    results = pool.map(partial(check_pair, settings=settings), pairs, chunksize=min(max(len(pairs) // 64, 1), 128))
    for sample, found in progress(results, len(pairs), "checking"):
        samples += [sample] if sample else []
        problems += found
    return samples


def _check_exporter(samples: Sequence[Sample], boxes: int) -> None:
    """Some versions of VoTT write xmin in place of ymax, which no single box gives away."""
    values = [value for sample in samples for value in sample.ymax_is_xmin]
    if len(values) > boxes / 2 and len(set(values)) >= 3:
        first = next(sample.image for sample in samples if sample.ymax_is_xmin)
        raise YoloError(
            f"{first}: here and elsewhere, <ymax> equals <xmin> in {len(values):,} of {max(boxes, len(values)):,} "
            "boxes, so the tool that exported them has lost their lower edges. Export the labels again."
        )


def _describe_splits(samples: Sequence[Sample], splits: Splits, seed: int) -> str:
    unlisted = {index for index, sample in enumerate(samples) if not sample.splits}
    if drawn := len(unlisted & splits.get("val", set())):
        return f"The draw for val, with --seed={seed}, took {drawn:,} of {len(unlisted):,} images."
    if "val" not in splits and "test" not in splits:
        return "There is no validation split. To get one, add images, or raise --val_share."
    return (
        f"The held-out images stay as they are, so train takes those with no split: {len(unlisted):,}."
        if unlisted
        else "The splits are kept as given."
    )


def _untrained_classes(splits: Mapping[str, Any], counts: Mapping[str, int], root: Path) -> list[Problem]:
    trained = (splits.get("train") or splits.get("trainval") or {}).get("boxes_per_class", {})
    message = "has boxes only outside the training split, so a model cannot learn it."
    names = [name for name, boxes in trained.items() if counts[name] and not boxes]
    return [Problem(str(root), "class_not_in_train", f"{name!r} {message}") for name in names]


def _check_totals(boxes: int, problems: Sequence[Problem], root: Path) -> list[Problem]:
    """Faults that are too common to be slips."""
    if not boxes:
        details = f" Mend these:\n{format_problems(problems)}" if problems else " Label some objects first."
        raise YoloError(f"{root}: no image has a usable box.{details}")
    many = max(5, MANY_BOXES_FRACTION * boxes)
    reversed_boxes = [problem for problem in problems if problem.kind == "reversed_box"]
    if len(reversed_boxes) > many:
        raise YoloError(
            f"{reversed_boxes[0].file}: here and elsewhere, {len(reversed_boxes):,} of {boxes:,} boxes end before they "
            "begin. <xmax> and <ymax> probably hold widths and heights. Export the labels again, as corners."
        )
    outside = sum(problem.kind in ("clipped_box", "outside_box") for problem in problems)
    message = (
        f"{outside:,} boxes reach outside their images. Perhaps the images were resized or turned after labelling, "
        f"so that <size> or an EXIF turn is wrong, or COCO's boxes hold corners. Look at them in {REPORT_FILE}."
    )
    return [Problem(str(root), "many_outside", message)] if outside > many else []


def _summarise(samples: Sequence[Sample], splits: Splits, classes: Sequence[str]) -> dict[str, Any]:
    def count(members: set[int]) -> dict[str, Any]:
        boxes = count_boxes(samples[index] for index in members)
        per_class = {name: boxes[name] for name in classes}
        return {"images": len(members), "boxes": sum(per_class.values()), "boxes_per_class": per_class}

    return {
        "format_version": FORMAT_VERSION,
        "classes": classes,
        **count(set().union(*splits.values())),
        "splits": {name: count(members) for name, members in splits.items()},
    }


def _format_counts(splits: Mapping[str, Any]) -> str:
    columns = list(splits.values())
    rows = [[name, *(split["boxes_per_class"][name] for split in columns)] for name in columns[0]["boxes_per_class"]]
    totals = [[f"all {key}", *(split[key] for split in columns)] for key in ("boxes", "images")]
    return class_table(["", *splits], rows, totals, concern=lambda row: row[1])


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
    pool: Executor,
    folder: Path,
    dataset: str,
    samples: Sequence[Sample],
    splits: Splits,
    classes: list[str],
    schema: Mapping[str, str],
    max_side: int | None,
) -> None:
    parts = _stored_parts(splits)
    plans = {
        name: plan_shards(dataset, name, [samples[index] for index in sorted(splits[name])])
        for name in splits
        if parts[name] == [name]
    }
    jobs = [(folder / file, members) for plan in plans.values() for file, members in plan.items()]
    class_ids = {name: number for number, name in enumerate(classes)}
    results = pool.map(partial(write_shard, class_ids=class_ids, schema=schema, max_side=max_side), jobs)
    shards: dict[str, Shard] = {shard.file: shard for shard in progress(results, len(jobs), "writing", "shard")}

    write_names(folder / "labels.txt", classes)
    write_tfds_metadata(
        folder, dataset, classes, {name: [shards[file] for file in plans[name]] for name in plans}, schema
    )
    index = Index(
        format_version=FORMAT_VERSION,
        classes=classes,
        shards=list(shards.values()),
        splits={name: [file for part in parts[name] for file in plans[part]] for name in splits},
        other_files=sorted(file.name for file in folder.iterdir() if file.name not in shards),
    )
    write_text(folder / INDEX_FILE, index.model_dump_json() + "\n")
