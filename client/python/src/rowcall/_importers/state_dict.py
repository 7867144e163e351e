"""Chooses among named tensors, and reads each together with what says which ids its rows have."""

import functools
import re
import sys
import warnings
from collections.abc import Container, Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from .. import _arrays, _dtypes
from .._errors import InvalidArgumentError
from .._tables import Keyed, check_has_values
from .._torch import collision
from .._torch.chunks import Chunked, Unopened
from .._torch.sharded import LiveTable, is_sharded
from .catalog import Catalog, Entry, Found, named_like_embedding, table_name
from .left_out import could_be_ids
from .tabular.names import named_like_id

# Where training checkpoints keep the model, beside the optimiser.
MODEL_KEYS = "state_dict", "model_state_dict", "model"

# DistributedDataParallel, DistributedModelParallel and torch.compile add prefixes, and TorchRec
# names its own tables.
_NOT_PART_OF_A_NAME = re.compile(
    r"^(.*\.)?(embedding_bags|_embedding_module\.embeddings)\."
    r"|^(module\.|_orig_mod\.|_dmp_wrapped_module\.)+"
    r"|(^|\.)weight$"
)
_OPTIMIZER_STATE = re.compile(
    r"(^|\.)(optim(i[sz]er)?s?(_state\w*)?|opt\w*\.state|state\..*\.weight)\."
    # A layer can have such a name too, as in optim_emb.weight.
    r"|(^|\.)(\w+_)?optim(i[sz]er)?s?(_\w+)?\.(?!(.*\.)?weight$)"
)
_COLLISION_LAYER = re.compile(r"(.*\.|)_embedding_module\.(?:embedding_bags|embeddings)\.([^.]+)")
_MAPS = "_managed_collision_modules."
_SAMPLE_IDS = 1000


class Tensors:
    """A source's tensors by name, so that a table is never read without a look at its ids.

    `lists` has the length of each list or dict that could be ids. With `live`, tables are left for
    the ranks to publish together.
    """

    def __init__(
        self, source: str, tensors: Mapping[str, Any], lists: Mapping[str, int], live: bool
    ) -> None:
        self._source = source
        self._tensors = tensors
        self._live = live
        lengths = {n: t.shape[0] for n, t in tensors.items() if _could_be_ids(n, t)} | {**lists}
        optimizers = _optimizer_prefixes([*tensors, *lists])
        self._id_counts = {
            name: count
            for name, count in lengths.items()
            if count > 1
            and _MAPS not in name
            and not (is_optimizer_state(f"{name}.") or name.startswith(optimizers))
            and not _is_row_numbers(tensors.get(name))
        }

    def read(self, name: str) -> Found:
        tensor = self._tensors[name]
        what, values = f'tensor "{name}" of {self._source}', f'tensor "{name}"'
        _check_type(what, name, tensor)
        id_map = find_id_map(name.removesuffix(".weight"))
        raw_ids, slots, segments = (
            self._tensors.get(f"{id_map}.{part}")
            for part in (
                "_mch_sorted_raw_ids",
                "_mch_remapped_ids_mapping",
                "_output_segments_tensor",
            )
        )
        table: Any
        if raw_ids is None or slots is None:
            table = tensor.open().stream() if isinstance(tensor, Unopened) else tensor
            return Found(
                LiveTable(table) if self._live else table, values, warnings=self._left_out(name)
            )
        if self._live:
            table = LiveTable(tensor, raw_ids, slots)
        else:
            rows, *parts = (
                _open(what, part) for part in (tensor, raw_ids, slots, segments) if part is not None
            )
            keys, positions = collision.keys_and_slots(what, rows.shape[0], *parts)
            table = Keyed(keys, rows.stream(positions))
        return Found(table, values, "the raw ids in its managed-collision map")

    def _left_out(self, name: str) -> tuple[str, ...]:
        """Warnings of what could be the ids of a tensor that is read by row number."""
        own_map = f"{_MAPS}{name.removesuffix('.weight').rpartition('.')[2]}."
        if any(own_map in other for other in self._tensors):
            return (
                f'"{name}" is read by slot, without its managed-collision map, which is not an '
                "MCHManagedCollisionModule in one collection with it; look it up only by remapped "
                "ids, or publish rowcall.Keyed(raw_ids, rows)",
            )
        tensor = self._tensors[name]
        if _could_be_ids(name, tensor) and "float" not in str(tensor.dtype):
            return ()
        others = {other: count for other, count in self._id_counts.items() if other != name}
        return could_be_ids(name, tensor.shape[0], others)


def from_tensors(
    source: str,
    tensors: Mapping[str, Any],
    lists: Mapping[str, int],
    *,
    model: str,
    full_names: bool = False,
) -> Catalog:
    """A state dict does not say what kind of layer a tensor is from, so its names have to.

    Tables are taken from among the names that start with `model`. Unless `full_names` is set,
    those are listed without it.
    """
    optimizers = _optimizer_prefixes([*tensors, *lists])
    candidates = [name for name in tensors if not name.startswith(optimizers)]
    own = {
        name: name.removeprefix(model)
        for name in candidates
        if name.startswith(model) and not is_optimizer_state(name.removeprefix(model))
    }
    matrices = [name for name in candidates if _is_lone_matrix(name, tensors[name], tensors)]
    weights = [name for name in matrices if name in own and name.rpartition(".")[2] == "weight"]
    named = [name for name in matrices if name in own and named_like_embedding(own[name])]
    quantized = [name for name in own if _is_quantized_table(name, tensors[name])]
    first_user: dict[Hashable, str] = {}
    for name in named or weights or quantized or (own if len(own) == 1 else ()):
        first_user.setdefault(identity(tensors[name]), name)
    elsewhere = [
        name
        for name in matrices
        if name not in own and named_like_embedding(name) and not is_optimizer_state(name)
    ]
    loose = [name for name in own if could_be_table(name, tensors[name], tensors)]
    doubtful = [
        name
        for name in dict.fromkeys(weights + loose + quantized + elsewhere)
        if identity(tensors[name]) not in first_user
    ]

    reader = Tensors(source, tensors, lists, live=is_sharded(tensors))
    listed = {name: name if full_names else own.get(name, name) for name in [*own, *tensors]}
    catalog = Catalog(source, doubtful=[listed[name] for name in doubtful])
    chosen = set(first_user.values())
    for name, shown in listed.items():
        table, read = name_of_table(own.get(name, name)), functools.partial(reader.read, name)
        entry = Entry(table, tuple(tensors[name].shape), read, name in chosen)
        catalog.entries.setdefault(shown, entry)
    return catalog


def could_be_table(name: str, tensor: Any, names: Container[str]) -> bool:
    """A matrix that is not named as those of linear, recurrent and attention layers are."""
    return _is_lone_matrix(name, tensor, names) and (
        named_like_embedding(name) or not re.search("weight|kernel", name)
    )


def warn_of_id_map(name: str) -> None:
    """For a table of publish()'s dict, where no name has a meaning."""
    if name.endswith("._mch_sorted_raw_ids"):
        warnings.warn(
            f'table "{name}" is part of a managed-collision map, and a plain dict publishes the '
            "map's table by slot; to key it by raw id, publish rowcall.read_tables(state_dict)",
            stacklevel=5,
        )


def name_of_table(path: str) -> str:
    return table_name(_NOT_PART_OF_A_NAME.sub("", path)) or "embedding"


def find_collection(layer: str) -> str | None:
    """The path of the managed-collision collection that the layer at that path is in, if any."""
    match = _COLLISION_LAYER.fullmatch(layer)
    return match[1].removesuffix(".") if match else None


def find_id_map(layer: str) -> str | None:
    """The path of that layer's map."""
    match = _COLLISION_LAYER.fullmatch(layer)
    return f"{match[1]}_managed_collision_collection.{_MAPS}{match[2]}" if match else None


def is_optimizer_state(name: str) -> bool:
    return bool(_OPTIMIZER_STATE.search(name))


def named_like_ids(name: str) -> bool:
    return named_like_id(name.removesuffix("s"))


def is_list_of_ids(value: object) -> bool:
    """A list of integers or of strings, or a dict with such values."""
    items = value.values() if isinstance(value, Mapping) else value
    return isinstance(value, Mapping | list | tuple) and set(map(type, items)) in ({int}, {str})  # type: ignore[call-overload]


def identity(tensor: Any) -> Hashable:
    """Equal only for tied tensors: one object, or the same view of the same memory."""
    if has_memory(tensor):
        return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
    return id(tensor)


def has_memory(tensor: Any) -> bool:
    """Unlike a tensor that is empty, freed or on the meta device, or that wraps others."""
    torch = sys.modules.get("torch")
    return bool(
        torch is not None
        and type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout == torch.strided
        and tensor.numel()
        and tensor.untyped_storage().data_ptr()
    )


def _optimizer_prefixes(names: Iterable[str]) -> tuple[str, ...]:
    """Whatever an optimiser is saved as, it has param_groups beside its state."""
    owners = {match[1] for name in names if (match := re.match(r"(.*\.|)param_groups\b", name))}
    return tuple(owner + part for owner in owners for part in ("state.", "param_groups"))


def _is_lone_matrix(name: str, tensor: Any, names: Container[str]) -> bool:
    """Of floats, and without a bias."""
    return (
        len(tensor.shape) == 2
        and "float" in str(tensor.dtype)
        and not (name.endswith("weight") and name.removesuffix("weight") + "bias" in names)
    )


def _could_be_ids(name: str, tensor: Any) -> bool:
    if tuple(tensor.shape[1:]) not in ((), (1,)):
        return False
    if not re.search(r"\bfloat(16|32|64)$|\bu?int8$", str(tensor.dtype)):
        return bool(re.search(r"int(16|32|64)$|^(object|str|string)$|^[<|][SU]", str(tensor.dtype)))
    # Most tensors of these types are biases, scales or masks.
    in_memory = has_memory(tensor) or isinstance(tensor, np.ndarray)
    first = tensor[:_SAMPLE_IDS].flatten().tolist() if in_memory else []
    return named_like_ids(name) or 1 < len({n for n in first if n % 1 == 0}) == len(first)


def _is_row_numbers(tensor: Any) -> bool:
    return has_memory(tensor) and np.array_equal(
        _arrays.to_numpy(tensor).ravel(), np.arange(len(tensor))
    )


def _is_quantized_table(name: str, tensor: Any) -> bool:
    """As torch.ao or TorchRec packs one."""
    if name.rpartition(".")[2] == "_packed_weight":
        return True
    return str(tensor.dtype) == "torch.uint8" and bool(
        re.search(r"(^|\.)(embedding_bags|embeddings)\.[^.]+\.weight$", name)
    )


def _check_type(what: str, name: str, tensor: Any) -> None:
    if _is_quantized_table(name, tensor) or str(tensor.dtype).startswith("torch.q"):
        raise InvalidArgumentError(
            f"{what} is quantised ({tensor.dtype}), which Rowcall does not import; publish the "
            'model from before quantisation with dtype="q8" or "q4"'
        )
    try:
        # A tensor in memory of another type, such as uint64, may be wanted as keys.
        if isinstance(tensor, Unopened) or "float" in str(tensor.dtype):
            _dtypes.parse(tensor.dtype)
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"{what}: {error}") from None


def _open(what: str, tensor: Any) -> Chunked:
    if isinstance(tensor, Unopened):
        return tensor.open()
    check_has_values(what, tensor)
    return Chunked.whole(_arrays.to_numpy(tensor))
