"""A run's checkpoints: which state it begins from, writing them, and having room for them. Only the chief does this."""

import logging
import math
import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from yolo.darknet.network import read_network
from yolo.darknet.weights import write_weights
from yolo.datasets.names import read_names
from yolo.runs.folder import RunFolder
from yolo.runs.saver import STEP_NAME, DamagedCheckpointError, build_meta_graph, read_checkpoint, write_checkpoint
from yolo.support.errors import YoloError
from yolo.support.files import partial_path, sync
from yolo.support.storage import Location
from yolo.training.engine.progress import Progress
from yolo.training.engine.statistics import starting_weights
from yolo.training.engine.step import SCALE_NAME, State, initial_state
from yolo.training.planning.plan import Plan

logger = logging.getLogger(__name__)

SAVE_EVERY_SECONDS = 600


class Checkpointer:
    def __init__(self, plan: Plan, run: RunFolder, require_held: Callable[[], None]) -> None:
        self._plan, self._run, self._require_held = plan, run, require_held
        self._fresh = initial_state(plan, plan.initial.arrays)
        patterns = plan.settings.save_variables
        self._subset = choose_names("save_variables", patterns, self._fresh) if patterns else []
        self._saved_at, self._saved_seconds = time.monotonic(), 0.0

    def begin(self) -> tuple[State, Progress]:
        """From the newest intact checkpoint, or else from --restore, or else afresh."""
        run, steps = self._run, self._run.checkpoint_steps()
        for step in reversed(steps):
            try:
                arrays = read_checkpoint(run.checkpoint(step))
            except DamagedCheckpointError:
                continue
            if not self._lacks(arrays):
                self._sweep(step)
                progress = Progress.from_arrays(arrays)
                self._saved_seconds = progress.seconds
                return self._state_from(arrays), progress
        if steps:
            raise YoloError(
                f"{run.backup}: every checkpoint is damaged. Copy them again, "
                f"or start a new --run_dir with --weights={run.weights(steps[-1])}."
            )
        self._sweep(0)
        return self._restored() if self._plan.settings.restore else self._started(), Progress()

    def _started(self) -> State:
        return initial_state(self._plan, starting_weights(self._plan))

    def _state_from(self, arrays: State) -> State:
        return {name: arrays.get(name, fresh) for name, fresh in self._fresh.items()}

    def _lacks(self, arrays: State) -> list[str]:
        wanted = (name for name in self._fresh if name != SCALE_NAME)
        return [name for name in wanted if name not in arrays or arrays[name].shape != self._fresh[name].shape]

    def _sweep(self, step: int) -> None:
        if damaged := self._run.sweep(step):
            logger.warning(
                f"the checkpoint of step {', '.join(map(str, damaged))} is damaged or incomplete, so the run goes "
                f"back to step {step:,}. Its files are now in {self._run.damaged}."
            )

    def _restored(self) -> State:
        plan, prefix, patterns = self._plan, self._plan.settings.restore, self._plan.settings.restore_variables
        assert prefix
        arrays = read_checkpoint(prefix)
        lacking = self._lacks(arrays)
        if patterns:
            names = choose_names("restore_variables", patterns, plan.initial.arrays)
            if misfits := [name for name in names if name in lacking]:
                raise YoloError(
                    f"{prefix}: it has no {misfits[0]} of this network's shape. "
                    f"Leave that layer out, by adding -{misfits[0].partition('/')[0]}/* to --restore_variables."
                )
            logger.info(f"Restored {len(names)} of {len(plan.initial.arrays)} arrays from {prefix}.")
            return initial_state(plan, starting_weights(plan) | {name: arrays[name] for name in names})

        old = RunFolder(prefix.parent.parent)
        if lacking or (old.info_file.exists() and not self._has_the_model_of(old)):
            raise YoloError(
                f"{prefix}: its network, classes or optimiser are not this run's. Give --flagfile={old.settings} "
                "before the other flags, or take only weights with --restore_variables=layer_*."
            )
        if arrays[STEP_NAME] >= plan.steps:
            raise YoloError(f"{prefix}: it is at step {arrays[STEP_NAME]:,}, where this run ends. Raise --steps.")
        return self._state_from(arrays)

    def _has_the_model_of(self, run: RunFolder) -> bool:
        ours = self._plan.network.to_cfg(), self._plan.start.classes
        return (read_network(run.cfg).to_cfg(), run.info().classes or read_names(run.labels)) == ours

    def require_room(self, plan: Plan, step: int) -> None:
        """For the checkpoints that the run will keep, and for the one that is being written."""
        folder = self._run.backup
        if not isinstance(folder, Path):
            return
        each = sum(self._fresh[name].nbytes for name in [*self._fresh, *self._subset, *plan.initial.arrays])
        to_come, present = math.ceil((plan.steps - step) / plan.save_every_steps), len(self._run.checkpoint_steps())
        more = max(1, min(to_come, plan.settings.keep + 2 - present)) if plan.settings.keep else to_come
        if (free := shutil.disk_usage(folder).free) < more * each:
            raise YoloError(
                f"{self._run.path}: the disk has {free / 1e6:,.0f} MB free, but {more:,} more checkpoints need "
                f"{more * each / 1e6:,.0f} MB. Free some space, choose another --run_dir, or give a small --keep."
            )

    def is_overdue(self, step_seconds: float) -> bool:
        """Whether the next step would end past the limit."""
        hours = self._plan.settings.keep_every_hours or math.inf
        return time.monotonic() + step_seconds - self._saved_at > min(SAVE_EVERY_SECONDS, 3600 * hours)

    @cached_property
    def meta_graph(self) -> bytes:
        return build_meta_graph(self._plan.network)

    def save(self, state: State, progress: Progress) -> None:
        plan, run, settings, step = self._plan, self._run, self._plan.settings, int(state[STEP_NAME])
        self._require_held()
        self._saved_at = time.monotonic()
        period = 3600 * (settings.keep_every_hours or math.inf)
        if progress.seconds // period > self._saved_seconds // period:
            run.pin(step)
        self._saved_seconds = progress.seconds
        with run.ledger.writing(run.weights(step)) as partial:
            write_weights(partial, plan.network, state, images_seen=step * plan.batch_size)
        meta = run.backup / ("model.ckpt.meta" if settings.meta_once else f"{run.checkpoint(step).name}.meta")
        if not meta.exists():
            run.ledger.write(meta, self.meta_graph)
        if self._subset:
            self._write_checkpoint(run.backup / f"subset.ckpt-{step}", {name: state[name] for name in self._subset})
        self._write_checkpoint(run.checkpoint(step), state | progress.arrays())
        for file in run.files_of(step):
            sync(file)  # No older checkpoint goes until this one is on the disk.
        run.rotate(settings.keep)

    def _write_checkpoint(self, prefix: Location, arrays: State) -> None:
        """Its files do not hold their own names, so they can be renamed. The index goes last."""
        write_checkpoint(partial := partial_path(prefix), arrays)
        for suffix in (".data-00000-of-00001", ".index"):
            self._run.ledger.place(partial.with_name(partial.name + suffix), prefix.with_name(prefix.name + suffix))


def choose_names(flag: str, patterns: Sequence[str], names: Iterable[str]) -> list[str]:
    """Those that match. A pattern that begins with a minus leaves names out, and the last one to match counts."""
    chosen = dict.fromkeys(names, patterns[0].startswith("-"))
    for pattern in patterns:
        if not (matches := [name for name in chosen if fnmatchcase(name, pattern.removeprefix("-"))]):
            example = next(name for name in chosen if name.startswith("layer_"))
            raise YoloError(f"--{flag}: no variable matches {pattern!r}. They have names such as {example}.")
        chosen |= dict.fromkeys(matches, not pattern.startswith("-"))
    return [name for name, is_chosen in chosen.items() if is_chosen]
