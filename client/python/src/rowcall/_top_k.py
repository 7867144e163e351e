"""The query for a table's best rows, and its result."""

import itertools
import numbers
from collections.abc import Collection, Set
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeAlias, TypedDict

import numpy as np

from . import _arrays
from ._dtypes import Array
from ._errors import InvalidArgumentError
from ._messages import Answer, Result
from ._query import METRICS, ON_MISSING, Id, Metric, Prepared, Ranking, Values, choice

IdSet: TypeAlias = Values | Set[Id]


@dataclass(frozen=True, eq=False)
class TopK:
    """The `k` best rows of a table for each vector. docs/reference/top-k.md has the details.

    `vectors` is one vector [D] or a batch [B, D]. `among` has the only ids to rank. `exclude` is
    one list of ids for all vectors, or a list of such lists with one for each vector.
    """

    table: str
    vectors: Values
    k: int = 10
    _: KW_ONLY
    metric: Metric | None = None
    among: IdSet | None = None
    exclude: IdSet | None = None
    on_missing: Literal["error", "skip"] | None = None


class TopKFields(TypedDict, total=False):
    """TopK's keywords, for the calls that pass them on."""

    metric: Metric | None
    among: IdSet | None
    exclude: IdSet | None
    on_missing: Literal["error", "skip"] | None


@dataclass(frozen=True, eq=False)
class Best:
    """What a TopK found, best first.

    For one vector, `ids` and `scores` are flat arrays. For a batch, `ids[i]` and `scores[i]` are
    those of vector `i`. Nothing is padded: they are arrays [B, n] if every vector found as many
    rows, and otherwise object arrays of B flat ones. String keys are str.
    """

    ids: Array
    scores: Array
    version: int
    failed_shards: tuple[int, ...]  # Whose rows were not ranked. Only with allow_partial.


def prepare(query: TopK) -> Prepared:
    vectors = _arrays.to_floats(query.vectors, "vectors")
    if vectors.ndim not in (1, 2):
        raise InvalidArgumentError(f"vectors has shape {vectors.shape}; give [D] or [B, D]")
    if not isinstance(query.k, numbers.Integral) or isinstance(query.k, bool):
        raise TypeError(f"k must be an integer, not {query.k!r}")
    count = len(vectors) if vectors.ndim == 2 else 1
    excluded, lengths = _excluded(query.exclude, count)
    k = _arrays.to_integers(query.k, "k").item()
    return Prepared(
        query.table,
        _flat_ids(query.among, "among"),
        on_missing=choice(query.on_missing, "on_missing", ON_MISSING),
        score_against=vectors,
        metric=choice(query.metric, "metric", METRICS),
        ranking=Ranking(k, count, query.among is not None, excluded, lengths),
    )


def _flat_ids(value: Any, what: str) -> Array:
    if value is None or isinstance(value, Set):
        value = list(value or ())
    ids = _arrays.to_ids(value, what)
    if ids.ndim > 1:
        raise InvalidArgumentError(f"{what} must be a flat list of ids, not of shape {ids.shape}")
    return ids.ravel()


def _is_list(value: Any) -> bool:
    has_items = isinstance(value, Collection) and not isinstance(value, str | bytes)
    return bool(getattr(value, "ndim", has_items))


def _excluded(value: Any, vectors: int) -> tuple[Array, Array | None]:
    if not _is_list(value) or not _is_list(next(iter(value), None)):
        return _flat_ids(value, "exclude"), None
    if len(value) != vectors:
        raise InvalidArgumentError(f"exclude has {len(value)} lists for {vectors} vectors")
    lists = [_flat_ids(one, "exclude") for one in value]
    filled = [one for one in lists if one.size] or lists
    if len({one.dtype for one in filled}) > 1:
        raise TypeError("exclude must be all integers or all strings")
    return np.concatenate(filled), np.fromiter(map(len, lists), _arrays.INT64)


def best_of(query: Prepared, result: Result, answer: Answer) -> Best:
    assert result.found is not None
    assert query.score_against is not None
    lengths, ids = result.found
    if isinstance(ids, list):
        ids = np.array([key.decode(errors="surrogateescape") for key in ids], object)
    scores = result.values.copy()
    if query.score_against.ndim == 2:
        ids, scores = _by_vector(ids, lengths), _by_vector(scores, lengths)
    return Best(ids, scores, answer.version, answer.failed_shards)


def _by_vector(flat: Array, lengths: Array) -> Array:
    most = lengths.max(initial=0)
    if (lengths == most).all():
        return flat.reshape(len(lengths), most)
    runs = itertools.pairwise([0, *lengths.cumsum()])
    return np.fromiter((flat[begin:end] for begin, end in runs), object, len(lengths))
