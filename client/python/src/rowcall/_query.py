"""A query as callers write it, and as arrays that are ready to send."""

import numbers
import operator
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, TypedDict

import numpy as np

from . import _arrays, _dtypes
from ._dtypes import Array, DType
from ._errors import InvalidArgumentError


class _HasArray(Protocol):
    def __array__(self) -> Any: ...


Values: TypeAlias = _HasArray | Sequence[Any]
Id: TypeAlias = int | np.integer[Any] | str | bytes
Combiner: TypeAlias = Literal["sum", "mean", "sqrtn", "max"]
OnMissing: TypeAlias = Literal["error", "zeros", "default", "skip"]
Metric: TypeAlias = Literal["dot", "cosine"]


class Sparse(NamedTuple):
    """Bags as a COO tensor of ids, whose last axis is pooled. `indices` is [ids, rank]."""

    indices: Values
    values: Values
    dense_shape: Values


Ids: TypeAlias = Values | Id | Sparse


@dataclass(frozen=True, eq=False)
class Query:
    """One read of one table. docs/reference/lookups.md defines each field.

    `ids` is an integer, a string, a nested list, an array or a tensor. Bags may also be a Sparse,
    a sparse PyTorch tensor or a tf.SparseTensor. `out` is an array or CPU tensor of the result's
    shape, which is filled and returned; its type is the default for `dtype`.
    """

    table: str
    ids: Ids
    _: KW_ONLY
    combiner: Combiner | None = None
    lengths: Values | None = None
    offsets: Values | None = None
    weights: Values | None = None
    columns: tuple[int, int] | None = None
    max_norm: float | None = None
    norm_type: float | None = None
    padding_id: Id | None = None
    on_missing: OnMissing | None = None
    default_id: Id | None = None
    empty_bag_id: Id | None = None
    score_against: Values | None = None
    metric: Metric | None = None
    dtype: object = None
    out: _HasArray | None = None


class QueryFields(TypedDict, total=False):
    """Query's keywords, for the calls that pass them on."""

    combiner: Combiner | None
    lengths: Values | None
    offsets: Values | None
    weights: Values | None
    columns: tuple[int, int] | None
    max_norm: float | None
    norm_type: float | None
    padding_id: Id | None
    on_missing: OnMissing | None
    default_id: Id | None
    empty_bag_id: Id | None
    score_against: Values | None
    metric: Metric | None
    dtype: object
    out: _HasArray | None


class Ranking(NamedTuple):
    """What a prepared top-k query has beside its vectors and the ids to rank among."""

    k: int
    vectors: int
    among: bool
    excluded: Array
    excluded_lengths: Array | None


@dataclass(slots=True, eq=False)
class Prepared:
    """A query in the types of the wire. Enums are their numbers."""

    table: str
    ids: Array
    combiner: int = 0
    lengths: Array | None = None
    offsets: Array | None = None
    indices: Array | None = None
    dense_shape: tuple[int, ...] = ()
    weights: Array | None = None
    columns: tuple[int, int] | None = None
    max_norm: float | None = None
    norm_type: float | None = None
    padding_id: int | bytes | None = None
    on_missing: int = 0
    default_id: int | bytes | None = None
    empty_bag_id: int | bytes | None = None
    score_against: Array | None = None
    metric: int = 0
    dtype: DType | None = None
    out: Array | None = None
    ranking: Ranking | None = None
    plain: bool = False  # It has only a table and ids.


_options = operator.attrgetter(*QueryFields.__annotations__)
_NO_OPTIONS = (None,) * len(QueryFields.__annotations__)


# In the order of their numbers on the wire.
ON_MISSING = "error", "zeros", "default", "skip"
METRICS = "dot", "cosine"


def prepare(query: Query) -> Prepared:
    sparse = _as_sparse(query.ids)
    if sparse is None and all(map(operator.is_, _options(query), _NO_OPTIONS)):
        return Prepared(query.table, _arrays.to_ids(query.ids, "ids"), plain=True)
    prepared = Prepared(
        query.table,
        _arrays.to_ids(sparse.values if sparse else query.ids, "ids"),
        combiner=choice(query.combiner, "combiner", ("sum", "mean", "sqrtn", "max")),
        on_missing=choice(query.on_missing, "on_missing", ON_MISSING),
        metric=choice(query.metric, "metric", METRICS),
        columns=_columns(query.columns),
        max_norm=_number(query.max_norm, "max_norm"),
        norm_type=_number(query.norm_type, "norm_type"),
        padding_id=_one_id(query.padding_id, "padding_id"),
        default_id=_one_id(query.default_id, "default_id"),
        empty_bag_id=_one_id(query.empty_bag_id, "empty_bag_id"),
        dtype=None if query.dtype is None else _dtypes.parse(query.dtype),
    )
    _set_bags(prepared, query, sparse)
    if query.weights is not None:
        prepared.weights = _weights(query.weights, prepared)
    if query.score_against is not None:
        prepared.score_against = _vectors(query.score_against, prepared.ids.shape)
    if query.out is not None:
        _set_out(prepared, query.out)
    return prepared


def _as_sparse(value: Any) -> Sparse | None:
    if _arrays.is_torch_sparse(value):
        # Coalescing would add up ids that share an index.
        coo = value if value.is_sparse else value.to_sparse_coo()
        return Sparse(coo._indices().T, coo._values(), tuple(coo.shape))
    if hasattr(value, "dense_shape"):
        return Sparse(value.indices, value.values, value.dense_shape)
    return None


def choice(value: str | None, what: str, choices: tuple[str, ...]) -> int:
    if value is None:
        return 0
    if value not in choices:
        raise InvalidArgumentError(f"{what} {value!r} is not one of {', '.join(choices)}")
    return choices.index(value) + 1


def _number(value: object, what: str) -> float | None:
    if value is None:
        return None
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{what} must be a number, not {value!r}")
    return float(value)


def _columns(value: object) -> tuple[int, int] | None:
    match value:
        case None:
            return None
        case (int() | np.integer(), int() | np.integer()):
            begin, end = _arrays.to_integers(value, "columns").tolist()
            return begin, end
    raise TypeError(f"columns must be a pair of integers (begin, end), not {value!r}")


def _one_id(value: object, what: str) -> int | bytes | None:
    if value is None:
        return None
    ids = _arrays.to_ids(value, what)
    if ids.ndim:
        raise TypeError(f"{what} must be one integer or string, not a list of them")
    one: int | bytes = ids.item()
    return one


def _flat_integers(value: Values, what: str) -> Array:
    array = _arrays.to_integers(value, what)
    if array.ndim != 1:
        raise InvalidArgumentError(f"{what} must be a flat list, not of shape {array.shape}")
    return array


def _set_bags(prepared: Prepared, query: Query, sparse: Sparse | None) -> None:
    if (query.lengths is not None) + (query.offsets is not None) + (sparse is not None) > 1:
        raise InvalidArgumentError("give bags as only one of lengths, offsets and sparse ids")
    if query.lengths is not None:
        prepared.lengths = _flat_integers(query.lengths, "lengths")
        if not prepared.lengths.size:  # On the wire, an empty list is no list.
            prepared.lengths, prepared.offsets = None, np.zeros(1, _arrays.INT64)
    if query.offsets is not None:
        prepared.offsets = _flat_integers(query.offsets, "offsets")
        if not prepared.offsets.size:
            raise InvalidArgumentError("offsets is empty; B bags take B + 1 offsets, from 0")
    if sparse is not None:
        prepared.dense_shape = tuple(_flat_integers(sparse.dense_shape, "dense_shape").tolist())
        prepared.indices = _arrays.to_integers(sparse.indices, "indices")
        expected = (prepared.ids.size, len(prepared.dense_shape))
        if prepared.indices.shape != expected and (prepared.ids.size or prepared.indices.size):
            raise InvalidArgumentError(
                f"indices has shape {prepared.indices.shape}, not (ids, rank) = {expected}"
            )


def _weights(value: Any, prepared: Prepared) -> Array:
    if sparse := _as_sparse(value):
        indices = _arrays.to_integers(sparse.indices, "indices")
        if prepared.indices is None or not np.array_equal(indices, prepared.indices):
            raise InvalidArgumentError("sparse weights need sparse ids with the same indices")
        value = sparse.values
    weights = _arrays.to_floats(value, "weights")
    if weights.shape not in (prepared.ids.shape, (prepared.ids.size,)):
        raise InvalidArgumentError(
            f"weights has shape {weights.shape} and ids {prepared.ids.shape}; give one for each id"
        )
    return weights.ravel()


def _vectors(value: Values, ids_shape: tuple[int, ...]) -> Array:
    vectors = _arrays.to_floats(value, "score_against")
    if vectors.shape[:-1] != ids_shape[:-1] or vectors.shape[-1:] in ((), (0,)):
        raise InvalidArgumentError(
            f"score_against has shape {vectors.shape} and ids {ids_shape}; "
            "give vectors [..., D] for ids [..., K]"
        )
    return vectors


def _set_out(prepared: Prepared, out: Any) -> None:
    if not (isinstance(out, np.ndarray) or (_arrays.is_torch(out) and out.device.type == "cpu")):
        raise TypeError("out must be a numpy array or a PyTorch tensor on the CPU")
    prepared.out = _arrays.to_numpy(out)
    if not prepared.out.flags.writeable:
        raise InvalidArgumentError("out is read-only; pass a writable array")
    dtype = _dtypes.parse(prepared.out.dtype)
    if prepared.dtype not in (None, dtype):
        raise InvalidArgumentError(f"out is {dtype.name}, unlike dtype; leave dtype out")
    prepared.dtype = dtype
