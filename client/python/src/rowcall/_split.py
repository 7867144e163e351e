"""Cuts a lookup that is beyond a server's limits into requests, and joins their results."""

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from . import _dtypes
from ._description import Description, TableInfo
from ._dtypes import Array
from ._errors import InvalidArgumentError
from ._messages import Result
from ._query import Prepared

MAX_QUERIES = 4096

# Describe gives no limit on a request's bytes. This is what any gRPC server or proxy takes.
REQUEST_BYTES = 4 * 2**20 - 2**16


class Cost(NamedTuple):
    ids: int
    bags: int
    reply_bytes: int
    request_bytes: int

    def plus(self, other: "Cost") -> "Cost":
        return Cost(*map(operator.add, self, other))

    def within(self, limit: "Cost") -> bool:
        return all(map(operator.le, self, limit))


class Piece(NamedTuple):
    """A query, or a run of its rows, bags or scores."""

    number: int  # Of the query in its lookup.
    query: Prepared
    # For a run: where each of its ids is in the whole query, and the leading axes of the whole
    # query's result.
    positions: Array | None = None
    outer_shape: tuple[int, ...] = ()
    out: Array | None = None  # For the whole query's result.


def is_small(queries: Sequence[Prepared]) -> bool:
    """Whether the lookup is worth sending without knowing the server's limits."""
    return len(queries) <= MAX_QUERIES and sum(map(_request_bytes, queries)) <= REQUEST_BYTES


def fits(queries: Sequence[Prepared], cluster: Description, model: str) -> bool:
    """Whether a small lookup is within the server's limits."""
    costs = (_cost(query, cluster.table(query.table, model)) for query in queries)
    return functools.reduce(Cost.plus, costs).within(_limit(cluster))


def plan(queries: Sequence[Prepared], cluster: Description, model: str) -> list[list[Piece]]:
    """The pieces of each request, in order. A run has a request to itself."""
    limit = _limit(cluster)
    requests: list[list[Piece]] = []
    used: Cost | None = None  # By the last request, if that can take more.
    for number, query in enumerate(queries):
        table = cluster.table(query.table, model)
        cost = _cost(query, table)
        if not cost.within(limit) and not query.ranking and _can_cut(query):
            requests += ([run] for run in _cut(number, query, table, limit))
            used = None
        elif used and used.plus(cost).within(limit) and len(requests[-1]) < MAX_QUERIES:
            requests[-1].append(Piece(number, query))
            used = used.plus(cost)
        else:
            requests.append([Piece(number, query)])
            used = cost
    return requests


class Joiner:
    """Builds one query's result from those of its runs, which come in order."""

    def __init__(self) -> None:
        self._values: Array | None = None
        self._filled = 0
        self._missing: list[Array] = []
        self._unavailable: list[Array] = []

    def add(self, run: Piece, positions: Array, result: Result) -> None:
        values, out = result.values, run.out
        if self._values is None:
            row_shape = values.shape[1:] if run.query.score_against is None else ()
            shape = run.outer_shape + row_shape
            fits = out is not None and out.shape == shape and out.flags.c_contiguous
            self._values = out if out is not None and fits else np.empty(shape, values.dtype)
        self._values.reshape(-1)[self._filled : self._filled + values.size] = values.reshape(-1)
        self._filled += values.size
        self._missing.append(positions[result.missing])
        self._unavailable.append(positions[result.unavailable])

    def finish(self) -> Result:
        assert self._values is not None
        missing, unavailable = map(np.concatenate, (self._missing, self._unavailable))
        return Result(self._values, np.sort(missing), np.sort(unavailable))


def _limit(cluster: Description) -> Cost:
    return Cost(cluster.max_ids, cluster.max_ids, cluster.max_reply_bytes, REQUEST_BYTES)


def _cost(query: Prepared, table: TableInfo) -> Cost:
    if ranking := query.ranking:
        reply_bytes = ranking.vectors * (8 + 16 * min(ranking.k, table.rows))
        ids = query.ids.size + ranking.excluded.size
        return Cost(ids, ranking.vectors, reply_bytes, _request_bytes(query))
    items = math.prod(_outer_shape(query))
    bags = items if query.combiner else 0
    return Cost(query.ids.size, bags, items * _item_bytes(query, table), _request_bytes(query))


def _request_bytes(query: Prepared) -> int:
    lists = [query.ids, *([query.ranking.excluded] if query.ranking else [])]
    arrays = *lists, query.lengths, query.offsets, query.indices, query.weights, query.score_against
    size = 256 + sum(array.nbytes for array in arrays if array is not None)
    return size + sum(sum(map(len, ids.flat)) for ids in lists if ids.dtype.kind == "O")


def _item_bytes(query: Prepared, table: TableInfo) -> int:
    """What one row or score counts for: its size as computed or as returned, if that is more."""
    scored = query.score_against is not None
    size = max(
        _dtypes.parse(table.dtype).numpy.itemsize,
        query.dtype.numpy.itemsize if query.dtype else 0,
        4 if query.combiner or scored else 0,
    )
    if scored:
        return size
    if query.columns is None or table.quantization:
        # Packed rows travel whole, with up to 8 bytes of scale and bias.
        return (8 if table.quantization else 0) + size * math.prod(table.row_shape)
    return size * math.prod(table.row_shape[:-1]) * max(1, query.columns[1] - query.columns[0])


def _outer_shape(query: Prepared) -> tuple[int, ...]:
    if query.lengths is not None:
        return query.lengths.shape
    if query.offsets is not None:
        return (query.offsets.size - 1,)
    if query.indices is not None:
        return query.dense_shape[:-1]
    return query.ids.shape[:-1] if query.combiner else query.ids.shape


def _can_cut(query: Prepared) -> bool:
    """A query whose fields contradict each other goes whole, for the server to explain."""
    items = math.prod(_outer_shape(query))
    if query.combiner:
        return items > 1 and query.score_against is None
    of_bags = query.lengths, query.offsets, query.indices, query.weights
    return items > 1 and all(field is None for field in of_bags)


def _cut(number: int, query: Prepared, table: TableInfo, limit: Cost) -> Iterator[Piece]:
    runs = _bag_runs if query.combiner else _row_runs
    most_items = max(1, min(limit.bags, limit.reply_bytes // _item_bytes(query, table)))
    for run, positions in runs(query, query.ids.ravel(), most_items, limit):
        yield Piece(number, replace(run, out=None), positions, _outer_shape(query), query.out)


def _spans(ends: Array, most: int, most_items: int) -> Iterator[tuple[int, int]]:
    """Ranges of one item or more, over which the running total `ends` rises by at most `most`."""
    begin = 0
    while begin < len(ends) - 1:
        end = int(np.searchsorted(ends, ends[begin] + most, side="right")) - 1
        end = max(begin + 1, min(end, begin + most_items))
        yield begin, end
        begin = end


def _running_total(sizes: Array) -> Array:
    return np.concatenate(([0], np.cumsum(sizes)))


def _id_bytes(ids: Array) -> Array:
    if ids.dtype.kind == "O":
        return np.fromiter(map(len, ids), np.int64, ids.size) + 4
    return np.broadcast_to(8, ids.shape)


def _row_runs(
    query: Prepared, ids: Array, most_ids: int, limit: Cost
) -> Iterator[tuple[Prepared, Array]]:
    sent = _running_total(_id_bytes(ids))
    if query.score_against is None:
        for begin, end in _spans(sent, limit.request_bytes, most_ids):
            yield replace(query, ids=ids[begin:end]), np.arange(begin, end)
        return

    each = query.ids.shape[-1]
    vectors = query.score_against.reshape(-1, query.score_against.shape[-1])
    sent_with_vectors = sent[::each] + np.arange(len(vectors) + 1) * vectors[0].nbytes
    for first, last in _spans(sent_with_vectors, limit.request_bytes, most_ids // each):
        # Several vectors with all their ids, or one whose ids may take several runs.
        start = first * each
        for begin, end in _spans(sent[start : last * each + 1], limit.request_bytes, most_ids):
            run = ids[start + begin : start + end].reshape(last - first, -1)
            yield (
                replace(query, ids=run, score_against=vectors[first:last]),
                np.arange(start + begin, start + end),
            )


def _bag_runs(
    query: Prepared, ids: Array, most_bags: int, limit: Cost
) -> Iterator[tuple[Prepared, Array]]:
    offsets, order = _bags(query)
    # Each id may come with a weight, and each bag comes with an offset.
    sent = _running_total(_id_bytes(ids[order]) + 4)[offsets] + 8 * np.arange(len(offsets))
    for first, last in _spans(sent, limit.request_bytes, most_bags):
        window = offsets[first : last + 1]
        for begin, end in _spans(window, limit.ids, most_bags):
            positions = order[window[begin] : window[end]]
            run = replace(
                query,
                ids=ids[positions],
                lengths=None,
                indices=None,
                offsets=window[begin : end + 1] - window[begin],
                weights=None if query.weights is None else query.weights[positions],
            )
            yield run, positions


def _bags(query: Prepared) -> tuple[Array, Array]:
    """Offsets, and the order of the ids that they apply to."""
    count, order = query.ids.size, np.arange(query.ids.size)
    bags = math.prod(_outer_shape(query))
    if query.indices is not None:
        indices = query.indices.reshape(count, len(query.dense_shape))
        if ((indices < 0) | (indices >= query.dense_shape)).any():
            raise InvalidArgumentError(
                f'table "{query.table}": indices lie outside dense_shape {query.dense_shape}'
            )
        bag_of = np.ravel_multi_index(tuple(indices.T[:-1]), query.dense_shape[:-1])
        order = np.argsort(bag_of, kind="stable")
        offsets = _running_total(np.bincount(bag_of, minlength=bags))
    elif query.lengths is not None:
        offsets = _running_total(query.lengths)
    elif query.offsets is not None:
        offsets = query.offsets
    else:
        offsets = np.arange(bags + 1) * query.ids.shape[-1]
    if offsets[0] != 0 or offsets[-1] != count or (offsets[1:] < offsets[:-1]).any():
        raise InvalidArgumentError(
            f'table "{query.table}": the bags must cover the {count} ids exactly, with no '
            "negative length and no falling offset"
        )
    return offsets, order
