"""Random tables, ids and bags for the generators."""

from typing import Any

import numpy as np
from case import Table, to_array


class Draw:
    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)

    def numbers(self, *shape: int, low: float = -2, high: float = 2) -> np.ndarray:
        return self.random.uniform(low, high, shape).round(2)

    def table(self, name: str, dtype: str, *shape: int, keys: Any = None) -> Table:
        if dtype == "bool":
            values = self.numbers(*shape) > 0
        elif "int" in dtype:
            values = self.random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape)
        else:
            values = self.numbers(*shape)
        return Table(name, to_array({"dtype": dtype, "shape": shape, "values": values}), keys=keys)

    def ids(self, table: Table, *shape: int) -> Any:
        """Row numbers, or keys if the table has them, as nested lists."""
        rows = np.asarray(self.random.integers(len(table.rows), size=shape))
        return (rows if table.keys is None else np.array(table.keys)[rows]).tolist()

    def lengths(self) -> list[int]:
        """Bag sizes in any order: an empty one, a single id and longer ones."""
        return self.random.permutation([0, 1, *self.random.integers(2, 7, size=2)]).tolist()

    def bags(self, table: Table, weighted: bool = False) -> dict[str, Any]:
        lengths = self.lengths()
        query = {"ids": self.ids(table, sum(lengths)), "lengths": lengths}
        if weighted:
            query["weights"] = self.numbers(sum(lengths), low=0.1).tolist()
        return query

    def sparse_bags(self, table: Table, *dense_shape: int) -> dict[str, Any]:
        """Weighted bags as a COO tensor that is half full, its entries shuffled."""
        cells = np.prod(dense_shape)
        chosen = self.random.permutation(cells)[: cells // 2]
        indices = np.transpose(np.unravel_index(chosen, dense_shape)).tolist()
        return {
            "ids": self.ids(table, len(chosen)),
            "weights": self.numbers(len(chosen), low=0.1).tolist(),
            "sparse": {"indices": indices, "dense_shape": list(dense_shape)},
        }


def offsets_of(query: dict[str, Any]) -> list[int]:
    return query.get("offsets") or [0, *np.cumsum(query["lengths"]).tolist()]


def with_offsets(query: dict[str, Any]) -> dict[str, Any]:
    """The same bags, given by offsets instead of lengths."""
    return {"offsets": offsets_of(query), **{k: v for k, v in query.items() if k != "lengths"}}
