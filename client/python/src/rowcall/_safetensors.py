"""Streams safetensors files, byte for byte as the C++ tools write them.

The safetensors package needs every tensor whole and contiguous, and hides the bytes that have to
be checksummed.
"""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from . import _dtypes
from ._dtypes import Array, DType

_CHUNK_VALUES = 2**20


class Tensor(NamedTuple):
    name: str
    dtype: DType
    shape: tuple[int, ...]
    chunks: Iterable[Array]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.numpy.itemsize


def spans(count: int, row_shape: Sequence[int]) -> Iterator[slice]:
    """Ranges of rows that are cheap to copy."""
    step = _CHUNK_VALUES // math.prod(row_shape) + 1
    return (slice(begin, begin + step) for begin in range(0, count, step))


def from_array(name: str, array: Array) -> Tensor:
    dtype = _dtypes.parse(array.dtype)
    chunks = (_dtypes.cast(array[span], dtype) for span in spans(len(array), array.shape[1:]))
    return Tensor(name, dtype, array.shape, chunks)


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


def write(
    tensors: Sequence[Tensor], metadata: Mapping[str, str], sink: Callable[[memoryview], object]
) -> dict[str, dict[str, int]]:
    """Returns each tensor's offset and size in the file."""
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
    sink(memoryview(len(text).to_bytes(8, "little") + text))
    for tensor in tensors:
        for chunk in tensor.chunks:
            sink(chunk.ravel().view(np.uint8).data)
    return {t.name: {"offset": 8 + len(text) + begins[t.name], "size": t.size} for t in tensors}
