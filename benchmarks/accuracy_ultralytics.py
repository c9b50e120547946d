"""Fine-tunes an Ultralytics model for a fixed time, tuned in its favour. This runs in the peers' environment."""

import json
import os
import time
from pathlib import Path
from typing import Any

from benchmarks.measure import Run, serve

NMS_IOUS = (0.6, 0.7)  # The better score counts. Its own is 0.7.


def _detect(model: Any, images: Path, size: int) -> dict[float, list[dict[str, Any]]]:
    """COCO results for each NMS threshold, as its validator detects: letterboxed, down to a score of 0.001."""
    import cv2
    import torch
    from ultralytics.data.augment import LetterBox
    from ultralytics.utils.nms import non_max_suppression
    from ultralytics.utils.ops import scale_boxes

    results: dict[float, list[dict[str, Any]]] = {iou: [] for iou in NMS_IOUS}
    if getattr(model, "end2end", False):
        model.end2end = False  # YOLO26 scores higher from its one-to-many head with NMS.
    for path in images.iterdir():
        if path.suffix != ".jpg":
            continue
        source = cv2.imread(str(path))
        assert source is not None
        pixels = LetterBox(size, auto=True)(image=source)[None, :, :, ::-1].transpose(0, 3, 1, 2)
        with torch.inference_mode():
            output = model(torch.from_numpy(pixels.copy()) / 255)[0]
        for iou, found in results.items():
            (rows,) = non_max_suppression(output.clone(), 0.001, iou, multi_label=True, max_time_img=60)
            boxes = scale_boxes(pixels.shape[2:], rows[:, :4].clone(), source.shape).tolist()
            found += [
                {"image_id": int(path.stem), "category_id": int(label), "bbox": [x, y, x2 - x, y2 - y], "score": score}
                for (x, y, x2, y2), (score, label) in zip(boxes, rows[:, 4:6].tolist(), strict=True)
            ]
    return results


def measure(folder: str, classes: list[str], splits: list[str], weights: str, size: int, seconds: float) -> Run:
    """Trains on `folder`/train until the process is `seconds` old, then detects in `splits` off the clock."""
    started = time.time()
    import torch
    import ultralytics
    from ultralytics.models.yolo.detect import DetectionTrainer
    from ultralytics.utils import USER_CONFIG_DIR

    class Trainer(DetectionTrainer):
        def validate(self) -> tuple[dict[str, float], float]:
            return {}, 0.0

        def save_model(self) -> bool:
            return False

        def final_eval(self) -> None:
            pass

    ultralytics.settings.update({"sync": False})
    (USER_CONFIG_DIR / "Arial.ttf").touch()  # Or it would download one.
    data = Path(folder, "data.yaml")
    data.write_text(
        json.dumps({"path": folder, "train": "train/images", "val": f"{splits[0]}/images", "names": classes})
    )
    options = {"model": weights, "data": str(data), "project": folder, "device": "cpu", "deterministic": False}
    options |= {"imgsz": size, "batch": 8, "nbs": 8, "cache": "ram", "warmup_epochs": 0.5, "patience": 0}
    options |= {"epochs": 40, "time": seconds / 3600, "amp": False, "val": False, "plots": False, "save": False}
    trainer = Trainer(overrides=options)

    def tune(_: Any) -> None:
        torch.set_num_threads(len(os.sched_getaffinity(0)))  # It would leave one core idle.
        torch.set_flush_denormal(True)
        trainer.model.to(memory_format=torch.channels_last)
        trainer.args.time = (seconds - (time.time() - started)) / 3600

    trainer.add_callback("on_train_start", tune)
    trainer.train()
    run: Run = {"seconds": round(time.time() - started, 1), "epochs": trainer.epoch + 1}
    detections = {split: _detect(trainer.ema.ema, Path(folder, split, "images"), size) for split in splits}
    return run | {"version": ultralytics.__version__, "detections": detections}


if __name__ == "__main__":
    serve(measure)
