"""Training batches as images, so that users see what the network sees."""

import io
import logging
import math

import numpy as np
from PIL import Image

from yolo.datasets.listing import is_drawn_copy, signed_exif
from yolo.inference.drawing import draw_boxes
from yolo.pipeline.batches import Boxes
from yolo.pipeline.rows import Rows
from yolo.support.ownership import Ledger
from yolo.support.storage import Location
from yolo.training.distributed.feed import augmented_batches, naming_bad_records
from yolo.training.planning.plan import Plan

logger = logging.getLogger(__name__)

MAX_IMAGES = 64  # Of one batch.
MIN_SIDE = 384  # Smaller inputs are enlarged, to leave room for the names.
GAP = 6
QUALITY = 90


def save_previews(plan: Plan, folder: Location, count: int) -> None:
    """Writes the run's first batches as batch-1.jpg and so on."""
    ledger = Ledger(folder, "train", _is_preview)
    ledger.require_free(*(folder / f"batch-{step}.jpg" for step in range(1, min(count, plan.steps) + 1)))
    with naming_bad_records(plan):
        batches = (
            augmented_batches(plan, lambda boxes, _: boxes, 0, Rows.covering(plan.batch_size))
            .take(count)
            .as_numpy_iterator()
        )
        for step, (images, boxes) in enumerate(batches, 1):
            with ledger.writing(folder / f"batch-{step}.jpg") as partial, partial.open("wb") as file:
                sheet = _sheet(images[:MAX_IMAGES], boxes, plan.start.classes)
                sheet.save(file, "JPEG", quality=QUALITY, exif=signed_exif())
    logger.info(f"Saved batch-1.jpg to batch-{min(count, plan.steps)}.jpg in {folder}. Leave --preview out to train.")


def _is_preview(path: Location) -> bool:
    """Those of 0.3.0 are not signed. They begin as any JPEG does that Pillow saves at this quality."""
    Image.new("RGB", (1, 1)).save(sample := io.BytesIO(), "JPEG", quality=QUALITY)
    return is_drawn_copy(path) or path.read_bytes().startswith(sample.getvalue().partition(b"\xff\xc0")[0])


def _sheet(images: np.ndarray, boxes: Boxes, classes: list[str]) -> Image.Image:
    zoom, columns = math.ceil(MIN_SIDE / max(images.shape[1:3])), math.ceil(math.sqrt(len(images)))
    width, height = zoom * images.shape[2], zoom * images.shape[1]
    size = columns * (width + GAP) - GAP, math.ceil(len(images) / columns) * (height + GAP) - GAP
    sheet = Image.new("RGB", size, "white")
    for number, pixels in enumerate(images):
        tile, own = Image.fromarray(pixels).resize((width, height), Image.Resampling.NEAREST), boxes.pictures == number
        labels = boxes.labels[own].tolist()
        names = [classes[label] if label >= 0 else "(crowd)" for label in labels]
        draw_boxes(tile, boxes.boxes[own] * (width, height, width, height), labels, names)
        sheet.paste(tile, (number % columns * (width + GAP), number // columns * (height + GAP)))
    return sheet
