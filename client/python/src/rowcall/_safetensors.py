"""Streams safetensors files, byte for byte as the C++ tools write them.

The safetensors package needs every tensor whole and contiguous, and hides the bytes that have to
be checksummed.
"""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from . import _dtypes
from ._dtypes import Array, DType
from ._log import with_progress
from ._rows import Rows, blocks


class Tensor(NamedTuple):
    name: str
    dtype: DType
    shape: tuple[int, ...]
    chunks: Iterable[Array]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.numpy.itemsize


def from_array(name: str, rows: Rows) -> Tensor:
    dtype = _dtypes.parse(rows.dtype)
    chunks = with_progress(name, len(rows), blocks(name, rows))
    return Tensor(name, dtype, rows.shape, (_dtypes.cast(chunk, dtype) for chunk in chunks))


def from_keys(keys: Array, prefix: str = "") -> list[Tensor]:
    if keys.dtype.kind != "O":
        return [from_array(f"{prefix}keys", keys)]
    ends = np.cumsum(np.fromiter(map(len, keys), np.int64, len(keys)))
    text = np.frombuffer(b"".join(keys), np.uint8)
    return [from_array(f"{prefix}key_ends", ends), from_array(f"{prefix}key_text", text)]


def key_metadata(rows: str, keys: Sequence[Tensor]) -> dict[str, str]:
    """Tells the C++ tools that the tensor `rows` is keyed by what from_keys() gave."""
    return {
        f"{role}:{rows}": key.name for role, key in zip(("keys", "key_text"), keys, strict=False)
    }


class Layout(NamedTuple):
    """A file is its head, and then the bytes of these tensors in this order."""

    head: bytes
    tensors: list[Tensor]
    extents: dict[str, dict[str, int]]  # Each tensor's offset and size in the file.


def bytes_of(chunk: Array) -> memoryview:
    return chunk.ravel().view(np.uint8).data


def write(
    tensors: Sequence[Tensor], metadata: Mapping[str, str], sink: Callable[[memoryview], object]
) -> None:
    layout = lay_out(tensors, metadata)
    sink(memoryview(layout.head))
    for tensor in layout.tensors:
        for chunk in tensor.chunks:
            sink(bytes_of(chunk))


def lay_out(tensors: Sequence[Tensor], metadata: Mapping[str, str]) -> Layout:
    # The format allows no gaps, so only this order aligns them all.
    tensors = sorted(tensors, key=lambda tensor: -tensor.dtype.numpy.itemsize)
    header: dict[str, object] = {"__metadata__": metadata} if metadata else {}
    begins, end = {}, 0
    for tensor in tensors:
        begins[tensor.name], end = end, end + tensor.size
        header[tensor.name] = {
            "dtype": tensor.dtype.safetensors,
            "shape": tensor.shape,
            "data_offsets": [begins[tensor.name], end],
        }
    text = json.dumps(header, sort_keys=True, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % 64)
    head = len(text).to_bytes(8, "little") + text
    extents = {t.name: {"offset": len(head) + begins[t.name], "size": t.size} for t in tensors}
    return Layout(head, tensors, extents)
