"""As much of Protocol Buffers' wire format as the public API needs.

Generated code would tie the package to a range of protobuf releases, which TensorFlow also pins,
would collide with a caller's own stubs in the descriptor pool, and would handle ids one at a time.
"""

import functools
import itertools
import struct
from collections.abc import Iterable, Iterator

import numpy as np

from ._dtypes import Array

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5


def varint(value: int) -> bytes:
    value &= 2**64 - 1
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


@functools.lru_cache(maxsize=4096)
def _prefix(field: int, size: int) -> bytes:
    return varint(field << 3 | _DELIMITED) + varint(size)


class Writer:
    """Collects a message in pieces, so that arrays are copied once, by finish()."""

    def __init__(self) -> None:
        self._pieces: list[bytes | memoryview] = []

    def integer(self, field: int, value: int, *, even_zero: bool = False) -> None:
        """Leaves out zero, which is the default of all but optional fields."""
        if value or even_zero:
            self._pieces.append(varint(field << 3 | _VARINT) + varint(value))

    def sfixed64(self, field: int, value: int) -> None:
        self._pieces.append(varint(field << 3 | _FIXED64) + struct.pack("<q", value))

    def double(self, field: int, value: float) -> None:
        self._pieces.append(varint(field << 3 | _FIXED64) + struct.pack("<d", value))

    def blob(self, field: int, value: bytes | memoryview) -> None:
        self._pieces += _prefix(field, len(value)), value

    def blobs(self, field: int, values: list[bytes]) -> None:
        prefixes = map(_prefix, itertools.repeat(field), map(len, values))
        pairs = zip(prefixes, values, strict=True)
        self._pieces.append(b"".join(itertools.chain.from_iterable(pairs)))

    def integers(self, field: int, values: Iterable[int]) -> None:
        if encoded := b"".join(map(varint, values)):
            self.blob(field, encoded)

    def array(self, field: int, values: Array | None) -> None:
        """A packed fixed-width field, from an array that has its type."""
        if values is not None and values.size:
            self.blob(field, values.ravel().data.cast("B"))

    def message(self, field: int, inner: "Writer") -> None:
        self._pieces += _prefix(field, sum(map(len, inner._pieces))), *inner._pieces

    def finish(self) -> bytes:
        return b"".join(self._pieces)


def read_varint(data: memoryview, at: int) -> tuple[int, int]:
    """The value at `at`, and where it ends."""
    value = shift = 0
    while (byte := data[at]) > 0x7F:
        value |= (byte & 0x7F) << shift
        shift += 7
        at += 1
    return value | byte << shift, at + 1


class Reader:
    """A parsed message, whose long fields stay views of its bytes."""

    def __init__(self, message: bytes | memoryview) -> None:
        self._fields: dict[int, list[int | memoryview]] = {}
        data = memoryview(message)
        at = 0
        while at < len(data):
            tag, at = read_varint(data, at)
            value: int | memoryview
            if tag & 7 == _VARINT:
                value, at = read_varint(data, at)
            else:
                if tag & 7 == _DELIMITED:
                    size, at = read_varint(data, at)
                else:
                    size = {_FIXED64: 8, _FIXED32: 4}[tag & 7]
                value = data[at : at + size]
                at += size
            self._fields.setdefault(tag >> 3, []).append(value)

    def has(self, field: int) -> bool:
        return field in self._fields

    def integers(self, field: int) -> tuple[int, ...]:
        """Varints that are not negative, packed or not."""
        values = []
        for entry in self._fields.get(field, ()):
            if isinstance(entry, int):
                values.append(entry)
                continue
            at = 0
            while at < len(entry):
                value, at = read_varint(entry, at)
                values.append(value)
        return tuple(values)

    def integer(self, field: int) -> int:
        return (0, *self.integers(field))[-1]

    def blobs(self, field: int) -> list[memoryview]:
        return [entry for entry in self._fields.get(field, ()) if not isinstance(entry, int)]

    def blob(self, field: int) -> bytes | memoryview:
        return self.blobs(field)[-1] if self.has(field) else b""

    def text(self, field: int) -> str:
        return str(self.blob(field), "utf-8", "replace")

    def sfixed64s(self, field: int) -> Array:
        return np.frombuffer(bytearray().join(self.blobs(field)), "<i8")

    def messages(self, field: int) -> Iterator["Reader"]:
        return map(Reader, self.blobs(field))
