"""Reads a .distcp file, which is torch.save() archives end to end, a block of rows at a time.

torch.load() would read a whole archive, which can be gigabytes, and can map only a whole file.
"""

import io
import math
import os
import struct
import zipfile
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from .. import _dtypes
from .._dtypes import Array
from .._errors import DataLossError
from .._torch.chunks import Index
from . import inert_pickle

_STORAGE_TYPES = {
    "torch.HalfStorage": "float16",
    "torch.BFloat16Storage": "bfloat16",
    "torch.FloatStorage": "float32",
    "torch.DoubleStorage": "float64",
    "torch.CharStorage": "int8",
    "torch.ByteStorage": "uint8",
    "torch.ShortStorage": "int16",
    "torch.IntStorage": "int32",
    "torch.LongStorage": "int64",
    "torch.BoolStorage": "bool",
}
_LOCAL_HEADER = struct.Struct("<26xHH")  # Of a zip member: the lengths of its name and extra field.
_CHEAP_VALUES = 4096  # Reading this many costs little more than reading one.


class Extent(NamedTuple):
    """Where one archive is."""

    path: Path
    offset: int
    length: int


class _Window(io.RawIOBase):
    """Shows zipfile one archive as if it were the whole file."""

    def __init__(self, file: BinaryIO, extent: Extent) -> None:
        self._file = file
        self._extent = extent
        self._at = 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        at = (0, self._at, self._extent.length)[whence] + offset
        if at < 0:
            raise OSError("the archive is too short")
        self._at = at
        return at

    def read(self, size: int = -1) -> bytes:
        left = max(0, self._extent.length - self._at)
        self._file.seek(self._extent.offset + self._at)
        data = self._file.read(left if size < 0 else min(size, left))
        self._at += len(data)
        return data


class SavedTensor:
    """Finds the values in the archive of one tensor, and reads its rows whatever its strides."""

    def __init__(self, extent: Extent, dtype: _dtypes.DType) -> None:
        self._path = extent.path
        self._wanted = dtype
        with extent.path.open("rb") as file, _open_archive(file, extent) as archive:
            self._stamp = _stamp(file)
            members = _members(archive)
            if "byteorder" in members and archive.read(members["byteorder"]) != b"little":
                raise ValueError("it was written on a big-endian machine")
            tensor = inert_pickle.loads(archive.read(members["data.pkl"]))
            if tensor.kind != "torch._utils._rebuild_tensor_v2":
                raise ValueError(f"it is not a plain tensor, but made by {tensor.kind}")
            (_, storage, key, *_), first, shape, strides, *_ = tensor.arguments
            values = members[f"data/{key}"]
            file.seek(extent.offset + values.header_offset)
            header = _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size)))
        self.shape = inert_pickle.to_sizes(shape)
        self._strides = inert_pickle.to_sizes(strides)
        self._dtype = _dtypes.BY_NAME[_STORAGE_TYPES[storage.kind]].numpy
        start, size = values.header_offset + header, self._dtype.itemsize
        if (
            values.compress_type != zipfile.ZIP_STORED
            or not 0 <= first <= values.file_size // size - self._span(self.shape)
            or not 0 <= start <= extent.length - values.file_size
        ):
            raise ValueError("its values are not all there")
        self._start = extent.offset + start + first * size

    def read(self, rows: Index) -> Array:
        begin, end = (rows.start, rows.stop) if isinstance(rows, slice) else (rows[0], rows[-1] + 1)
        with self._path.open("rb") as file:
            shape = (int(end - begin), *self.shape[1:])
            block = self._read_box(file, int(begin) * self._strides[0], shape)
            if _stamp(file) != self._stamp:
                raise DataLossError(
                    f"{self._path} changed while it was being read; wait until the checkpoint is "
                    "no longer being written"
                )
        return _dtypes.cast(block if isinstance(rows, slice) else block[rows - begin], self._wanted)

    def _span(self, shape: tuple[int, ...]) -> int:
        """How many stored values lie from the first of a box to its last."""
        return 1 + sum(self._reach(shape))

    def _reach(self, shape: tuple[int, ...]) -> list[int]:
        return [(size - 1) * stride for size, stride in zip(shape, self._strides, strict=True)]

    def _read_box(self, file: BinaryIO, first: int, shape: tuple[int, ...]) -> Array:
        span, size = self._span(shape), self._dtype.itemsize
        if span <= max(_CHEAP_VALUES, 2 * math.prod(shape)):
            values = np.empty(span * size, np.uint8)
            file.seek(self._start + first * size)
            file.readinto(values.data)  # type: ignore[attr-defined]
            strides = [stride * size for stride in self._strides]
            return np.ndarray(shape, self._dtype, values, strides=strides)
        # The box is spread thinly, as some rows of a transposed tensor are. Its halves are less so.
        axis = int(np.argmax(self._reach(shape)))
        half = shape[axis] // 2
        parts = (first, half), (first + half * self._strides[axis], shape[axis] - half)
        boxes = [
            self._read_box(file, at, (*shape[:axis], n, *shape[axis + 1 :])) for at, n in parts
        ]
        return np.concatenate(boxes, axis)


def read_object(extent: Extent) -> Any:
    """What was saved that is not a tensor, as inert_pickle reads it."""
    with extent.path.open("rb") as file, _open_archive(file, extent) as archive:
        return inert_pickle.loads(archive.read(_members(archive)["data.pkl"]))


def _open_archive(file: BinaryIO, extent: Extent) -> zipfile.ZipFile:
    return zipfile.ZipFile(_Window(file, extent))


def _members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    return {member.filename.partition("/")[2]: member for member in archive.infolist()}


def _stamp(file: BinaryIO) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns
