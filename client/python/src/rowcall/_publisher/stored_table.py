"""Reads a published table back, with its deltas applied."""

import functools
from collections.abc import Iterator

import numpy as np
import xxhash

from .. import _dtypes
from .._dtypes import Array
from .._errors import DataLossError
from .._rows import RowStream, rows_per_block
from .folder import ModelFolder, files_of
from .part_file import Json
from .parts import ids_of_part
from .storage import QUANTIZATIONS, dequantize, packed_width
from .stored_keys import read_keys
from .table_type import TableType


class StoredTable:
    """Knows which file has the newest copy of each row, and reads the rows a block at a time.

    It checks every file against its checksums first. Keyed rows come in the order of their files,
    from the oldest layer on.
    """

    def __init__(self, folder: ModelFolder, table: Json) -> None:
        self._folder = folder
        self._type = TableType.of(table)
        self._dtype = _dtypes.BY_NAME[table["dtype"]].numpy
        self._parts: list[Json] = []
        ids = [np.empty(0, object if table["key_type"] == "string" else np.int64)]
        present = []
        for layer in reversed(list(folder.layers(table["layer"]))):
            for number, part in enumerate(files_of(layer)):
                _verify(folder, part)
                self._parts.append(part)
                present.append(part is not layer.get("deleted"))
                if part["tensors"].keys() & {"keys", "key_ends"}:
                    ids.append(read_keys(folder, part, np.arange(part["rows"])))
                else:
                    ids.append(_dense_ids(layer, number, int(table.get("base_rows", 0))))
        self._begins = np.cumsum([len(some) for some in ids])
        # A place counts the rows of all the parts, one after another. An id's last place decides.
        every = np.concatenate(ids)
        places = len(every) - 1 - np.unique(every[::-1], return_index=True)[1]
        dense = table["key_type"] == "dense"
        places = places[np.array(present, bool)[self._part_of(places)]]
        self._places = places if dense else np.sort(places)
        self.keys: Array | None = None if dense else every[self._places]
        if len(places) != table["layer"]["rows"]:
            raise DataLossError(
                f'table "{table["name"]}" has {len(places)} rows in its files, but '
                f"{table['layer']['rows']} in its manifest"
            )

    def __len__(self) -> int:
        return len(self._places)

    def values(self) -> RowStream:
        """As a lookup gives them."""
        return RowStream(
            (len(self), *self._type.row_shape),
            self._dtype,
            lambda: (dequantize(block, self._type.stored) for block in self.blocks()),
        )

    def blocks(self) -> Iterator[Array]:
        """The rows as they are stored."""
        dtype, shape = self._dtype, self._type.row_shape
        step = rows_per_block(shape)
        if self._type.stored in QUANTIZATIONS:
            dtype, shape = np.dtype(np.uint8), (packed_width(shape[0], self._type.stored),)
        for begin in range(0, len(self), step):
            places = self._places[begin : begin + step]
            parts = self._part_of(places)
            block = np.empty((len(places), *shape), dtype)
            for part in np.unique(parts):
                rows = self._folder.map(self._parts[part], "rows", dtype).reshape(-1, *shape)
                at = np.flatnonzero(parts == part)
                block[at] = rows[places[at] - self._begins[part]]
            yield block

    def _part_of(self, places: Array) -> Array:
        return np.searchsorted(self._begins, places, side="right") - 1


def _verify(folder: ModelFolder, part: Json) -> None:
    with (path := folder.file(part)).open("rb") as file:
        blocks = iter(functools.partial(file.read, int(part["block_size"])), b"")
        if "".join(map(xxhash.xxh3_64_hexdigest, blocks)) != part["checksums"]:
            raise DataLossError(f"{path} fails its checksum, so it is damaged or half copied")


def _dense_ids(base: Json, part: int, base_rows: int) -> Array:
    parts = len(base["parts"])
    ids = ids_of_part(base["strategy"], part, parts, base_rows)
    first = np.arange(ids.start, ids.stop, ids.step)
    added = base["parts"][part]["rows"] - len(first)
    return np.append(first, base_rows + part + parts * np.arange(added))
