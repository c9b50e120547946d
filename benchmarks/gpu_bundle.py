"""Lowers the training step, with its loss and update, to StableHLO, for a machine that has JAX but no TensorFlow."""

import gzip
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import PositiveInt

from benchmarks.step import describe_layers
from yolo.cli.command import run_command
from yolo.config.settings import TrainSettings
from yolo.config.values import Commas, ImageSize, LocalPath, Settings
from yolo.support.files import write_json
from yolo.support.runtime import late_tensorflow as tf
from yolo.support.runtime import start_tensorflow
from yolo.training.distributed.cluster import Cluster
from yolo.training.planning.plan import Plan, plan_run

STORED_IMAGES = 8  # A larger batch repeats them, which leaves the loss and the gradients as they are.
STEPS, LOWERED_STEP = 1000, 100  # The learning rate is that of this step, which is past the warm-up.


class BundleSettings(Settings):
    """Write a training step that `python -m benchmarks.gpu_replay FOLDER` checks and times."""

    data: LocalPath
    """A folder of records."""
    output_dir: LocalPath
    """A new folder for the bundle."""
    model: LocalPath | None = None
    """The network. Without it, the default one."""
    image_size: PositiveInt = 416
    """The side of the input."""
    repeats: Annotated[tuple[PositiveInt, ...], Commas] = (1, 8)
    """The batch sizes, as multiples of 8."""


def _learner(plan: Plan, **device_fields: Any) -> Any:
    from yolo.training.distributed.devices import open_devices
    from yolo.training.engine.step import Learner, initial_state

    devices = replace(open_devices(plan, Cluster()), lanes=1, **device_fields)
    return Learner(plan, devices, initial_state(plan, plan.initial.arrays))


def _lower(plan: Plan, batch: Any, precision: str) -> tuple[str, list[str]]:
    """The program, and the variables that it takes after the batch."""
    learner = _learner(plan, on_gpu=True, xla=True, dtype=tf.as_dtype(precision))
    spec = tf.nest.map_structure(tf.TensorSpec.from_tensor, batch)
    step = tf.function(lambda batch: learner.step(LOWERED_STEP, batch, spec), jit_compile=True, autograph=False)
    names = {id(variable.handle): name for name, variable in learner.variables.items()}
    variables = [names[id(handle)] for handle in step.get_concrete_function(batch).captured_inputs]
    return step.experimental_get_compiler_ir(batch)(stage="stablehlo"), variables


def write_bundle(settings: BundleSettings) -> None:
    start_tensorflow()
    from yolo.training.distributed.feed import device_batches

    def plan_for(batch_size: int) -> Plan:
        size = ImageSize(settings.image_size, settings.image_size)
        chosen = {"model": settings.model, "image_size": size, "batch_size": batch_size, "steps": STEPS}
        return plan_run(TrainSettings(data=settings.data, run_dir=Path("unused"), **chosen))

    folder, plan = settings.output_dir, plan_for(STORED_IMAGES)
    folder.mkdir(parents=True)
    batches = device_batches(plan, 0, [range(STORED_IMAGES)])
    batch, reference = next(iter(batches)), _learner(plan)
    np.savez_compressed(folder / "batch.npz", *tf.nest.flatten(batch))
    np.savez_compressed(folder / "before.npz", **reference.variables)
    loss = float(reference.step(LOWERED_STEP, batch, batches.element_spec))
    checked = ("training/raw/", "training/velocity/", "training/mean/")
    np.savez_compressed(folder / "after.npz", **{x: y for x, y in reference.variables.items() if x.startswith(checked)})

    programs = []
    for repeats, precision in [(1, "float32"), *((count, "bfloat16") for count in settings.repeats)]:
        repeated = tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *[batch] * repeats)
        text, variables = _lower(plan_for(STORED_IMAGES * repeats), repeated, precision)
        file = f"{precision}-{STORED_IMAGES * repeats}.mlir.gz"
        (folder / file).write_bytes(gzip.compress(text.encode()))
        programs.append({"file": file, "precision": precision, "repeats": repeats, "variables": variables})
    network = {"layers": describe_layers(plan.network), "frozen_layers": plan.frozen_layers(LOWERED_STEP)}
    network["freeze_batch_norm"] = plan.settings.freeze_batch_norm
    write_json(folder / "bundle.json", {"loss": loss, "programs": programs, "network": network})


if __name__ == "__main__":
    run_command("python -m benchmarks.gpu_bundle", BundleSettings, write_bundle, None)
