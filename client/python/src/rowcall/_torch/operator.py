"""The operator rowcall::lookup, which stands for a request in a compiled or exported graph."""

import functools
import itertools
import json
import math
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from .. import _dtypes
from .._client import Client, living
from .._description import check_row_shape, choose_model
from .._native.clients import Engine, Router
from .._query import Query
from .._read import ONNX_DOMAIN, ONNX_OPERATOR, Read, count_tensors

_FIELDS = "combiner", "padding_id", "max_norm", "norm_type", "on_missing", "default_id"


def fetch(client: Client, reads: Sequence[Read], tensors: Sequence[Any]) -> list[torch.Tensor]:
    """Runs the reads as one lookup."""
    queries = {}
    for number, (read, (ids, offsets, weights)) in enumerate(_pair(reads, tensors)):
        if read.get("window") and (weights is None or len(weights) == len(ids)):
            window = slice(int(offsets[0]), int(offsets[-1]))
            ids, offsets = ids[window], offsets - window.start
            weights = None if weights is None else weights[window]
        fields: dict[str, Any] = {field: read.get(field) for field in _FIELDS}
        queries[number] = Query(
            read["table"], ids, offsets=offsets, weights=weights, dtype=read["dtype"], **fields
        )
    results = [to_torch(array) for array in client.lookup_many(queries)._arrays.values()]
    for (read, (ids, offsets, _)), rows in zip(_pair(reads, tensors), results, strict=True):
        outer_axes = len(_outer_shape(read, ids, offsets))
        if read["row_shape"]:
            check_row_shape(read["table"], rows.shape[outer_axes:], tuple(read["row_shape"]))
    return [rows.to(tensors[0].device) for rows in results]


def record(client: Client, reads: Sequence[Read], tensors: Sequence[Any]) -> list[torch.Tensor]:
    """The same, while PyTorch is making a graph."""
    tensors = [tensor.detach() for tensor in tensors]
    if not torch.compiler.is_dynamo_compiling() and torch.onnx.is_in_onnx_export():
        return _record_for_onnx(client, reads, tensors)
    results: list[torch.Tensor] = torch.ops.rowcall.lookup(tensors, client._key, _encode(reads))
    return results


def to_torch(array: _dtypes.Array) -> torch.Tensor:
    if array.dtype == _dtypes.BFLOAT16:
        return torch.from_numpy(array.view("<i2")).view(torch.bfloat16)
    return torch.from_numpy(array)


def _pair(reads: Sequence[Read], tensors: Sequence[Any]) -> Iterator[tuple[Read, list[Any]]]:
    """Each read with its ids, offsets and weights."""
    rest = iter(tensors)
    for read in reads:
        ids, *more = itertools.islice(rest, count_tensors(read))
        offsets = more.pop(0) if read.get("offsets") else None
        yield read, [ids, offsets, more.pop() if more else None]


def _outer_shape(read: Read, ids: Any, offsets: Any) -> list[Any]:
    if offsets is not None:
        return [offsets.shape[0] - 1]
    return list(ids.shape[:-1] if "combiner" in read else ids.shape)


def _shapes(reads: Sequence[Read], tensors: Sequence[Any]) -> list[list[Any]]:
    return [
        _outer_shape(read, ids, offsets) + read["row_shape"]
        for read, (ids, offsets, _) in _pair(reads, tensors)
    ]


def _encode(reads: Sequence[Read]) -> str:
    return json.dumps(reads, default=lambda v: v.decode() if isinstance(v, bytes) else v.item())


# What torch.compiler.assume_constant_result() does, without its seconds of imports.
_encode._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _client_for(key: str) -> Client:
    """The client that a graph was made with or, in another process, one like it."""
    if isinstance(client := living.get(key), Client):
        return client
    _, source, model, _ = json.loads(key)
    for client in list(living.values()):
        alike = (client._source, client.model) == (source, model)
        if alike and isinstance(client, Client) and not client._closed:
            return client
    return _new_client(key)


@functools.cache
def _new_client(key: str) -> Client:
    kind, source, model, _ = json.loads(key)
    kinds: dict[str, type[Client]] = {"Engine": Engine, "Router": Router}
    return kinds.get(kind, Client)(source, model=model)


def _run(tensors: list[torch.Tensor], client: str, reads: str) -> list[torch.Tensor]:
    return fetch(_client_for(client), json.loads(reads), tensors)


def _run_without_rows(tensors: list[torch.Tensor], client: str, reads: str) -> list[torch.Tensor]:
    parsed = json.loads(reads)
    return [
        tensors[0].new_empty(shape, dtype=getattr(torch, read["dtype"]))
        for read, shape in zip(parsed, _shapes(parsed, tensors), strict=True)
    ]


torch.library.define(
    "rowcall::lookup",
    "(Tensor[] tensors, str client, str reads) -> Tensor[]",
    tags=[torch.Tag.nondeterministic_seeded],  # Or a lookup of fixed ids would become a constant.
)
torch.library.impl("rowcall::lookup", "default", _run)
torch.library.register_fake("rowcall::lookup", _run_without_rows)

# For each export under way, the version that its first lookup of each model reads.
_versions: weakref.WeakKeyDictionary[Any, dict[str, torch.Tensor]] = weakref.WeakKeyDictionary()


def _record_for_onnx(
    client: Client, reads: Sequence[Read], tensors: Sequence[Any]
) -> list[torch.Tensor]:
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    if not hasattr(torch.onnx, "ops"):
        raise RuntimeError("exporting Rowcall's layers to ONNX needs PyTorch 2.8 or later")
    model = client.model or choose_model(client.describe(), None)
    versions = _versions.setdefault(get_proxy_mode(), {})
    inputs = [versions[model] if model in versions else torch.zeros((), dtype=torch.int64)]
    for _, (ids, offsets, weights) in _pair(reads, tensors):
        if ids.is_floating_point() or ids.dtype == torch.bool:
            raise TypeError(f"ids must be integers, not {ids.dtype}")
        inputs += [tensor.long() for tensor in (ids, offsets) if tensor is not None]
        inputs += [] if weights is None else [weights.float()]
    # JSON has no infinity.
    spelt: Any = [{k: "inf" if v == math.inf else v for k, v in read.items()} for read in reads]
    version, *results = torch.onnx.ops.symbolic_multi_out(
        f"{ONNX_DOMAIN}::{ONNX_OPERATOR}",
        inputs,
        {"model": model, "queries": _encode(spelt)},
        dtypes=[torch.int64, *(getattr(torch, read["dtype"]) for read in reads)],
        shapes=[[], *_shapes(reads, tensors)],
        version=1,
    )
    versions.setdefault(model, version)
    return results
