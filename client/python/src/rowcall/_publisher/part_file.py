"""Writes one safetensors file of a layer, with its checksums."""

import os
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import xxhash

from .. import _safetensors
from .._dtypes import Array
from .._safetensors import Tensor

Json: TypeAlias = dict[str, Any]

_SMALLEST_BLOCK, _LARGEST_BLOCK, _MOST_BLOCKS = 2**18, 2**26, 2**16


class PartFile:
    """Takes its tensor "rows" a chunk at a time, so that one pass can fill several files.

    It copies each block first, so that the checksum holds even if training changes the rows.
    """

    def __init__(
        self, file: BinaryIO, tensors: list[Tensor], metadata: dict[str, str], rows: int
    ) -> None:
        self._file = file
        self._rows = rows
        head, self._unwritten, self._extents = _safetensors.lay_out(tensors, metadata)
        row_bytes = self._extents["rows"]["size"] if "rows" in self._extents else 0
        block_size = _SMALLEST_BLOCK
        while row_bytes > block_size * _MOST_BLOCKS and block_size < _LARGEST_BLOCK:
            block_size *= 2
        self._block = memoryview(bytearray(block_size))
        self._filled = 0
        self._checksums: list[str] = []
        self._append(memoryview(head))
        self._write_up_to_rows()

    def add_rows(self, chunk: Array) -> None:
        self._append(_safetensors.bytes_of(chunk))

    def finish(self) -> Json:
        """Returns the part."""
        self._write_up_to_rows()
        self._end_block()
        self._file.flush()
        os.fsync(self._file.fileno())
        assert self._file.tell() == max(e["offset"] + e["size"] for e in self._extents.values())
        return {
            "name": Path(self._file.name).name,
            "size": self._file.tell(),
            "rows": self._rows,
            "tensors": self._extents,
            "block_size": len(self._block),
            "checksums": "".join(self._checksums),
        }

    def _write_up_to_rows(self) -> None:
        while self._unwritten and (tensor := self._unwritten.pop(0)).name != "rows":
            for chunk in tensor.chunks:
                self._append(_safetensors.bytes_of(chunk))

    def _append(self, data: memoryview) -> None:
        while data:
            taken = min(len(data), len(self._block) - self._filled)
            self._block[self._filled : self._filled + taken] = data[:taken]
            self._filled += taken
            data = data[taken:]
            if self._filled == len(self._block):
                self._end_block()

    def _end_block(self) -> None:
        if block := self._block[: self._filled]:
            self._checksums.append(xxhash.xxh3_64_hexdigest(block))
            self._file.write(block)
            self._filled = 0
