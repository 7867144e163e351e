"""The tables that the benchmark serves and the requests that it sends them."""

import contextlib
import json
import random
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .processes import BIN, ROOT, run

ITEM_SIZE = {"float16": 2, "float32": 4}


@dataclass(frozen=True)
class Dataset:
    """Generated tables, as queries of a workload file. Table i has the seed i."""

    folder: Path
    queries: list[dict[str, Any]]
    table_flags: list[str]

    @property
    def rows(self) -> int:
        return sum(query["rows"] for query in self.queries)

    @property
    def row_bytes(self) -> int:
        first = self.queries[0]
        return int(first["dim"]) * ITEM_SIZE[first.get("storage", "float32")]

    @property
    def bytes(self) -> int:
        return self.rows * self.row_bytes

    def workload(self, **settings: float) -> Path:
        """A workload file with those settings in each query."""
        path = self.folder / "".join(["workload", *(f"-{k}-{v}" for k, v in settings.items())])
        path.write_text(json.dumps({"queries": [query | settings for query in self.queries]}))
        return path

    def write_keys(self) -> Path:
        """A .npy file with a random 64-bit key for each row."""
        header = str({"descr": "<i8", "fortran_order": False, "shape": (self.rows,)})
        path = self.folder / "keys.npy"
        with path.open("wb") as file:
            file.write(b"\x93NUMPY\x01\x00\x76\x00" + header.ljust(117).encode() + b"\n")
            file.write(random.Random(0).randbytes(8 * self.rows))
        return path


def one_table(rows: int, storage: str = "float32") -> list[dict[str, Any]]:
    return [{"table": "items", "rows": rows, "dim": 64, "storage": storage}]


def shipped_workload(name: str, max_rows: int) -> list[dict[str, Any]]:
    workload = json.loads((ROOT / "client" / "loadtest" / "workloads" / f"{name}.json").read_text())
    shared = {key: workload[key] for key in workload.keys() - {"name", "description", "queries"}}
    queries = [shared | query for query in workload["queries"]]
    return [query | {"rows": min(query["rows"], max_rows)} for query in queries]


@contextlib.contextmanager
def create(queries: list[dict[str, Any]]) -> Iterator[Dataset]:
    with tempfile.TemporaryDirectory(prefix="rowcall-bench-") as name:
        data = Dataset(Path(name), queries, [])
        printed = run([BIN / "rowcall-loadtest", "--workload", data.workload(), "--create", name])
        data.table_flags.extend(printed.splitlines())
        yield data
