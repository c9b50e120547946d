"""Our training step, fed by the pipeline, with SGD as the peer has it."""

from pathlib import Path
from typing import Any

from benchmarks.measure import images_per_second, serve
from yolo.config.registry import Spec
from yolo.config.settings import TrainSettings
from yolo.config.values import ImageSize
from yolo.support.runtime import start_tensorflow
from yolo.training.distributed.cluster import Cluster
from yolo.training.planning.plan import plan_run


def measure(records: str, cfg: str, size: int, batch_size: int, seconds: float) -> dict[str, Any]:
    start_tensorflow()
    from yolo.training.distributed.devices import open_devices
    from yolo.training.distributed.feed import device_batches
    from yolo.training.engine.step import Learner, initial_state

    settings = TrainSettings(
        data=Path(records),
        run_dir=Path("unused"),
        model=Path(cfg),
        image_size=ImageSize(size, size),
        batch_size=batch_size,
        steps=100_000,
        optimizer=Spec("SGD"),
    )
    plan = plan_run(settings)
    devices = open_devices(plan, Cluster())
    learner = Learner(plan, devices, initial_state(plan, plan.initial.arrays))
    batches = device_batches(plan, 0, devices.own_slices(batch_size))
    steps = (float(learner.step(number, batch, batches.element_spec)) for number, batch in enumerate(batches, 1))
    return {"value": images_per_second(steps, batch_size, seconds)}


if __name__ == "__main__":
    serve(measure)
