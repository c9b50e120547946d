"""Which files under a folder are a user's data, and which of them are images."""

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from PIL import ExifTags, Image

from yolo.support.files import PARTIAL_SUFFIX
from yolo.support.ownership import LEDGER_FILE, Ledger
from yolo.support.storage import Location

COMMON_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".pgm")
# A camera often saves one of these beside a JPEG. Those that cannot be decoded are listed so that they get named.
RARE_SUFFIXES = (".avif", ".heic", ".heif", ".jp2", ".mpo", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".dcm")
SIGNATURE = "yolotf"  # In each image that we have drawn on.
RESULTS_FILE = "detections.json"


def walk_files(folder: Path, skip_folders: Collection[str] = ()) -> Iterator[Path]:
    """The files under a folder, in a fixed order. Links are followed, each folder once. Hidden folders are not."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in skip_folders)
        base = Path(parent)
        # macOS writes ._NAME beside each file on a foreign disk.
        yield from (base / name for name in sorted(names) if not (name[:2] == "._" or name.endswith(PARTIAL_SUFFIX)))


def ending(files: Sequence[Path], *suffixes: str) -> list[Path]:
    return [file for file in files if str(file).lower().endswith(suffixes)]


def images_among(files: Sequence[Path]) -> list[Path]:
    """The user's images: without the copies that we have drawn on, or a camera's second file of the same shot."""
    images = ending(files, *COMMON_SUFFIXES, *RARE_SUFFIXES)
    if rare := ending(images, *RARE_SUFFIXES):
        shots = {image.with_suffix("") for image in ending(images, *COMMON_SUFFIXES)}
        twins = {image for image in rare if image.with_suffix("") in shots}
        images = [image for image in images if image not in twins]
    # Only the images that lie among our output are opened.
    results = [file.parent for file in files if file.name == RESULTS_FILE]
    ledgers = [Ledger(file.parent) for file in files if file.name == LEDGER_FILE]
    written = {path for ledger in ledgers for path in ledger.paths()}
    if not (results or written):
        return images
    folders = {folder for folder in {image.parent for image in images} if any(map(folder.is_relative_to, results))}
    return [image for image in images if not ((image.parent in folders or image in written) and is_drawn_copy(image))]


def signed_exif() -> Image.Exif:
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = SIGNATURE
    return exif


def is_drawn_copy(path: Location) -> bool:
    try:
        with path.open("rb") as file:  # Ours lies at the start. Looking for a PNG's tag could decode it all.
            if SIGNATURE.encode() not in file.read(1024):
                return False
            with Image.open(file) as image:
                return image.getexif().get(ExifTags.Base.Software) == SIGNATURE
    except OSError, ValueError, SyntaxError, Image.DecompressionBombError:
        return False
