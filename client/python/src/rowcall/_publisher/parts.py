"""Writes a layer's safetensors files."""

import bisect
import contextlib
from pathlib import Path
from typing import TypeAlias

import numpy as np
import xxhash

from .. import _safetensors
from .._dtypes import Array
from .._safetensors import Tensor
from .._tables import Table
from .part_file import Json, PartFile
from .storage import QUANTIZATIONS, stored_rows
from .survey import Survey

Positions: TypeAlias = Array | range  # Of a part's rows in their table, ascending.

# Each takes an open file and a block of memory. With more parts, the rows are read again.
_PARTS_AT_ONCE = 256


def hash_keys(keys: Array) -> Array:
    if keys.dtype.kind == "O":
        return np.fromiter(map(xxhash.xxh3_64_intdigest, keys), np.uint64, len(keys))
    bits = keys.astype(np.uint64)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    hashes: Array = bits ^ bits >> np.uint64(31)
    return hashes


def ids_of_part(strategy: str, part: int, parts: int, rows: int) -> range:
    """The rows that a dense base of that many puts in one of its parts."""
    if strategy == "mod":
        return range(part, rows, parts)
    small, large_parts = divmod(rows, parts)
    return range(*(at * small + min(at, large_parts) for at in (part, part + 1)))


def write_base(
    folder: Path, name: str, table: Table, stored: str, parts: int, strategy: str, survey: Survey
) -> Json:
    """Returns the layer."""
    count = len(table.rows)
    hashes = None if table.keys is None else hash_keys(table.keys)
    positions: list[Positions]
    if hashes is not None and parts > 1:
        part_of = (hashes >> np.uint64(32)) * np.uint64(parts) >> np.uint64(32)
        positions = [np.flatnonzero(part_of == part) for part in range(parts)]
    else:
        positions = [ids_of_part(strategy, part, parts, count) for part in range(parts)]
    written = []
    for first in range(0, parts, _PARTS_AT_ONCE):
        group = dict(enumerate(positions[first : first + _PARTS_AT_ONCE], first))
        written += write_rows(folder, name, table, group, stored, hashes, None if first else survey)
    return {"strategy": strategy, "parts": written} if hashes is None else {"parts": written}


def write_rows(
    folder: Path,
    name: str,
    table: Table,
    parts: dict[int, Positions],
    stored: str,
    hashes: Array | None,
    survey: Survey | None,
) -> list[Json]:
    """Writes the parts in one pass over the rows, and returns them. Dense tables have no hashes."""
    rows = stored_rows(name, table.rows, stored)
    with contextlib.ExitStack() as stack:
        files = []
        for part, positions in parts.items():
            share = rows._replace(shape=(len(positions), *rows.shape[1:]))
            at = _index(positions, 0, len(table.rows))
            keys = [] if table.keys is None else _safetensors.from_keys(table.keys[at])
            metadata = _safetensors.key_metadata("rows", keys)
            if stored in QUANTIZATIONS:
                metadata["quantization:rows"] = stored
            own_hashes = [] if hashes is None else [_hash_tensor(hashes[at])]
            tensors = [*own_hashes, *keys[:1], share, *keys[1:]]
            file = stack.enter_context((folder / f"{name}.{part}.safetensors").open("xb"))
            files.append(PartFile(file, tensors, metadata, len(positions)))
        begin = 0
        for chunk in rows.chunks:
            for part_file, positions in zip(files, parts.values(), strict=True):
                part_file.add_rows(chunk[_index(positions, begin, begin + len(chunk))])
            begin += len(chunk)
            if survey:
                survey.add(chunk)
        return [part_file.finish() for part_file in files]


def only_survey(name: str, table: Table, stored: str, survey: Survey) -> None:
    """What a dry run does in place of writing."""
    for chunk in stored_rows(name, table.rows, stored).chunks:
        survey.add(chunk)


def write_deleted(folder: Path, name: str, keys: Array, hashes: Array) -> Json:
    tensors = [_hash_tensor(hashes), *_safetensors.from_keys(keys)]
    with (folder / f"{name}.deleted.safetensors").open("xb") as file:
        return PartFile(file, tensors, {}, len(keys)).finish()


def _index(positions: Positions, begin: int, end: int) -> Array | slice:
    """Selects those of `positions` that lie in a chunk of the rows from `begin` up to `end`."""
    if not isinstance(positions, range):
        first, last = np.searchsorted(positions, [begin, end])
        return positions[first:last] - begin
    inside = positions[bisect.bisect_left(positions, begin) : bisect.bisect_left(positions, end)]
    return slice(inside[0] - begin, inside[-1] - begin + 1, inside.step) if inside else slice(0)


def _hash_tensor(hashes: Array) -> Tensor:
    return _safetensors.from_array("key_hashes", np.sort(hashes).view(np.int64))
