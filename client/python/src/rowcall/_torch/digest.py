"""A hash of each row of a table, which tells the rows that changed without keeping the old ones."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from .._dtypes import Array
from .._publisher.folder import ModelFolder, files_of
from .._publisher.part_file import Json
from .._publisher.parts import ids_of_part
from .._rows import rows_per_block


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


def of_published(folder: ModelFolder, table: Json) -> Digest:
    """Of the stored bytes of a manifest's table, which is dense or has integer keys."""
    keys, hashes, present = [np.empty(0, np.int64)], [np.empty(0, np.uint64)], [np.empty(0, bool)]
    for layer in folder.layers(table["layer"]):
        for number, part in enumerate(files_of(layer)):
            if not (count := part["rows"]):
                continue
            path, tensors = folder.file(part), part["tensors"]
            if "keys" in tensors:
                keys.append(np.fromfile(path, "<i8", count, offset=int(tensors["keys"]["offset"])))
            else:
                keys.append(_dense_ids(layer, number, int(table.get("base_rows", 0))))
            deleted = part is layer.get("deleted")
            hashes.append(hash_rows([] if deleted else _blocks(path, part), count))
            present.append(np.full(count, not deleted))
    # The newest layer came first, and so decides.
    unique, newest = np.unique(np.concatenate(keys), return_index=True)
    kept = np.concatenate(present)[newest]
    dense = table["key_type"] == "dense"
    return Digest(None if dense else unique[kept], np.concatenate(hashes)[newest[kept]])


def _dense_ids(base: Json, part: int, base_rows: int) -> Array:
    parts = len(base["parts"])
    ids = ids_of_part(base["strategy"], part, parts, base_rows)
    first = np.arange(ids.start, ids.stop, ids.step)
    added = base["parts"][part]["rows"] - len(first)
    return np.append(first, base_rows + part + parts * np.arange(added))


def _blocks(path: Path, part: Json) -> Iterator[Array]:
    extent, count = part["tensors"]["rows"], part["rows"]
    width = int(extent["size"]) // count
    step = rows_per_block((width,))
    with path.open("rb") as file:
        file.seek(int(extent["offset"]))
        for begin in range(0, count, step):
            data = file.read(min(step, count - begin) * width)
            yield np.frombuffer(data, np.uint8).reshape(-1, width)
