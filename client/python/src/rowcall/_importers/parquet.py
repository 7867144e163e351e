"""Parquet files and folders: a column of lists is a table, and so are all the float columns."""

import functools
import math
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

from .._dtypes import Array
from .._errors import InvalidArgumentError, NotFoundError, require
from .._tables import Keyed
from .catalog import Catalog, Entry, Found, reading, table_name

_CHOOSE = "rowcall.read_tables(..., key_column=) or --key-column"


def from_path(path: Path, key_column: str | None) -> Catalog:
    parquet = require("pyarrow.parquet", "parquet", f"reading {path}")
    types = sys.modules["pyarrow"].types
    damaged = f"{path} is not whole Parquet"
    with reading(damaged):
        dataset = parquet.ParquetDataset(path)
        columns = {field.name: field.type for field in dataset.schema}

    def read(names: list[str], lists: bool) -> Found:
        key = _choose_key(path, columns, key_column)
        with reading(damaged):
            data = dataset.read(names + ([key] if key else []))
            data.validate(full=True)
        if not len(data):
            raise InvalidArgumentError(f"{path} has no rows")
        arrays = [_values(path, name, data[name]) for name in names]
        rows = arrays[0] if lists else np.stack(arrays, axis=1)
        return Found(Keyed(_values(path, key, data[key]), rows) if key else rows, names[0])

    catalog = Catalog(str(path))
    for name, kind in columns.items():
        if _is_list(kind):
            while _is_list(kind):
                kind = kind.value_type
            reader = functools.partial(read, [name], True)
            catalog.entries[name] = Entry(table_name(name), (), reader, types.is_floating(kind))
    floats = [name for name, kind in columns.items() if types.is_floating(kind)]
    if floats and not any(entry.embedding for entry in catalog.entries.values()):
        reader = functools.partial(read, floats, False)
        catalog.entries[path.stem] = Entry(table_name(path.stem), (), reader, True)
    return catalog


def _is_list(kind: Any) -> bool:
    types = sys.modules["pyarrow"].types
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _choose_key(path: Path, columns: dict[str, Any], key_column: str | None) -> str | None:
    if key_column in columns:
        return key_column
    if key_column == "none":
        return None
    if key_column is not None:
        raise NotFoundError(f'{path} has no column "{key_column}"; it has: {", ".join(columns)}')
    possible = [
        name
        for name, kind in columns.items()
        if not _is_list(kind) and re.match(r"u?int|(large_)?(string|binary)|dict|fixed", str(kind))
    ]
    # pandas saves a frame's leftover row numbers under this name.
    own = [name for name in possible if not name.startswith("__index_level_")] or possible
    likely = [name for name in own if name.lower() in ("id", "key")] or own
    if len(likely) > 1:
        raise InvalidArgumentError(
            f"any of {', '.join(likely)} could be the keys of {path}; choose with {_CHOOSE}"
        )
    return likely[0] if likely else None


def _values(path: Path, name: str, column: Any) -> Array:
    """A column as an array, with an axis for each level of lists."""
    compute = require("pyarrow.compute", "parquet", f"reading {path}")
    shape = [len(column)]

    def refuse(position: int, problem: str) -> InvalidArgumentError:
        row = position // math.prod(shape[1:])
        return InvalidArgumentError(
            f'{path}: row {row} of column "{name}" {problem}; fix or remove that row'
        )

    while True:
        if column.null_count:
            raise refuse(compute.index(column.is_null(), True).as_py(), "has a null")
        if not _is_list(column.type):
            values: Array = column.to_numpy().reshape(shape)
            return values
        lengths = compute.list_value_length(column).to_numpy()
        if (uneven := np.flatnonzero(lengths != lengths[0])).size:
            at = int(uneven[0])
            raise refuse(at, f"has {lengths[at]} values where row 0 has {lengths[0]}")
        shape.append(int(lengths[0]))
        column = compute.list_flatten(column)
