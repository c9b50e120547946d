"""YOLO11n from scratch, scored by our evaluator. This runs in the peers' environment."""

import json
import os
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import Run, serve
from yolo.metrics.boxes import Picture
from yolo.metrics.voc import mean_score, voc_scores

NMS_OVERLAPS = (0.45, 0.7)  # Ours and its own. The better score counts.


def _score(model: Any, images: Path, truths: list[dict[str, Any]], size: int, classes: int) -> float:
    """As its validator detects: letterboxed, with several classes a box, down to a score of 0.001."""
    import cv2
    import torch
    from ultralytics.data.augment import LetterBox
    from ultralytics.utils.nms import non_max_suppression
    from ultralytics.utils.ops import scale_boxes

    pictures: dict[float, list[Picture]] = {overlap: [] for overlap in NMS_OVERLAPS}
    for number, truth in enumerate(truths):
        source = cv2.imread(str(images / f"{number}.jpg"))
        assert source is not None
        pixels = LetterBox(size, auto=True)(image=source)[None, :, :, ::-1].transpose(0, 3, 1, 2)
        with torch.inference_mode():
            output = model(torch.from_numpy(pixels.copy()) / 255)[0]
        true_boxes = np.reshape(truth["boxes"], (-1, 4)) * (source.shape[1::-1] * 2)
        true = true_boxes, np.array(truth["labels"], int), np.array(truth["difficult"], bool)
        for overlap, scored in pictures.items():
            (rows,) = non_max_suppression(output.clone(), 0.001, overlap, multi_label=True, max_time_img=60)
            boxes = scale_boxes(pixels.shape[2:], rows[:, :4].clone(), source.shape).numpy()
            scored.append(Picture(*true, boxes, rows[:, 4].numpy(), rows[:, 5].numpy().astype(int)))
    return max(mean_score([score.ap50 for score in voc_scores(each, classes)]) or 0.0 for each in pictures.values())


def measure(folder: str, classes: list[str], size: int, seed: int, epochs: int = 0, seconds: float = 0) -> Run:
    """Given `epochs`, it is scored after each. Given `seconds`, it fits its schedule to them and is scored at the end.

    Only the time inside epochs counts: its start-up, validation and saves are left out.
    """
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
    data, truths = Path(folder, "data.yaml"), json.loads(Path(folder, "truths.json").read_text())
    data.write_text(json.dumps({"path": folder, "train": "train/images", "val": "val/images", "names": classes}))
    options = {"model": "yolo11n.yaml", "pretrained": False, "data": str(data), "project": folder, "device": "cpu"}
    options |= {"imgsz": size, "batch": 8, "nbs": 8, "cache": "ram", "seed": seed, "deterministic": False}
    options |= {"epochs": epochs or 40, "time": seconds / 3600 or None, "patience": 0}
    trainer = Trainer(overrides=options | {"amp": False, "val": False, "plots": False, "save": False})
    curve: list[tuple[float, float]] = []
    spent = 0.0

    def tune(_: Any) -> None:
        torch.set_num_threads(len(os.sched_getaffinity(0)))  # It would leave one core idle.
        torch.set_flush_denormal(True)
        trainer.model.to(memory_format=torch.channels_last)

    def start(_: Any) -> None:
        nonlocal spent
        spent -= time.perf_counter()

    def end(_: Any) -> None:
        nonlocal spent
        spent += time.perf_counter()

    def score(_: Any) -> None:
        curve.append((spent, _score(trainer.ema.ema, Path(folder, "val", "images"), truths, size, len(classes))))

    events = {"train_start": tune, "train_epoch_start": start, "train_epoch_end": end}
    for event, callback in (events | {"fit_epoch_end" if epochs else "train_end": score}).items():
        trainer.add_callback(f"on_{event}", callback)
    trainer.train()
    return {"curve": curve, "epochs": trainer.epoch + 1, "name": f"Ultralytics {ultralytics.__version__}, YOLO11n"}


if __name__ == "__main__":
    serve(measure)
