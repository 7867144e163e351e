"""Turns Arrow columns into arrays of values or of keys, exactly or not at all."""

import math
import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._dtypes import Array
from ..._errors import InvalidArgumentError


class Place(NamedTuple):
    """Where a batch of rows starts."""

    source: str
    row: int

    def refuse(self, offset: int, column: str, problem: str) -> InvalidArgumentError:
        return InvalidArgumentError(
            f'{self.source}: row {self.row + offset} of column "{column}" {problem}'
        )


def plain_type(kind: Any) -> Any:
    """The type without what only says how its values are encoded."""
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType) and not _is_tensor(kind):
        return plain_type(kind.storage_type)
    return {"string_view": pa.large_string(), "binary_view": pa.large_binary()}.get(str(kind), kind)


def to_plain(column: Any, kind: Any) -> Any:
    if column.type == kind:
        return column
    if pa.types.is_dictionary(column.type):
        return to_plain(column.dictionary, kind).take(column.indices)
    return getattr(column, "storage", column).cast(kind)


def is_text(kind: Any) -> bool:
    return bool(re.match(r"(large_|fixed_size_)?(string|binary)", str(kind)))


def is_integer(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.scale <= 0))


def is_fractional(kind: Any) -> bool:
    return bool(pa.types.is_floating(kind) or (pa.types.is_decimal(kind) and kind.scale > 0))


def is_number(kind: Any) -> bool:
    return is_integer(kind) or is_fractional(kind) or pa.types.is_boolean(kind)


def element_type(kind: Any) -> Any:
    """The type of the numbers in a column of vectors, or None for any other column."""
    lists = False
    while not is_number(kind):
        if _is_mllib_vector(kind):
            kind = kind["values"].type
        elif _is_tensor(kind) or _is_list(kind):
            kind, lists = kind.value_type, True
        elif _is_wrapper(kind):
            kind = kind[0].type
        else:
            return None
    return kind if lists else None


def to_values(column: Any, name: str, place: Place, row_shape: tuple[int, ...] | None) -> Array:
    """Has an axis for each level of lists. Rows must have `row_shape`, or else the first's."""
    shape = [len(column)]

    def refuse(position: int, problem: str) -> InvalidArgumentError:
        row = position // math.prod(shape[1:])
        return place.refuse(row, name, f"{problem}; fix or remove that row")

    def add_axis(lengths: Array) -> None:
        width = int(lengths[0]) if row_shape is None else row_shape[len(shape) - 1]
        if (uneven := np.flatnonzero((lengths != width) | (lengths <= 0))).size:
            at = int(uneven[0])
            where = f" where row 0 has {width}" if width > 0 else ""
            raise refuse(at, f"has {lengths[at]} values{where}")
        shape.append(width)

    while True:
        kind = column.type
        if column.null_count:
            raise refuse(pc.index(column.is_null(), True).as_py(), "has a null")
        if _is_mllib_vector(kind):
            parts = dict(zip((part.name for part in kind), column.flatten(), strict=True))
            sparse = _numpy(parts["type"].fill_null(1)) == 0
            if not sparse.any():
                column = parts["values"]
                continue
            counts = _numpy(pc.list_value_length(parts["values"]).fill_null(0))
            sizes = np.where(sparse, _numpy(parts["size"].fill_null(0)), counts)
            if (bad := _misplaced(parts["indices"], sparse, counts, sizes)).size:
                raise refuse(int(bad[0]), "is a sparse vector whose indices do not fit it")
            add_axis(sizes)
            column = _expand(parts, sparse, counts, shape[-1])
        elif _is_tensor(kind):
            shape += kind.shape
            column = column.storage.flatten()
        elif _is_list(kind):
            add_axis(_numpy(pc.list_value_length(column)))
            column = column.flatten()
        elif _is_wrapper(kind):
            [column] = column.flatten()
        elif pa.types.is_decimal(kind):
            # Arrow's own cast from decimals does not always give the nearest float.
            column = column.cast(pa.string()).cast(pa.float64())
        else:
            return _numpy(column).reshape(shape)


def to_float32(rows: Array, place: Place) -> Array:
    """The type of every table that is read from text."""
    with np.errstate(over="ignore"):
        narrow = rows.astype(np.float32)
    if (overflow := np.isinf(narrow) & np.isfinite(rows)).any():
        raise InvalidArgumentError(
            f"{place.source}: row {place.row + np.argwhere(overflow)[0, 0]} has "
            f"{rows[overflow][0]}, which is too large for float32; fix or remove that row"
        )
    return narrow


def to_keys(column: Any, name: str, place: Place) -> Array:
    """Integers or strings. Decimals and floats must be whole numbers that have lost no digit."""
    if column.null_count:
        at = pc.index(column.is_null(), True).as_py()
        raise place.refuse(at, name, "has a null; fix or remove that row")
    if pa.types.is_decimal(column.type):
        return _decimal_keys(column, name, place)
    keys = _numpy(column)
    if keys.dtype.kind != "f":
        return keys
    exact = (keys == np.trunc(keys)) & (np.abs(keys) < 2.0 ** (np.finfo(keys.dtype).nmant + 1))
    if not exact.all():
        at = int(exact.argmin())
        raise place.refuse(
            at,
            name,
            f"has the key {keys[at]}, which is not a whole number that {keys.dtype} holds exactly; "
            "export the ids as integers or strings",
        )
    return keys.astype(np.int64)


def _decimal_keys(column: Any, name: str, place: Place) -> Array:
    try:
        return _numpy(column.cast(pa.int64()))
    except pa.ArrowInvalid:
        keys = column.to_pylist()
    for at, key in enumerate(keys):
        if key != int(key) or not -(2**63) <= key < 2**64:
            raise place.refuse(
                at,
                name,
                f"has the key {key}, which is no 64-bit integer; export the ids as strings",
            )
    return np.array([int(key) % 2**64 for key in keys], np.uint64).view(np.int64)


def _misplaced(indices: Any, sparse: Array, counts: Array, sizes: Array) -> Array:
    """The sparse vectors that lack a rising index within their size for each value."""
    lengths = _numpy(pc.list_value_length(indices).fill_null(0))
    rows = np.repeat(np.arange(len(sparse)), lengths)
    at = _numpy(indices.flatten().fill_null(-1))
    wrong = (at < 0) | (at >= sizes[rows])
    wrong[1:] |= (at[1:] <= at[:-1]) & (rows[1:] == rows[:-1])
    bad: Array = np.union1d(np.flatnonzero(lengths != counts * sparse), rows[wrong])
    return bad


def _expand(parts: dict[str, Any], sparse: Array, counts: Array, width: int) -> Any:
    """Every value of a mixture of dense and sparse vectors."""
    values = _numpy(parts["values"].flatten())
    of_sparse = np.repeat(sparse, counts)
    rows = np.zeros((len(sparse), width), values.dtype)
    rows[~sparse] = values[~of_sparse].reshape(-1, width)
    at = _numpy(parts["indices"].flatten())
    rows[np.repeat(np.arange(len(sparse)), counts * sparse), at] = values[of_sparse]
    return pa.array(rows.ravel())


def _numpy(column: Any) -> Array:
    array: Array = column.to_numpy(zero_copy_only=False)
    return array


def _is_list(kind: Any) -> bool:
    return bool(re.match(r"(large_|fixed_size_)?list(_view)?<", str(kind)))


def _is_tensor(kind: Any) -> bool:
    """With its axes stored in their own order."""
    if not isinstance(kind, pa.FixedShapeTensorType):
        return False
    return not kind.permutation or kind.permutation == sorted(kind.permutation)


def _is_wrapper(kind: Any) -> bool:
    """BigQuery, for one, puts a record around a list and around each of its elements."""
    return bool(pa.types.is_struct(kind) and kind.num_fields == 1)


def _is_mllib_vector(kind: Any) -> bool:
    names = {part.name for part in kind} if pa.types.is_struct(kind) else set()
    return names == {"type", "size", "indices", "values"}
