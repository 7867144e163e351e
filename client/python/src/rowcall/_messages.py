"""Lookup requests and replies, with the field numbers of proto/rowcall/v1/embedding.proto."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from . import _dtypes
from ._dtypes import Array
from ._errors import Error
from ._protobuf import Reader, Writer
from ._query import Prepared, Ranking


class Header(NamedTuple):
    """The fields of a request besides its queries."""

    model: str = ""
    version: int = 0
    min_version: int = 0
    allow_partial: bool = False


class Result(NamedTuple):
    values: Array  # May be a read-only, unaligned view of the message.
    missing: Array
    unavailable: Array
    found: tuple[Array, Array | list[bytes]] | None = None  # For top-k: the lengths and the ids.


class Answer(NamedTuple):
    version: int
    results: list[Result]
    failed_shards: tuple[int, ...]


def encode_request(header: Header, queries: Iterable[Prepared]) -> bytes:
    request = Writer()
    if header.model:
        request.blob(1, header.model.encode())
    request.integer(2, header.version)
    request.integer(3, header.min_version)
    for query in queries:
        request.message(4, _query(query))
    request.integer(5, header.allow_partial)
    return request.finish()


def decode_reply(message: bytes, queries: Iterable[Prepared]) -> Answer:
    reply = Reader(message)
    results = [_result(*pair) for pair in zip(reply.messages(2), queries, strict=True)]
    return Answer(reply.integer(1), results, reply.integers(3))


def _scores_nothing(query: Prepared) -> bool:
    return query.score_against is not None and not query.score_against.size and not query.ranking


def _query(query: Prepared) -> Writer:
    ids, vectors = query.ids, query.score_against
    if vectors is not None and _scores_nothing(query):
        # On the wire no vectors means no scoring, so ask for one vector's scores of no ids.
        ids, vectors = ids.ravel(), np.zeros(vectors.shape[-1], vectors.dtype)

    message = Writer()
    message.blob(1, query.table.encode())
    _put_ids(message, ids, 2, 4)
    if ids.ndim != 1:
        shape = Writer()
        shape.integers(1, ids.shape)
        message.message(5, shape)
    message.integer(6, query.combiner)
    message.array(7, query.lengths)
    message.array(8, query.offsets)
    if query.indices is not None:
        sparse = Writer()
        sparse.array(1, query.indices)
        sparse.integers(2, query.dense_shape)
        message.message(9, sparse)
    message.array(10, query.weights)
    if query.columns is not None:
        columns = Writer()
        columns.integer(1, query.columns[0])
        columns.integer(2, query.columns[1])
        message.message(11, columns)
    for field, number in (12, query.max_norm), (13, query.norm_type):
        if number is not None:
            message.double(field, number)
    message.integer(14, query.on_missing)
    for field, one in (15, query.default_id), (16, query.padding_id), (17, query.empty_bag_id):
        if one is not None:
            message.message(field, _id(one))
    message.array(18, vectors)
    # A server that predates top-k refuses its metrics, where it would skip its field.
    message.integer(19, max(query.metric, 1) + 2 if query.ranking else query.metric)
    message.integer(20, query.dtype.number if query.dtype else 0)
    if query.ranking:
        message.message(21, _top_k(query.ranking))
    return message


def _put_ids(message: Writer, ids: Array, integers: int, byte_keys: int) -> None:
    if ids.dtype.kind == "O":
        message.blobs(byte_keys, ids.ravel().tolist())
    else:
        message.array(integers, ids)


def _top_k(ranking: Ranking) -> Writer:
    message = Writer()
    message.integer(1, ranking.k)
    message.integer(2, ranking.vectors, even_zero=True)
    message.integer(3, ranking.among)
    _put_ids(message, ranking.excluded, 4, 6)
    message.array(7, ranking.excluded_lengths)
    return message


def _id(value: int | bytes) -> Writer:
    message = Writer()
    if isinstance(value, int):
        message.sfixed64(1, value)
    else:
        message.blob(3, value)
    return message


def _result(result: Reader, query: Prepared) -> Result:
    dtype = _dtypes.BY_NUMBER.get(result.integer(1))
    if dtype is None:
        raise Error(f'table "{query.table}" has a dtype that is new; upgrade the rowcall package')
    shape = query.ids.shape if _scores_nothing(query) else result.integers(2)
    values = np.frombuffer(result.blob(3), dtype.numpy).reshape(shape)
    found = None
    if query.ranking:
        keys = [bytes(key) for key in result.blobs(10) + result.blobs(11)]
        found = result.sfixed64s(8), keys or result.sfixed64s(9)
    return Result(values, result.sfixed64s(6), result.sfixed64s(7), found)
