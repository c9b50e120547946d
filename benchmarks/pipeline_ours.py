"""Our training pipeline, with the default network's targets."""

import os
from pathlib import Path

from benchmarks.measure import WARMUP_BATCHES, Run, pipeline_rates, serve
from yolo.config.augment import AugmentSettings
from yolo.config.settings import SCRATCH_NETWORK, TrainSettings
from yolo.config.values import ImageSize
from yolo.support.runtime import start_tensorflow
from yolo.training.planning.plan import plan_run


def measure(records: str, size: int, cache: bool, batch_size: int, batches: int, cores: int | None = None) -> Run:
    if cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    start_tensorflow()
    from yolo.training.distributed.feed import planned_batches

    settings = TrainSettings(
        data=Path(records),
        run_dir=Path("unused"),
        model=Path(SCRATCH_NETWORK),
        image_size=ImageSize(size, size),
        batch_size=batch_size,
        steps=2 * (WARMUP_BATCHES + batches),  # The stream is still working ahead when the clock stops.
        cache=cache,
        augment=AugmentSettings(mosaic=1.0, scale=0.5, flip=True, closing=0.0),  # As much as the peer does.
    )
    return pipeline_rates(iter(planned_batches(plan_run(settings))), batch_size, batches)


if __name__ == "__main__":
    serve(measure)
