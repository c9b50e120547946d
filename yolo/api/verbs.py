"""Each verb: keyword arguments in, one call of the library, and a typed result out."""

import functools
import inspect
import logging
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from yolo.api.results import ClassScores, Export, Records, Run, Scores, SplitCounts
from yolo.config import keywords
from yolo.config.settings import EvaluateSettings, FreezeSettings, RecordsSettings, TrainSettings
from yolo.config.values import Settings
from yolo.datasets.compiler import compile_records
from yolo.datasets.problems import Problem
from yolo.export.exporter import export_model
from yolo.inference.evaluation import evaluate_model
from yolo.runs.export_info import read_export_info
from yolo.runs.folder import RunFolder
from yolo.support.errors import YoloError
from yolo.support.files import read_json
from yolo.training import trainer
from yolo.training.callbacks.base import Callback, Metrics

_OWN_ARGUMENTS = {"callbacks": "Instances of `Callback`, which see the run's events and can stop it."}


def _verb[S: Settings, R](cls: type[S]) -> Callable[[Callable[..., R]], Callable[..., R]]:
    """Gives a function of settings their names as its keyword arguments, and their descriptions as its docstring."""

    def decorate(function: Callable[..., R]) -> Callable[..., R]:
        signature = inspect.signature(function)
        own = list(signature.parameters.values())[1:]

        @functools.wraps(function)
        def call(**values: Any) -> R:
            others = {each.name: values.pop(each.name) for each in own if each.name in values}
            # With no handler at all, Python would print warnings itself.
            logging.getLogger("yolo").addHandler(silence := logging.NullHandler())
            try:
                return function(keywords.parse_keywords(cls, values), **others)
            except YoloError as error:
                message, named = keywords.as_keywords(str(error), cls)
                raise YoloError(message, error.settings or named) from None
            finally:
                logging.getLogger("yolo").removeHandler(silence)

        described = keywords.descriptions(cls) | {each.name: _OWN_ARGUMENTS[each.name] for each in own}
        lines = (textwrap.fill(f"{name}: {text}", 112, subsequent_indent="    ") for name, text in described.items())
        call.__doc__ = f"{function.__doc__}\n\nArgs:\n{textwrap.indent('\n'.join(lines), '    ')}"
        vars(call).update(settings=cls, __signature__=signature.replace(parameters=[*keywords.parameters(cls), *own]))
        return call

    return decorate


@_verb(RecordsSettings)
def make_tfrecords(settings: RecordsSettings) -> Records:
    """Checks labelled images, and compiles them into records."""
    folder = compile_records(settings)
    summary = read_json(folder / "summary.json", "the records' summary")
    splits = {name: SplitCounts(**counts) for name, counts in summary["splits"].items()}
    return Records(folder, summary["classes"], splits, [Problem(**problem) for problem in summary["problems"]])


@_verb(TrainSettings)
def train(settings: TrainSettings, *, callbacks: Sequence[Callback] = ()) -> Run:
    """Trains a detector. Whatever is not given follows from the data. The same call again resumes."""
    if not isinstance(callbacks, Sequence) or not all(isinstance(callback, Callback) for callback in callbacks):
        raise YoloError("callbacks= takes a list of instances of yolo.api.Callback.", ("callbacks",))
    was_stopped = False
    try:
        trainer.train(settings, callbacks)
    except trainer.StoppedError:
        was_stopped = True
    run = RunFolder(settings.run_dir)
    steps = run.saved_steps()
    return Run(run.path, list(map(Metrics.of, run.metrics())), run.best_step(steps) if steps else None, was_stopped)


@_verb(EvaluateSettings)
def evaluate(settings: EvaluateSettings) -> Scores:
    """Scores a model on a split of records."""
    report = evaluate_model(settings)
    per_class = {
        name: ClassScores(None if each["ap50"] is None else each["coco"]["ap"], each["ap50"], each["truths"])
        for name, each in report["per_class"].items()
    }
    return Scores(report["coco"]["ap"], report["ap50"], per_class, report["split"], report["images"], report)


@_verb(FreezeSettings)
def freeze(settings: FreezeSettings) -> Export:
    """Exports a model. Each file is reloaded in its own runtime, and compared with the model."""
    folder = export_model(settings)
    return Export(folder, {name: folder / name for name in read_export_info(folder).files})
