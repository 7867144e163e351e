"""A frame that has only keys, for rows that are in another file."""

import warnings

import numpy as np

from ..._dtypes import Array
from ..._errors import InvalidArgumentError
from ..._log import tell
from . import arrays, keys
from .frame import Frame
from .keys import describe, listed
from .names import is_unnamed_index, named_like_row_number


def read_id_map(frame: Frame, key_column: str | None, row_column: str | None) -> Array:
    """The keys in the order of their rows. A column of row numbers is followed or refused."""
    key = None if key_column is None else keys.find_column(frame, key_column)
    rows = None if row_column is None else keys.find_column(frame, row_column)
    if key_column is not None and key is None:
        raise InvalidArgumentError("a file of keys needs a column; name it in --key-column")
    others = [name for name in frame.types if name not in (key, rows)]
    numberings = [name for name in others if _could_number_rows(frame, name)]

    doubts: tuple[str, ...] = ()
    if key is None:
        # Once the rows are settled, consecutive integers are as likely as any to be the keys.
        not_keys = [name for name in numberings if row_column is None or _named_for_rows(name)]
        rest = [name for name in others if name not in not_keys and name in frame.sample]
        has_keys = any(keys.is_distinct(frame.sample[name]) for name in rest)
        key, doubts = keys.choose_keys(frame, rest) if has_keys else (None, ())
        if key is None:
            key, doubts = keys.choose_keys(frame, others)
        if key is None:
            raise InvalidArgumentError(
                f"{frame.source} has no integers or strings; name the keys in --key-column"
            )
    if row_column is None:
        rows = _choose_rows(frame, [name for name in numberings if name != key])
        doubts += tuple(
            f"left out {describe(frame, name)}, which could number the rows; give it, or none, to "
            "--row-column"
            for name in others
            if name not in (key, *numberings)
            and _has_whole_numbers(frame, name)
            and keys.is_distinct(frame.sample[name])
        )

    found = keys.read_keys(frame, key)
    order = "the order of the file"
    if rows is not None:
        numbers = keys.read_keys(frame, rows)
        if numbers.dtype.kind == "O" and all(number.isdigit() for number in numbers):
            numbers = numbers.astype(np.int64)  # JSON can have them in quotes.
        if _first_of_run(numbers) != 0:
            raise InvalidArgumentError(
                f"{frame.source}: {describe(frame, rows)} runs from {numbers.min()} to "
                f"{numbers.max()}, and does not give each row from 0 to {frame.rows - 1} a key; "
                "add keys for the other rows, or give --row-column none if it does not number rows"
            )
        found, order = found[np.argsort(numbers)], describe(frame, rows)
    tell(f"{frame.source}: keys from {describe(frame, key)}, their rows from {order}")
    for doubt in *doubts, *frame.warnings:
        warnings.warn(f"{frame.source}: {doubt}", stacklevel=2)
    return found


def _choose_rows(frame: Frame, numberings: list[str]) -> str | None:
    if frame.lost_index:
        raise InvalidArgumentError(
            f"{frame.lost_index}; give --row-column none if the keys are in the order of their rows"
        )
    in_order = np.arange(frame.rows)
    if all(np.array_equal(keys.read_keys(frame, name), in_order) for name in numberings):
        return numberings[0] if numberings else None
    # Sorting a DataFrame shuffles its index, whether or not the table was sorted with it. Ids and
    # ranks are consecutive too.
    [first, *more] = numberings
    if more or is_unnamed_index(first) or not named_like_row_number(first):
        raise InvalidArgumentError(
            f"{frame.source}: the row of each key could be in {listed(numberings)}, or be its "
            "place in the file; give the column, or none, to --row-column"
        )
    return first


def _named_for_rows(name: str) -> bool:
    return named_like_row_number(name) or is_unnamed_index(name)


def _has_whole_numbers(frame: Frame, name: str) -> bool:
    kind = frame.types[name]
    if arrays.is_text(kind):
        return all(cell and cell.isdigit() for cell in frame.sample[name].to_pylist())
    is_number = arrays.is_integer(kind) or arrays.is_fractional(kind)
    return is_number and keys.is_whole(frame.sample[name])


def _could_number_rows(frame: Frame, name: str) -> bool:
    if not _has_whole_numbers(frame, name):
        return False
    if arrays.is_text(frame.types[name]):
        return named_like_row_number(name)
    if _named_for_rows(name):
        return True
    try:
        return _first_of_run(keys.read_keys(frame, name)) is not None
    except InvalidArgumentError:  # Past the sample, it has a null or a fraction.
        return False


def _first_of_run(numbers: Array) -> int | None:
    """The least, if they are consecutive integers in some order."""
    if numbers.dtype.kind not in "iu":
        return None
    ordered = np.sort(numbers)
    return int(ordered[0]) if (np.diff(ordered) == 1).all() else None
