"""HDF5 files: Keras's .h5 models and weights, and plain ones. None of a model's code is needed."""

import contextlib
import functools
import json
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from .._dtypes import Array
from .._errors import InvalidArgumentError, require
from .._rows import RowStream, rows_per_block
from .catalog import Catalog, Entry, Found, named_like_embedding, reading, table_name
from .left_out import could_be_ids

_OPTIMIZER = re.compile(r"(^|/)optimizer(_weights)?/")


def from_file(path: Path) -> Catalog:
    with _open(path) as file:
        datasets = _datasets(file)
        config = file.attrs.get("model_config")
        layers, vocabularies = _read_config(config or "{}")
        ids = vocabularies | {
            name: len(data)
            for name, data in datasets.items()
            if data.ndim == 1 and data.dtype.kind in "iuSO" and not _OPTIMIZER.search(name)
        }
        catalog = Catalog(str(path))
        for name, data in datasets.items():
            layer = _layer_of(name, data, layers)
            matrix = data.ndim == 2 and data.dtype.kind == "f" and not _OPTIMIZER.search(name)
            embedding = bool(layer) or (matrix and not config and named_like_embedding(name))
            rows = RowStream(data.shape, data.dtype, functools.partial(_blocks, path, name))
            found = Found(rows, f'dataset "{name}"', warnings=could_be_ids(name, len(rows), ids))
            read = functools.partial(_checked, path, found, _problem(data, layer))
            catalog.entries[name] = Entry(table_name(layer or name), data.shape, read, embedding)
            if matrix and not embedding and not _is_kernel(name, data):
                catalog.doubtful.append(name)
    return catalog


@contextlib.contextmanager
def _open(path: Path) -> Iterator[Any]:
    h5py = require("h5py", "keras", f"reading {path}")
    with reading(f"h5py cannot read the HDF5 file {path}"), h5py.File(path, "r") as file:
        yield file


def _datasets(file: Any) -> dict[str, Any]:
    """Links to other files are not followed."""
    objects: dict[str, Any] = {}
    file.visititems(objects.__setitem__)
    return {name: one for name, one in objects.items() if getattr(one, "shape", None)}


def _read_config(config: str | bytes) -> tuple[set[str], dict[str, int]]:
    """The names of the Embedding layers, and the size of each lookup layer's vocabulary."""
    names = set()
    vocabularies = {}

    def note(layer: dict[str, Any]) -> dict[str, Any]:
        if {"name", "input_dim", "output_dim"} <= layer.keys():
            names.add(layer["name"])
        elif {"name", "vocabulary"} <= layer.keys():
            listed = layer["vocabulary"] if isinstance(layer["vocabulary"], list) else ()
            vocabularies[layer["name"]] = int(layer.get("vocabulary_size") or len(listed))
        return layer

    json.loads(config, object_hook=note)
    return names, vocabularies


def _is_kernel(name: str, data: Any) -> bool:
    """save_weights() may file a layer by its attribute, so a lone matrix may be an Embedding's."""
    if re.search(r"/vars/\d+$", name):
        return len(data.parent) > 1 or bool(re.search(r"(^|/)dense(_\d+)?/vars/0$", name))
    return bool(re.search(r"kernel(:0)?$", name))


def _layer_of(name: str, data: Any, layers: set[str]) -> str | None:
    """The name of the Keras Embedding layer whose table this is."""
    *groups, last = PurePosixPath(name).parts
    if data.ndim != 2 or _OPTIMIZER.search(name):
        return None
    if re.search(r"(^|/)embedding(_\d+)?/vars/0$", name):  # As save_weights() files it.
        return str(data.parent.attrs.get("name", groups[-2]))
    if "keras_version" in data.file.attrs and groups and last in ("embeddings", "embeddings:0"):
        return next((group for group in reversed(groups) if group in layers), groups[-1])
    return None


def _problem(data: Any, layer: str | None) -> str | None:
    if data.external or data.is_virtual:
        return f'the values of "{data.name}" are in other files; copy them into this one'
    if layer and len(data.parent) > 1:
        return (
            f'layer "{layer}" has more weights than its table, as a quantised or LoRA layer does; '
            "load the model in Python and pass it to rowcall.publish()"
        )
    return None


def _checked(path: Path, found: Found, problem: str | None) -> Found:
    if problem:
        raise InvalidArgumentError(f"{path}: {problem}")
    return found


def _blocks(path: Path, name: str) -> Iterator[Array]:
    with _open(path) as file:
        data = file[name]
        step = rows_per_block(data.shape[1:])
        if data.chunks:  # A chunk is inflated whole.
            step += -step % data.chunks[0]
        for begin in range(0, len(data), step):
            yield data[begin : begin + step]
