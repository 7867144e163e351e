"""A table's rows, in memory or still in their source, read the same way."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ._dtypes import Array
from ._errors import DataLossError

_BLOCK_VALUES = 2**20


@dataclass(frozen=True, eq=False)
class RowStream:
    """Rows that are read a block at a time, so that a table need not fit in memory."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    # Each call gives all the rows in order, as arrays of any length. An array need stay valid only
    # until the next is asked for.
    read: Callable[[], Iterable[Array]]

    def __len__(self) -> int:
        return self.shape[0]


Rows: TypeAlias = Array | RowStream


def rows_per_block(row_shape: tuple[int, ...]) -> int:
    """How many rows are cheap to copy."""
    return _BLOCK_VALUES // max(1, math.prod(row_shape)) + 1


def blocks(name: str, rows: Rows) -> Iterator[Array]:
    """All the rows in order, at most rows_per_block() at a time."""
    step = rows_per_block(rows.shape[1:])
    count = 0
    for piece in rows.read() if isinstance(rows, RowStream) else [rows]:
        count += len(piece)
        if count > len(rows) or (piece.shape[1:], piece.dtype) != (rows.shape[1:], rows.dtype):
            break
        for begin in range(0, len(piece), step):
            yield piece[begin : begin + step]
    else:
        if count == len(rows):
            return
    raise DataLossError(
        f'table "{name}" no longer has the shape {list(rows.shape)} and the type that it had at '
        "first; wait until its source is no longer being written"
    )


def to_array(name: str, rows: Rows) -> Array:
    if not isinstance(rows, RowStream):
        return rows
    array = np.empty(rows.shape, rows.dtype)
    end = 0
    for block in blocks(name, rows):
        array[end : end + len(block)] = block
        end += len(block)
    return array
