"""A lookup with the answer that a framework gave, and the files that hold such cases.

A file has one JSON object a line: each table, followed by the cases that read it.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

COMMITTED = Path(__file__).parent / "cases"

# Of the largest expected magnitude, or of 1 if that is more. Weights are float32 for every table.
TOLERANCE = {"float64": 1e-6, "float32": 1e-6, "float16": 2e-3, "bfloat16": 2e-2}


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    rows: np.ndarray  # The bytes of each row, if packed.
    packed: str | None = None  # "q8" or "q4".
    keys: list[int] | list[str] | None = None


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    call: str  # What gave the answer.
    table: Table
    query: dict[str, Any]  # Rowcall's query fields, with `ids` as nested lists.
    expect: np.ndarray | None = None
    exact: bool = False
    error: str | None = None  # Rowcall's status, where the framework raised.

    def check(self, got: np.ndarray) -> None:
        assert self.expect is not None, f"{self.name}: expected {self.error}"
        assert (got.dtype, got.shape) == (self.expect.dtype, self.expect.shape), self.name
        if self.exact:
            assert got.tobytes() == self.expect.tobytes(), (
                f"{self.name}: {got} is not {self.expect}"
            )
            return
        expect = self.expect.astype(np.float64)
        tolerance = TOLERANCE[got.dtype.name] * np.abs(expect).max(initial=1)
        np.testing.assert_allclose(
            got.astype(np.float64), expect, rtol=0, atol=tolerance, err_msg=self.name
        )


def to_array(tensor: dict[str, Any]) -> np.ndarray:
    """Reads `dtype`, `shape` and flat `values`, which is what `rowcall lookup --json` prints."""
    dtype = ml_dtypes.bfloat16 if tensor["dtype"] == "bfloat16" else tensor["dtype"]
    return np.array(tensor["values"], dtype).reshape(tensor["shape"])


def from_array(array: np.ndarray) -> dict[str, Any]:
    values = array.ravel().tolist()
    if array.dtype.name in TOLERANCE:
        values = [float(str(value)) for value in array.ravel()]  # The shortest that reads back.
    return {"dtype": array.dtype.name, "shape": list(array.shape), "values": values}


def read_cases(path: Path) -> list[Case]:
    cases = []
    for line in path.read_text().splitlines():
        entry = json.loads(line)
        if "rows" in entry:
            table = Table(**{**entry, "rows": to_array(entry["rows"])})
        else:
            expect = to_array(entry["expect"]) if "expect" in entry else None
            cases.append(Case(**{**entry, "table": table, "expect": expect}))
    return cases


def write_cases(path: Path, cases: Iterable[Case]) -> None:
    entries: list[Table | Case] = []
    table = None
    for case in cases:
        if case.table is not table:
            table = case.table
            entries.append(table)
        entries.append(case)
    with path.open("w") as file:
        for entry in entries:
            fields = {k: v for k, v in vars(entry).items() if v is not None and k != "table"}
            print(json.dumps(fields, default=from_array, separators=(",", ":")), file=file)
