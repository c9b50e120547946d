"""Checking an annotation against its picture. VOC's pixels become box fractions here, and only here."""

import hashlib
from typing import NamedTuple

from yolo.config.settings import RecordsSettings
from yolo.datasets.images import ImageFacts, check_image, read_image_bytes
from yolo.datasets.layout import Pair
from yolo.datasets.problems import Problem, UnusableError
from yolo.datasets.voc import VocFile, VocObject, read_voc


class Sample(NamedTuple):
    pair: Pair
    sha256: str  # Of the picture's file.
    file_bytes: int
    copy_as: str | None  # As in ImageFacts.
    size_wh: tuple[int, int]  # Of the upright picture.
    objects: list[VocObject]  # Their corners are now x1, y1, x2, y2 as fractions of the upright picture.


def check_pair(pair: Pair, settings: RecordsSettings) -> tuple[Sample | None, list[Problem]]:
    """The sample, if one can be made, and everything that is wrong with the pair."""
    try:
        data = read_image_bytes(pair.image)
        image = check_image(data)
    except UnusableError as error:
        return None, [Problem(str(pair.image), error.kind, f"{error}. Skipped; replace or remove it.")]

    faults: list[tuple[str, str]] = []
    sample = None
    try:
        voc = read_voc(pair.xml)
        faults += voc.faults
        frame_wh, is_stored_frame = _label_frame(voc, image, settings.size_mismatch, faults)
        objects = _check_boxes(voc.objects, frame_wh, 0 if settings.zero_based else 1, faults)
        if not objects and (voc.objects or voc.lost_objects):
            raise UnusableError("no_usable_box", "all its boxes are faulty. Skipped, so as not to teach background.")
        if is_stored_frame:
            objects = [item._replace(corners=_turn(item.corners, image.orientation)) for item in objects]
        digest = hashlib.sha256(data).hexdigest()
        sample = Sample(pair, digest, len(data), image.copy_as, _upright_size(image), objects)
    except UnusableError as error:
        faults.append((error.kind, str(error)))
    problems = [Problem(str(pair.xml), kind, message) for kind, message in faults]
    if sample and image.damage:
        problems.append(Problem(str(pair.image), "repaired_image", f"{image.damage}. Encoded again; look at it."))
    return sample, problems


def _upright_size(image: ImageFacts) -> tuple[int, int]:
    return image.size_wh[::-1] if image.orientation >= 5 else image.size_wh


def _holds(size_wh: tuple[int, int], objects: list[VocObject]) -> bool:
    return all(item.corners[2] <= size_wh[0] + 1 and item.corners[3] <= size_wh[1] + 1 for item in objects)


def _label_frame(
    voc: VocFile, image: ImageFacts, size_mismatch: str, faults: list[tuple[str, str]]
) -> tuple[tuple[int, int], bool]:
    """The size of the picture that the boxes were drawn on, and whether that was before its EXIF turn."""
    stored, upright, declared = image.size_wh, _upright_size(image), voc.size_wh
    if stored != upright:
        if declared is None and _holds(stored, voc.objects) != _holds(upright, voc.objects):
            declared = stored if _holds(stored, voc.objects) else upright
        if declared in (stored, upright):
            return declared, declared == stored
    if declared in (None, upright):
        if image.orientation != 1 and voc.objects:
            faults.append(("exif_turn", "the photo has an EXIF turn. Its boxes are taken as drawn on it upright."))
        return upright, False

    sizes = "<size> says {}x{}, but the picture is {}x{}.".format(*declared, *upright)
    only_pixels_fit = declared == upright[::-1] and _holds(upright, voc.objects) and not _holds(declared, voc.objects)
    if size_mismatch == "trust_pixels" or only_pixels_fit or not voc.objects:
        faults.append(("size_mismatch", f"{sizes} The boxes are kept as written."))
        return upright, False
    if size_mismatch == "rescale":
        faults.append(("size_mismatch", f"{sizes} The boxes are rescaled."))
        return declared, False
    raise UnusableError(
        "size_mismatch",
        f"{sizes} Skipped. If it was resized after labelling, use --size_mismatch=rescale; "
        "if only <size> is wrong, use --size_mismatch=trust_pixels.",
    )


def _check_boxes(
    objects: list[VocObject], frame_wh: tuple[int, int], first_pixel: int, faults: list[tuple[str, str]]
) -> list[VocObject]:
    width, height = frame_wh
    if objects and all(0 <= value <= 1 for item in objects for value in item.corners):
        raise UnusableError("normalised_boxes", "its coordinates all lie in 0..1. Skipped; VOC boxes are in pixels.")
    kept: dict[tuple[str, tuple[float, ...]], VocObject] = {}
    for item in objects:
        left, top, right, bottom = item.corners
        (x1, x2), (y1, y2) = sorted((left, right)), sorted((top, bottom))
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
            fault = "outside_box", f"lies outside the {width}x{height} picture. Dropped."
        elif (item.name, corners) in kept:
            fault = "repeated_box", "is there twice. One is kept."
        else:
            kept[item.name, corners] = item._replace(corners=corners)
            if left > right or top > bottom:
                fault = "reversed_box", "has its corners reversed. They are sorted."
            elif min(x1, y1) < -1 or x2 > width + 1 or y2 > height + 1:
                fault = "clipped_box", f"reaches outside the {width}x{height} picture. Clipped."
        if fault:
            faults.append((fault[0], f"the {item.name} box ({left:g}, {top:g}, {right:g}, {bottom:g}) {fault[1]}"))
    return list(kept.values())


def _turn(corners: tuple[float, ...], orientation: int) -> tuple[float, ...]:
    """Takes a box from the stored pixels to the upright picture, for EXIF orientations 5 to 8."""
    y1, x1, y2, x2 = corners
    if orientation in (6, 7):
        x1, x2 = 1 - x2, 1 - x1
    if orientation in (7, 8):
        y1, y2 = 1 - y2, 1 - y1
    return x1, y1, x2, y2
