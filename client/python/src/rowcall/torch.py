"""PyTorch modules whose rows are in a Rowcall cluster. They are for inference: no gradients flow.

Each forward is one lookup. Run a model inside `with client.snapshot():` to make all its layers
read one version. torch.compile and torch.export record a lookup as an operator.
"""

import sys
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal, Protocol, TypedDict

from ._client import Client
from ._errors import InvalidArgumentError, missing_extra
from ._query import Combiner, Id, OnMissing, Query

try:
    import torch
except ModuleNotFoundError as error:
    raise missing_extra("torch", "torch", "rowcall.torch") from error

from ._importers.pytorch import Layer, embedding_layers
from ._torch import remote_collision
from ._torch.remote import Remote, find_tables
from ._torch.sharded import is_sharded_by_torchrec
from ._torch.tracker import DeltaTracker

__all__ = [
    "DeltaTracker",
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "EmbeddingBagConfig",
    "KeyedTensor",
    "swap_embeddings",
]

_Mode = Literal["sum", "mean", "max"]


class _Missing(TypedDict, total=False):
    """The fields of a query that say what an id reads as when its table lacks it."""

    on_missing: OnMissing | None
    default_id: Id | None


class _Layer(Remote):
    """A module over one table."""

    # For layers that were pickled without them.
    on_missing: OnMissing | None = None
    default_id: Id | None = None

    def __init__(
        self,
        client: Client,
        table: str,
        *,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        dtype: torch.dtype | None = None,
        on_missing: OnMissing | None = None,
        default_id: Id | None = None,
    ) -> None:
        info = find_tables(client, [table])[0]
        if on_missing == "skip" and not isinstance(self, EmbeddingBag):
            raise InvalidArgumentError(
                f'table "{table}": an Embedding returns a row for each id, so it cannot skip one; '
                'set on_missing to "zeros" or "default"'
            )
        _check_missing(client, table, on_missing, default_id)
        super().__init__(client, dtype or getattr(torch, info.dtype))
        if padding_idx is not None and padding_idx < 0 and info.key_type == "dense":
            padding_idx += info.rows
        self.table = table
        self.num_embeddings = info.rows
        self.embedding_dim = info.row_shape[0]
        self.padding_idx = padding_idx
        self.max_norm = max_norm
        self.norm_type = norm_type
        self.on_missing = on_missing
        self.default_id = default_id

    def extra_repr(self) -> str:
        return f"{self.table!r}, {self.num_embeddings}, {self.embedding_dim}"

    def _read(self, tensors: list[Any], **fields: Any) -> torch.Tensor:
        fields.update(on_missing=self.on_missing, default_id=self.default_id)
        if self.max_norm is not None:
            fields.update(max_norm=self.max_norm, norm_type=self.norm_type)
        return self._fetch([self._read_of(self.table, [self.embedding_dim], **fields)], tensors)[0]


class Embedding(_Layer):
    """torch.nn.Embedding over a served table. The result is on the input's device."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        self._check_not_traced()
        return self._read([input])


class EmbeddingBag(_Layer):
    """torch.nn.EmbeddingBag over a served table. The shards do the pooling."""

    def __init__(
        self,
        client: Client,
        table: str,
        *,
        mode: _Mode = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        dtype: torch.dtype | None = None,
        on_missing: OnMissing | None = None,
        default_id: Id | None = None,
    ) -> None:
        super().__init__(
            client,
            table,
            padding_idx=padding_idx,
            max_norm=max_norm,
            norm_type=norm_type,
            dtype=dtype,
            on_missing=on_missing,
            default_id=default_id,
        )
        self.mode = mode
        self.include_last_offset = include_last_offset

    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        self._check_not_traced()
        if per_sample_weights is not None and self.mode != "sum":
            raise InvalidArgumentError(f'per_sample_weights needs mode "sum", not "{self.mode}"')
        if input.dim() != (2 if offsets is None else 1):
            raise InvalidArgumentError(
                f"input has {input.dim()} axes; give 2 without offsets, or 1 with them"
            )
        if input.is_nested:
            input, offsets = input.values(), input.offsets()  # type: ignore[attr-defined]
            if per_sample_weights is not None:
                per_sample_weights = per_sample_weights.values()
        elif offsets is not None and not self.include_last_offset:
            offsets = torch.cat([offsets, offsets.new_full((1,), input.shape[0])])
        return self._read(
            [tensor for tensor in (input, offsets, per_sample_weights) if tensor is not None],
            combiner=self.mode,
            offsets=offsets is not None,
            weights=per_sample_weights is not None,
            padding_id=self.padding_idx,
        )


@dataclass(frozen=True)
class EmbeddingBagConfig:
    """A table of a collection. TorchRec's class of this name works in its place."""

    name: str
    feature_names: Sequence[str] = ()  # By default, the table's name.
    pooling: Literal["sum", "mean"] = "sum"


class _KeyedJaggedTensor(Protocol):
    def keys(self) -> list[str]: ...
    def values(self) -> torch.Tensor: ...
    def lengths(self) -> torch.Tensor: ...
    def weights_or_none(self) -> torch.Tensor | None: ...


class KeyedTensor:
    """Each feature's pooled rows, side by side. It reads like TorchRec's class of this name."""

    def __init__(self, keys: list[str], length_per_key: list[int], values: torch.Tensor) -> None:
        self._keys = keys
        self._length_per_key = length_per_key
        self._values = values

    def keys(self) -> list[str]:
        return self._keys

    def length_per_key(self) -> list[int]:
        return self._length_per_key

    def values(self) -> torch.Tensor:
        return self._values

    def to_dict(self) -> dict[str, torch.Tensor]:
        columns = torch.split(self._values, self._length_per_key, dim=1)
        return dict(zip(self._keys, columns, strict=True))

    def __getitem__(self, key: str) -> torch.Tensor:
        return self.to_dict()[key]


class EmbeddingBagCollection(Remote):
    """TorchRec's EmbeddingBagCollection over served tables: one request for all features.

    It returns TorchRec's KeyedTensor where TorchRec is in use, and this module's elsewhere.
    `on_missing` and `default_id` are each one value for all tables, or a dict by table.
    """

    # By table. The defaults are for collections that were pickled without them.
    _row_shapes: Mapping[str, tuple[int, ...]] = MappingProxyType({})
    _missing: Mapping[str, _Missing] = MappingProxyType({})

    def __init__(
        self,
        client: Client,
        tables: Iterable[EmbeddingBagConfig | Any],
        is_weighted: bool = False,
        *,
        on_missing: OnMissing | Mapping[str, OnMissing] | None = None,
        default_id: Id | Mapping[str, Id] | None = None,
    ) -> None:
        super().__init__(client, torch.float32)
        tables = list(tables)
        self._is_weighted = is_weighted
        self._bags: list[tuple[str, str, Any]] = [
            (feature, table.name, getattr(table.pooling, "name", table.pooling).lower())
            for table in tables
            for feature in table.feature_names or [table.name]
        ]
        served = find_tables(client, [table.name for table in tables])
        self._row_shapes = {info.name: info.row_shape for info in served}
        for table, info in zip(tables, served, strict=True):
            # Only TorchRec's configuration states a width.
            if (width := getattr(table, "embedding_dim", info.row_shape[0])) != info.row_shape[0]:
                raise InvalidArgumentError(
                    f'table "{info.name}" has {info.row_shape[0]} columns but its embedding_dim '
                    f"is {width}; publish this model, or correct the configuration"
                )
        self._missing = _missing_by_table(self._row_shapes, on_missing, default_id)
        for name, fields in self._missing.items():
            _check_missing(client, name, **fields)
        means = sorted({table for _, table, pooling in self._bags if pooling == "mean"})
        if is_weighted and means:
            warnings.warn(
                f"PyTorch has no weighted mean, and for {', '.join(means)} Rowcall divides by the "
                "sum of a bag's weights, not by its length; if the model was trained otherwise, "
                'use pooling "sum" and scale the weights',
                stacklevel=2,
            )
        features = [feature for feature, _, _ in self._bags]
        self._keys = [
            feature if features.count(feature) == 1 else f"{feature}@{table}"
            for feature, table, _ in self._bags
        ]

    def forward(self, features: _KeyedJaggedTensor) -> KeyedTensor:
        self._check_not_traced()
        keys, ids = features.keys(), features.values()
        if getattr(features, "variable_stride_per_key", bool)():
            raise InvalidArgumentError("the features differ in batch size; expand them to one")
        weights = features.weights_or_none() if self._is_weighted else None
        if self._is_weighted and weights is None:
            raise InvalidArgumentError("is_weighted is set, but the features have no weights")
        lengths = features.lengths().reshape(len(keys), -1)
        batch, lengths = lengths.shape[1], lengths.flatten()
        offsets = torch.cat([lengths.new_zeros(1, dtype=torch.int64), lengths.cumsum(0)])
        reads, tensors = [], []
        for feature, table, pooling in self._bags:
            if feature not in keys:
                raise InvalidArgumentError(f'feature "{feature}" is not among {", ".join(keys)}')
            reads.append(
                self._read_of(
                    table,
                    self._row_shapes.get(table, ()),
                    combiner=pooling,
                    offsets=True,
                    window=True,
                    weights=weights is not None,
                    **self._missing.get(table, {}),
                )
            )
            # Its offsets choose the feature's own ids, which no graph could slice out.
            first = keys.index(feature) * batch
            tensors += [ids, offsets[first : first + batch + 1]]
            tensors += [] if weights is None else [weights]
        pooled = self._fetch(reads, tensors)
        keyed = getattr(sys.modules.get("torchrec"), "KeyedTensor", KeyedTensor)
        return keyed(self._keys, [rows.shape[1] for rows in pooled], torch.cat(pooled, dim=1))


def swap_embeddings(
    model: torch.nn.Module,
    client: Client,
    layers: Iterable[str] | Mapping[str, str] | None = None,
    *,
    on_missing: OnMissing | Mapping[str, OnMissing] | None = None,
    default_id: Id | Mapping[str, Id] | None = None,
) -> dict[str, str]:
    """Replaces a model's embedding layers with remote ones: all of them, or on an error none.

    A managed-collision collection of TorchRec is replaced whole, with its id maps.

    Args:
        model: Changed in place.
        client: Serves the tables, by default under the names that rowcall.publish() gave them.
        layers: The paths of the layers to replace, or a dict from those to tables. By default,
            all but the subclasses that have a forward() of their own.
        on_missing: What an id that its table lacks reads as: one value, or a dict by table.
        default_id: The row for on_missing "default": one value, or a dict by table.

    Returns:
        The table of each layer that was replaced, by path.
    """
    if layers is None and is_sharded_by_torchrec(model):
        raise InvalidArgumentError(
            "the model is sharded; build it again without DistributedModelParallel, with its "
            "tables on the meta device, and swap that"
        )
    found = embedding_layers(model)
    collections = remote_collision.find_collections(found)
    if layers is None:
        layers = [path for path, layer in found.items() if _is_plain(layer.module)]
    tables: dict[str, str] = {}
    for path in [layers] if isinstance(layers, str) else layers:
        if path in collections and not isinstance(layers, Mapping):
            tables |= {layer: _default_table(layer, found) for layer in collections[path]}
            continue
        if path not in found:
            raise InvalidArgumentError(
                f'"{path}" is not an embedding layer; the model has: {", ".join(found) or "none"}'
            )
        tables[path] = layers[path] if isinstance(layers, Mapping) else _default_table(path, found)
    if not tables or "" in tables:
        raise InvalidArgumentError(
            "the model contains no embedding layer to replace; for a bare layer, construct "
            "rowcall.torch.Embedding or EmbeddingBag"
        )
    remote: dict[str, torch.nn.Module] = {}
    plain = dict(tables)
    for path, members in collections.items():
        own = {member: tables.get(member) for member in members}
        if module := remote_collision.remote_for(model.get_submodule(path), client, own):
            remote[path] = module
            plain = {layer: table for layer, table in plain.items() if layer not in own}
    missing = _missing_by_table(plain.values(), on_missing, default_id)
    for path, table in plain.items():
        remote[path] = _remote_for(path, found[path].module, client, table, missing[table])
    for path, module in remote.items():
        if path:
            parent, _, name = path.rpartition(".")
            setattr(model.get_submodule(parent), name, module)
        else:  # The model is itself a managed-collision collection, and has no parent to change.
            model.__class__, model.__dict__ = type(module), module.__dict__
    return tables


def _default_table(path: str, found: Mapping[str, Layer]) -> str:
    table = found[path].table
    owners = sorted({layer.owner for layer in found.values() if layer.table == table})
    if len(owners) > 1:
        raise InvalidArgumentError(
            f'layers {" and ".join(owners)} would share the table "{table}" but not their '
            "weights; give layers= a dict from paths to tables"
        )
    return table


def _is_plain(layer: torch.nn.Module) -> bool:
    return type(layer).forward in (torch.nn.Embedding.forward, torch.nn.EmbeddingBag.forward)


def _remote_for(
    path: str, layer: Any, client: Client, table: str, missing: _Missing
) -> torch.nn.Module:
    if not _is_plain(layer):
        raise InvalidArgumentError(
            f'layer "{path}" is a {type(layer).__name__}, whose own forward() would be lost; '
            "subclass rowcall.torch.Embedding in the same way"
        )
    options = {name: getattr(layer, name) for name in ("padding_idx", "max_norm", "norm_type")}
    options.update(missing, dtype=layer.weight.dtype)
    remote: _Layer
    if isinstance(layer, torch.nn.EmbeddingBag):
        options.update(mode=layer.mode, include_last_offset=layer.include_last_offset)
        remote = EmbeddingBag(client, table, **options)
    else:
        remote = Embedding(client, table, **options)
    if remote.embedding_dim != layer.embedding_dim:
        raise InvalidArgumentError(
            f'layer "{path}" has {layer.embedding_dim} columns but table "{table}" has '
            f"{remote.embedding_dim}; publish this model, or name the right table in layers="
        )
    return remote.train(layer.training)


def _missing_by_table(
    tables: Collection[str],
    on_missing: OnMissing | Mapping[str, OnMissing] | None,
    default_id: Id | Mapping[str, Id] | None,
) -> dict[str, _Missing]:
    for keyword, value in ("on_missing", on_missing), ("default_id", default_id):
        for name in value if isinstance(value, Mapping) else ():
            if name not in tables:
                raise InvalidArgumentError(
                    f'{keyword} names "{name}", which is not among the tables: '
                    + ", ".join(sorted(set(tables)))
                )
    return {
        table: _Missing(
            on_missing=on_missing.get(table) if isinstance(on_missing, Mapping) else on_missing,
            default_id=default_id.get(table) if isinstance(default_id, Mapping) else default_id,
        )
        for table in tables
    }


def _check_missing(
    client: Client, table: str, on_missing: OnMissing | None, default_id: Id | None
) -> None:
    """Has the server judge them now, with a query for no ids, rather than in the first batch."""
    if on_missing is not None or default_id is not None:
        combiner: Combiner | None = "sum" if on_missing == "skip" else None
        query = Query(table, [], combiner=combiner, on_missing=on_missing, default_id=default_id)
        client.lookup_many({0: query})
