"""A hash of each row of a table, which tells the rows that changed without keeping the old ones."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import xxhash

from .._dtypes import Array
from .._publisher.stored_table import StoredTable


class Digest(NamedTuple):
    keys: Array | None  # Integers, in any order. A dense table has none.
    hashes: Array

    def changes_since(self, old: "Digest") -> tuple[Array, Array]:
        """The positions of the rows that are new or changed, and the keys that have gone."""
        same = np.zeros(len(self.hashes), bool)
        if self.keys is None or old.keys is None:
            same[: len(old.hashes)] = self.hashes[: len(old.hashes)] == old.hashes
            return np.flatnonzero(~same), np.empty(0, np.int64)
        _, now, then = np.intersect1d(self.keys, old.keys, assume_unique=True, return_indices=True)
        same[now] = self.hashes[now] == old.hashes[then]
        return np.flatnonzero(~same), np.delete(old.keys, then)


def hash_rows(blocks: Iterable[Array], count: int, seed: int = 0) -> Array:
    hashes = np.empty(count, np.uint64)
    end = 0
    for block in blocks:
        rows = block.ravel().view(f"V{block[0].nbytes}").tolist()
        hashed = map(xxhash.xxh3_64_intdigest, rows, itertools.repeat(seed))
        hashes[end : end + len(rows)] = np.fromiter(hashed, np.uint64, len(rows))
        end += len(rows)
    return hashes


def of_published(table: StoredTable) -> Digest:
    """Of the stored bytes."""
    return Digest(table.keys, hash_rows(table.blocks(), len(table)))
