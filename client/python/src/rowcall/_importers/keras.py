"""Keras models and their files."""

import functools
import re
import zipfile
from pathlib import Path
from typing import Any

from .._errors import InvalidArgumentError, require
from . import hdf5
from .catalog import Catalog, Entry, Found, reading, table_name, warn_of_unsafe_reader
from .left_out import could_be_ids


def is_model(value: object) -> bool:
    """True for the layers and models of Keras 2 and 3."""
    return hasattr(value, "_flatten_layers")


def from_model(model: Any) -> Catalog:
    catalog = Catalog(f'the Keras model "{model.name}"')
    seen = set()
    layers = list(model._flatten_layers())  # Unlike .layers, this reaches into custom layers.
    vocabularies = {
        layer.name: int(layer.vocabulary_size())
        for layer in layers
        if _is(layer, "IndexLookup") or _is(layer, "TextVectorization")
    }
    for layer in layers:
        if not _is(layer, "Embedding"):
            continue
        if not layer.built:
            raise InvalidArgumentError(
                f'layer "{layer.name}" has no weights yet; build or call the model first'
            )
        if getattr(layer, "quantization_mode", None):
            raise InvalidArgumentError(
                f'layer "{layer.name}" is quantised by Keras; publish the original with dtype="q8"'
            )
        variables = tuple(map(id, layer.weights))
        name = layer.name
        if name in catalog.entries:  # Names need differ only among a model's own layers.
            name = f"{name}:{len(catalog.entries)}"
        catalog.entries[name] = Entry(
            table_name(layer.name),
            (layer.input_dim, layer.output_dim),
            functools.partial(_read, layer, vocabularies),
            not variables or variables not in seen,
        )
        seen.add(variables)
    return catalog


def _is(layer: Any, class_name: str) -> bool:
    return any(kind.__name__ == class_name for kind in type(layer).__mro__)


def _read(layer: Any, vocabularies: dict[str, int]) -> Found:
    warnings = could_be_ids(layer.name, layer.input_dim, vocabularies)
    return Found(layer.embeddings, f'layer "{layer.name}"', warnings=warnings)


def from_file(path: Path) -> Catalog:
    if not zipfile.is_zipfile(path):
        return hdf5.from_file(path)
    keras = require("keras", "keras", f"reading {path}")
    release = tuple(map(int, re.findall(r"\d+", keras.__version__)[:3]))
    if release < (3, 12):
        raise ImportError(
            f"Keras {keras.__version__} can be made to run a file's code even in safe_mode; run: "
            "pip install --upgrade 'rowcall[keras]'"
        )
    # CVE-2026-1462 runs code. CVE-2026-1669 reads other files through HDF5, and variants of it
    # were fixed up to these releases.
    if release < (3, 12, 4) or (3, 13) <= release < (3, 15, 1):
        warn_of_unsafe_reader(path, "keras", keras.__version__)
    with reading(f"{path} is damaged"), zipfile.ZipFile(path) as archive:
        if member := archive.testzip():
            raise ValueError(f"{member} fails its checksum")
    with reading(
        f"Keras cannot load {path} without running its code or yours; load it in Python and pass "
        "the model to rowcall.publish()"
    ):
        model = keras.saving.load_model(path, compile=False, safe_mode=True)
    return from_model(model)
