"""Finding copies of a picture that were encoded again, resized, brightened, mirrored or turned by right angles.

A signature is the picture's coarse cosine transform, as a unit vector. Two pictures look alike when, in one of the
eight orientations, their signatures nearly agree. Hashing by random planes finds those pairs without trying them all.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from yolo.datasets.images import THUMBNAIL_SIDE

MIN_COSINE = 0.95
_WAVES = 12  # Along each side.
_UNIT = 127  # Signatures are int8.
_HASHES, _HASH_BITS = 24, 22  # These find 92% of the pairs at MIN_COSINE, and 99% at 0.97.
_MAX_CANDIDATES = 8  # For each picture and hash. More are mostly copies of each other.
_CHUNK = 16_384

_ORDERS = np.arange(_WAVES)
_COSINES = np.cos(np.pi / THUMBNAIL_SIDE * _ORDERS[:, None] * (np.arange(THUMBNAIL_SIDE) + 0.5))
# Photos are strongest in their longest waves, which say little. This evens that out, and drops the mean.
_WEIGHTS = np.hypot(_ORDERS[:, None], _ORDERS)


def signature(thumbnail: np.ndarray) -> bytes:
    waves = _COSINES @ thumbnail @ _COSINES.T * _WEIGHTS
    return np.round(waves * (_UNIT / max(float(np.linalg.norm(waves)), 1.0))).astype(np.int8).tobytes()


def _orientations() -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The order and signs of a signature's entries once its picture is turned. The first leaves it as it is."""
    places, alternating = np.arange(_WAVES**2).reshape(_WAVES, _WAVES), (-1.0) ** _ORDERS
    for order in (places, places.T):
        for down in (np.ones(_WAVES), alternating):
            for across in (np.ones(_WAVES), alternating):
                yield order.ravel(), np.outer(down, across).ravel().astype(np.float32)


def _hashes(vectors: np.ndarray, order: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """[hashes, pictures]"""
    planes = np.random.default_rng(0).standard_normal((_WAVES**2, _HASHES * _HASH_BITS), np.float32)
    planes = (planes * signs[:, None])[np.argsort(order)]
    powers = 2 ** np.arange(_HASH_BITS, dtype=np.float32)
    chunks = (vectors[start : start + _CHUNK] @ planes > 0 for start in range(0, len(vectors), _CHUNK))
    return np.concatenate([(bits.reshape(-1, _HASHES, _HASH_BITS) @ powers).astype(np.int32) for bits in chunks]).T


def _join(roots: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    """Merges the groups of each pair. `roots` gives each picture the lowest number in its group."""
    while (apart := roots[first] != roots[second]).any():
        ends = roots[first[apart]], roots[second[apart]]
        np.minimum.at(roots, np.maximum(*ends), np.minimum(*ends))
        while (roots != (above := roots[roots])).any():
            roots[:] = above


def _candidates(own: np.ndarray, ranked: np.ndarray, turned: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of pictures with one hash: `own` is sorted, and `ranked` says whose each is."""
    queries = np.argsort(turned)  # Sorted queries stay in the processor's cache.
    starts = np.searchsorted(own, turned[queries])
    counts = np.minimum(np.searchsorted(own, turned[queries], side="right") - starts, _MAX_CANDIDATES)
    rows, offsets = np.nonzero(np.arange(_MAX_CANDIDATES) < counts[:, None])
    return queries[rows], ranked[starts[rows] + offsets]


def group_lookalikes(signatures: Sequence[bytes], keys: Sequence[str]) -> list[list[int]]:
    """The groups of two or more pictures that are linked by their looks or by equal keys."""
    if not signatures:
        return []
    vectors = np.frombuffer(b"".join(signatures), np.int8).reshape(-1, _WAVES**2)
    firsts: dict[str, int] = {}
    roots = np.array([firsts.setdefault(key, number) for number, key in enumerate(keys)])
    own = _hashes(vectors, *next(_orientations()))
    ranked = np.argsort(own, axis=1, kind="stable").astype(np.int32)
    own.sort(axis=1)
    for order, signs in _orientations():
        for hashes in zip(own, ranked, _hashes(vectors, order, signs), strict=True):
            pairs = np.stack(_candidates(*hashes))
            for start in range(0, pairs.shape[1], _CHUNK):
                first, second = pairs[:, start : start + _CHUNK]
                apart = roots[first] != roots[second]
                first, second = first[apart], second[apart]
                is_alike = (
                    np.einsum("ij,ij->i", vectors[first][:, order] * signs, vectors[second]) > MIN_COSINE * _UNIT**2
                )
                _join(roots, first[is_alike], second[is_alike])
    groups = defaultdict(list)
    for number in np.flatnonzero(np.bincount(roots)[roots] > 1).tolist():
        groups[roots[number]].append(number)
    return list(groups.values())
