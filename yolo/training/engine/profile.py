"""--profile: a TensorFlow trace of a few real steps, and where their time goes."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tensorflow.tsl.profiler.protobuf import xplane_pb2

from yolo.runs.folder import RunFolder
from yolo.support.storage import as_location
from yolo.support.tables import table
from yolo.training.distributed.devices import Devices
from yolo.training.planning.plan import Plan

logger = logging.getLogger(__name__)

WARM_STEPS = 10
TRACED_STEPS = 10
# By the name scopes of the pipeline and the step.
_STAGES = {
    "parse": "parse the records",
    "draw": "draw the augmentation",
    "decode": "decode, or fetch from the cache",
    "resize": "resize and place",
    "mosaic": "mosaic",
    "colour": "colour",
    "extra": "--augment.extra",
    "targets": "boxes and targets",
}
_COMPILED = {  # XLA's kernels carry only their function's name.
    "mix_pixels": "mosaic",
    "apply_colour": "colour",
    "fused_norm_gradient": "gradient_tape/fused",
    "fused_norm": "fused",
}
_STEP_PARTS = {
    "fused": "batch norm and activation of large maps",
    "loss": "loss",
    "combine": "adding up the devices",
    "update": "optimiser and average",
}
_SCOPE = re.compile(rf"(?:^|/)(layer_\d+|(?:{'|'.join([*_STAGES, *_STEP_PARTS])})(?=(?:_\d+)?/))")
_OP = re.compile(r"[\w./>-]+:\w+")


class Profiler:
    def __init__(self, plan: Plan, run: RunFolder, step: int, devices: Devices) -> None:
        self._plan, self._folder, self._xla = plan, run.path, devices.xla
        # The first steps trace and compile, and the pipeline has nothing left to do in the last ones.
        first = step + 1 + min(WARM_STEPS, (plan.steps - step) // 2)
        self._steps = range(first, min(first + TRACED_STEPS, plan.steps + 1))

    def before_step(self, step: int) -> None:
        if step == self._steps[0]:
            options = tf.profiler.experimental.ProfilerOptions(host_tracer_level=3, python_tracer_level=0)
            tf.profiler.experimental.start(str(self._folder), options)

    def after_step(self, step: int) -> None:
        if step == self._steps[-1]:
            tf.profiler.experimental.stop()
            folders = (self._folder / "plugins/profile").glob("*")
            trace = as_location(max(str(file) for folder in folders for file in folder.glob("*.xplane.pb")))
            times = _times_by_scope(xplane_pb2.XSpace.FromString(trace.read_bytes()))
            logger.info(f"{self._describe(times)}\nThe trace is {trace}.")

    def _describe(self, picoseconds: Counter[tuple[str, bool]]) -> str:
        total = sum(picoseconds.values()) or 1

        def row(title: str, scope: str) -> list[str]:
            forward, backward = picoseconds[scope, False], picoseconds[scope, True]
            cells = (f"{time / 1e9 / len(self._steps):.2f}" if time else "" for time in (forward, backward))
            return [title, *cells, f"{(forward + backward) / total:.1%}"]

        layers = {
            layer.name: f"{layer.index:>3} {layer.section.name} {layer.shape}" for layer in self._plan.network.layers
        }
        step = layers | _STEP_PARTS | {"": "compiled step and the rest" if self._xla else "the rest"}
        rows = [["input stage", "ms", "", "share"], *(row(title, scope) for scope, title in _STAGES.items())]
        rows += [[""] * 4, ["layer", "forward ms", "backward ms", "share"]]
        rows += [
            row(title, scope) for scope, title in step.items() if picoseconds[scope, False] or picoseconds[scope, True]
        ]
        note = " XLA merges the layers; --noxla shows each." if self._xla else ""
        steps = f"steps {self._steps[0]} to {self._steps[-1]}"
        return f"CPU time in ops, summed over threads, as a mean of {steps}.{note}\n{table(rows)}"


def _times_by_scope(space: Any) -> Counter[tuple[str, bool]]:
    """Picoseconds by scope, and by whether they belong to a gradient."""
    times: Counter[tuple[str, bool]] = Counter()
    for plane in space.planes:
        for line in plane.lines:
            for name, time in _own_times(plane, line):
                scopes = _SCOPE.findall(name)
                times[scopes[-1] if scopes else "", "gradient_tape/" in name] += time
    return times


def _own_times(plane: Any, line: Any) -> Iterator[tuple[str, int]]:
    """Each op of one thread, with its time apart from the ops that ran inside it."""
    ops = []
    module_keys = {key for key, stat in plane.stat_metadata.items() if stat.name == "hlo_module"}
    for event in line.events:
        name = plane.event_metadata[event.metadata_id].name
        for stat in (stat for stat in event.stats if stat.metadata_id in module_keys):
            module = stat.str_value or plane.stat_metadata[stat.ref_value].name
            name = next((scope for function, scope in _COMPILED.items() if function in module), "") + "/kernel:Xla"
        if _OP.fullmatch(name):
            ops.append((event.offset_ps, -event.duration_ps, name))
    open_ops: list[tuple[int, str]] = []
    for start, negative_time, name in sorted(ops):
        while open_ops and open_ops[-1][0] <= start:
            open_ops.pop()
        if open_ops:
            yield open_ops[-1][1], negative_time
        open_ops.append((start - negative_time, name))
        yield name, -negative_time
