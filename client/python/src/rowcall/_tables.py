"""Tables as callers give them, and as the writers take them."""

import re
import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from . import _arrays, _dtypes
from ._dtypes import Array
from ._errors import InvalidArgumentError
from ._query import Values
from ._rows import Rows, RowStream


@dataclass(frozen=True, eq=False)
class Keyed:
    """Rows with an integer or string key each: a keyed table, or the rows that a delta changes."""

    keys: Values
    rows: Values | RowStream


class Table(NamedTuple):
    keys: Array | None  # Distinct: int64, or objects that are bytes.
    rows: Rows

    @property
    def key_type(self) -> str:
        if self.keys is None:
            return "dense"
        return "string" if self.keys.dtype.kind == "O" else "integer"


def check_name(name: object, kind: str) -> None:
    if not isinstance(name, str):
        raise TypeError(f"a {kind}'s name is a str, not {name!r}")
    valid = re.fullmatch(r"\w[\w.-]{0,127}", name, re.ASCII)
    if not valid or (kind, name) == ("model", "repository.json"):
        raise InvalidArgumentError(
            f"{name!r} cannot name a {kind}; use 1 to 128 ASCII letters, digits, '_', '-' or '.', "
            "not starting with '-' or '.'"
        )


def to_table(name: str, value: Any) -> Table:
    check_name(name, "table")
    if _arrays.is_torch_sparse(value):
        coo = value.detach().to_sparse_coo().coalesce()
        if coo.sparse_dim() != 1:
            raise InvalidArgumentError(
                f'table "{name}": only the first axis can be sparse; use tensor.to_sparse(1)'
            )
        value = Keyed(coo.indices()[0], coo.values())
    if not isinstance(value, Keyed):
        return Table(None, _rows(name, value))
    table = Table(keys := to_keys(name, value.keys), _rows(name, value.rows))
    if len(keys) != len(table.rows):
        raise InvalidArgumentError(
            f'table "{name}" has {len(table.rows)} rows but {len(keys)} keys; each row needs one'
        )
    check_distinct(name, keys)
    return table


def to_keys(name: str, value: Values) -> Array:
    keys = _arrays.to_ids(value, f'table "{name}": keys')
    if keys.ndim != 1:
        raise InvalidArgumentError(f'table "{name}": keys must be a flat list, not {keys.shape}')
    return keys


def check_distinct(name: str, keys: Array) -> None:
    if keys.dtype.kind == "O":
        if len(set(keys)) == len(keys):
            return
    elif np.diff(np.sort(keys)).all():
        return
    first_at: dict[object, int] = {}
    for position, key in enumerate(keys.tolist()):
        if first_at.setdefault(key, position) != position:
            raise InvalidArgumentError(
                f'table "{name}": key {show_key(key)} is at both positions {first_at[key]} and '
                f"{position}; give each key once"
            )


def show_key(key: int | bytes) -> str:
    """No character of it can move a terminal's cursor, or change the direction of text."""
    if not isinstance(key, bytes):
        return str(key)
    return repr(key.decode(errors="backslashreplace"))


def check_has_values(what: str, value: Any) -> None:
    if _arrays.is_torch(value) and value.is_meta:
        raise InvalidArgumentError(
            f"{what} is on the meta device and so has no values; load the weights first"
        )


def _rows(name: str, value: Any) -> Rows:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.nn.Embedding | torch.nn.EmbeddingBag):
        value = value.weight
    check_has_values(f'table "{name}"', value)
    if not (hasattr(value, "__array__") or isinstance(value, list | tuple | RowStream)):
        raise TypeError(
            f'table "{name}" must be an array, a tensor or rowcall.Keyed(keys, rows), not '
            f"{type(value).__name__}"
        )
    try:
        rows = value if isinstance(value, RowStream) else _arrays.to_numpy(value)
        if isinstance(rows, np.ndarray) and rows.dtype.kind == "O" and rows.ndim == 1:
            rows = np.array(rows.tolist())  # A DataFrame's column of vectors.
        _dtypes.parse(rows.dtype)
    except ValueError as error:
        raise InvalidArgumentError(
            f'table "{name}" must be numbers in rows of one shape: {error}'
        ) from None
    if not rows.shape or 0 in rows.shape[1:]:
        raise InvalidArgumentError(
            f'table "{name}" has shape {rows.shape}; it needs [rows, ...] with values in each row'
        )
    return rows
