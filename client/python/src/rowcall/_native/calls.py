"""One call of the C API, from prepared queries to arrays."""

import ctypes
import itertools
import weakref
from collections.abc import Mapping, Sequence
from ctypes import addressof, byref, c_char_p, c_void_p
from typing import Any

import numpy as np

from .. import _dtypes
from .._arrays import INT64
from .._dtypes import Array
from .._errors import InvalidArgumentError
from .._messages import Answer, Header, Result
from .._query import Prepared
from .library import CQuery, CReply, CRequest, CResult, Library, load

_REQUEST_SIZE, _QUERY_SIZE = ctypes.sizeof(CRequest), ctypes.sizeof(CQuery)
_NO_POSITIONS = np.empty(0, INT64)
_NO_POSITIONS.flags.writeable = False


class _OwnedReply(c_void_p):
    """Releases a reply once no array views it."""

    library: Library

    def __del__(self) -> None:
        if self:
            self.library.release(self)


class _Memory(ctypes.c_char * 2**62):  # type: ignore[misc]
    """Shows numpy a result where it lies, and keeps its reply. One size saves making types."""

    __slots__ = ("reply",)


class Handle:
    """An open client of the library. It is closed when it is dropped."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        self._library = _OwnedReply.library = load()
        texts = [_text(text, name) for name, value in settings.items() for text in (name, value)]
        self._client = c_void_p()
        if code := self._library.open((c_char_p * (len(texts) + 1))(*texts), byref(self._client)):
            raise self._library.error(code)
        self.close = weakref.finalize(self, self._library.close, self._client)

    def describe(self) -> bytes:
        owned = _OwnedReply()
        if code := self._library.describe(self._client, byref(owned)):
            raise self._library.error(code)
        reply = CReply.from_address(owned.value or 0)
        return ctypes.string_at(reply.description, reply.description_count)

    def lookup(self, header: Header, queries: Sequence[Prepared], timeout: float) -> Answer:
        borrowed: list[Any] = []  # Must outlive the call.
        listed = (CQuery * len(queries))()
        for number, query in enumerate(queries):
            _fill(listed[number], query, borrowed)
        owned, reply = self._call(header, listed, len(queries), timeout)
        addresses = reply.results
        results = [_result(owned, addresses[n], query) for n, query in enumerate(queries)]
        failed = reply.failed_shards_count
        return Answer(reply.version, results, tuple(reply.failed_shards[:failed]) if failed else ())

    def gather(self, header: Header, table: str, ids: Array, timeout: float) -> Array:
        """A shortcut to the rows of a flat array of int64."""
        query = CQuery(_text(table, "a table's name"), ids.tobytes(), len(ids))
        owned, reply = self._call(header, query, 1, timeout)
        return _values(owned, CResult.from_address(reply.results[0]))

    def _call(
        self, header: Header, queries: Any, count: int, timeout: float
    ) -> tuple[_OwnedReply, CReply]:
        model, version, min_version, allow_partial = header
        request = CRequest(
            _REQUEST_SIZE,
            _QUERY_SIZE,
            addressof(queries),
            count,
            _text(model, "model") if model else None,
            version,
            min_version,
            timeout,
            allow_partial,
        )
        owned = _OwnedReply()
        if code := self._library.lookup(self._client, addressof(request), addressof(owned)):
            raise self._library.error(code)
        return owned, CReply.from_address(owned.value or 0)


def _text(value: str, what: str) -> bytes:
    if "\0" in value:
        raise InvalidArgumentError(f"{what} has a NUL character in it")
    return value.encode("utf-8", "surrogateescape")


def _address(array: Array) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


def _fill(target: CQuery, query: Prepared, borrowed: list[Any]) -> None:
    def put(field: str, values: Any, dtype: Any = INT64) -> None:
        array = np.asarray(values, dtype, order="C")
        if not array.flags.aligned:
            array = array.copy()
        borrowed.append(array)
        setattr(target, field, _address(array))
        setattr(target, f"{field}_count", array.size)

    def put_text(field: str, text: bytes) -> None:
        put(field, np.frombuffer(text, np.uint8), np.uint8)

    def put_ids(ids: Array, prefix: str = "") -> None:
        if ids.dtype.kind == "O":
            keys = ids.ravel().tolist()
            put_text(f"{prefix}key_text", b"".join(keys))
            ids = np.fromiter(map(len, keys), INT64, len(keys)).cumsum()
        put(f"{prefix}ids", ids)

    target.table = _text(query.table, "a table's name")
    ids, ranking = query.ids, query.ranking
    if ranking is None or ranking.among:
        put_ids(ids)
    if ids.ndim != 1:
        put("shape", ids.shape)
    if query.plain:
        return

    target.combiner, target.on_missing = query.combiner, query.on_missing
    target.metric, target.dtype = query.metric, query.dtype.number if query.dtype else 0
    for field, dtype in _LISTS:
        if (values := getattr(query, field)) is not None:
            put(field, values, dtype)
    if query.indices is not None:
        put("dense_shape", query.dense_shape)
    for field in "default_id", "padding_id", "empty_bag_id":
        if isinstance(one := getattr(query, field), bytes):
            put_text(f"{field}_key", one)
        elif one is not None:
            put(field, one)
    if ranking:
        put("top_k", ranking.k)
        put("vectors", ranking.vectors)
        put_ids(ranking.excluded, "excluded_")
        if ranking.excluded_lengths is not None:
            put("excluded_lengths", ranking.excluded_lengths)
    if (out := query.out) is not None and _takes_result(out):
        target.out, target.out_count = _address(out), out.nbytes


_LISTS = (
    *((field, INT64) for field in ("lengths", "offsets", "indices", "columns")),
    *((field, np.dtype("<f4")) for field in ("weights", "score_against")),
    *((field, np.dtype("<f8")) for field in ("max_norm", "norm_type")),
)


def _takes_result(out: Array) -> bool:
    return out.flags.c_contiguous and out.flags.aligned and out.dtype.isnative


def _values(owned: _OwnedReply, result: CResult) -> Array:
    shape, dtype = result.shape[: result.shape_count], _dtypes.BY_NUMBER[result.dtype].numpy
    if not result.values_count:
        return np.empty(shape, dtype)
    memory = _Memory.from_address(result.values)
    memory.reply = owned
    return np.ndarray(shape, dtype, memory)


def _result(owned: _OwnedReply, address: int, query: Prepared) -> Result:
    result = CResult.from_address(address)
    values, out = _values(owned, result), query.out
    if out is not None and out.shape == values.shape and _takes_result(out):
        values = out
    missing = unavailable = _NO_POSITIONS
    if count := result.missing_count:
        missing = _integers(result.missing, count)
    if count := result.unavailable_count:
        unavailable = _integers(result.unavailable, count)
    return Result(values, missing, unavailable, _found(result) if query.ranking else None)


def _integers(pointer: Any, count: int) -> Array:
    return np.ctypeslib.as_array(pointer, (count,)).copy() if count else np.empty(0, INT64)


def _found(result: CResult) -> tuple[Array, Array | list[bytes]]:
    lengths = _integers(result.lengths, result.lengths_count)
    ids = _integers(result.ids, result.ids_count)
    if not result.key_text:
        return lengths, ids
    text = ctypes.string_at(result.key_text, result.key_text_count)
    return lengths, [text[begin:end] for begin, end in itertools.pairwise([0, *ids.tolist()])]
