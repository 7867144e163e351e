"""Cases that TensorFlow answers. Each function below translates a query into one call."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from case import Case, Table
from draw import Draw, offsets_of, with_offsets

Query = dict[str, Any]


def bags_of(query: Query, field: str, dtype: Any) -> Any:
    """The query's ids or weights as a SparseTensor in row-major order, which TensorFlow needs."""
    if field not in query:
        return None
    values = tf.cast(np.array(query[field]), dtype)
    if "sparse" in query:
        return tf.sparse.reorder(tf.SparseTensor(values=values, **query["sparse"]))
    if "lengths" in query or "offsets" in query:
        return tf.RaggedTensor.from_row_splits(values, offsets_of(query)).to_sparse()
    return tf.RaggedTensor.from_tensor(values).to_sparse()


def lookup(table: Table, query: Query) -> Any:
    """tf.nn.embedding_lookup"""
    ids = tf.constant(query["ids"], tf.int64)
    return tf.nn.embedding_lookup(tf.constant(table.rows), ids, max_norm=query.get("max_norm"))


def bag_lookup(function: Any, table: Table, query: Query, **options: Any) -> Any:
    rows = tf.constant(table.rows)
    ids, weights = bags_of(query, "ids", tf.int64), bags_of(query, "weights", rows.dtype)
    return function(
        rows, ids, weights, combiner=query["combiner"], max_norm=query.get("max_norm"), **options
    )


def lookup_sparse(table: Table, query: Query) -> Any:
    """tf.nn.embedding_lookup_sparse"""
    return bag_lookup(tf.nn.embedding_lookup_sparse, table, query)


def safe_lookup_sparse(table: Table, query: Query) -> Any:
    """tf.nn.safe_embedding_lookup_sparse"""
    default_id = query.get("empty_bag_id")
    return bag_lookup(tf.nn.safe_embedding_lookup_sparse, table, query, default_id=default_id)


def hash_table(table: Table, query: Query) -> Any:
    """tf.lookup.experimental.MutableHashTable"""
    assert table.keys is not None
    keys = tf.constant(np.array(table.keys))
    default = np.zeros_like(table.rows[0])
    if "default_id" in query:
        default = table.rows[table.keys.index(query["default_id"])]
    rows = tf.lookup.experimental.MutableHashTable(keys.dtype, tf.float32, default)
    rows.insert(keys, table.rows)
    return rows.lookup(tf.constant(query["ids"], keys.dtype))


def hashed_bags(table: Table, query: Query) -> Any:
    """tf.lookup.StaticHashTable, then tf.nn.safe_embedding_lookup_sparse"""
    keys = tf.constant(np.array(table.keys))
    numbers = tf.lookup.KeyValueTensorInitializer(keys, np.arange(len(table.rows)))
    ids = tf.lookup.StaticHashTable(numbers, -1).lookup(tf.constant(query["ids"], keys.dtype))
    return safe_lookup_sparse(table, {**query, "ids": ids})


CALLS = [lookup, lookup_sparse, safe_lookup_sparse, hash_table, hashed_bags]


def ask(
    call: Callable[[Table, Query], Any],
    table: Table,
    name: str,
    error: str | None = None,
    **query: Any,
) -> Case:
    about = (f"{table.name}-{name}", f"{call.__doc__}, {tf.__version__}", table, query)
    try:
        expect = np.asarray(call(table, query))
    except tf.errors.InvalidArgumentError:
        if error is None:
            raise
        return Case(*about, error=error)
    assert error is None, f"TensorFlow accepts {about[0]}"
    return Case(*about, expect=expect, exact=not query.keys() & {"max_norm", "combiner"})


def bag_cases(draw: Draw, table: Table, combiner: str) -> Iterator[Case]:
    full = {"ids": draw.ids(table, 3, 4), "weights": draw.numbers(3, 4, low=0.1).tolist()}
    yield ask(lookup_sparse, table, f"{combiner}-last-axis", combiner=combiner, **full)
    cancelling = {"ids": draw.ids(table, 4), "lengths": [2, 2], "weights": [1.5, -1.5, 0.0, 0.0]}
    yield ask(lookup_sparse, table, f"{combiner}-zero-divisor", combiner=combiner, **cancelling)
    forms = {
        "lengths": draw.bags(table),
        "offsets": with_offsets(draw.bags(table, weighted=True)),
        "coo": draw.sparse_bags(table, 4, 3),
        "coo-rank-3": draw.sparse_bags(table, 2, 3, 2),
        "clipped": {**draw.bags(table, weighted=True), "max_norm": 1.5},
        "skip": {"ids": [-1, 4, -7, 9, -1], "lengths": [4, 1], "on_missing": "skip"},
        "empty-bag-id": {**draw.bags(table), "empty_bag_id": 6, "max_norm": 1.5},
    }
    for form, query in forms.items():
        yield ask(safe_lookup_sparse, table, f"{combiner}-{form}", combiner=combiner, **query)


def keyed_cases(draw: Draw, name: str, keys: Any, absent: Any) -> Iterator[Case]:
    table = draw.table(name, "float32", len(keys), 4, keys=keys)
    yield ask(hash_table, table, "rows", ids=keys[::-1])
    ids = [[absent, keys[0]], draw.ids(table, 2)]
    yield ask(hash_table, table, "zeros", ids=ids, on_missing="zeros")
    yield ask(hash_table, table, "default", ids=ids, on_missing="default", default_id=keys[2])
    for combiner in ["sum", "mean", "sqrtn"]:
        bags = draw.bags(table, weighted=True)
        bags["ids"][1] = absent
        yield ask(hashed_bags, table, combiner, combiner=combiner, on_missing="skip", **bags)


def cases(draw: Draw) -> Iterator[Case]:
    table = draw.table("tf-float32", "float32", 13, 4)
    yield ask(lookup, table, "every-row", ids=list(range(13)))
    yield ask(lookup, table, "no-ids", ids=[[], []])
    yield ask(lookup, table, "clipped", ids=draw.ids(table, 2, 3), max_norm=2.0)
    yield ask(lookup, table, "id-too-large", "OUT_OF_RANGE", ids=[1 << 32])
    bad_bag = {"ids": [0, -2], "lengths": [2], "combiner": "sum"}
    yield ask(lookup_sparse, table, "id-negative", "OUT_OF_RANGE", **bad_bag)
    for combiner in ["sum", "mean", "sqrtn"]:
        yield from bag_cases(draw, table, combiner)

    table = draw.table("tf-rank-1", "float32", 9)
    yield ask(lookup, table, "scalar", ids=draw.ids(table))
    yield ask(lookup, table, "clipped", ids=draw.ids(table, 5), max_norm=1.0)

    table = draw.table("tf-rank-3", "float32", 2, 3, 2)
    yield ask(lookup, table, "clipped", ids=[1, 0], max_norm=1.0)
    bags = {"ids": draw.ids(table, 5), "lengths": [2, 0, 3]}
    yield ask(lookup_sparse, table, "mean", combiner="mean", **bags)

    for dtype in ["float16", "bfloat16", "float64"]:
        table = draw.table(f"tf-{dtype}", dtype, 6, 5)
        bags = draw.bags(table, weighted=True)
        yield ask(safe_lookup_sparse, table, "sqrtn", combiner="sqrtn", dtype=dtype, **bags)

    for dtype in ["int8", "uint8", "int16", "int32", "int64", "bool"]:
        table = draw.table(f"tf-{dtype}", dtype, 5, 2)
        yield ask(lookup, table, "rows", ids=draw.ids(table, 2, 2))

    yield from keyed_cases(draw, "tf-integer-keys", [-1, 0, 2**63 - 1, -(2**63), 2**53 + 1], 2**53)
    yield from keyed_cases(draw, "tf-string-keys", ["cat", "Cat", "a b", "007", "7", "naïve"], "ca")
