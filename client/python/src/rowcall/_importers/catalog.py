"""What a model or file holds, and the choice of tables among it."""

import contextlib
import math
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from .._errors import InvalidArgumentError, NotFoundError
from .._log import tell

_MOST_LISTED = 40
CHOOSE_TABLES = "rowcall.read_tables(..., tensors=) or --tensor"


def named_like_embedding(name: str) -> bool:
    return bool(re.search(r"embed|embs?(?![a-z])|\b(wte|wpe|shared)\b", name.lower()))


def table_name(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name.replace("/", "."), flags=re.ASCII).lstrip(".-")


@contextlib.contextmanager
def reading(problem: str) -> Iterator[None]:
    """Runs another library's reader. On a damaged file, those raise nearly any exception."""
    try:
        yield
    except (MemoryError, PermissionError):
        raise
    except Exception as error:
        said = f"{type(error).__name__}: {str(error).strip()[:300]}"
        raise InvalidArgumentError(f"{problem} ({said})") from error


def warn_of_unsafe_reader(path: Path, package: str, version: str) -> None:
    warnings.warn(
        f"{package} {version} has known flaws by which a crafted file can run code or read other "
        f"files; unless you trust {path}, run: pip install --upgrade {package}",
        stacklevel=5,
    )


class Found(NamedTuple):
    """A table, and how it was read."""

    table: Any  # What publish() takes. Its rows may be a RowStream.
    values: str  # Where they came from, such as 'column "features"'.
    keys: str = "the row numbers"
    # What else the source holds that could be this table's ids, with how to take it as those.
    warnings: tuple[str, ...] = ()
    left_out: str = ""  # The columns that are neither keys nor a table.


class Entry(NamedTuple):
    table: str  # The name that it is published under.
    shape: tuple[int, ...]  # Empty if only reading it would tell.
    read: Callable[[], "Found"]
    embedding: bool  # Whether it is taken unasked.


@dataclass
class Catalog:
    source: str
    entries: dict[str, Entry] = field(default_factory=dict)  # By the source's own names.
    doubtful: list[str] = field(default_factory=list)  # Left out, but perhaps embeddings.
    # Finds what can be asked for but is not listed, such as a range of columns.
    other: Callable[[str], Entry | None] = lambda _: None

    def take(self, tensors: Iterable[str] | Mapping[str, str] | None) -> dict[str, Any]:
        if isinstance(tensors, Mapping):
            return {table: self._read(table, self._find(name)) for table, name in tensors.items()}
        if tensors is None:
            chosen = self._embeddings()
        else:
            chosen = [self._find(n) for n in ([tensors] if isinstance(tensors, str) else tensors)]
        tables = {}
        for entry in chosen:
            if entry.table in tables:
                raise InvalidArgumentError(
                    f'two tables of {self.source} would be called "{entry.table}"; name them '
                    f"with {CHOOSE_TABLES}.{self._listing()}"
                )
            tables[entry.table] = self._read(entry.table, entry)
        return tables

    def take_one(self, table: str) -> Any:
        """The source's only table, under that name."""
        chosen = self._embeddings()
        if len(chosen) > 1:
            raise InvalidArgumentError(
                f'{self.source} has {len(chosen)} tables, so it cannot stand for table "{table}"; '
                f"choose with {CHOOSE_TABLES}.{self._listing()}"
            )
        return self._read(table, chosen[0])

    def _read(self, table: str, entry: Entry) -> Any:
        found = entry.read()
        tell(
            f'table "{table}" of {self.source}: values from {found.values}, keys from {found.keys}'
            + (f"; left out {found.left_out}" if found.left_out else "")
        )
        for warning in found.warnings:
            warnings.warn(f"{self.source}: {warning}", stacklevel=5)
        return found.table

    def _embeddings(self) -> list[Entry]:
        chosen = [entry for entry in self.entries.values() if entry.embedding]
        if not chosen and len(self.entries) == 1:
            return list(self.entries.values())
        if not chosen:
            raise InvalidArgumentError(
                f"nothing in {self.source} looks like an embedding table; choose with "
                f"{CHOOSE_TABLES}.{self._listing()}"
            )
        if self.doubtful:
            warnings.warn(
                f"{self.source}: left out {', '.join(self.doubtful[:_MOST_LISTED])}, which may or "
                f"may not be embeddings; choose with {CHOOSE_TABLES}",
                stacklevel=4,
            )
        return chosen

    def _find(self, name: str) -> Entry:
        if name in self.entries:
            return self.entries[name]
        named = [entry for entry in self.entries.values() if entry.table == name]
        # Of tied layers, only the first is marked as an embedding.
        named = [entry for entry in named if entry.embedding] or named
        if not named and (other := self.other(name)):
            return other
        if not named:
            raise NotFoundError(f'{self.source} has no tensor "{name}".{self._listing()}')
        if len(named) > 1:
            raise InvalidArgumentError(
                f'"{name}" could be any of {len(named)} tensors of {self.source}; give the full '
                f"name of one.{self._listing()}"
            )
        return named[0]

    def _listing(self) -> str:
        def doubt(name: str) -> tuple[bool, bool, int]:
            entry = self.entries[name]
            return not entry.embedding, len(entry.shape) != 2, -math.prod(entry.shape[:1])

        names = list(self.entries)
        if len(names) > _MOST_LISTED:
            names.sort(key=doubt)
        lines = [f"\n  {name} {list(self.entries[name].shape) or ''}" for name in names]
        if len(lines) > _MOST_LISTED:
            lines[_MOST_LISTED:] = [f"\n  and {len(lines) - _MOST_LISTED} more"]
        return " It has:" + ("".join(lines) or " none")
