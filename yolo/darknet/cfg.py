"""The text of a Darknet .cfg: sections of key=value lines that remember where they came from."""

import logging
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from yolo.support.errors import YoloError, did_you_mean
from yolo.support.files import read_text
from yolo.support.storage import Location

logger = logging.getLogger(__name__)

MAX_CFG_BYTES = 1 << 20
MAX_INTEGER = 1 << 20
SECTION_ALIASES = {"network": "net", "conv": "convolutional", "conn": "connected"}
SECTION_ALIASES |= {"max": "maxpool", "avg": "avgpool", "local_avg": "local_avgpool"}
_OTHER_FRAMEWORKS = dict.fromkeys([".pt", ".pth", ".torchscript"], "PyTorch") | dict.fromkeys(
    [".h5", ".keras"], "Keras"
)
_OTHER_FRAMEWORKS |= {".engine": "TensorRT", ".pdparams": "PaddlePaddle"}


@dataclass(frozen=True)
class Section:
    """One [section]. The readers raise a YoloError that names the file and line."""

    name: str
    path: Location
    line: int
    values: dict[str, str] = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)
    is_implied: bool = False  # It is not in the file.

    def where(self, key: str | None = None) -> str:
        return f"{self.path}:{self.lines.get(key or '', self.line)}"

    def error(self, message: str, key: str | None = None) -> YoloError:
        subject = f"{key}={self.values[key][:60]}" if key in self.values else f"[{self.name}]"
        return YoloError(f"{self.where(key)}: {subject}: {message}")

    def with_values(self, values: Mapping[str, object]) -> Section:
        """A value of None removes its key."""
        merged = {**self.values, **values}
        return replace(self, values={key: str(value) for key, value in merged.items() if value is not None})

    def numbers(self, key: str) -> list[float]:
        """A comma-separated list."""
        if key not in self.values:
            raise self.error(f"{key} is missing. Add a line {key}=... to this section.")
        try:
            numbers = [float(word) for word in self.values[key].split(",")]
        except ValueError:
            numbers = [math.nan]
        if not all(map(math.isfinite, numbers)):
            raise self.error("this should be a number, or numbers with one comma between each two.", key)
        return numbers

    def integers(self, key: str) -> list[int]:
        numbers = self.numbers(key)
        if not all(number.is_integer() and abs(number) <= MAX_INTEGER for number in numbers):
            raise self.error(f"only whole numbers up to {MAX_INTEGER:,} fit here.", key)
        return [int(number) for number in numbers]

    def number(self, key: str, default: float, least: float = -math.inf, most: float = math.inf) -> float:
        if key not in self.values:
            return default
        value = self._only(key, self.numbers(key))
        if not least <= value <= most:
            raise self.error(f"this should be {f'at least {least:g}' if value < least else f'at most {most:g}'}.", key)
        return value

    def integer(self, key: str, default: int | None, least: int = 1) -> int:
        """A whole number of at least `least`. With no default, the key is required."""
        if key not in self.values and default is not None:
            return default
        value = int(self._only(key, self.integers(key)))
        if value < least:
            raise self.error(f"this should be at least {least}.", key)
        return value

    def switch(self, key: str) -> bool:
        return self.integer(key, 0, least=0) != 0

    def word(self, key: str, default: str, valid: Collection[str]) -> str:
        word = self.values.get(key, default)
        if word in valid:
            return word
        if "#" in word or ";" in word:
            raise self.error("Darknet takes this comment as part of the word. Move it to a line of its own.", key)
        advice = did_you_mean(word, valid) or f" Use one of: {', '.join(valid)}."
        raise self.error(f"this {key} is not supported.{advice}", key)

    def _only(self, key: str, numbers: Sequence[float]) -> float:
        if len(numbers) != 1:
            raise self.error("this should be one number, with no comma.", key)
        return numbers[0]


def refuse_other_frameworks(path: Location) -> None:
    if framework := _OTHER_FRAMEWORKS.get(path.suffix.lower()):
        raise YoloError(
            f"{path}: this is a {framework} file, which yolotf does not read or train from. To detect with it, "
            "export it to ONNX (for Ultralytics: yolo export format=onnx), and pass that through `yolotf add_nms`."
        )


def read_cfg(path: Location, faults: list[str] | None = None) -> list[Section]:
    """Given `faults`, the lines that cannot be read are listed there and passed over."""
    refuse_other_frameworks(path)
    return parse_cfg(read_text(path, "a Darknet .cfg", MAX_CFG_BYTES), path, faults)


def parse_cfg(text: str, path: Location, faults: list[str] | None = None) -> list[Section]:
    sections: list[Section] = []
    for number, written in enumerate(text.split("\n"), 1):
        line = "".join(written.split())  # Darknet drops white space inside values too.
        if not line or line[0] in "#;":
            continue
        header = line.split("#")[0]
        if header.startswith("[") and header.endswith("]"):
            sections.append(Section(SECTION_ALIASES.get(header[1:-1], header[1:-1]), path, number))
            continue
        key, equals, value = line.partition("=")
        if not (sections and equals and key.isidentifier()):
            expected = "key=value, a [section] or a # comment" if sections else "[net], which opens a Darknet cfg"
            fault = f"{path}:{number}: cannot read {written.strip()[:60]!r}. Expected {expected}."
            if faults is None or not sections:
                raise YoloError(fault)
            faults.append(fault)
            continue
        # Darknet stops reading a number at a comment, and an anchor list before a last comma.
        if re.match(r"[-+.\d]", value):
            value = re.split("[#;]", value)[0].removesuffix("," if key == "anchors" else "")
        section = sections[-1]
        if key in section.values:
            logger.warning(f"{path}:{number}: {key} is repeated. As in Darknet, line {section.lines[key]} counts.")
        elif value:
            section.values[key], section.lines[key] = value, number
    return sections


def format_cfg(sections: Sequence[Section]) -> str:
    return "\n".join(
        f"[{section.name}]\n" + "".join(f"{key}={value}\n" for key, value in section.values.items())
        for section in sections
    )
