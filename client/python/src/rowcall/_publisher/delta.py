"""Publishes changed, new and deleted rows."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .. import _arrays
from .._dtypes import Array
from .._errors import FailedPreconditionError, InvalidArgumentError, NotFoundError, OutOfRangeError
from .._tables import Table, check_distinct, show_key
from .checks import Checks
from .folder import ModelFolder, write_layer
from .part_file import Json
from .parts import Positions, hash_keys, only_survey, write_deleted, write_rows
from .stored_keys import exist
from .survey import Survey
from .table_type import TableType
from .version import check_base, check_metadata


class _Change(NamedTuple):
    """One table's share of a delta, with its files written."""

    written_for: TableType
    layer: Json
    keys: Array
    survey: Survey
    deleted: Array
    hashes: Array  # Of `keys` and then `deleted`. A dense table has none.


def publish_delta(
    folder: ModelFolder,
    tables: dict[str, Table],
    *,
    delete: dict[str, Array],
    stored: str | None,
    metadata: dict[str, str],
    base: int | None,
    checks: Checks,
) -> int:
    if next(folder.versions(), None) is None:
        raise NotFoundError(f"{folder.path} has no version for a delta to change; publish one")
    with folder.lock():
        seen = _parent(folder, base)
    with folder.staging() as staging:
        changes = {}
        for name in sorted({*tables, *delete}):
            kind = TableType.of(_find(seen, name))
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
                rows, deleted = _apply(folder, table, change)
                if scale := checks.of_delta(table, change.keys, change.survey, deleted, rows):
                    table["scale"] = scale._asdict()
                if staging is not None:
                    layer = {"parent": table["layer"], **change.layer}
                    parent["tables"][name] = write_layer(staging, table, layer, rows)
            inherited = check_metadata(parent.get("metadata", {}) | metadata)
            checks.judge()
            if staging is None:
                return 0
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
    staging: Path | None, name: str, kind: TableType, table: Table | None, delete: Array | None
) -> _Change:
    dense = kind.key_type == "dense"
    layer: Json = {}
    keys = deleted = hashes = np.empty(0, np.uint64)
    survey = Survey(kind.stored, 0 if table is None else len(table.rows))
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
        if not dense:
            hashes = hash_keys(keys)
        rows = Table(keys, table.rows)
        if staging is None:
            only_survey(name, rows, kind.stored, survey)
        else:
            whole: dict[int, Positions] = {0: range(len(keys))}
            layer["parts"] = write_rows(
                staging, name, rows, whole, kind.stored, None if dense else hashes, survey
            )
    if delete is not None:
        if dense:
            raise InvalidArgumentError(
                f'table "{name}" is dense, so its rows cannot be deleted; overwrite them, or '
                "publish it whole as rowcall.Keyed(ids, rows)"
            )
        delete = _convert_keys(name, delete, kind)
        deleted = delete[np.sort(np.unique(delete, return_index=True)[1])]
        if both := set(deleted.tolist()).intersection(keys.tolist()):
            raise InvalidArgumentError(
                f'table "{name}": key {show_key(min(both))} is both given a row and deleted; '
                "leave it out of one list"
            )
        hashes = np.concatenate([hashes, hash_keys(deleted)])
        if staging is not None:
            layer["deleted"] = write_deleted(staging, name, deleted, hashes[len(keys) :])
    return _Change(kind, layer, keys, survey, deleted, hashes)


def _convert_keys(name: str, keys: Array, kind: TableType) -> Array:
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


def _apply(folder: ModelFolder, table: Json, change: _Change) -> tuple[int, Array]:
    """The rows that `table` has once the change is on top of it, and the keys that it loses."""
    name, rows = table["name"], int(table["layer"]["rows"])
    if TableType.of(table) != change.written_for:
        raise FailedPreconditionError(
            f'table "{name}" was published with another type while the delta was being written; '
            "publish the delta again"
        )
    if table["key_type"] != "dense":
        existed = exist(folder, list(folder.layers(table["layer"])), change.hashes)
        given = len(change.keys)
        return max(0, rows + given - int(existed.sum())), change.deleted[existed[given:]]

    next(folder.layers(table["layer"]))  # Checking every layer would slow each delta more.
    ids = change.keys
    if (ids < 0).any():
        raise OutOfRangeError(f'table "{name}" is dense, so id {ids.min()} cannot be in it')
    added = np.sort(ids[ids >= rows])
    if (holes := np.flatnonzero(added != np.arange(rows, rows + len(added)))).size:
        raise OutOfRangeError(
            f'table "{name}" is dense and has {rows} rows, so id {added[holes[0]]} would leave a '
            f"hole at {rows + holes[0]}; add every row up to it"
        )
    return rows + len(added), change.deleted
