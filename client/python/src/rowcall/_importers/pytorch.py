"""PyTorch modules, state dicts and the files that torch.save() writes."""

import functools
import re
import sys
import warnings
import zipfile
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from .._errors import InvalidArgumentError, require
from .._torch.sharded import is_sharded
from . import pt_refusal, state_dict, tabular
from .catalog import Catalog, Entry, Found, warn_of_unsafe_reader
from .state_dict import identity, name_of_table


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
            owner, _ = first_user.setdefault(identity(weight), (path, weight))
            layers[path] = Layer(layer, name_of_table(owner), owner)
    return layers


def from_module(model: Any, *, live: bool = False) -> Catalog:
    """With `live`, or if the model is sharded, each table is a LiveTable."""
    live = live or is_sharded(model)
    if hasattr(model, "_dmp_wrapped_module"):
        model = model.module  # So that paths are those of the unsharded model.
    layers = embedding_layers(model)
    tensors = {_join(path, "weight"): layer.module.weight for path, layer in layers.items()}
    # By the path of each layer: its table, its tensor, and whether it is taken unasked.
    found = {p: (at.table, _join(p, "weight"), at.owner == p) for p, at in layers.items()}
    quantized = {}
    for path, module in model.named_modules():
        for key, tensor in _own_state(module).items():
            tensors.setdefault(name := _join(path, key), tensor)
            if match := re.fullmatch(r"(.*?)\.?\bweight", name):
                found.setdefault(match[1], (name_of_table(name), name, True))
            elif match := re.fullmatch(r"(.*?)\.?_packed_params\._packed_weight", name):
                quantized[match[1]] = name
    catalog = Catalog(f"the {type(model).__name__}", doubtful=list(quantized) if found else [])
    found |= {path: (name_of_table(path), name, not found) for path, name in quantized.items()}
    loose = _loose_matrices(model, {path: tensors[name] for path, (_, name, _) in found.items()})
    catalog.doubtful += loose
    tensors |= loose
    reader = state_dict.Tensors(catalog.source, tensors, {}, live)

    def read(path: str, name: str) -> Found:
        if path in layers:
            _check_not_flattened(path, tensors[name])
        result = reader.read(name)._replace(values=f'layer "{path}"' if path else "its weight")
        id_map = state_dict.find_id_map(path)
        if id_map and getattr(_submodule(model, id_map), "_input_hash_func", None):
            warning = (
                f'the map of "{path}" holds ids as its input_hash_func returns them; '
                "swap_embeddings() applies that function, and any other caller has to"
            )
            return result._replace(warnings=(*result.warnings, warning))
        return result

    for path, (table, name, taken) in found.items():
        shape = tuple(tensors[name].shape)
        catalog.entries[path] = Entry(table, shape, functools.partial(read, path, name), taken)
    catalog.other = {
        name: Entry(name_of_table(name), (), functools.partial(reader.read, name), False)
        for name in loose
    }.get
    return catalog


def from_state_dict(state: Mapping[Any, Any], source: str) -> Catalog:
    model = next((f"{k}." for k in state_dict.MODEL_KEYS if isinstance(state.get(k), Mapping)), "")
    flat = dict(_flatten(state))
    for name in [name for name, value in flat.items() if _has_columns(value)]:
        warnings.warn(
            f'{source}: left out "{name}", a {type(flat.pop(name)).__name__} that could hold ids '
            "or a table; pass it by itself, or publish rowcall.Keyed(ids, rows)",
            stacklevel=3,
        )
    tensors = {name: value for name, value in flat.items() if hasattr(value, "shape")}
    lists = {name: len(value) for name, value in flat.items() if name not in tensors}
    return state_dict.from_tensors(source, tensors, lists, model=model)


def from_file(path: Path) -> Catalog:
    torch = require("torch", "torch", f"reading {path}")
    if torch.__version__ < "2.6":
        raise ImportError(
            f"PyTorch {torch.__version__} can be made to run a file's code even when loading only "
            "weights; run: pip install --upgrade 'rowcall[torch]'"
        )
    if torch.__version__ < "2.10":  # CVE-2026-24747
        warn_of_unsafe_reader(path, "torch", torch.__version__)
    try:
        loaded = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except (MemoryError, PermissionError):
        raise
    except Exception as error:  # PyTorch's own advice is to turn weights_only off.
        raise InvalidArgumentError(pt_refusal.explain(path, error)) from error
    state = loaded if isinstance(loaded, Mapping) else {path.stem: loaded}
    if is_sharded(dict(_flatten(state))):
        raise InvalidArgumentError(f"{path} {pt_refusal.ONE_RANKS_SHARE}")
    return from_state_dict(state, str(path))


def _flatten(state: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The tensors, and the lists and frames that could be ids."""
    for key, value in state.items():
        if state_dict.is_list_of_ids(value):
            yield f"{prefix}{key}", value
        elif isinstance(value, list | tuple):
            yield from _flatten(dict(enumerate(value)), f"{prefix}{key}.")
        elif isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        elif _has_columns(value) or getattr(value, "ndim", 0) > 0:
            yield f"{prefix}{key}", value
        elif "param_groups" in f"{prefix}{key}":  # The name alone marks an optimiser.
            yield f"{prefix}{key}", ()


def _has_columns(value: Any) -> bool:
    return tabular.is_frame(value) and getattr(value, "ndim", 2) == 2


def _loose_matrices(model: Any, tables: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters that could be tables, outside the layers at the paths in `tables`."""
    nn = sys.modules["torch"].nn
    inside = tuple(_join(path, "") for path in tables)
    taken = set(map(identity, tables.values()))
    parameters = {
        _join(path, name): parameter
        for path, module in model.named_modules()
        if not isinstance(module, nn.Linear) and not type(module).__module__.startswith("fbgemm")
        for name, parameter in module._parameters.items()
        if parameter is not None and not nn.parameter.is_lazy(parameter)
    }
    return {
        name: parameter
        for name, parameter in parameters.items()
        if not name.startswith(inside)
        and state_dict.could_be_table(name, parameter, parameters)
        and identity(parameter) not in taken
    }


def _own_state(module: Any) -> dict[str, Any]:
    """The tables of a module that are not plain embedding layers, and what could be their ids."""
    torch = sys.modules["torch"]
    if hasattr(module, "_packed_params") and hasattr(module, "num_embeddings"):
        return {"_packed_params._packed_weight": module.weight()}
    kinds = [kind for kind in type(module).__mro__ if kind.__module__.startswith("torchrec.")]
    children = dict(module.named_children())
    if kinds and "_managed_collision_modules" in children:
        # A live map is divided as its tensors are, whatever segments it once loaded.
        state = module.state_dict()
        return {k: v[:0] if k.endswith("._output_segments_tensor") else v for k, v in state.items()}
    # Sharded and fused collections show their tables whole only in a state dict.
    if kinds and (
        any(
            isinstance(children.get(n), torch.nn.ModuleDict)
            for n in ("embedding_bags", "embeddings")
        )
        or any(kind.__name__ == "ShardedEmbeddingBag" for kind in kinds)
    ):
        pattern = r"((embedding_bags|embeddings)\.[^.]+\.)?weight(_id)?"
        return {k: v for k, v in module.state_dict().items() if re.fullmatch(pattern, k)}
    return {
        name: buffer
        for name, buffer in module._buffers.items()
        if name not in module._non_persistent_buffers_set
        and not name.endswith("weight")
        and buffer is not None
        and buffer.ndim
    }


def _check_not_flattened(path: str, weight: Any) -> None:
    torch = sys.modules["torch"]
    plain = type(weight) in (torch.Tensor, torch.nn.Parameter) and not weight.is_meta
    if weight.ndim != 2 or (plain and weight.numel() and not state_dict.has_memory(weight)):
        raise InvalidArgumentError(
            f'layer "{path}" does not hold its whole weight, as under FullyShardedDataParallel; '
            "publish the model's state dict"
        )


def _submodule(model: Any, path: str) -> Any:
    return dict(model.named_modules(remove_duplicate=False)).get(path)


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
