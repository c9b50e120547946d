"""Checking an annotation against its image. Every format's coordinates become box fractions here, and only here."""

import hashlib
import operator
import pickle
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from yolo.config.settings import RecordsSettings
from yolo.datasets.annotation import Annotation, CocoFacts, Object, Pair
from yolo.datasets.images import ImageFacts, check_image, read_image_bytes
from yolo.datasets.near_duplicates import signature
from yolo.datasets.problems import Problem, UnusableError


class Sample(NamedTuple):
    image: Path
    image_id: str | None
    splits: tuple[str, ...]  # As in Pair.
    origin: str  # As in Pair.
    sha256: str  # Of the image's file.
    signature: bytes | None  # Of its looks, where a split is still to be drawn.
    file_bytes: int
    copy_as: str | None  # As in ImageFacts.
    size_wh: tuple[int, int]  # Of the upright image, as it will be stored.
    boxes_per_class: dict[str, int]
    ymax_is_xmin: tuple[float, ...]  # The value, for each box that has it as both. One exporter writes all so.
    packed_objects: bytes  # Millions of objects would take five times the memory as tuples.

    @property
    def objects(self) -> list[Object]:
        return list(map(Object._make, pickle.loads(self.packed_objects)))


def check_pair(pair: Pair, settings: RecordsSettings) -> tuple[Sample | None, list[Problem]]:
    """The sample, if one can be made, and everything that is wrong with the pair."""
    problems, image, sample = [], None, None
    try:
        data = read_image_bytes(pair.image)
        image = check_image(data, with_thumbnail=not pair.splits)
    except UnusableError as error:
        problems.append(Problem(str(pair.image), error.kind, f"{error}. Skipped; replace or remove it."))

    faults: list[tuple[str, str]] = []
    subject = ""
    try:
        annotation = pair.read()
        faults += annotation.faults
        voc_objects = annotation.objects if annotation.units == "voc" else ()
        if annotation.image_id is not None:  # Its file labels many images.
            subject = f"image {annotation.image_id} ({pair.image.name}): "
        if image:
            objects, size_wh = (
                _check_objects(annotation, image, settings, faults),
                _stored_size(image, settings.max_side),
            )
            sample = Sample(
                image=pair.image,
                image_id=annotation.image_id,
                splits=pair.splits,
                origin=pair.origin,
                sha256=hashlib.sha256(data).hexdigest(),
                signature=signature(image.thumbnail) if image.thumbnail and not pair.splits else None,
                file_bytes=len(data),
                copy_as=image.copy_as if size_wh == image.size_wh else None,
                size_wh=size_wh,
                boxes_per_class=dict(Counter(item.name for item in objects)),
                ymax_is_xmin=tuple(item.corners[0] for item in voc_objects if item.corners[0] == item.corners[3]),
                packed_objects=pickle.dumps(list(map(tuple, objects))),
            )
    except UnusableError as error:
        faults.append((error.kind, str(error)))
    problems += [Problem(str(pair.label_file), kind, subject + message) for kind, message in faults]
    if sample and image and image.damage:
        problems.append(Problem(str(pair.image), "repaired_image", f"{image.damage}. Encoded again; look at it."))
    return sample, problems


def _check_objects(
    annotation: Annotation, image: ImageFacts, settings: RecordsSettings, faults: list[tuple[str, str]]
) -> list[Object]:
    """The valid objects, as fractions of the upright image."""
    (width, height), is_stored_frame = _label_frame(annotation, image, settings, faults)
    objects = annotation.objects
    if annotation.units == "fractions":
        scales = (width, height) * 2
        objects = [
            item._replace(corners=tuple(map(operator.mul, item.corners, scales, strict=True))) for item in objects
        ]
    elif objects and all(0 <= value <= 1 for item in objects for value in item.corners):
        raise UnusableError(
            "normalised_boxes", "its coordinates all lie in 0..1, so they look normalised. Skipped; write pixels."
        )
    first_pixel = int(annotation.units == "voc" and not settings.zero_based)
    kept = _check_boxes(objects, (width, height), first_pixel, faults)
    if not kept and (annotation.objects or annotation.lost_objects):
        raise UnusableError(
            "no_usable_box", "all its boxes are faulty. Skipped, so that its objects are not trained as background."
        )
    return [item._replace(corners=_turn(item.corners, image.orientation)) for item in kept] if is_stored_frame else kept


def _stored_size(image: ImageFacts, max_side: int | None) -> tuple[int, int]:
    width, height = _upright_size(image)
    scale = min(1.0, max_side / max(width, height)) if max_side else 1.0
    return max(1, round(width * scale)), max(1, round(height * scale))


def _upright_size(image: ImageFacts) -> tuple[int, int]:
    return image.size_wh[::-1] if image.orientation >= 5 else image.size_wh


def _holds(size_wh: tuple[int, int], objects: Sequence[Object]) -> bool:
    return all(item.corners[2] <= size_wh[0] + 1 and item.corners[3] <= size_wh[1] + 1 for item in objects)


def _label_frame(
    annotation: Annotation, image: ImageFacts, settings: RecordsSettings, faults: list[tuple[str, str]]
) -> tuple[tuple[int, int], bool]:
    """The size of the image that the boxes were drawn on, and whether that was before its EXIF turn."""
    stored, upright, declared, objects = image.size_wh, _upright_size(image), annotation.size_wh, annotation.objects
    if stored != upright:
        if declared is None and _holds(stored, objects) != _holds(upright, objects):
            declared = stored if _holds(stored, objects) else upright
        if declared in (stored, upright):
            return declared, declared == stored
    if declared in (None, upright):
        if image.orientation == 1 or not objects:
            return upright, False
        other = "upright" if settings.exif_frame == "stored" else "stored"
        message = f"the photo has an EXIF turn. Its boxes are taken as drawn on the {settings.exif_frame} image"
        faults.append(("exif_turn", f"{message}; if they were not, use --exif_frame={other}."))
        return (stored, True) if settings.exif_frame == "stored" else (upright, False)

    size_mismatch = settings.size_mismatch
    stated = "<size>" if annotation.units == "voc" else "the stated size"
    sizes = "{} is {}x{}, but the image is {}x{}.".format(stated, *declared, *upright)
    only_pixels_fit = declared == upright[::-1] and _holds(upright, objects) and not _holds(declared, objects)
    if size_mismatch == "trust_pixels" or only_pixels_fit or not objects:
        faults.append(("size_mismatch", f"{sizes} The boxes are kept as written."))
        return upright, False
    if size_mismatch == "rescale":
        faults.append(("size_mismatch", f"{sizes} The boxes are rescaled."))
        return declared, False
    raise UnusableError(
        "size_mismatch",
        f"{sizes} Skipped. If it was resized after labelling, use --size_mismatch=rescale; "
        f"if only {stated} is wrong, use --size_mismatch=trust_pixels.",
    )


def _check_boxes(
    objects: Sequence[Object], frame_wh: tuple[int, int], first_pixel: int, faults: list[tuple[str, str]]
) -> list[Object]:
    width, height = frame_wh
    kept: dict[tuple[str, tuple[float, ...]], Object] = {}
    names: dict[tuple[float, ...], str] = {}
    for item in objects:
        left, top, right, bottom = item.corners
        x1, x2 = (left, right) if left < right else (right, left)
        y1, y2 = (top, bottom) if top < bottom else (bottom, top)
        # Pixel number x covers the span from x - 1 to x, so only the minima move.
        corners = (
            max(x1 - first_pixel, 0) / width,
            max(y1 - first_pixel, 0) / height,
            min(x2, width) / width,
            min(y2, height) / height,
        )
        fault = None
        # Test the values as written: the shift would turn a stray click into a one-pixel object.
        if x1 == x2 or y1 == y2:
            fault = "empty_box", "has no area. Dropped."
        elif corners[0] >= corners[2] or corners[1] >= corners[3]:
            fault = "outside_box", f"lies outside the {width}x{height} image. Dropped."
        elif (item.name, corners) in kept:
            fault = "repeated_box", "is there twice. One is kept."
        else:
            kept[item.name, corners] = Object(
                item.name, corners, *item[2:-1], _with_area_fraction(item.coco, width * height)
            )
            if left > right or top > bottom:
                fault = "reversed_box", "has its corners reversed. They are sorted."
            elif min(x1, y1) < -1 or x2 > width + 1 or y2 > height + 1:
                fault = "clipped_box", f"reaches outside the {width}x{height} image. Clipped."
            elif names.setdefault(corners, item.name) != item.name:
                fault = "shared_box", f"is also labelled {names[corners]}. Both are kept."
        if fault:
            faults.append((fault[0], f"the {item.name} box ({left:g}, {top:g}, {right:g}, {bottom:g}) {fault[1]}"))
    return list(kept.values())


def _with_area_fraction(facts: CocoFacts | None, pixels: int) -> CocoFacts | None:
    return facts._replace(area=facts.area / pixels) if facts and facts.area is not None else facts


def _turn(corners: tuple[float, ...], orientation: int) -> tuple[float, ...]:
    """Takes a box from the stored pixels to the upright image."""
    x1, y1, x2, y2 = corners
    if orientation >= 5:
        x1, y1, x2, y2 = y1, x1, y2, x2
    if orientation in (2, 3, 6, 7):
        x1, x2 = 1 - x2, 1 - x1
    if orientation in (3, 4, 7, 8):
        y1, y2 = 1 - y2, 1 - y1
    return x1, y1, x2, y2
