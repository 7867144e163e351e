"""What the index of a TensorFlow checkpoint says and TensorFlow's reader does not."""

from collections.abc import Iterator
from pathlib import Path

from .._protobuf import Reader, read_varint

_FOOTER_BYTES = 48


def part_starts(prefix: str) -> dict[str, list[int]]:
    """The first row of each part of each partitioned variable.

    TensorFlow's reader joins the parts and does not say that it has. They are in the index, which
    is a LevelDB table of BundleEntryProto.
    """
    index = memoryview(Path(f"{prefix}.index").read_bytes())
    footer = index[-_FOOTER_BYTES:]
    after_meta_handle = read_varint(footer, read_varint(footer, 0)[1])[1]
    starts = {}
    for _, handle in _block(index, footer[after_meta_handle:]):
        for key, value in _block(index, handle):
            # Slices (field 7) have an extent (1) for each axis, and that has a start (1).
            if rows := {next(part.messages(1)).integer(1) for part in Reader(value).messages(7)}:
                starts[key.decode()] = sorted(rows)
    return starts


def _block(index: memoryview, handle: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    offset, at = read_varint(handle, 0)
    end = offset + read_varint(handle, at)[0]
    if index[end] != 0:
        raise ValueError("its index is compressed")
    restarts = int.from_bytes(index[end - 4 : end], "little")
    key, at = b"", offset
    while at < end - 4 * (restarts + 1):
        shared, at = read_varint(index, at)
        added, at = read_varint(index, at)
        size, at = read_varint(index, at)
        key = key[:shared] + index[at : at + added]
        at += added + size
        yield key, index[at - size : at]
