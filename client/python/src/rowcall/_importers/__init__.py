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
from . import checkpoint, distributed, keras, parquet, pytorch
from .catalog import Catalog, reading


def read_tables(
    source: object,
    *,
    tensors: Iterable[str] | Mapping[str, str] | None = None,
    parts_strategy: Literal["mod", "div"] | None = None,
    key_column: str | None = None,
    lazy: bool = False,
) -> dict[str, Any]:
    """The embedding tables of a model or file, by name, ready for publish().

    Args:
        source: A torch.nn.Module, a state dict or a Keras model; or the path of a .pt file, a
            TensorFlow checkpoint or SavedModel, a Keras file or Parquet.
        tensors: Which tensors, layers or columns to take in place of those that look like
            embeddings: their names, or a dict from table names to those.
        parts_strategy: What a checkpoint's partitioned variables were trained with.
        key_column: Parquet's column of keys, or "none" for a dense table.
        lazy: Leave the rows in their source, for publish() to read a block at a time. The tables
            are then good for nothing else.
    """
    if parts_strategy not in (None, "mod", "div"):
        raise InvalidArgumentError(f"parts_strategy {parts_strategy!r} is not mod or div")
    torch = sys.modules.get("torch")
    if isinstance(source, str | os.PathLike):
        catalog = _open(Path(source), parts_strategy, key_column)
    elif torch is not None and isinstance(source, torch.nn.Module) and not keras.is_model(source):
        catalog = pytorch.from_module(source)
    elif keras.is_model(source):
        catalog = keras.from_model(source)
    elif isinstance(source, Mapping):
        catalog = pytorch.from_state_dict(source, "the state dict")
    else:
        raise TypeError(
            f"cannot take tables from a {type(source).__name__}; give a dict such as "
            '{"items": rows}, a PyTorch or Keras model, a state dict or a file\'s path'
        )
    tables = catalog.take(tensors)
    return tables if lazy else {name: _in_memory(name, table) for name, table in tables.items()}


def open_table(name: str, value: object) -> object:
    """What one entry of publish()'s dict stands for."""
    if isinstance(value, str | os.PathLike):
        return _open(Path(value), None, None).take_one(name)
    return value


def _in_memory(name: str, table: Any) -> Any:
    if isinstance(table, Keyed):
        return Keyed(table.keys, _in_memory(name, table.rows))
    return _dtypes.for_caller(to_array(name, table)) if isinstance(table, RowStream) else table


def _open(path: Path, parts_strategy: str | None, key_column: str | None) -> Catalog:
    if folder := distributed.find_folder(path):
        return distributed.from_folder(folder)
    if prefix := checkpoint.find_prefix(path):
        return checkpoint.from_prefix(prefix, parts_strategy)
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    if path.is_dir():
        if any(path.rglob("*.parquet")):
            return parquet.from_path(path, key_column)
    else:
        with path.open("rb") as file:
            start = file.read(4)
        members = []
        if zipfile.is_zipfile(path):
            with reading(f"{path} is damaged"), zipfile.ZipFile(path) as archive:
                members = archive.namelist()
        if start == b"PAR1":
            return parquet.from_path(path, key_column)
        if start == b"\x89HDF" or "config.json" in members:
            return keras.from_file(path)
        if start[:1] == b"\x80" or any(member.endswith("/data.pkl") for member in members):
            return pytorch.from_file(path)
    raise InvalidArgumentError(
        f"{path} is not a whole PyTorch, TensorFlow, Keras or Parquet file; `rowcall publish` "
        "reads .npy, .npz, safetensors and text files itself"
    )
