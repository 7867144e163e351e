"""rowcall.torch.DeltaTracker."""

import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from .._dtypes import Array
from .._importers import pytorch
from .._publish import check_destination, publish, stored_type
from .._publisher.folder import ModelFolder
from .._publisher.part_file import Json
from .._publisher.storage import stored_rows
from .._publisher.stored_table import StoredTable
from .._publisher.table_type import TableType
from .._publisher.version import check_base
from .._tables import Keyed
from . import digest
from .digest import Digest
from .ranks import Ranks, together
from .sharded import Gathering, Share, is_sharded

if TYPE_CHECKING:
    import torch


class _Published(NamedTuple):
    """A table as the tracker last left it in a repository."""

    content_id: str
    digest: Digest


class _Current:
    """One table of the model as it is now, whether its rows are on this rank or on others."""

    def __init__(self, gathering: Gathering, name: str) -> None:
        self._gathering = gathering
        self._name = name
        keys, slots = gathering.keys_and_slots(name)
        self._slots: Array | None = slots
        hashes = gathering.hash_rows(name)
        self.digest = Digest(keys, hashes if slots is None else hashes[slots])
        self._rows = gathering.rows(name, slots)

    def whole(self) -> object:
        return self._rows if self.digest.keys is None else Keyed(self.digest.keys, self._rows)

    def at(self, positions: Array) -> Keyed:
        keys = positions if self.digest.keys is None else self.digest.keys[positions]
        slots = positions if self._slots is None else self._slots[positions]
        return Keyed(keys, self._gathering.rows(self._name, slots))

    def fits(self, table: Json | None, stored: str | None) -> bool:
        """Whether a delta can turn the manifest's table into this one."""
        if table is None:
            return False
        dense, kind = self.digest.keys is None, TableType.of(table)
        return (
            kind.key_type == ("dense" if dense else "integer")
            and kind.row_shape == self._rows.shape[1:]
            and stored in (None, kind.stored)
            and not (dense and table["layer"]["rows"] > len(self._rows))
        )

    def digest_as_stored(self, table: Json) -> Digest:
        """Comparable with the repository's files. Every row passes through this rank."""
        stored = stored_rows(self._name, self._rows, TableType.of(table).stored)
        return Digest(self.digest.keys, digest.hash_rows(stored.chunks, len(self._rows)))


class DeltaTracker:
    """Publishes only the rows of a model that have changed.

    It compares a hash of every row with the one that it last published. Watching the ids in each
    batch would miss rows that momentum, weight decay or an eviction changed.

    Args:
        model: A module, which may be sharded. It is not changed, and gets no hooks.
        tensors: The layers to track, as for rowcall.read_tables(). By default, all.
    """

    def __init__(
        self, model: "torch.nn.Module", *, tensors: Iterable[str] | Mapping[str, str] | None = None
    ) -> None:
        if not hasattr(model, "named_modules"):
            raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
        self._module = model
        self._tensors = tensors if isinstance(tensors, str | Mapping | None) else list(tensors)
        self._published: dict[str, _Published] = {}  # By table, on rank 0 only.

    def publish(
        self,
        repository: str | os.PathLike[str],
        *,
        model: str = "default",
        full: bool = False,
        dtype: object = None,
        metadata: Mapping[str, object] | None = None,
        base: int | None = None,
        shards: int = 1,
        strategy: Literal["mod", "div"] = "mod",
        check: bool = False,
        waive: Iterable[str] = (),
    ) -> int:
        """Makes the repository's newest version match the model, and returns its number.

        It publishes a delta, or nothing if no row differs. It publishes whole tables if `full` is
        set or a delta cannot do, and only then uses `shards` and `strategy`. The other arguments
        are those of rowcall.publish(). For a sharded model, call it on every rank.
        """
        replaced: list[str] = []

        def share() -> Share:
            check_destination(repository, model)
            return Share(model, pytorch.from_module(self._module, live=True).take(self._tensors))

        def lead(ranks: Ranks, own: Share) -> int:
            gathering = Gathering(ranks, own)
            tables = {name: _Current(gathering, name) for name in own.tables}
            folder = ModelFolder(Path(repository), model)
            newest = None if full else next(folder.versions(), None)
            parent: Json = {"tables": {}} if newest is None else folder.manifest(newest)
            replaced.extend(filter(lambda name: self._was_replaced(name, parent), tables))
            options: dict[str, Any] = {"model": model, "dtype": dtype, "metadata": metadata}
            options |= {"check": check, "waive": waive}
            stored = stored_type(dtype)
            if all(table.fits(parent["tables"].get(n), stored) for n, table in tables.items()):
                check_base(parent, base)
                version = parent["version"]
                rows, gone = self._changes(folder, parent, tables)
                if rows or gone:
                    version = publish(
                        repository, rows, delta=True, delete=gone, base=version, **options
                    )
            else:
                whole = {name: table.whole() for name, table in tables.items()}
                version = publish(
                    repository, whole, base=base, shards=shards, strategy=strategy, **options
                )
            written = folder.manifest(version)["tables"]
            self._published = {
                name: _Published(written[name]["layer"]["content_id"], table.digest)
                for name, table in tables.items()
            }
            return int(version)

        version = together(share, lead, alone=not is_sharded(self._module))
        if replaced:
            warnings.warn(
                f"{repository}: {', '.join(replaced)} had been changed since this tracker last "
                f"published, and version {version} has the model's rows again; to fail instead, "
                "pass the last version as base=",
                stacklevel=2,
            )
        return version

    def _was_replaced(self, name: str, parent: Json) -> bool:
        """Compaction keeps a table's content id, and so does publishing other tables."""
        return (
            name in self._published
            and name in parent["tables"]
            and self._published[name].content_id != parent["tables"][name]["layer"]["content_id"]
        )

    def _changes(
        self, folder: ModelFolder, parent: Json, tables: Mapping[str, _Current]
    ) -> tuple[dict[str, Keyed], dict[str, Array]]:
        """The rows to publish and the keys to delete, by table."""
        rows, gone = {}, {}
        for name, table in tables.items():
            if name in self._published and not self._was_replaced(name, parent):
                new, old = table.digest, self._published[name].digest
            else:
                entry = parent["tables"][name]
                new = table.digest_as_stored(entry)
                old = digest.of_published(StoredTable(folder, entry))
            changed, deleted = new.changes_since(old)
            if len(changed):
                rows[name] = table.at(changed)
            if len(deleted):
                gone[name] = deleted
        return rows, gone
