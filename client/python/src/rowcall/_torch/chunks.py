"""A tensor that was cut into boxes, as PyTorch's ranks hold it and its checkpoints store it."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._dtypes import Array
from .._errors import InvalidArgumentError
from .._rows import RowStream, rows_per_block

Index: TypeAlias = slice | Array  # Some of a chunk's rows, ascending and within one block.


class Chunk(NamedTuple):
    """One box, which may be in a file or on another rank."""

    offsets: tuple[int, ...]
    sizes: tuple[int, ...]
    read: Callable[[Index], Array]


class Chunked:
    """Joins chunks into whole rows a block at a time, however the tensor was cut.

    Of replicas, which have the same box, it keeps the first. The rest must cover the tensor once.
    """

    def __init__(
        self, what: str, shape: tuple[int, ...], dtype: np.dtype[Any], chunks: Iterable[Chunk]
    ) -> None:
        self.shape = shape
        self.dtype = dtype
        boxes: dict[object, Chunk] = {}
        for chunk in chunks:
            if 0 not in chunk.sizes:
                boxes.setdefault((chunk.offsets, chunk.sizes), chunk)
        self.chunks = list(boxes.values())
        # The rows at which chunks begin or end, and the chunks that lie between each two.
        self.cuts, self._bands = _tile(what, shape, self.chunks)

    @classmethod
    def whole(cls, array: Array) -> "Chunked":
        chunk = Chunk((0,) * array.ndim, array.shape, array.__getitem__)
        return cls("the array", array.shape, array.dtype, [chunk])

    def stream(self, positions: Array | None = None) -> RowStream:
        """All the rows, or those at ascending `positions`."""
        count = self.shape[0] if positions is None else len(positions)
        return RowStream((count, *self.shape[1:]), self.dtype, lambda: self._blocks(positions))

    def _blocks(self, positions: Array | None) -> Iterator[Array]:
        step = rows_per_block(self.shape[1:])
        for (first, last), band in zip(itertools.pairwise(self.cuts), self._bands, strict=True):
            for begin in range(first, last, step):
                end = min(begin + step, last)
                if positions is None:
                    yield self._join(band, slice(begin, end))
                elif len(wanted := positions[slice(*np.searchsorted(positions, [begin, end]))]):
                    yield self._join(band, wanted)

    def _join(self, band: list[Chunk], rows: Index) -> Array:
        pieces = [chunk.read(_shift(rows, chunk.offsets[0])) for chunk in band]
        if len(pieces) == 1:
            return pieces[0]
        count = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        block = np.empty((count, *self.shape[1:]), self.dtype)
        for chunk, piece in zip(band, pieces, strict=True):
            columns = itertools.starmap(slice, _spans(chunk)[1:])
            block[(slice(None), *columns)] = piece
        return block


class Unopened(NamedTuple):
    """Stands for a tensor in a listing, so that only those which are chosen need to be sound."""

    shape: tuple[int, ...]
    dtype: str  # As PyTorch prints it.
    open: Callable[[], Chunked]


def _shift(rows: Index, origin: int) -> Index:
    if isinstance(rows, slice):
        return slice(rows.start - origin, rows.stop - origin)
    return rows - origin


def _spans(chunk: Chunk) -> list[tuple[int, int]]:
    return [(at, at + size) for at, size in zip(chunk.offsets, chunk.sizes, strict=True)]


def _tile(
    what: str, shape: tuple[int, ...], chunks: list[Chunk]
) -> tuple[list[int], list[list[Chunk]]]:
    """Lays the chunks on the grid that their own edges make."""
    edges = [{0, size} for size in shape]
    for chunk in chunks:
        if not len(chunk.offsets) == len(chunk.sizes) == len(shape) or not all(
            0 <= begin < end <= size
            for (begin, end), size in zip(_spans(chunk), shape, strict=True)
        ):
            raise InvalidArgumentError(
                f"{what} has the shape {list(shape)}, and its chunk of {list(chunk.sizes)} at "
                f"{list(chunk.offsets)} lies outside that"
            )
        for axis, span in zip(edges, _spans(chunk), strict=True):
            axis.update(span)
    cuts = [sorted(axis) for axis in edges]
    cell_at = [{cut: cell for cell, cut in enumerate(axis)} for axis in cuts]
    owners = np.full([len(axis) - 1 for axis in cuts], -1)
    for number, chunk in enumerate(chunks):
        spans = zip(cell_at, _spans(chunk), strict=True)
        cells = owners[tuple(slice(cell[begin], cell[end]) for cell, (begin, end) in spans)]
        if (other := cells.max()) >= 0:
            raise InvalidArgumentError(
                f"{what} has chunks that overlap, at {list(chunks[other].offsets)} and "
                f"{list(chunk.offsets)}"
            )
        cells[...] = number
    if len(gaps := np.argwhere(owners < 0)):
        corner = [axis[cell] for axis, cell in zip(cuts, gaps[0], strict=True)]
        raise InvalidArgumentError(f"{what} has a gap: no chunk holds its values at {corner}")
    return cuts[0], [[chunks[number] for number in np.unique(band)] for band in owners]
