"""Finding copies of an image that were encoded again, resized, brightened, mirrored or turned by right angles.

A signature is the image's coarse cosine transform, as a unit vector. Two images look alike when, in one of the
eight orientations, their signatures nearly agree. Hashing by random planes finds those pairs without trying them all.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from yolo.datasets.images import Thumbnail

MIN_COSINE = 0.95
_WAVES = 12  # Along each side.
_UNIT = 127  # Signatures are int8.
_HASHES, _HASH_BITS = 24, 22  # These find 92% of the pairs at MIN_COSINE, and 99% at 0.97.
_MAX_CANDIDATES = 4  # For each image and hash. More are mostly copies of each other.
_CHUNK = 16_384

_ORDERS = np.arange(_WAVES)
# Photos are strongest in their longest waves, which say little. This evens that out, and drops the mean.
_WEIGHTS = np.hypot(_ORDERS[:, None], _ORDERS).astype(np.float32)


@functools.lru_cache(4096)
def _cosines(pixels: int, extent: float) -> np.ndarray:
    """[waves, pixels]: each wave's integral over each pixel, with the image's side as 1."""
    edges = np.minimum(np.arange(pixels + 1) / extent, 1)
    return np.diff(edges * np.sinc(_ORDERS[:, None] * edges)).astype(np.float32)


def signature(thumbnail: Thumbnail) -> bytes:
    (rows, columns), (width, height) = thumbnail.pixels.shape, thumbnail.extent_wh
    waves = (
        _cosines(rows, height) @ thumbnail.pixels.astype(np.float32) @ _cosines(columns, width).T * _WEIGHTS
    ).ravel()
    # The floor keeps a blank image's rounding errors from passing for a pattern.
    return np.rint(waves * (_UNIT / max(math.sqrt(waves @ waves), 0.01))).astype(np.int8).tobytes()


def _orientations() -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The order and signs of a signature's entries once its image is turned. The first leaves it as it is."""
    places, alternating = np.arange(_WAVES**2).reshape(_WAVES, _WAVES), (-1.0) ** _ORDERS
    for order in (places, places.T):
        for down in (np.ones(_WAVES), alternating):
            for across in (np.ones(_WAVES), alternating):
                yield order.ravel(), np.outer(down, across).ravel().astype(np.float32)


def _hashes(vectors: np.ndarray, planes: np.ndarray) -> np.ndarray:
    """[images, orientations]: on which side of each of an orientation's 24 planes a signature lies."""
    chunks = (vectors[start : start + _CHUNK].astype(np.float32) @ planes for start in range(0, len(vectors), _CHUNK))
    sides = np.concatenate([np.packbits(chunk > 0) for chunk in chunks]).reshape(len(vectors), -1, 3).astype(np.int32)
    return (sides[:, :, 0] << 16 | sides[:, :, 1] << 8 | sides[:, :, 2]) >> 24 - _HASH_BITS


def _join(roots: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    """Merges the groups of each pair. `roots` gives each image the lowest number in its group."""
    while (apart := roots[first] != roots[second]).any():
        ends = roots[first[apart]], roots[second[apart]]
        np.minimum.at(roots, np.maximum(*ends), np.minimum(*ends))
        while (roots != (above := roots[roots])).any():
            roots[:] = above


def _candidates(hashes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """In chunks: images, their orientations, and the images that have the same hash as they stand."""
    ranked = np.argsort(hashes[:, 0], kind="stable")
    own, is_taken = hashes[ranked, 0], np.zeros(1 << _HASH_BITS, bool)
    is_taken[own] = True
    hits = np.flatnonzero(is_taken[hashes])
    for start in range(0, len(hits), _CHUNK):
        images, turns = np.divmod(hits[start : start + _CHUNK], hashes.shape[1])
        starts, ends = (np.searchsorted(own, hashes[images, turns], side) for side in ("left", "right"))
        rows, offsets = np.nonzero(np.arange(_MAX_CANDIDATES) < (ends - starts)[:, None])
        yield images[rows], turns[rows], ranked[starts[rows] + offsets]


def group_near_duplicates(signatures: Sequence[bytes], keys: Sequence[str]) -> list[list[int]]:
    """The groups of two or more images that are linked by their looks or by equal keys."""
    if not signatures:
        return []
    vectors = np.frombuffer(b"".join(signatures), np.int8).reshape(-1, _WAVES**2)
    by_key: dict[str, int] = {}
    roots = np.array([by_key.setdefault(key, number) for number, key in enumerate(keys)])
    planes = np.random.default_rng(0).standard_normal((_HASHES, _WAVES**2, 24), np.float32)
    orders, signs = map(np.array, zip(*_orientations(), strict=True))
    for own_planes in planes:
        hashes = _hashes(
            vectors,
            np.hstack(
                [(own_planes * sign[:, None])[np.argsort(order)] for order, sign in zip(orders, signs, strict=True)]
            ),
        )
        for firsts, turns, seconds in _candidates(hashes):
            apart = roots[firsts] != roots[seconds]
            firsts, turns, seconds = firsts[apart], turns[apart], seconds[apart]
            turned = vectors[firsts[:, None], orders[turns]] * signs[turns]
            is_alike = np.einsum("ij,ij->i", turned, vectors[seconds]) > MIN_COSINE * _UNIT**2
            _join(roots, firsts[is_alike], seconds[is_alike])
    groups = defaultdict(list)
    for number in np.flatnonzero(np.bincount(roots)[roots] > 1).tolist():
        groups[roots[number]].append(number)
    return list(groups.values())
