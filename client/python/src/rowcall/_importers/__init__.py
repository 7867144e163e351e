"""Takes tables out of other libraries' models and files, with those libraries."""

import errno
import os
import sys
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from .. import _dtypes
from .._errors import InvalidArgumentError
from .._rows import RowStream, to_array
from .._tables import Keyed
from . import checkpoint, distributed, formats, keras, pytorch, repository, state_dict, tabular
from .catalog import Catalog, reading


def read_tables(
    source: object,
    *,
    tensors: Iterable[str] | Mapping[str, str] | None = None,
    parts_strategy: Literal["mod", "div"] | None = None,
    key_column: str | None = None,
    model: str | None = None,
    version: int | None = None,
    lazy: bool = False,
) -> dict[str, Any]:
    """The embedding tables of a model or file, by name, ready for publish().

    Args:
        source: A torch.nn.Module, a state dict, a Keras model, a DataFrame or an Arrow table; or
            the path of a .pt file, a checkpoint, a SavedModel or a Keras file; or the path or URL
            of Parquet, Feather, JSON Lines or a model that Spark saved; or a repository.
        tensors: Which tensors, layers or columns to take in place of those that look like
            embeddings: their names, or a dict from table names to those. FIRST..LAST is a range
            of columns.
        parts_strategy: What a checkpoint's partitioned variables were trained with.
        key_column: The column or index that has the keys, or "none" for a dense table.
        model: Which of a repository's models to read, if not "default".
        version: Which of its versions, if not the newest.
        lazy: Leave the rows in their source, for publish() to read a block at a time. The tables
            are then good for nothing else.
    """
    if parts_strategy not in (None, "mod", "div"):
        raise InvalidArgumentError(f"parts_strategy {parts_strategy!r} is not mod or div")
    torch = sys.modules.get("torch")
    if (model, version) != (None, None):
        if not isinstance(source, str | os.PathLike) or not repository.is_repository(Path(source)):
            raise InvalidArgumentError(
                "model and version are for a repository, which is a folder with a repository.json"
            )
        catalog = repository.from_folder(Path(source), model or "default", version)
    elif isinstance(source, str | os.PathLike):
        catalog = _open(source, parts_strategy, key_column)
    elif tabular.is_frame(source):
        catalog = tabular.from_frame(source, key_column)
    elif torch is not None and isinstance(source, torch.nn.Module) and not keras.is_model(source):
        catalog = pytorch.from_module(source)
    elif keras.is_model(source):
        catalog = keras.from_model(source)
    elif isinstance(source, Mapping):
        catalog = pytorch.from_state_dict(source, "the state dict")
    else:
        raise TypeError(
            f"cannot take tables from a {type(source).__name__}; give a dict such as "
            '{"items": rows}, a PyTorch or Keras model, a state dict, a DataFrame or a path'
        )
    tables = catalog.take(tensors)
    return tables if lazy else {name: _in_memory(name, table) for name, table in tables.items()}


def open_table(name: str, value: object) -> object:
    """What one entry of publish()'s dict stands for."""
    source = f'table "{name}"'
    state_dict.warn_of_id_map(name)
    if isinstance(value, str | os.PathLike):
        return _open(value, None, None).take_one(name)
    if tabular.is_frame(value) and not tabular.stands_for_array(value, source):
        return tabular.from_frame(value, None).take_one(name)
    if isinstance(value, Keyed):
        return Keyed(tabular.as_keys(value.keys, source), tabular.as_rows(value.rows, source))
    return tabular.as_rows(value, source)


def _in_memory(name: str, table: Any) -> Any:
    if isinstance(table, Keyed):
        return Keyed(table.keys, _in_memory(name, table.rows))
    return _dtypes.for_caller(to_array(name, table)) if isinstance(table, RowStream) else table


def _open(
    source: str | os.PathLike[str], parts_strategy: str | None, key_column: str | None
) -> Catalog:
    path = tabular.local_path(source)
    if path is None:
        return tabular.from_path(source, key_column)
    if repository.is_repository(path):
        return repository.from_folder(path, "default", None)
    repository.refuse_inner_folder(path)
    if folder := distributed.find_folder(path):
        return distributed.from_folder(folder)
    if prefix := checkpoint.find_prefix(path):
        return checkpoint.from_prefix(prefix, parts_strategy)
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    if path.is_dir():
        return tabular.from_path(path, key_column)
    with path.open("rb") as file:
        kind = formats.recognise(path.name, file.read(formats.START_BYTES))
    members = []
    if kind == formats.ZIP:
        with reading(f"{path} is a damaged ZIP archive"), zipfile.ZipFile(path) as archive:
            members = archive.namelist()
    if kind in formats.TABULAR:
        return tabular.from_path(path, key_column)
    if kind == formats.HDF5 or "config.json" in members:
        return keras.from_file(path)
    if kind == formats.PICKLE or any(member.endswith("/data.pkl") for member in members):
        return pytorch.from_file(path)
    raise formats.unreadable(path, kind)
