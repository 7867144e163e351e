"""Compares keys with a stored table's, at a cost that does not grow with that table."""

from typing import NamedTuple

import numpy as np

from .._dtypes import Array
from .folder import ModelFolder, files_of
from .part_file import Json
from .parts import hash_keys

_OVERLAP_KEYS = 1024
_FEWEST_EXPECTED = 32
_KEYS_OF_A_PART = 64


class Overlap(NamedTuple):
    # Of the shorter list, the share that the other has too. 1 if the stored table is too small
    # for a sample of the keys to tell.
    share: float = 1
    new_key: int | bytes | None = None  # If most of the keys are new.


def exist(folder: ModelFolder, layers: list[Json], hashes: Array) -> Array:
    """Whether each key exists, which the newest layer that has its hash decides."""
    existing = np.zeros(len(hashes), bool)
    undecided = np.argsort(hashes)
    for layer in layers:
        for part in files_of(layer):
            if not (part["rows"] and undecided.size):
                continue
            known, wanted = folder.map(part, "key_hashes", "<u8"), hashes[undecided]
            found = known[np.searchsorted(known, wanted).clip(max=len(known) - 1)] == wanted
            existing[undecided[found]] = part is not layer.get("deleted")
            undecided = undecided[~found]
    return existing


def estimate_overlap(folder: ModelFolder, table: Json, keys: Array) -> Overlap:
    """`table` has keys of the same type."""
    fewer = min(table["layer"]["rows"], len(keys))
    if not fewer:
        return Overlap()
    sample = keys[_spread(len(keys), _OVERLAP_KEYS)]
    expected = len(sample) * fewer / len(keys)  # To be found, if the overlap were complete.
    if len(keys) > _OVERLAP_KEYS and expected < _FEWEST_EXPECTED:
        return Overlap()
    found = exist(folder, list(folder.layers(table["layer"])), hash_keys(sample))
    new_key = sample[~found].tolist()[0] if found.mean() < 0.5 else None
    return Overlap(float(found.sum() / expected), new_key)


def find_lost_key(folder: ModelFolder, table: Json, keys: Array) -> int | bytes | None:
    """A key of `table` that `keys` lacks. It is all but sure to find one if a fifth are lacking."""
    layers = list(folder.layers(table["layer"]))
    kept = hash_keys(keys)
    for part in (part for layer in reversed(layers) for part in layer.get("parts", [])):
        sample = read_keys(folder, part, _spread(part["rows"], _KEYS_OF_A_PART))
        hashes = hash_keys(sample)
        for key in sample[~np.isin(hashes, kept) & exist(folder, layers, hashes)].tolist():
            return key if isinstance(key, bytes) else int(key)
    return None


def read_keys(folder: ModelFolder, part: Json, positions: Array) -> Array:
    """Of a part that has keys."""
    if "keys" in part["tensors"]:
        return np.asarray(folder.map(part, "keys", "<i8")[positions])
    ends, text = folder.map(part, "key_ends", "<i8"), folder.map(part, "key_text", "u1").data
    begins = np.where(positions > 0, ends[positions - 1], 0)
    spans = zip(begins.tolist(), ends[positions].tolist(), strict=True)
    return np.array([bytes(text[begin:end]) for begin, end in spans], dtype=object)


def _spread(count: int, most: int) -> Array:
    """One position from each equal stretch. A fixed stride could fall in with a pattern of keys."""
    taken = min(count, most)
    edges = np.arange(taken + 1) * count // max(taken, 1)
    within = hash_keys(np.arange(taken)) % np.diff(edges).astype(np.uint64)
    positions: Array = edges[:-1] + within.astype(np.int64)
    return positions
