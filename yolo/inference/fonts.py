"""Finding installed fonts for any script. Pillow's own font has only Western letters, and it tries no other."""

import functools
import logging
import os
import re
from pathlib import Path

from PIL import ImageFont

logger = logging.getLogger(__name__)

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont
_BUILT_IN = ""
_FOLDERS = ["/usr/share/fonts", "/usr/local/share/fonts", "~/.local/share/fonts", "~/.fonts", "$WINDIR/Fonts"]
_FOLDERS += ["/System/Library/Fonts", "/Library/Fonts", "~/Library/Fonts"]
_NO_SUCH_LETTER = "\U0010ffff"
_TRIAL_SIZE = 16


@functools.cache
def _installed() -> list[str]:
    """Plain sans-serif fonts come first."""
    folders = (Path(os.path.expandvars(folder)).expanduser() for folder in _FOLDERS)
    files = [
        file for folder in folders for file in folder.rglob("*") if file.suffix.lower() in (".ttf", ".otf", ".ttc")
    ]

    def rank(file: Path) -> tuple[bool, bool, str]:
        name = file.stem.lower()
        is_styled = any(word in name for word in ("bold", "italic", "oblique", "light", "thin", "black", "mono"))
        return is_styled, "sans" not in name, name

    # LastResort, on a Mac, has a placeholder for every letter.
    return [str(file) for file in sorted(files, key=rank) if file.stem != "LastResort"]


@functools.lru_cache(256)
def _font(file: str, size: int) -> Font:
    return ImageFont.truetype(file, size) if file else ImageFont.load_default(size)


def _has(file: str, letter: str) -> bool:
    try:
        font = _font(file, _TRIAL_SIZE)
        shape = bytes(font.getmask(letter))
        return shape != bytes(font.getmask(_NO_SUCH_LETTER))
    except OSError:  # A font of bitmaps, in other sizes.
        return False


@functools.lru_cache(4096)
def _file_for(word: str) -> str | None:
    """The first font that has all these letters."""
    if word.isascii():
        return _BUILT_IN
    return next((file for file in _installed() if all(_has(file, letter) for letter in word.replace(" ", ""))), None)


def runs(text: str, size: int) -> list[tuple[str, Font]]:
    """The text in stretches, each with a font that has its letters."""
    found = []
    # A phrase in one font keeps joined and right-to-left scripts whole.
    for phrase in filter(None, re.split(r"([^\0-~]+(?: +[^\0-~]+)*)", text)):
        parts = [phrase] if _file_for(phrase) is not None else list(phrase)
        found += [(part, _font(_file_for(part) or _BUILT_IN, size)) for part in parts]
    return found


@functools.cache
def legible_name(name: str, label: int) -> str:
    """The name, or its number if no installed font has its letters."""
    if all(_file_for(letter) is not None for letter in name):
        return name
    logger.warning(
        f"no installed font can draw {name!r}, so images call it class {label}. "
        "Install one, such as Debian's fonts-noto-core or fonts-noto-cjk."
    )
    return f"class {label}"
