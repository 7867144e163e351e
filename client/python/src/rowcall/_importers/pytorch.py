"""PyTorch modules, state dicts and the files that torch.save() writes."""

import re
import sys
import zipfile
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from .._errors import require
from .catalog import (
    Catalog,
    Entry,
    Found,
    named_like_embedding,
    reading,
    table_name,
    warn_of_unsafe_reader,
)

# Where training checkpoints keep the model, beside the optimiser.
_MODEL_KEYS = "state_dict", "model_state_dict", "model"


class Layer(NamedTuple):
    module: Any
    table: str
    owner: str  # The path of the first layer that has its weights.


def embedding_layers(model: Any) -> dict[str, Layer]:
    """Each embedding layer, by path. Tied layers share the first's table."""
    nn = sys.modules["torch"].nn
    layers = {}
    first_user: dict[Hashable, tuple[str, Any]] = {}  # Keeps computed weights' addresses taken.
    for path, layer in model.named_modules(remove_duplicate=False):
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
            weight = layer.weight
            owner, _ = first_user.setdefault(_identity(weight), (path, weight))
            layers[path] = Layer(layer, _table_name(owner), owner)
    return layers


def from_module(model: Any) -> Catalog:
    catalog = Catalog(f"the {type(model).__name__}")
    for path, layer in embedding_layers(model).items():
        catalog.entries[path] = _entry(layer.table, layer.module.weight, layer.owner == path)
    return catalog


def from_state_dict(state: Mapping[Any, Any], source: str) -> Catalog:
    """A state dict does not say what kind of layer a tensor is from, so its names have to."""
    state = next((state[key] for key in _MODEL_KEYS if isinstance(state.get(key), Mapping)), state)
    tensors = dict(_flatten(state))
    matrices = [
        name
        for name, tensor in tensors.items()
        if tensor.ndim == 2
        and "float" in str(tensor.dtype)
        and not (name.endswith("weight") and name.removesuffix("weight") + "bias" in tensors)
    ]
    weights = [name for name in matrices if name.rpartition(".")[2] == "weight"]
    first_user: dict[Hashable, str] = {}
    for name in list(filter(named_like_embedding, matrices)) or weights:
        first_user.setdefault(_identity(tensors[name]), name)
    chosen = set(first_user.values())
    return Catalog(
        source,
        {name: _entry(_table_name(name), t, name in chosen) for name, t in tensors.items()},
        doubtful=[name for name in weights if _identity(tensors[name]) not in first_user],
    )


def from_file(path: Path) -> Catalog:
    torch = require("torch", "torch", f"reading {path}")
    if torch.__version__ < "2.6":
        raise ImportError(
            f"PyTorch {torch.__version__} can be made to run a file's code even when loading only "
            "weights; run: pip install --upgrade 'rowcall[torch]'"
        )
    if torch.__version__ < "2.10":  # CVE-2026-24747
        warn_of_unsafe_reader(path, "torch", torch.__version__)
    with reading(
        f"{path} is damaged, or holds more than tensors and could be loaded only by running its "
        "code; save it with torch.save(model.state_dict(), ...)",
        quote=False,  # PyTorch's advice is to turn weights_only off.
    ):
        loaded = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    state = loaded if isinstance(loaded, Mapping) else {path.stem: loaded}
    return from_state_dict(state, str(path))


def _flatten(state: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in state.items():
        if isinstance(value, list | tuple):
            value = dict(enumerate(value))
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        elif getattr(value, "ndim", 0):
            yield f"{prefix}{key}", value


def _identity(tensor: Any) -> Hashable:
    """Equal only for tied tensors: one object, or the same view of the same memory."""
    torch = sys.modules.get("torch")
    # An address says nothing about a tensor that has no memory: one that is empty, freed or on
    # the meta device, or a subclass that wraps others, as DTensor and FakeTensor do.
    if (
        torch is not None
        and type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout == torch.strided
        and tensor.numel()
        and tensor.untyped_storage().data_ptr()
    ):
        return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
    return id(tensor)


def _table_name(path: str) -> str:
    # DistributedDataParallel and torch.compile add prefixes, and TorchRec names its own tables.
    path = re.sub(r"^(module\.|_orig_mod\.)+|^(.*\.)?embedding_bags\.|(^|\.)weight$", "", path)
    return table_name(path) or "embedding"


def _entry(table: str, tensor: Any, embedding: bool) -> Entry:
    return Entry(table, tuple(tensor.shape), lambda: Found(tensor, table), embedding)
