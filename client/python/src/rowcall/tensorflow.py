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
from ._description import TableInfo, check_row_shape
from ._dtypes import Array
from ._errors import InvalidArgumentError, missing_extra
from ._query import Combiner, Id, OnMissing, Query, Sparse
from ._snapshot import Snapshot

try:
    import tensorflow as tf
except ModuleNotFoundError as error:
    raise missing_extra("tensorflow", "tensorflow", "rowcall.tensorflow") from error

from tensorflow.python.saved_model import save_context

__all__ = ["embedding_lookup", "embedding_lookup_sparse"]

# TensorFlow runs a graph on threads of its own, which cannot see the caller's snapshot. It gets
# there as a number, which is a hidden argument of every call of the function.
_snapshots: weakref.WeakValueDictionary[int, Snapshot] = weakref.WeakValueDictionary()
_numbers: weakref.WeakKeyDictionary[Snapshot, int] = weakref.WeakKeyDictionary()
_counter = itertools.count(1)


def embedding_lookup(
    client: Client,
    table: str,
    ids: Any,
    max_norm: float | None = None,
    name: str | None = None,
    *,
    on_missing: OnMissing | None = None,
    default_id: Id | None = None,
) -> Any:
    """tf.nn.embedding_lookup, with a client and a table in place of `params`.

    `ids` are integers or strings, in a tensor or a ragged tensor. `on_missing` and `default_id`
    say what an id that the table lacks reads as.
    """
    if on_missing == "skip":
        raise InvalidArgumentError(
            f'table "{table}": embedding_lookup returns a row for each id, so it cannot skip one; '
            'set on_missing to "zeros" or "default"'
        )
    if isinstance(ids, tf.RaggedTensor):
        flat = ids.flat_values
        rows = embedding_lookup(
            client, table, flat, max_norm, name, on_missing=on_missing, default_id=default_id
        )
        return ids.with_flat_values(rows)

    def lookup(dtype: str | None, ids: Array) -> Array:
        return client.lookup(
            table, ids, max_norm=max_norm, on_missing=on_missing, default_id=default_id, dtype=dtype
        )

    if tf.executing_eagerly():
        return tf.convert_to_tensor(lookup(None, ids))

    def checked(info: TableInfo, ids: Array) -> Array:
        rows = lookup(info.dtype, ids)
        check_row_shape(table, rows.shape[np.ndim(ids) :], info.row_shape)
        return rows

    if not tf.is_tensor(ids):
        ids = tf.constant(_arrays.to_ids(ids, "ids"))
    return _add_op(client, table, checked, [ids], ids.shape, name or "embedding_lookup")


def embedding_lookup_sparse(
    client: Client,
    table: str,
    sp_ids: Any,
    sp_weights: Any = None,
    combiner: Combiner | None = None,
    max_norm: float | None = None,
    name: str | None = None,
    *,
    on_missing: OnMissing | None = None,
    default_id: Id | None = None,
) -> Any:
    """tf.nn.embedding_lookup_sparse, with a client and a table in place of `params`.

    `sp_ids` is a sparse tensor, or a ragged one of rank 2. The result has a row for each index of
    its first axis, even where TensorFlow would leave out empty ones at the end. `on_missing` and
    `default_id` say what an id that the table lacks reads as.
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
            on_missing=on_missing,
            default_id=default_id,
            dtype=dtype,
        )

    if tf.executing_eagerly():
        # TensorFlow's result has the table's type, which a query for no rows tells.
        pooled = query(None, *(tensor.numpy() for tensor in inputs))
        reply = client.lookup_many({"pooled": pooled, "no rows": Query(table, [])})
        return tf.convert_to_tensor(reply["pooled"].astype(reply["no rows"].dtype, copy=False))

    def checked(info: TableInfo, *arrays: Array) -> Array:
        rows = client.lookup_many({0: query(info.dtype, *arrays)})[0]
        check_row_shape(table, rows.shape[1:], info.row_shape)
        return rows

    outer_shape = sp_ids.shape[:1]
    return _add_op(client, table, checked, inputs, outer_shape, name or "embedding_lookup_sparse")


def _add_op(
    client: Client,
    table: str,
    lookup: Callable[..., Array],
    inputs: list[Any],
    outer_shape: Any,
    name: str,
) -> Any:
    """Runs lookup(the table when it was traced, *inputs) whenever the graph being built runs."""
    info = client.describe().table(table, client.model)

    def run(number: Array, *arrays: Array) -> Array:
        snapshot = _snapshots.get(int(number))
        with _snapshot.use(client, snapshot) if snapshot else contextlib.nullcontext():
            return lookup(info, *arrays)

    rows = tf.numpy_function(
        run, [_snapshot_argument(client), *inputs], tf.as_dtype(info.dtype), name=name
    )
    rows.set_shape(outer_shape.concatenate(info.row_shape))
    return tf.stop_gradient(rows)


def _snapshot_argument(client: Client) -> Any:
    def number() -> Any:
        # TensorFlow also asks for it to save a function, however deep in that the lookup is.
        if save_context.in_save_context():
            raise RuntimeError(
                "a function that calls rowcall.tensorflow cannot be saved, because its rows are "
                "fetched by Python in this process; look them up outside the saved function and "
                "pass them in"
            )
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
