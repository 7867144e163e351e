"""PyTorch's distributed checkpoints: which chunks make up each tensor, and where they are."""

import contextlib
import functools
import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from .. import _dtypes
from .._errors import InvalidArgumentError
from .._torch.chunks import Chunk, Chunked, Unopened
from . import distcp, inert_pickle, state_dict
from .catalog import Catalog, reading
from .inert_pickle import to_sizes

_LARGEST_LIST_BYTES = 2**26


class _Place(NamedTuple):
    """Where the metadata says that a chunk or an object is."""

    file: str
    offset: int
    length: int
    transforms: tuple[str, ...]


@dataclass
class _Tensor:
    """What the metadata says of one tensor."""

    shape: tuple[int, ...]
    dtype: str
    chunks: list[tuple[tuple[int, ...], tuple[int, ...], _Place]] = field(default_factory=list)


@dataclass
class _Metadata:
    """Everything in a checkpoint, by its flattened name."""

    tensors: dict[str, _Tensor] = field(default_factory=dict)
    objects: dict[str, _Place] = field(default_factory=dict)
    paths: dict[str, tuple[str, ...]] = field(default_factory=dict)  # Of keys, in the saved dict.


def find_folder(path: Path) -> Path | None:
    """Takes a checkpoint's folder, or any of its files."""
    folder = path.parent if path.name.endswith((".metadata", ".distcp")) else path
    return folder if any(folder.glob("*.distcp")) or (folder / ".metadata").is_file() else None


def from_folder(folder: Path) -> Catalog:
    # Ranks that save without collectives each write metadata of their own.
    files = [folder / ".metadata"]
    if not files[0].exists() and not (files := sorted(folder.glob("__*.metadata"))):
        raise InvalidArgumentError(
            f"{folder} is a PyTorch distributed checkpoint without its .metadata, which is written "
            "last; wait for the save to end, or copy that hidden file too"
        )
    metadata = _Metadata()
    for file in files:
        with reading(f"{file} cannot be read as the metadata of a PyTorch distributed checkpoint"):
            _add(metadata, inert_pickle.loads(file.read_bytes()))
    tensors = {
        name: Unopened(tensor.shape, tensor.dtype, functools.partial(_open, folder, name, tensor))
        for name, tensor in metadata.tensors.items()
        if tensor.shape
    }
    model = _model_prefix(metadata)
    lists = _list_lengths(folder, metadata)
    return state_dict.from_tensors(str(folder), tensors, lists, model=model, full_names=True)


def _add(metadata: _Metadata, loaded: Any) -> None:
    places = {}
    for index, info in loaded.state["storage_data"].items():
        corner = index.state.get("offset")
        where = info.state
        offset, length = to_sizes([where["offset"], where["length"]])
        transforms = tuple(map(str, where.get("transform_descriptors") or ()))
        place = _Place(os.fspath(where["relative_path"]), offset, length, transforms)
        places[index.state["fqn"], None if corner is None else to_sizes(corner)] = place
    for name, item in loaded.state["state_dict_metadata"].items():
        if item.kind.endswith(".BytesStorageMetadata"):
            if (name, None) in places:
                metadata.objects[str(name)] = places[name, None]
            continue
        properties = item.state["properties"].state
        dtype = properties["dtype"] if isinstance(properties, dict) else properties[0]
        described = _Tensor(to_sizes(item.state["size"]), str(dtype.kind))
        tensor = metadata.tensors.setdefault(str(name), described)
        for chunk in item.state["chunks"]:
            offsets, sizes = to_sizes(chunk.state["offsets"]), to_sizes(chunk.state["sizes"])
            if (name, offsets) in places and 0 not in sizes:
                tensor.chunks.append((offsets, sizes, places[name, offsets]))
    if isinstance(paths := loaded.state.get("planner_data"), dict):
        for name, path in paths.items():
            if isinstance(path, tuple | list):
                metadata.paths[name] = tuple(map(str, path))


def _model_prefix(metadata: _Metadata) -> str:
    """Such as "model.", or "app.model." from a Stateful that wraps the model and its optimiser."""
    parents = dict.fromkeys(metadata.paths.get(name, ())[:-1] for name in metadata.tensors)
    for depth in 1, 2:
        for key in state_dict.MODEL_KEYS:
            found = {parent[:depth] for parent in parents if parent[depth - 1 : depth] == (key,)}
            if len(found) == 1:
                return ".".join(found.pop()) + "."
    return ""


def _list_lengths(folder: Path, metadata: _Metadata) -> dict[str, int]:
    """Of the lists, arrays and dicts that could be ids, and 0 for every other object."""
    # Each item of a dict is saved by itself.
    parents = {name: ".".join(metadata.paths.get(name, ())[:-1]) for name in metadata.objects}
    lengths = dict.fromkeys(metadata.objects, 0) | Counter(filter(None, parents.values()))
    for name, place in metadata.objects.items():
        if place.length <= _LARGEST_LIST_BYTES and not state_dict.is_optimizer_state(name):
            # No table depends on an object, so it need not be readable.
            with contextlib.suppress(InvalidArgumentError), reading(name):
                value = distcp.read_object(_extent(folder, name, place))
                if state_dict.is_list_of_ids(value):
                    lengths[name] = len(value)
                elif getattr(value, "kind", "").endswith(".multiarray._reconstruct"):  # NumPy's.
                    _, shape, dtype, *_ = value.state
                    if dtype.arguments[0][0] in "iuOSU" or state_dict.named_like_ids(name):
                        lengths[name] = to_sizes(shape)[0] if shape[1:] in ((), (1,)) else 0
    return lengths


def _open(folder: Path, name: str, tensor: _Tensor) -> Chunked:
    what = f'tensor "{name}" of {folder}'
    dtype = _dtypes.parse(tensor.dtype)
    chunks = []
    for offsets, sizes, place in tensor.chunks:
        extent = _extent(folder, what, place)
        with reading(f"{what}: {extent.path} has no readable tensor at byte {extent.offset}"):
            saved = distcp.SavedTensor(extent, dtype)
        if saved.shape != sizes:
            raise InvalidArgumentError(
                f"{what}: {extent.path} has a chunk of {list(saved.shape)} where the metadata has "
                f"one of {list(sizes)}; the files may be from different saves"
            )
        chunks.append(Chunk(offsets, sizes, saved.read))
    return Chunked(what, tensor.shape, dtype.numpy, chunks)


def _extent(folder: Path, what: str, place: _Place) -> distcp.Extent:
    relative = PurePosixPath(place.file)
    if relative.is_absolute() or ".." in relative.parts:
        raise InvalidArgumentError(
            f"{what} is said to be in {place.file!r}, which is outside the checkpoint's folder"
        )
    if place.transforms:
        raise InvalidArgumentError(
            f"{what} was saved through the extension {', '.join(place.transforms)}, which Rowcall "
            "does not read; save it without _extensions"
        )
    path = folder / relative
    if not path.is_file():
        raise InvalidArgumentError(
            f"{what} needs {path}, which is missing; copy every rank's files into the folder"
        )
    with path.open("rb") as file:
        if file.read(9)[8:] == b"{":
            raise InvalidArgumentError(
                f"{what} was saved with SerializationFormat.SAFETENSORS, which Rowcall does not "
                "read; save it in the default format"
            )
    if (size := path.stat().st_size) < place.offset + place.length:
        raise InvalidArgumentError(
            f"{what} needs {place.offset + place.length} bytes of {path}, which has only {size}; "
            "copy that file again"
        )
    return distcp.Extent(path, place.offset, place.length)
