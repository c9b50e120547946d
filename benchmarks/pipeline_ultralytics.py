"""Ultralytics' training loader with its default augmentation. This runs in the peers' environment."""

import itertools

from benchmarks.measure import Run, pipeline_rates, serve


def measure(images: str, classes: list[str], size: int, cache: bool, batch_size: int, batches: int) -> Run:
    import torch
    import ultralytics
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_dataloader, build_yolo_dataset

    ultralytics.settings.update({"sync": False})
    # One thread and no worker processes is its best case per CPU-second: nothing spins, and nothing is pickled.
    torch.set_num_threads(1)
    options = get_cfg(overrides={"imgsz": size, "cache": "ram" if cache else False})
    dataset = build_yolo_dataset(options, images, batch_size, {"names": dict(enumerate(classes)), "channels": 3})
    loader = build_dataloader(dataset, batch_size, workers=0, drop_last=True)
    endless = (batch for epoch in itertools.repeat(loader) for batch in epoch)
    return pipeline_rates(endless, batch_size, batches) | {"name": f"Ultralytics {ultralytics.__version__}"}


if __name__ == "__main__":
    serve(measure)
