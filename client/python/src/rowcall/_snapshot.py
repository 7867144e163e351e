"""Pins one version for a block of lookups."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from types import MappingProxyType


class Snapshot:
    """The version that the lookups in a `with client.snapshot():` block read."""

    def __init__(self, version: int | None) -> None:
        # The first entry counts. Appending is atomic, and a lock could be left held by a fork.
        self._versions = [version] if version else []

    @property
    def version(self) -> int | None:
        """None until the block's first lookup has been answered."""
        return self._versions[0] if self._versions else None


def settle(snapshot: Snapshot, version: int) -> bool:
    """Pins `version` unless a concurrent lookup has pinned another, and says whether it holds."""
    if not snapshot._versions:
        snapshot._versions.append(version)
    return snapshot.version == version


# By client. A context variable keeps threads and asyncio tasks from seeing each other's blocks.
_open: ContextVar[Mapping[object, Snapshot]] = ContextVar("snapshots", default=MappingProxyType({}))


def current(client: object) -> Snapshot | None:
    return _open.get().get(client)


@contextlib.contextmanager
def use(client: object, snapshot: Snapshot) -> Iterator[Snapshot]:
    tensorflow = sys.modules.get("tensorflow")
    if tensorflow is not None and tensorflow.inside_function():
        raise RuntimeError(
            "a snapshot inside a tf.function would last only while that is traced; "
            "put `with client.snapshot():` around the call of the function"
        )
    token = _open.set({**_open.get(), client: snapshot})
    try:
        yield snapshot
    finally:
        _open.reset(token)
