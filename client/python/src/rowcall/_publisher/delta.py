"""Publishes changed, new and deleted rows."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .. import _arrays
from .._dtypes import Array
from .._errors import FailedPreconditionError, InvalidArgumentError, NotFoundError, OutOfRangeError
from .._tables import Table, check_distinct, show_key
from .folder import ModelFolder, files_of, write_layer
from .part_file import Json
from .parts import hash_keys, write_deleted, write_rows
from .version import check_base, check_metadata


class _Type(NamedTuple):
    stored: str
    key_type: str
    row_shape: tuple[int, ...]

    @classmethod
    def of(cls, table: Json) -> "_Type":
        row_shape = tuple(map(int, table.get("row_shape", ())))
        return cls(table.get("quantization") or table["dtype"], table["key_type"], row_shape)


class _Change(NamedTuple):
    """One table's share of a delta, with its files written."""

    written_for: _Type
    layer: Json
    changed: Array  # Ids of a dense table; otherwise hashes, like `deleted`.
    deleted: Array


def publish_delta(
    folder: ModelFolder,
    tables: dict[str, Table],
    *,
    delete: dict[str, Array],
    stored: str | None,
    metadata: dict[str, str],
    base: int | None,
) -> int:
    if next(folder.versions(), None) is None:
        raise NotFoundError(f"{folder.path} has no version for a delta to change; publish one")
    with folder.lock():
        seen = _parent(folder, base)
    with folder.staging() as staging:
        changes = {}
        for name in sorted({*tables, *delete}):
            kind = _Type.of(_find(seen, name))
            if stored not in (None, kind.stored):
                raise InvalidArgumentError(
                    f'table "{name}" is stored as {kind.stored}, and only a full publish can make '
                    f"that {stored}; leave out dtype"
                )
            changes[name] = _write(staging, name, kind, tables.get(name), delete.get(name))
        with folder.lock():
            parent = _parent(folder, base)
            for name, change in changes.items():
                table = _find(parent, name)
                layer = {"parent": table["layer"], **change.layer}
                rows = _count_rows(folder, table, change)
                parent["tables"][name] = write_layer(staging, table, layer, rows)
            inherited = check_metadata(parent.get("metadata", {}) | metadata)
            return folder.commit(staging, "delta", parent["tables"], inherited)


def _parent(folder: ModelFolder, base: int | None) -> Json:
    newest = next(folder.versions(), None)
    if newest is None:
        raise NotFoundError(f"{folder.path} was dropped while the delta was being written")
    parent = folder.manifest(newest)
    check_base(parent, base)
    return parent


def _find(parent: Json, name: str) -> Json:
    if name not in parent["tables"]:
        raise NotFoundError(
            f'version {parent["version"]} has no table "{name}" for a delta to change; publish '
            "the table whole, without delta=True"
        )
    table: Json = parent["tables"][name]
    return table


def _write(
    staging: Path, name: str, kind: _Type, table: Table | None, delete: Array | None
) -> _Change:
    dense = kind.key_type == "dense"
    layer: Json = {}
    keys = changed = deleted = np.empty(0, np.uint64)
    if table is not None:
        if table.keys is None:
            raise InvalidArgumentError(
                f'table "{name}": a delta must say which rows it has; give rowcall.Keyed(ids, rows)'
            )
        if table.rows.shape[1:] != kind.row_shape:
            raise InvalidArgumentError(
                f'table "{name}" has rows of shape {kind.row_shape} but the delta\'s have '
                f"{table.rows.shape[1:]}; only a full publish can change that"
            )
        keys = _convert_keys(name, table.keys, kind)
        if keys is not table.keys:
            check_distinct(name, keys)
        changed = keys if dense else hash_keys(keys)
        rows, hashes = Table(keys, table.rows), None if dense else changed
        layer["parts"] = write_rows(staging, name, rows, {0: range(len(keys))}, kind.stored, hashes)
    if delete is not None:
        if dense:
            raise InvalidArgumentError(
                f'table "{name}" is dense, so its rows cannot be deleted; overwrite them, or '
                "publish it whole as rowcall.Keyed(ids, rows)"
            )
        delete = _convert_keys(name, delete, kind)
        delete = delete[np.sort(np.unique(delete, return_index=True)[1])]
        if both := set(delete.tolist()).intersection(keys.tolist()):
            raise InvalidArgumentError(
                f'table "{name}": key {show_key(min(both))} is both given a row and deleted; '
                "leave it out of one list"
            )
        deleted = hash_keys(delete)
        layer["deleted"] = write_deleted(staging, name, delete, deleted)
    return _Change(kind, layer, changed, deleted)


def _convert_keys(name: str, keys: Array, kind: _Type) -> Array:
    """A decimal string and the integer that it spells are one key."""
    if (keys.dtype.kind == "O") == (kind.key_type == "string"):
        return keys
    if kind.key_type == "string":
        return np.array([b"%d" % key for key in keys.tolist()], dtype=object)
    for key in keys:
        if not re.fullmatch(b"-?[0-9]+", key):
            raise InvalidArgumentError(
                f'table "{name}" has integer ids; {show_key(key)} is not one'
            )
    return _arrays.to_integers(list(map(int, keys)), f'table "{name}": keys')


def _count_rows(folder: ModelFolder, table: Json, change: _Change) -> int:
    """The rows that `table` has once the change is on top of it."""
    name, rows = table["name"], int(table["layer"]["rows"])
    if _Type.of(table) != change.written_for:
        raise FailedPreconditionError(
            f'table "{name}" was published with another type while the delta was being written; '
            "publish the delta again"
        )
    if table["key_type"] != "dense":
        layers = list(folder.layers(table["layer"]))
        gone = _count_existing(folder, layers, np.concatenate([change.changed, change.deleted]))
        return max(0, rows + len(change.changed) - gone)

    next(folder.layers(table["layer"]))  # Checking every layer would slow each delta more.
    ids = change.changed
    if (ids < 0).any():
        raise OutOfRangeError(f'table "{name}" is dense, so id {ids.min()} cannot be in it')
    added = np.sort(ids[ids >= rows])
    if (holes := np.flatnonzero(added != np.arange(rows, rows + len(added)))).size:
        raise OutOfRangeError(
            f'table "{name}" is dense and has {rows} rows, so id {added[holes[0]]} would leave a '
            f"hole at {rows + holes[0]}; add every row up to it"
        )
    return rows + len(added)


def _count_existing(folder: ModelFolder, layers: list[Json], hashes: Array) -> int:
    """The newest layer that has a hash decides whether its key exists."""
    existing = 0
    undecided = np.sort(hashes)
    for layer in layers:
        for part in files_of(layer):
            if not (part["rows"] and undecided.size):
                continue
            offset = int(part["tensors"]["key_hashes"]["offset"])
            known = np.memmap(folder.file(part), "<u8", "r", offset, (part["rows"],))
            found = known[np.searchsorted(known, undecided).clip(max=len(known) - 1)] == undecided
            if part is not layer.get("deleted"):
                existing += int(found.sum())
            undecided = undecided[~found]
    return existing
