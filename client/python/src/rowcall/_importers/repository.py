"""Takes tables out of a version in a Rowcall repository."""

import functools
from pathlib import Path

from .._errors import InvalidArgumentError
from .._publisher.folder import ModelFolder
from .._publisher.part_file import Json
from .._publisher.stored_table import StoredTable
from .._publisher.table_type import TableType
from .._tables import Keyed, check_name
from .catalog import Catalog, Entry, Found


def is_repository(path: Path) -> bool:
    return (path / "repository.json").is_file()


def refuse_inner_folder(path: Path) -> None:
    """That of a model or a version, whose manifests would be taken for JSON Lines."""
    if any(path.glob("manifest.json")) or any(path.glob("[0-9]*/manifest.json")):
        for outer in filter(is_repository, path.absolute().parents[:2]):
            raise InvalidArgumentError(
                f"{path} is inside the repository {outer}; give read_tables() that folder, with "
                "model= and version="
            )


def from_folder(repository: Path, model: str, version: int | None) -> Catalog:
    check_name(model, "model")
    folder = ModelFolder(repository, model)
    manifest = folder.pin(version)
    catalog = Catalog(f"version {manifest['version']} of {folder.path}")
    for name, table in manifest["tables"].items():
        shape = table["layer"]["rows"], *TableType.of(table).row_shape
        catalog.entries[name] = Entry(name, shape, functools.partial(_read, folder, table), True)
    return catalog


def _read(folder: ModelFolder, table: Json) -> Found:
    stored = StoredTable(folder, table)
    values = f"its {TableType.of(table).stored} rows"
    if stored.keys is None:
        return Found(stored.values(), values)
    return Found(Keyed(stored.keys, stored.values()), values, f"its {table['key_type']} keys")
