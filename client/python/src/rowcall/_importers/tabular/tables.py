"""Which columns of a frame are tables. The rules are those of CSV, with types to help."""

import dataclasses
import functools
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ..._dtypes import Array
from ..._errors import InvalidArgumentError
from ..._rows import RowStream, rows_per_block
from ..._tables import Keyed, check_distinct
from ..catalog import CHOOSE_TABLES, Catalog, Entry, Found, table_name
from . import arrays, keys
from .frame import Frame
from .keys import CHOOSE_KEYS, Choice, describe, listed
from .names import (
    is_unnamed_index,
    named_like_noun,
    named_like_vector,
    numbered_series,
)

# Numbers in brackets, or two fractions with a separator between them.
_VECTOR_AS_TEXT = re.compile(r"[\w.]*\(?[\[{]\s*-?[\d.]|-?\d*\.\d[-+\de]*[\s,;|]+-?\d*\.\d")


def from_frames(source: str, name: str, frames: dict[str, Frame], key: str | None) -> Catalog:
    """`name` is for a table that is made of several columns."""
    if len(frames) == 1:
        [frame] = frames.values()
        return _Columns(frame, key).catalog(name)
    catalog = Catalog(source)
    for folder, frame in frames.items():
        entries = _Columns(frame, key).catalog(folder).entries
        for column, entry in entries.items():
            full_name = folder if len(entries) == 1 else f"{folder}/{column}"
            catalog.entries[full_name] = entry._replace(table=table_name(full_name))
    return catalog


def from_series(frame: Frame, key: str | None) -> Catalog:
    """A pandas Series is one table, even of single numbers, and only its index can be keys."""
    [name] = [name for name in frame.types if name not in frame.index]
    read = functools.partial(_Columns(frame, key).read, name)
    return Catalog(frame.source, {name: Entry(name, (), read, True)})


def stream_rows(frame: Frame, values: str | list[str]) -> RowStream:
    """The rows of one column as they are, or of a list of columns side by side."""
    names = [values] if isinstance(values, str) else values
    for name in names:
        kind = frame.types[name]
        if not arrays.is_number(kind) and (values != name or arrays.element_type(kind) is None):
            raise InvalidArgumentError(
                f'{frame.source}: column "{name}" has the type {kind}; '
                + ("store it as a list of floats" if len(names) == 1 else "store it as floats")
            )

    def convert(
        columns: list[pa.Array], place: arrays.Place, shape: tuple[int, ...] | None
    ) -> Array:
        if isinstance(values, str):
            rows = arrays.to_values(columns[0], values, place, shape)
        else:
            pairs = zip(columns, names, strict=True)
            rows = np.stack([arrays.to_values(column, name, place, ()) for column, name in pairs]).T
        return arrays.to_float32(rows, place) if frame.parts[0].is_text else rows

    place, columns = next(frame.batches(names))
    first = convert([column[:1] for column in columns], place, None)
    step = rows_per_block(first.shape[1:])

    def read() -> Iterator[Array]:
        for place, columns in frame.batches(names):
            # A batch can be of any size, and its sparse vectors grow.
            for at in range(0, len(columns[0]), step):
                some = [column[at : at + step] for column in columns]
                yield convert(some, place._replace(row=place.row + at), first.shape[1:])

    return RowStream((frame.rows, *first.shape[1:]), first.dtype, read)


@dataclasses.dataclass
class _Columns:
    frame: Frame
    key_column: str | None
    _keys: dict[str, Array] = dataclasses.field(default_factory=dict)  # Tables share them.

    def catalog(self, name: str) -> Catalog:
        catalog = Catalog(self.frame.source, other=functools.partial(self._named, table_name(name)))
        for column, kind in self._vectors.items():
            read = functools.partial(self.read, column)
            catalog.entries[column] = Entry(
                table_name(column), (), read, arrays.is_fractional(kind)
            )
        if not any(entry.embedding for entry in catalog.entries.values()) and (
            self._floats or not catalog.entries
        ):
            own = name if name not in catalog.entries else f"{name}:floats"
            catalog.entries[own] = Entry(table_name(name), (), self._read_unasked, True)
        return catalog

    def read(self, values: str | list[str], choice: Choice | None = None) -> Found:
        frame = self.frame
        names = [values] if isinstance(values, str) else values
        rows = stream_rows(frame, values)
        key, warnings = choice or self._choose_keys(names)
        warnings += tuple(frame.warnings)
        origin = describe(frame, names[0])
        if len(names) > 1:
            origin = f'the {len(names)} columns "{names[0]}" to "{names[-1]}"'
        if len(frame.parts) > 1:
            origin += f" in {len(frame.parts)} files"
        taken = {key, *names, *self._tables}
        left_out = listed([name for name in frame.types if name not in taken])
        if key is not None:
            table = Keyed(self._read_keys(key), rows)
            return Found(table, origin, describe(frame, key), warnings, left_out)
        if len({re.sub(r"[0-9]+", "", part.source) for part in frame.parts}) > 1:
            warnings += (
                "numbered the rows through files whose names give no clear order; write a column "
                "of ids, or number the files",
            )
        elif frame.gap:
            warnings += (
                f"numbered the rows through the files, though one may be missing {frame.gap}; add "
                "it, or write a column of ids",
            )
        return Found(rows, origin, warnings=warnings, left_out=left_out)

    @functools.cached_property
    def _vectors(self) -> dict[str, pa.DataType]:
        """The type of the numbers in each column of vectors."""
        kinds = {name: arrays.element_type(kind) for name, kind in self.frame.types.items()}
        return {name: kind for name, kind in kinds.items() if kind is not None}

    @functools.cached_property
    def _tables(self) -> list[str]:
        return [name for name, kind in self._vectors.items() if arrays.is_fractional(kind)]

    @functools.cached_property
    def _given_key(self) -> str | None:
        return None if self.key_column is None else keys.find_column(self.frame, self.key_column)

    @functools.cached_property
    def _unlabelled(self) -> list[str]:
        """The columns that nothing marks as keys or labels."""
        return [
            name
            for name in self.frame.types
            if name not in (self._given_key, *self.frame.index)
            and not (keys.is_marked_as_id(self.frame, name) or named_like_noun(name))
            and not is_unnamed_index(name)
        ]

    @functools.cached_property
    def _floats(self) -> list[str]:
        return [name for name in self._unlabelled if arrays.is_fractional(self.frame.types[name])]

    def _named(self, table: str, name: str) -> Entry | None:
        """A column that has no vectors, or FIRST..LAST."""
        first, _, last = (name, "", name) if name in self.frame.types else name.partition("..")
        if first not in self.frame.types or last not in self.frame.types:
            return None
        in_series = (s for s in numbered_series(list(self.frame.types)) if first in s and last in s)
        order = next(in_series, list(self.frame.types))
        names = order[order.index(first) : order.index(last) + 1]
        if not names:
            raise InvalidArgumentError(f'the range of columns "{name}" runs backwards')
        read = functools.partial(self.read, names)
        return Entry(table_name(name) if first == last else table, (), read, False)

    def _read_unasked(self) -> Found:
        """The table of a frame that has a column for each value."""
        frame, floats = self.frame, self._floats
        numbers = floats or [n for n in self._unlabelled if arrays.is_number(frame.types[n])]
        all_series = [
            s for s in numbered_series(self._unlabelled) if len(set(s).intersection(numbers)) > 1
        ]
        series = [s for s in all_series if 2 * len(set(s).intersection(numbers)) > len(numbers)]
        if not series:
            self._refuse_unread_vector()
        values = series[0] if series else floats
        if not values:
            columns = listed([f"{name} ({kind})" for name, kind in frame.types.items()])
            raise InvalidArgumentError(
                f"nothing in {frame.source} looks like an embedding table: it has {columns}; "
                f"choose a column, or FIRST..LAST, with {CHOOSE_TABLES}"
            )
        taken = set(values)
        if stray := [name for name in floats if name not in taken]:
            raise InvalidArgumentError(
                f'{frame.source}: the values seem to be in "{values[0]}..{values[-1]}", but there '
                f"are more floats in {listed(stray)}; give the range to read to {CHOOSE_TABLES}"
            )
        # A file without a header has numbers for names, even for its column of keys.
        odd_first = values[0] not in numbers
        key, warnings = self._choose_keys(values[odd_first:])
        if key == values[0]:
            values = values[1:]
        elif key is None and self.key_column is None:
            self._refuse_ids_among(values)
        if all_series and not series:
            warnings += (
                f"took all of {listed(floats)} for one row, in the order that they are stored; "
                f"give FIRST..LAST to {CHOOSE_TABLES}",
            )
        warnings += self._check_others(values, key, loose=not series)
        return self.read(values, Choice(key, warnings))

    def _check_others(self, values: list[str], key: str | None, loose: bool) -> tuple[str, ...]:
        """Nothing marks `loose` floats as the table, so it may be in a list, a record or bytes."""
        frame = self.frame
        taken = {key, *values, *frame.index}
        others = [n for n in frame.types if n not in taken and not keys.is_marked_as_id(frame, n)]
        opaque = [n for n in others if n not in frame.sample or "binary" in str(frame.types[n])]
        if loose and opaque and len(values) == 1:
            raise InvalidArgumentError(
                f'{frame.source}: the table could be in column "{opaque[0]}" '
                f'({frame.types[opaque[0]]}) rather than in "{values[0]}"; store it as a list of '
                f"floats, or choose with {CHOOSE_TABLES}"
            )
        return tuple(
            f'left out column "{name}", which could hold values; choose with {CHOOSE_TABLES}'
            for name in others
            if (loose and name in opaque) or keys.has_fractions(frame, name)
        )

    def _refuse_unread_vector(self) -> None:
        """The floats beside a vector in a form that is not read are not the table."""
        for name in self._unlabelled:
            kind = self.frame.types[name]
            if self._is_text_vector(name):
                raise InvalidArgumentError(
                    f'{self.frame.source}: column "{name}" has vectors as text; store it as a list '
                    f"of floats, or choose other columns with {CHOOSE_TABLES}"
                )
            if named_like_vector(name) and not arrays.is_number(kind):
                raise InvalidArgumentError(
                    f'{self.frame.source}: column "{name}" is named like the table, but has the '
                    f"type {kind}; store it as a list of floats, or choose with {CHOOSE_TABLES}"
                )

    def _refuse_ids_among(self, values: list[str]) -> None:
        """Ids become floats when they are stacked beside the values."""
        sample = self.frame.sample
        whole = [name for name in values if keys.is_whole(sample[name])]
        if (
            len(whole) == 1 < len(values)
            and self.frame.rows > 2
            and keys.is_distinct(sample[whole[0]])
        ):
            raise InvalidArgumentError(
                f'{self.frame.source}: the whole numbers in column "{whole[0]}" could be ids or '
                f'values; give that column, or "none", to {CHOOSE_KEYS}'
            )

    def _is_text_vector(self, name: str) -> bool:
        if "string" not in str(self.frame.types[name]) or name not in self.frame.sample:
            return False
        cells = self.frame.sample[name].drop_null().to_pylist()
        return 2 * sum(bool(_VECTOR_AS_TEXT.match(cell.strip())) for cell in cells) > len(cells)

    def _choose_keys(self, values: list[str]) -> Choice:
        if self.key_column is not None:
            return Choice(self._given_key)
        taken = {*values, *self._tables}
        others = [name for name in self.frame.types if name not in taken]
        as_text = [
            name for name in others if name in self._unlabelled and self._is_text_vector(name)
        ]
        return keys.choose_keys(self.frame, [name for name in others if name not in as_text])

    def _read_keys(self, name: str) -> Array:
        if name not in self._keys:
            self._keys[name] = keys.read_keys(self.frame, name)
        if self.key_column is None and not keys.is_distinct(sample := self.frame.sample[name]):
            try:
                check_distinct(name, self._keys[name][: len(sample)])
            except InvalidArgumentError as error:
                repeat = str(error).partition(": ")[2]
                raise InvalidArgumentError(
                    f"{self.frame.source}: in {describe(self.frame, name)}, {repeat}, or give "
                    f'another column, or "none", to {CHOOSE_KEYS}'
                ) from None
        return self._keys[name]
