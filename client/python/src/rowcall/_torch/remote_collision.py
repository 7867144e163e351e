"""The remote form of TorchRec's managed-collision collections."""

import importlib
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .._client import Client
from .._description import check_row_shape
from .._dtypes import Array
from .._errors import FailedPreconditionError, InvalidArgumentError
from .._importers.state_dict import find_collection
from .._query import Query
from .._reply import Reply
from . import collision
from .operator import to_torch
from .remote import Remote, find_tables


@dataclass(frozen=True, eq=False)
class _Feature:
    """One lookup of a forward."""

    name: str
    key: str  # Of its result.
    table: str
    width: int
    pooling: str | None
    input_size: int
    input_hash: Callable[[torch.Tensor, int], torch.Tensor] | None


class ManagedCollisionCollection(Remote):
    """Takes raw ids, and returns what TorchRec's collection with its id maps would.

    No single default_id can stand for unknown ids, because they read a different row on each rank
    that trained the table. So they are read as zeros, and their rows, which the same request
    fetches, are added here.
    """

    def __init__(self, client: Client, features: list[_Feature], is_weighted: bool) -> None:
        super().__init__(client, torch.float32)
        self._features = features
        self._is_weighted = is_weighted
        self._ranks = dict.fromkeys((feature.table for feature in features), 1)  # As last seen.
        self._look_up({})

    def extra_repr(self) -> str:
        return ", ".join(map(repr, self._ranks))

    def forward(self, features: Any) -> tuple[Any, None]:
        self._check_not_recorded()
        run = self._run
        if torch.compiler.is_compiling():
            run = torch.compiler.disable(run)  # type: ignore[no-untyped-call]
        return run(features), None

    def _run(self, features: Any) -> Any:
        if features.variable_stride_per_key():
            raise InvalidArgumentError("the features differ in batch size; expand them to one")
        if self._is_weighted and features.weights_or_none() is None:
            raise InvalidArgumentError("is_weighted is set, but the features have no weights")
        given = features.to_dict()
        queries = {feature: self._query(feature, given) for feature in self._features}
        reply = self._look_up(queries)
        results = [
            self._finish(feature, query, reply).to(features.device(), self._like.dtype)
            for feature, query in queries.items()
        ]
        torchrec = importlib.import_module("torchrec")
        if self._features[0].pooling is None:
            return {
                feature.key: torchrec.JaggedTensor(rows, lengths=given[feature.name].lengths())
                for feature, rows in zip(self._features, results, strict=True)
            }
        keys, widths = [f.key for f in self._features], [f.width for f in self._features]
        return torchrec.KeyedTensor(keys, widths, torch.cat(results, dim=1))

    def _query(self, feature: _Feature, given: Mapping[str, Any]) -> Query:
        if feature.name not in given:
            raise InvalidArgumentError(f'feature "{feature.name}" is not among {", ".join(given)}')
        jagged = given[feature.name]
        ids = jagged.values()
        if feature.input_hash is not None:
            ids = feature.input_hash(ids, feature.input_size)
        bags: dict[str, Any] = {}
        if feature.pooling is not None:
            weights = jagged.weights().detach().cpu() if self._is_weighted else None
            bags = {"combiner": "sum", "lengths": jagged.lengths().cpu(), "weights": weights}
        return Query(feature.table, ids.cpu(), on_missing="zeros", dtype="float32", **bags)

    def _look_up(self, queries: Mapping[_Feature, Query]) -> Reply[Any]:
        """Each table's rows for unknown ids are in the reply too, under its name."""
        while True:
            # One key more than there should be shows whether this version had more ranks.
            unknown: dict[Any, Query] = {
                table: Query(table, collision.keys_for_unknown_ids(ranks + 1), on_missing="zeros")
                for table, ranks in self._ranks.items()
            }
            reply = self.client.lookup_many(unknown | dict(queries))
            counts = {table: _count_ranks(table, reply) for table in unknown}
            self._ranks = {table: n or 4 * self._ranks[table] for table, n in counts.items()}
            if all(counts.values()):
                return reply

    def _finish(self, feature: _Feature, query: Any, reply: Reply[Any]) -> torch.Tensor:
        rows = to_torch(reply._arrays[feature])
        check_row_shape(feature.table, rows.shape[1:], (feature.width,))
        missing = torch.from_numpy(reply.missing[feature].astype(np.int64))
        ranks = _count_ranks(feature.table, reply)
        rank: Array = collision.rank_of(query.ids[missing].numpy(), ranks, feature.input_size)
        stand_ins = to_torch(reply._arrays[feature.table]).float()[rank]
        if feature.pooling is None:
            return rows.index_copy_(0, missing, stand_ins)
        if query.weights is not None:
            stand_ins *= query.weights[missing, None]
        bags = torch.searchsorted(query.lengths.cumsum(0), missing, right=True)
        rows.index_add_(0, bags, stand_ins)
        return rows / query.lengths.clamp(min=1)[:, None] if feature.pooling == "mean" else rows


def find_collections(layers: Iterable[str]) -> dict[str, list[str]]:
    """The paths of the layers in each managed-collision collection, by its own path."""
    collections: dict[str, list[str]] = {}
    for layer in layers:
        if (path := find_collection(layer)) is not None:
            collections.setdefault(path, []).append(layer)
    return collections


def remote_for(
    module: Any, client: Client, tables: Mapping[str, str | None]
) -> torch.nn.Module | None:
    """`tables` has the table of each of the collection's layers that is to be replaced.

    Returns None if those are served by slot, since the module's own maps are then still needed.
    """
    chosen = {path.rpartition(".")[2]: table for path, table in tables.items() if table}
    served = dict(zip(chosen, find_tables(client, list(chosen.values())), strict=True))
    if all(info.key_type == "dense" for info in served.values()):
        return None
    for path in tables:
        if (info := served.get(path.rpartition(".")[2])) is None or info.key_type != "integer":
            raise InvalidArgumentError(
                f'layer "{path}" is in a managed-collision collection that is served by raw id, '
                "which is replaced whole; publish this model, and name all of it in layers="
            )
    if not type(module).forward.__module__.startswith("torchrec."):
        raise InvalidArgumentError(
            f"{type(module).__name__} has a forward() of its own, which would be lost; keep "
            "TorchRec's collection as a submodule instead"
        )
    inner, maps = module._embedding_module, module._managed_collision_collection
    pooled = hasattr(inner, "embedding_bags")
    if module._return_remapped_features or (not pooled and inner.need_indices()):
        warnings.warn(
            f"{', '.join(chosen)}: a served table has no slots, so the remapped ids that "
            "return_remapped_features or need_indices asks for will be None",
            stacklevel=3,
        )
    names = [name for config in maps.embedding_configs() for name in config.feature_names]
    features = []
    for config in maps.embedding_configs():
        info, id_map = served[config.name], maps._managed_collision_modules[config.name]
        if info.row_shape != (config.embedding_dim,):
            raise InvalidArgumentError(
                f'table "{info.name}" has {info.row_shape[0]} columns but its embedding_dim is '
                f"{config.embedding_dim}; publish this model, or name the right table in layers="
            )
        features += [
            _Feature(
                name=name,
                key=name if names.count(name) == 1 else f"{name}@{config.name}",
                table=info.name,
                width=config.embedding_dim,
                pooling=config.pooling.name.lower() if pooled else None,
                input_size=id_map.input_size(),
                input_hash=id_map._input_hash_func,
            )
            for name in config.feature_names
        ]
    remote = ManagedCollisionCollection(client, features, pooled and inner.is_weighted())
    return remote.train(module.training)


def _count_ranks(table: str, reply: Reply[Any]) -> int:
    """How many ranks trained the table, or 0 if there were more than the lookup asked about."""
    missing = reply.missing[table]
    if len(missing) and missing[0] == 0:
        raise FailedPreconditionError(
            f'table "{table}" of version {reply.version} has no row for unknown ids; publish it '
            "from the managed-collision model, its state dict or its checkpoint"
        )
    return int(missing[0]) if len(missing) else 0
