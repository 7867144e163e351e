"""Which column of a frame has the keys."""

import enum
import math
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..._dtypes import Array
from ..._errors import InvalidArgumentError, NotFoundError
from . import arrays
from .frame import UNNAMED_INDEX, Frame
from .names import is_unnamed_index, named_like_id, named_like_noun

CHOOSE_KEYS = "rowcall.read_tables(..., key_column=) or --key-column"

_MOST_LISTED = 6


class _Rank(enum.IntEnum):
    """How strongly a column claims to be the keys."""

    ROW_NUMBERS = 1
    UNMARKED = 2
    NOUN = 3
    ID = 4
    EXACTLY_ID = 5


class Choice(NamedTuple):
    column: str | None
    warnings: tuple[str, ...] = ()


def describe(frame: Frame, name: str) -> str:
    if name == UNNAMED_INDEX:
        return "the index"
    return f'{"the index" if name in frame.index else "column"} "{name}"'


def listed(names: list[str]) -> str:
    shown = ["index" if name == UNNAMED_INDEX else name for name in names[:_MOST_LISTED]]
    return ", ".join(shown) + (
        f" and {len(names) - len(shown)} more" if names[len(shown) :] else ""
    )


def find_column(frame: Frame, name: str) -> str | None:
    """The column that an argument names, or None for "none"."""
    if name in frame.types:
        return name
    if name == "none":
        return None
    if name == "index" and len(frame.index) == 1:
        return frame.index[0]
    raise NotFoundError(
        f'{frame.source} has no column "{name}"; it has {listed(list(frame.types))}'
    )


def choose_keys(frame: Frame, columns: list[str]) -> Choice:
    """Chooses among `columns`, and warns of the others that could be the keys as well."""
    ranks = {name: rank for name in columns if (rank := _rank(frame, name))}
    best = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    named = [name for name in best if not is_unnamed_index(name)]
    if named and all(_is_left_over(frame, name, named[0]) for name in best if name not in named):
        best = named
    # Repeats rule out a later column, such as a category. In the earliest they are likelier a
    # fault, which must not hand the keys to another.
    if len(best) > 1 and [name for name in best if is_distinct(frame.sample[name])] != best[:1]:
        raise InvalidArgumentError(
            f"any of {listed(best)} could be the keys of {frame.source}; choose with {CHOOSE_KEYS}"
        )
    chosen = best[0] if best else None
    if frame.lost_index and chosen is None:
        raise InvalidArgumentError(
            f"{frame.lost_index}, so the ids are lost; write them as a column, or number the rows "
            f'from 0 by giving "none" to {CHOOSE_KEYS}'
        )

    warnings = [f"left out an index: {frame.lost_index}"] if frame.lost_index else []
    by_row_number = chosen is None or ranks[chosen] == _Rank.ROW_NUMBERS
    for name in columns:
        if name != chosen and _could_be_ids(frame, name, ranks.get(name)):
            warnings.append(
                f"left out {describe(frame, name)}, which could be the ids; choose with "
                f"{CHOOSE_KEYS}"
            )
        elif by_row_number and name not in ranks and _could_hide_ids(frame, name):
            warnings.append(
                f"left out {describe(frame, name)}, which could hold the ids; give them a column "
                f'with one distinct id in each row, or give "none" to {CHOOSE_KEYS}'
            )
    if chosen and ranks[chosen] == _Rank.UNMARKED and arrays.is_integer(frame.types[chosen]):
        warnings.append(
            f"took {describe(frame, chosen)} for the keys, though no name says so; give it, or "
            f'"none" to number the rows from 0, to {CHOOSE_KEYS}'
        )
    return Choice(chosen, tuple(warnings))


def read_keys(frame: Frame, name: str) -> Array:
    kind = frame.types[name]
    if not (_has_key_type(kind) or pa.types.is_null(kind)):
        raise InvalidArgumentError(
            f"{frame.source}: {describe(frame, name)} has the type {kind}, and keys are integers "
            f"or strings; cast it, or choose another with {CHOOSE_KEYS}"
        )
    batches = frame.batches([name])
    return np.concatenate([arrays.to_keys(column, name, place) for place, [column] in batches])


def is_distinct(sample: Any) -> bool:
    return len(set(sample.to_pylist())) == len(sample)


def is_whole(sample: Any) -> bool:
    return all(value is not None and value % 1 == 0 for value in sample.to_pylist())


def has_fractions(frame: Frame, name: str) -> bool:
    """Unlike integers that a null has turned into floats."""
    return arrays.is_fractional(frame.types[name]) and any(n % 1 for n in _numbers(frame, name))


def is_marked_as_id(frame: Frame, name: str) -> bool:
    """In capitals, only its values tell MOVIEID from GRID."""
    return named_like_id(name) and (
        not name.isupper() or named_like_id(name.lower()) or not has_fractions(frame, name)
    )


def _numbers(frame: Frame, name: str) -> set[Any]:
    return {n for n in frame.sample[name].drop_null().to_pylist() if not math.isnan(n)}


def _has_key_type(kind: Any) -> bool:
    return arrays.is_text(kind) or arrays.is_integer(kind) or arrays.is_fractional(kind)


def _rank(frame: Frame, name: str) -> _Rank | None:
    kind = frame.types[name]
    if is_marked_as_id(frame, name) and name in frame.sample and not pa.types.is_boolean(kind):
        return _Rank.EXACTLY_ID if name.lower() in ("id", "key") else _Rank.ID
    if not _has_key_type(kind) or (arrays.is_fractional(kind) and name not in frame.index):
        return None
    if name in frame.index or is_unnamed_index(name):
        sample = frame.sample[name]
        counts = sample.to_pylist() == list(range(len(sample)))
        if not is_unnamed_index(name):
            return _Rank.ROW_NUMBERS if counts and _counts_every_row(frame, name) else _Rank.ID
        if counts:
            return _Rank.ROW_NUMBERS
        if arrays.is_text(kind):
            return _Rank.NOUN
        # Frames that were joined end to end each numbered their own rows.
        return _Rank.UNMARKED if is_distinct(sample) else _Rank.ROW_NUMBERS
    return _Rank.NOUN if named_like_noun(name) else _Rank.UNMARKED


def _counts_every_row(frame: Frame, name: str) -> bool:
    row = 0
    for _, [column] in frame.batches([name]):
        if not np.array_equal(column, np.arange(row, row + len(column))):
            return False
        row += len(column)
    return True


def _is_left_over(frame: Frame, index: str, column: str) -> bool:
    """Whether an unnamed index is likelier what filtering or sorting left than the keys."""
    if arrays.is_text(frame.types[column]):
        return True
    numbers = frame.sample[index].to_pylist()
    # A few integers may well be distinct without being ids, but not a hundred.
    return (
        arrays.is_integer(frame.types[index])
        and (len(numbers) >= 100 or set(numbers) <= set(range(2 * frame.rows)))
        and is_distinct(frame.sample[column])
    )


def _could_be_ids(frame: Frame, name: str, rank: _Rank | None) -> bool:
    if rank == _Rank.ROW_NUMBERS:
        return False
    kind = frame.types[name]
    if name in frame.index or is_marked_as_id(frame, name):
        return True
    if not _has_key_type(kind) or not is_distinct(frame.sample[name]):
        return False
    return not arrays.is_fractional(kind) or is_whole(frame.sample[name])


def _could_hide_ids(frame: Frame, name: str) -> bool:
    """Whole floats that have nulls or repeats and are not flags, or a list or record."""
    if arrays.is_fractional(frame.types[name]):
        return len(_numbers(frame, name)) > 2 and not has_fractions(frame, name)
    return _holds_key_type(frame.types[name])


def _holds_key_type(kind: Any) -> bool:
    fields = (arrays.plain_type(kind.field(at).type) for at in range(kind.num_fields))
    return any(arrays.is_text(k) or arrays.is_integer(k) or _holds_key_type(k) for k in fields)
