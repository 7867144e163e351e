"""rowcall.publish()."""

import os
import re
from collections.abc import Iterable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Literal

from . import _dtypes
from ._errors import InvalidArgumentError
from ._importers import open_table, read_tables
from ._publisher.checks import Checks
from ._publisher.delta import publish_delta
from ._publisher.folder import ModelFolder
from ._publisher.full import publish_full
from ._publisher.storage import QUANTIZATIONS
from ._publisher.version import check_metadata
from ._query import Values
from ._tables import check_name, to_keys, to_table
from ._torch.ranks import Ranks, together
from ._torch.sharded import Gathering, Share, is_sharded

_MOST_SHARDS = 4096


def publish(
    repository: str | os.PathLike[str],
    tables: object = None,
    *,
    model: str = "default",
    dtype: object = None,
    metadata: Mapping[str, object] | None = None,
    delta: bool = False,
    base: int | None = None,
    delete: Mapping[str, Values] | None = None,
    drop_tables: Iterable[str] = (),
    shards: int = 1,
    strategy: Literal["mod", "div"] = "mod",
    check: bool = False,
    dry_run: bool = False,
    waive: Iterable[str] = (),
) -> int:
    """Adds a version to a model, and returns its number.

    Tables that are not named carry over. It is safe beside other publishers, and a call that
    fails or is killed adds nothing. For a sharded PyTorch model, call it on every rank: rank 0
    writes one version, and each rank returns its number or raises the same error.

    Args:
        repository: The folder, which is created if need be.
        tables: A dict from names to arrays, tensors, DataFrames, Keyed, or the paths of files that
            have one table. Or a model, a state dict or a file, of which read_tables() takes the
            embedding layers.
        model: The line of versions to add to.
        dtype: What to store rows as: a floating type, "q8" or "q4". By default their own type,
            and for a delta its table's.
        metadata: Kept with the version, as strings.
        delta: Each table is a Keyed of only the changed and new rows.
        base: Raise FailedPreconditionError unless this is the newest version.
        delete: For a delta, the keys to remove, by table.
        drop_tables: Tables that are not to carry over.
        shards: Write a file for each of this many, so that a server reads only its own.
        strategy: The one that those shards use.
        check: If the new version fails a check against the last one, raise FailedPreconditionError
            and publish nothing. By default each such finding is a warning.
        dry_run: Make the checks, write nothing, and return 0.
        waive: Checks to skip, each as "CHECK" or "TABLE=CHECK".
    """
    drop = {drop_tables} if isinstance(drop_tables, str) else set(drop_tables)

    def choose() -> Mapping[str, object]:
        check_destination(repository, model)
        if not (isinstance(shards, Integral) and isinstance(base, Integral | None)):
            raise TypeError(f"shards and base must be integers, not {shards!r} and {base!r}")
        if not 1 <= shards <= _MOST_SHARDS or strategy not in ("mod", "div"):
            raise InvalidArgumentError(
                f"shards is 1 to {_MOST_SHARDS} and strategy mod or div, not {shards} and "
                f"{strategy!r}"
            )
        if delta and (drop or shards != 1):
            raise InvalidArgumentError(
                "drop_tables and shards need a full publish; leave out delta"
            )
        if delete and not delta:
            raise InvalidArgumentError("delete needs delta=True")
        stored_type(dtype)
        if tables is None:
            return {}
        # PyTorch marks a state dict with _metadata; any other dict is tables by name.
        if not isinstance(tables, Mapping) or hasattr(tables, "_metadata"):
            return read_tables(tables, lazy=True)
        return tables

    def write(chosen: Mapping[str, object]) -> int:
        checked = {name: to_table(name, open_table(name, value)) for name, value in chosen.items()}
        if not (checked or delete or drop):
            raise InvalidArgumentError("there is nothing to publish; name a table")
        if both := sorted(drop.intersection(checked)):
            raise InvalidArgumentError(f'table "{both[0]}" cannot be both published and dropped')

        folder = ModelFolder(Path(repository), model, dry_run=dry_run)
        checks = Checks(folder, refuse=check, waive=waive)
        text = check_metadata(metadata or {})
        if delta:
            keys = {name: to_keys(name, value) for name, value in (delete or {}).items()}
            return publish_delta(
                folder,
                checked,
                delete=keys,
                stored=stored_type(dtype),
                metadata=text,
                base=base,
                checks=checks,
            )
        return publish_full(
            folder,
            checked,
            drop=drop,
            stored=stored_type(dtype),
            parts=shards,
            strategy=strategy,
            metadata=text,
            base=base,
            checks=checks,
        )

    def lead(ranks: Ranks, own: Share) -> int:
        gathering = Gathering(ranks, own)
        return write({name: gathering.table(name) for name in own.tables})

    if is_sharded(tables):
        return together(lambda: Share(model, choose()), lead)
    return write(choose())


def check_destination(repository: str | os.PathLike[str], model: str) -> None:
    check_name(model, "model")
    if not os.fspath(repository):
        raise InvalidArgumentError("the repository's path is empty")
    if re.match(r"[a-z][a-z0-9+]+:/", os.fspath(repository)):
        raise InvalidArgumentError(
            f"{repository} is a URL, and a repository is a folder; publish to one and copy it there"
        )


def stored_type(dtype: object) -> str | None:
    if dtype is None:
        return None
    return str(dtype) if str(dtype) in QUANTIZATIONS else _dtypes.parse(dtype).name
