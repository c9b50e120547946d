"""The rows of each batch that one host makes."""

from typing import NamedTuple, Self

from yolo.pipeline.mosaic import group_size


class Rows(NamedTuple):
    """Whole mosaic groups of a batch."""

    batch_size: int
    numbers: range

    @classmethod
    def covering(cls, batch_size: int, wanted: range | None = None) -> Self:
        wanted, size = wanted or range(batch_size), group_size(batch_size)
        return cls(batch_size, range(wanted.start // size * size, -(-wanted.stop // size) * size))

    def lanes(self, most: int) -> list[int]:
        """For each row of the whole batch, its lane. Each lane is fed from blocks of its own."""
        size = group_size(self.batch_size)
        groups = self.batch_size // size
        return [row // size * max(1, min(groups, most)) // groups for row in range(self.batch_size)]
