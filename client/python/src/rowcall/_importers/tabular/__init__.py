"""Sources that have named columns: Parquet, Feather, JSON Lines, DataFrames and Arrow tables.

The other modules here import pyarrow, which is optional, so each is imported when it is needed.
"""

import decimal
import importlib.util
import os
import re
import sys
import urllib.parse
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..._dtypes import Array
from ..._errors import InvalidArgumentError, require
from ..catalog import Catalog
from .names import named_like_id

if TYPE_CHECKING:
    from .folders import Location


def local_path(source: str | os.PathLike[str]) -> Path | None:
    """None for the URL of something that is not on this machine."""
    if not isinstance(source, str) or not re.match(r"[a-z][a-z0-9+.-]+://|file:/", source):
        return Path(source)
    on_this_machine = re.fullmatch(r"file:(?://(?:localhost)?)?(/(?!/).*)", source)
    return Path(urllib.parse.unquote(on_this_machine[1])) if on_this_machine else None


def is_frame(value: object) -> bool:
    """A pandas Series counts, because its index can be keys."""
    return (
        _is(value, "pandas", "DataFrame", "Series")
        or _is(value, "polars", "DataFrame")
        or _is(value, "pyarrow", "Table", "RecordBatch", "RecordBatchReader")
        or _is(value, "pyarrow.dataset", "Dataset")
    )


def stands_for_array(frame: Any, source: str) -> bool:
    """Without pyarrow, pandas' values can still be taken whole if nothing in them is like ids."""
    if not _is(frame, "pandas", "DataFrame", "Series") or importlib.util.find_spec("pyarrow"):
        return False
    names = map(str, getattr(frame, "columns", ()))
    counting = sys.modules["pandas"].RangeIndex(len(frame))
    if any(map(named_like_id, names)) or not frame.index.equals(counting):
        return False
    warnings.warn(
        f"{source}: every column is taken as values, in the order of the frame; to have keys "
        "found among them, run: pip install 'rowcall[parquet]'",
        stacklevel=5,
    )
    return True


def from_path(source: str | os.PathLike[str], key_column: str | None) -> Catalog:
    location = _locate(source)
    from . import folders, tables

    return tables.from_frames(
        location.source, location.stem, folders.open_frames(location), key_column
    )


def from_frame(value: Any, key_column: str | None) -> Catalog:
    source = f"the {type(value).__name__}"
    require("pyarrow", "parquet", f"reading a {type(value).__name__}")
    from . import memory, tables

    if _is(value, "pandas", "Series"):
        return tables.from_series(memory.open_frame(value.to_frame("values"), source), key_column)
    return tables.from_frames(source, "table", {"": memory.open_frame(value, source)}, key_column)


def read_id_map(source: str, key_column: str | None, row_column: str | None) -> Array:
    """The keys of rows that are in another file, in the order of those rows."""
    location = _locate(source)
    from . import folders, id_map

    frames = folders.open_frames(location)
    if len(frames) > 1:
        raise InvalidArgumentError(f"{location.source} has {', '.join(frames)}; pass one of them")
    [frame] = frames.values()
    return id_map.read_id_map(frame, key_column, row_column)


def as_keys(value: Any, source: str) -> Any:
    """Converts a column that numpy would not give as integers or strings."""
    decimals = _is(value, "pandas", "Series", "Index") and isinstance(
        next(iter(value), None), decimal.Decimal
    )
    if not (decimals or _is_arrow_column(value)):
        return value
    require("pyarrow", "parquet", f"reading the keys of {source}")
    from . import memory

    return memory.column_keys(value, source)


def as_rows(value: Any, source: str) -> Any:
    """Converts an Arrow column. A frame whose keys were given apart is taken as it is."""
    if _is(value, "pandas", "DataFrame") or _is(value, "polars", "DataFrame"):
        _warn_of_ids(value.columns, source)
    elif _is(value, "pyarrow", "Table", "RecordBatch"):
        _warn_of_ids(value.schema.names, source)
    if not _is_arrow_column(value):
        return value
    require("pyarrow", "parquet", f"reading {source}")
    from . import memory

    return memory.column_rows(value, source)


def _warn_of_ids(names: Any, source: str) -> None:
    for name in filter(named_like_id, map(str, names)):
        warnings.warn(
            f'{source}: column "{name}" is taken as values, but is named like ids; drop it',
            stacklevel=6,
        )


def _locate(source: str | os.PathLike[str]) -> "Location":
    path = local_path(source)
    require("pyarrow", "parquet", f"reading {path or 'a URL'}")
    from .folders import Location

    return Location(path or str(source))


def _is_arrow_column(value: Any) -> bool:
    is_column = _is(value, "pyarrow", "Array", "ChunkedArray") or _is(value, "polars", "Series")
    return is_column and len(value) > 0


def _is(value: object, library: str, *classes: str) -> bool:
    """Whoever has such a value has imported its library already."""
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple(getattr(module, c) for c in classes))
