"""The results of one lookup."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TypeVar, cast

import numpy as np

from . import _dtypes
from ._dtypes import Array
from ._errors import InvalidArgumentError
from ._messages import Answer
from ._query import Prepared, Query
from ._top_k import Best, TopK, best_of

Label = TypeVar("Label", bound=Hashable)


class Reply(Mapping[Label, Array]):
    """Each query's array, by label, all from one version.

    Attributes:
        version: The version that was read.
        best: By label, what each TopK found. The mapping itself has the other queries.
        missing: By label, the ascending flat positions of the ids that the table lacks.
        unavailable: The same for ids whose shard failed. Empty without allow_partial.
        failed_shards: Those shards.
    """

    def __init__(
        self, queries: Mapping[Label, Query | TopK], prepared: Sequence[Prepared], answer: Answer
    ) -> None:
        self.version = answer.version
        self.failed_shards = answer.failed_shards
        self.missing: dict[Label, Array] = {}
        self.unavailable: dict[Label, Array] = {}
        self.best: dict[Label, Best] = {}
        self._arrays: dict[Label, Array] = {}
        for (label, query), sent, result in zip(
            queries.items(), prepared, answer.results, strict=True
        ):
            if isinstance(query, TopK):
                self.best[label] = best_of(sent, result, answer)
            else:
                array = _deliver(result.values, sent)
                self._arrays[label] = array if query.out is None else cast(Array, query.out)
            self.missing[label] = result.missing
            self.unavailable[label] = result.unavailable

    def __getitem__(self, label: Label) -> Array:
        if label in self.best:
            raise KeyError(f"{label!r} is a TopK; its result is reply.best[{label!r}]")
        return _dtypes.for_caller(self._arrays[label])

    def __iter__(self) -> Iterator[Label]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __repr__(self) -> str:
        shapes = {label: tuple(array.shape) for label, array in self._arrays.items()}
        return f"<rowcall.Reply of version {self.version}: {shapes}>"


def _deliver(values: Array, query: Prepared) -> Array:
    if query.out is None:
        # A view of the message would be read-only and unaligned, which in-place arithmetic,
        # torch.from_numpy and BLAS all object to.
        return values if values.flags.writeable else values.copy()
    if query.out.shape != values.shape:
        raise InvalidArgumentError(
            f'table "{query.table}": out has shape {query.out.shape}, but the result has '
            f"{values.shape}"
        )
    if values is not query.out:
        np.copyto(query.out, values)
    return query.out
