"""`yolotf demo`: the main job from end to end, with the real commands, on images drawn for the purpose."""

import logging
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path

from yolo import detect, evaluate, freeze, make_tfrecords, train
from yolo.cli.command import run_command
from yolo.config.settings import SCRATCH_NETWORK, DemoSettings
from yolo.datasets.listing import walk_files
from yolo.datasets.synthetic import draw_voc_folder
from yolo.export.folder import plan_handover
from yolo.inference.evaluation import claim_scores
from yolo.inference.results import claim_results
from yolo.support.errors import YoloError
from yolo.support.files import PARTIAL_SUFFIX, read_json
from yolo.support.ownership import Ledger

logger = logging.getLogger("yolo.demo")

SPLIT_SIZES = {"train": 600, "val": 60, "test": 100}
STEPS = 700
_MARKER = ".yolotf-demo"


def run_demo(settings: DemoSettings) -> None:
    folder = settings.output_dir
    data, records, run, export, results = (folder / name for name in ("data", "tfrecords", "run", "export", "results"))
    if data.exists() and not (folder / _MARKER).exists():
        raise YoloError(f"{data}: the demo would draw its images over this. Choose another --output_dir.")
    claim_scores(scores := folder / "scores.json")
    claim_results(results)
    plan_handover(export, ["model.pb", "model.cfg", "model.weights", "model.names"], digest="")
    data.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
    logger.info(f"Drawing {sum(SPLIT_SIZES.values())} labelled images in {data}.")
    with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", data) as scratch:
        draw_voc_folder(Path(scratch), SPLIT_SIZES)
        ledger = Ledger(data, "demo")
        for file in walk_files(Path(scratch)):
            (target := data / file.relative_to(scratch)).parent.mkdir(parents=True, exist_ok=True)
            ledger.place(file, target)

    frozen, unseen = export / "model.pb", data / "JPEGImages" / "test"
    commands = [
        (make_tfrecords, [f"--data_dir={data}", f"--output_dir={records}"]),
        (train, [f"--data={records}", f"--run_dir={run}", f"--model={SCRATCH_NETWORK}", f"--steps={STEPS}"]),
        (freeze, [f"--model={run}", f"--output_dir={export}"]),
        (detect, [f"--model={frozen}", f"--source={unseen}", f"--output_dir={results}"]),
        (evaluate, [f"--model={frozen}", f"--data={records}", "--split=test", f"--output={scores}"]),
    ]
    for command, arguments in commands:
        logger.info(f"\n$ yolotf {command.__name__.removeprefix('yolo.')} {shlex.join(arguments)}")
        command.main(arguments)
    ap50 = read_json(scores, "the scores")["ap50"]
    logger.info(f"\nAP50 {ap50:.3f} on {SPLIT_SIZES['test']} images that were not trained on. See them in {results}.")


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("yolotf demo", DemoSettings, run_demo, arguments)


if __name__ == "__main__":
    main()
