"""Writes a layer's safetensors files."""

import os
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
import xxhash

from .. import _safetensors
from .._dtypes import Array
from .._safetensors import Tensor
from .._tables import Table
from .storage import QUANTIZATIONS, stored_rows

Json: TypeAlias = dict[str, Any]

_SMALLEST_BLOCK, _LARGEST_BLOCK, _MOST_BLOCKS = 2**18, 2**26, 2**16


def hash_keys(keys: Array) -> Array:
    if keys.dtype.kind == "O":
        return np.fromiter(map(xxhash.xxh3_64_intdigest, keys), np.uint64, len(keys))
    bits = keys.astype(np.uint64)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    hashes: Array = bits ^ bits >> np.uint64(31)
    return hashes


def write_base(
    folder: Path, name: str, table: Table, stored: str, parts: int, strategy: str
) -> Json:
    """Returns the layer."""
    count = len(table.rows)
    if table.keys is None:
        small, large_parts = divmod(count, parts)
        bounds = [part * small + min(part, large_parts) for part in range(parts + 1)]
        ranges = [
            range(part, count, parts) if strategy == "mod" else range(*bounds[part : part + 2])
            for part in range(parts)
        ]
        written = [write_rows(folder, name, n, table, ids, stored) for n, ids in enumerate(ranges)]
        return {"strategy": strategy, "parts": written}
    hashes = hash_keys(table.keys)
    part_of = (hashes >> np.uint64(32)) * np.uint64(parts) >> np.uint64(32)
    written = []
    for part in range(parts):
        selected = np.flatnonzero(part_of == part)
        written.append(write_rows(folder, name, part, table, selected, stored, hashes[selected]))
    return {"parts": written}


def write_rows(
    folder: Path,
    name: str,
    part: int,
    table: Table,
    selected: Array | range,
    stored: str,
    hashes: Array | None = None,
) -> Json:
    """Returns the part. `hashes` are those of the selected keys, unless the table is dense."""
    rows = stored_rows(name, table.rows, selected, stored)
    keys = [] if table.keys is None else _safetensors.from_keys(table.keys[selected])
    metadata = _safetensors.key_metadata("rows", keys)
    if stored in QUANTIZATIONS:
        metadata["quantization:rows"] = stored
    tensors = [*_hash_tensor(hashes), *keys[:1], rows, *keys[1:]]
    path = folder / f"{name}.{part}.safetensors"
    return _write_file(path, tensors, metadata, len(selected), rows.size)


def write_deleted(folder: Path, name: str, keys: Array, hashes: Array) -> Json:
    tensors = [*_hash_tensor(hashes), *_safetensors.from_keys(keys)]
    return _write_file(folder / f"{name}.deleted.safetensors", tensors, {}, len(keys), 0)


def _hash_tensor(hashes: Array | None) -> list[Tensor]:
    if hashes is None:
        return []
    return [_safetensors.from_array("key_hashes", np.sort(hashes).view(np.int64))]


def _write_file(
    path: Path, tensors: list[Tensor], metadata: dict[str, str], rows: int, row_bytes: int
) -> Json:
    block_size = _SMALLEST_BLOCK
    while row_bytes > block_size * _MOST_BLOCKS and block_size < _LARGEST_BLOCK:
        block_size *= 2
    with path.open("xb") as file:
        blocks = _Blocks(file, block_size)
        extents = _safetensors.write(tensors, metadata, blocks.append)
        blocks.end_block()
        file.flush()
        os.fsync(file.fileno())
        return {
            "name": path.name,
            "size": file.tell(),
            "rows": rows,
            "tensors": extents,
            "block_size": block_size,
            "checksums": "".join(blocks.checksums),
        }


class _Blocks:
    """Copies each block first, so that its checksum holds even if training changes the rows."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file = file
        self._block = memoryview(bytearray(size))
        self._filled = 0
        self.checksums: list[str] = []

    def append(self, data: memoryview) -> None:
        while data:
            taken = min(len(data), len(self._block) - self._filled)
            self._block[self._filled : self._filled + taken] = data[:taken]
            self._filled += taken
            data = data[taken:]
            if self._filled == len(self._block):
                self.end_block()

    def end_block(self) -> None:
        if block := self._block[: self._filled]:
            self.checksums.append(xxhash.xxh3_64_hexdigest(block))
            self._file.write(block)
            self._filled = 0
