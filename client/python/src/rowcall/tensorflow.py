"""TensorFlow's embedding lookups over served tables, eagerly or inside tf.function.

They are for inference: no gradients flow. Put `with client.snapshot():` around a call to make
all its lookups read one version.
"""

import contextlib
import itertools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _arrays, _snapshot
from ._client import Client
from ._dtypes import Array
from ._errors import InvalidArgumentError, missing_extra
from ._query import Combiner, Query, Sparse
from ._snapshot import Snapshot

try:
    import tensorflow as tf
except ModuleNotFoundError as error:
    raise missing_extra("tensorflow", "tensorflow", "rowcall.tensorflow") from error

__all__ = ["embedding_lookup", "embedding_lookup_sparse"]

# TensorFlow runs a graph on threads of its own, which cannot see the caller's snapshot. It gets
# there as a number, which is a hidden argument of every call of the function.
_snapshots: weakref.WeakValueDictionary[int, Snapshot] = weakref.WeakValueDictionary()
_numbers: weakref.WeakKeyDictionary[Snapshot, int] = weakref.WeakKeyDictionary()
_counter = itertools.count(1)


def embedding_lookup(
    client: Client, table: str, ids: Any, max_norm: float | None = None, name: str | None = None
) -> Any:
    """tf.nn.embedding_lookup, with a client and a table in place of `params`.

    `ids` are integers or strings, in a tensor or a ragged tensor.
    """
    if isinstance(ids, tf.RaggedTensor):
        rows = embedding_lookup(client, table, ids.flat_values, max_norm, name)
        return ids.with_flat_values(rows)
    if tf.executing_eagerly():
        return tf.convert_to_tensor(client.lookup(table, ids, max_norm=max_norm))

    def lookup(dtype: str, ids: Array) -> Array:
        return client.lookup(table, ids, max_norm=max_norm, dtype=dtype)

    if not tf.is_tensor(ids):
        ids = tf.constant(_arrays.to_ids(ids, "ids"))
    return _add_op(client, table, lookup, [ids], ids.shape, name or "embedding_lookup")


def embedding_lookup_sparse(
    client: Client,
    table: str,
    sp_ids: Any,
    sp_weights: Any = None,
    combiner: Combiner | None = None,
    max_norm: float | None = None,
    name: str | None = None,
) -> Any:
    """tf.nn.embedding_lookup_sparse, with a client and a table in place of `params`.

    `sp_ids` is a sparse tensor, or a ragged one of rank 2. The result has a row for each index of
    its first axis, even where TensorFlow would leave out empty ones at the end.
    """
    if isinstance(sp_ids, tf.RaggedTensor) and sp_ids.shape.rank == 2:
        bag_of, bags = sp_ids.value_rowids(), sp_ids.nrows()
    elif isinstance(sp_ids, tf.SparseTensor):
        bag_of, bags = sp_ids.indices[:, 0], sp_ids.dense_shape[0]
    else:
        raise TypeError("sp_ids must be a tf.SparseTensor, or a tf.RaggedTensor of rank 2")
    inputs = [bag_of, bags, sp_ids.values]
    if sp_weights is not None:
        if not isinstance(sp_weights, type(sp_ids)):
            raise InvalidArgumentError("sp_weights must be None, or laid out like sp_ids")
        inputs.append(sp_weights.values)

    def query(
        dtype: str | None, bag_of: Array, bags: Array, ids: Array, weights: Array | None = None
    ) -> Query:
        indices = np.stack([bag_of, np.arange(len(ids))], axis=1)
        return Query(
            table,
            Sparse(indices, ids, [int(bags), len(ids)]),
            combiner=combiner or "mean",
            weights=weights,
            max_norm=max_norm,
            dtype=dtype,
        )

    if tf.executing_eagerly():
        # TensorFlow's result has the table's type, which a query for no rows tells.
        pooled = query(None, *(tensor.numpy() for tensor in inputs))
        reply = client.lookup_many({"pooled": pooled, "no rows": Query(table, [])})
        return tf.convert_to_tensor(reply["pooled"].astype(reply["no rows"].dtype, copy=False))

    def lookup(dtype: str, *arrays: Array) -> Array:
        return client.lookup_many({0: query(dtype, *arrays)})[0]

    outer_shape = sp_ids.shape[:1]
    return _add_op(client, table, lookup, inputs, outer_shape, name or "embedding_lookup_sparse")


def _add_op(
    client: Client,
    table: str,
    lookup: Callable[..., Array],
    inputs: list[Any],
    outer_shape: Any,
    name: str,
) -> Any:
    """Runs lookup(the table's dtype, *inputs) whenever the graph being built runs."""
    info = client.describe().table(table, client.model)

    def run(number: Array, *arrays: Array) -> Array:
        snapshot = _snapshots.get(int(number))
        with _snapshot.use(client, snapshot) if snapshot else contextlib.nullcontext():
            return lookup(info.dtype, *arrays)

    rows = tf.numpy_function(
        run, [_snapshot_argument(client), *inputs], tf.as_dtype(info.dtype), name=name
    )
    rows.set_shape(outer_shape.concatenate(info.row_shape))
    return tf.stop_gradient(rows)


def _snapshot_argument(client: Client) -> Any:
    def number() -> Any:
        snapshot = _snapshot.current(client)
        if snapshot is None:
            return tf.constant(0, tf.int64)
        known = _numbers.setdefault(snapshot, next(_counter))
        _snapshots[known] = snapshot
        return tf.constant(known, tf.int64)

    if not tf.inside_function():  # A TensorFlow 1 graph has no calls to take it from.
        return tf.constant(0, tf.int64)
    graph = tf.compat.v1.get_default_graph()
    return graph.capture_call_time_value(number, tf.TensorSpec([], tf.int64), key=id(client))
