"""Named columns in one or more parts, read the same way whatever holds them."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from ..._errors import InvalidArgumentError
from ..catalog import reading
from .arrays import Place, plain_type, to_plain

UNNAMED_INDEX = "__index_level_0__"  # As pandas stores one.

_SAMPLE_ROWS = 1000


@dataclass
class Part:
    """A file, or a table in memory."""

    source: str
    schema: Any
    rows: int
    read: Callable[[list[str]], Iterable[Any]]  # Record batches that have at least these columns.
    # Columns that are not stored: a partition's value from its path, or pandas' range index.
    implied: dict[str, Any] = field(default_factory=dict)
    is_text: bool = False  # Its numbers then have no type of their own.


class Frame:
    """The rows of all the parts, in order. pandas' index is a column like any other."""

    def __init__(self, source: str, parts: Sequence[Part], warnings: Iterable[str] = ()) -> None:
        self.source = source
        self.warnings = list(warnings)
        self.parts = [part for part in parts if part.rows]
        if not self.parts:
            raise InvalidArgumentError(f"{source} has no rows")
        self.rows = sum(part.rows for part in self.parts)
        self.index: list[str] = []
        self.lost_index: str | None = None  # Describes one that cannot be matched to the rows.
        self.gap: str | None = None  # Where the numbers of its files skip one.
        with reading(f"the pandas metadata of {source} cannot be read"):
            self._find_index()
        with reading(f"the files of {source} are not parts of one table; pass each by itself"):
            schema = pa.unify_schemas(list(map(_schema, self.parts)), promote_options="permissive")
        names = dict.fromkeys([*self.index, *schema.names])
        self.types: dict[str, Any] = {name: schema.field(name).type for name in names}

    def batches(self, names: list[str]) -> Iterator[tuple[Place, list[Any]]]:
        """Those columns, a few rows at a time. They are null in a part that lacks them."""
        for part in self.parts:
            own = set(part.schema.names)
            row = 0
            for batch in part.read(
                [name for name in names if name in own] or part.schema.names[:1]
            ):
                rows = slice(row, row + len(batch))
                with reading(f"{part.source} has a column unlike that of the other files"):
                    columns = [
                        to_plain(
                            batch[name] if name in own else _implied(part.implied.get(name), rows),
                            self.types[name],
                        )
                        for name in names
                    ]
                if len(batch):
                    yield Place(part.source, row), columns
                row = rows.stop

    @functools.cached_property
    def sample(self) -> dict[str, Any]:
        """The first rows of each column that has single values."""
        names = [name for name, kind in self.types.items() if not pa.types.is_nested(kind)]
        batches, rows = [], 0
        for _, columns in self.batches(names) if names else ():
            batches.append(columns)
            if (rows := rows + len(columns[0])) >= _SAMPLE_ROWS:
                break
        return {
            name: pa.concat_arrays([batch[at][:_SAMPLE_ROWS] for batch in batches])[:_SAMPLE_ROWS]
            for at, name in enumerate(names)
        }

    def _find_index(self) -> None:
        ranges = []
        for part in self.parts:
            for level in (part.schema.pandas_metadata or {}).get("index_columns", ()):
                if isinstance(level, str):
                    self.index += [level] if level in part.schema.names else []
                    continue
                name = level["name"]
                name = UNNAMED_INDEX if name is None or name in part.schema.names else str(name)
                ids = range(level["start"], level["stop"], level["step"])
                if len(ids) == part.rows:
                    ranges.append((part, name, ids))
                elif name != UNNAMED_INDEX or ids != range(len(ids)):
                    self.lost_index = f"{part.source} has {part.rows} rows, but its index is {ids}"
        # pandas numbers the rows of a frame that was given no index, and slices keep the numbers.
        before, only_counts = 0, not self.index
        for _, name, ids in ranges:
            counts = ids in (range(len(ids)), range(before, before + len(ids)))
            only_counts &= counts and name == UNNAMED_INDEX
            before += len(ids)
        for part, name, ids in () if only_counts else ranges:
            part.implied[name] = ids
            self.index.append(name)
        self.index = list(dict.fromkeys(self.index))


def _schema(part: Part) -> Any:
    implied = {name: _implied(value, slice(0, 0)).type for name, value in part.implied.items()}
    return pa.schema(implied | {column.name: plain_type(column.type) for column in part.schema})


def _implied(value: Any, rows: slice) -> Any:
    if isinstance(value, range):
        return pa.array(np.arange(rows.start, rows.stop, dtype=np.int64) * value.step + value.start)
    return pa.repeat(value, rows.stop - rows.start)
