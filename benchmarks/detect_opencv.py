"""The loop that OpenCV's users write, with its work on rows done in NumPy: CFG WIDTH HEIGHT OUTPUT_DIR FOLDER."""

import json
import sys
from pathlib import Path

import cv2
import numpy as np

SCORE, IOU = 0.25, 0.45


def main(cfg: str, width: str, height: str, output_dir: str, folder: str) -> None:
    net = cv2.dnn.readNetFromDarknet(cfg, str(Path(cfg).with_suffix(".weights")))
    outputs, results = net.getUnconnectedOutLayersNames(), []
    for path in sorted(Path(folder).iterdir()):
        image = cv2.imread(str(path))
        assert image is not None
        net.setInput(cv2.dnn.blobFromImage(image, 1 / 255, (int(width), int(height)), swapRB=True))
        rows = np.concatenate(net.forward(outputs))
        rows = rows[rows[:, 4] > SCORE]
        slots, labels = np.nonzero(rows[:, 5:] > SCORE)
        scores = rows[slots, 5 + labels].tolist()
        boxes = np.hstack([rows[slots, :2] - rows[slots, 2:4] / 2, rows[slots, 2:4]]) * (image.shape[1::-1] * 2)
        kept = cv2.dnn.NMSBoxesBatched(boxes.tolist(), scores, labels.tolist(), SCORE, IOU)
        found = [{"label": int(labels[k]), "score": scores[k], "box": boxes[k].tolist()} for k in kept]
        results.append({"file": path.name, "detections": found})
    Path(output_dir, "detections.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
