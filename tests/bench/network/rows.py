"""The rows of the comparison, grouped by the data that they need."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace

from . import data, systems
from .data import Dataset
from .pairs import Side, Stopwatch, crowd_settings, peak_settings
from .processes import holding, log
from .systems import CORES, Setting, Store, System

ROWS = {
    "batch": "1,024 uniform ids",
    "tail": "1,024 ids, p99 at half the store's peak rate",
    "shards": "1,024 ids over 4 shards or instances",
    "public": "1,024 ids through the public API",
    "small": "16 ids, one caller, p50",
    "callers": "16 ids, 64 callers",
    "rm1": "RM1, 32 samples a request",
    "rm2": "RM2, 32 samples a request",
    "dlrm-v2": "DLRM-v2, 32 samples a request",
    "zipf": "8,192 Zipf 1.05 ids",
    "keyed": "1,024 64-bit keys",
    "scale": "1,024 ids of float16, ten times the rows",
    "memory": "resident memory",
}
# The most rows in a table. RM1 and RM2 are whole, and DLRM-v2 is cut from 104 GB to their size.
WORKLOAD_CAPS = {"rm1": 4_000_000, "rm2": 500_000, "dlrm-v2": 1_000_000}
PLAIN = "plain gRPC"
FLOOR = "bare TCP"
RATE = "rows_per_second"


@dataclass(frozen=True)
class Footprint:
    """What a system took to hold a dataset."""

    row: str
    name: str
    is_store: bool
    rows: int
    row_bytes: int
    memory: int
    load_seconds: float = 0


def peak(system: System, dataset: Dataset, **settings: float) -> Side:
    return Side(system, dataset.workload(**settings), peak_settings(system))


@dataclass
class Suite:
    rows: set[str]
    stores: Sequence[Store]
    others: Sequence[str]  # Of "tensorflow", "plain" and "tcp".
    table_rows: int
    max_rows: int | None  # Of a workload's tables, in place of its own cap.
    watch: Stopwatch
    footprints: list[Footprint] = field(default_factory=list)

    def run(self) -> None:
        workloads = [name for name in WORKLOAD_CAPS if name in self.rows]
        if self.rows - {*workloads, "scale"}:
            with data.create(data.one_table(self.table_rows)) as table:
                self._one_table(table)
        for name in workloads:
            queries = data.shipped_workload(name, self.max_rows or WORKLOAD_CAPS[name])
            with data.create(queries) as tables:
                self._workload(name, tables)
        if "scale" in self.rows:
            self._scale()

    def _newest_stores(self) -> list[Store]:
        ascending = sorted(self.stores, key=lambda store: store.version)
        return list({store.product: store for store in ascending}.values())

    def _compare(self, row: str, subject: Side, peer: Side) -> None:
        self.watch.check(subject)
        self.watch.check(peer)
        self.watch.compare(row, RATE, subject, peer)

    def _weigh(self, row: str, system: System, dataset: Dataset) -> None:
        if row not in self.rows:
            return
        # A store's peak includes the buffers that filled it, so it is judged on what it kept.
        memory = system.memory() if system.is_store else system.servers[0].peak_memory()
        self.footprints.append(
            Footprint(
                *(row, system.name, system.is_store, dataset.rows, dataset.row_bytes, memory),
                load_seconds=system.load_seconds if row == "scale" else 0,
            )
        )

    def _one_table(self, table: Dataset) -> None:
        with systems.rowcall(table) as rowcall:
            dense = peak(rowcall, table, batch=1024)
            self.watch.check(dense)
            self._weigh("memory", rowcall, table)
            if self.rows & {"batch", "tail", "small", "callers", "memory"}:
                for store in self.stores:
                    log(f"filling {store.name}")
                    with store.start(table) as peer:
                        self._weigh("memory", peer, table)
                        self._against_store(rowcall, peer, table)
            if "batch" in self.rows:
                for other in self.others:
                    with self._start_other(other, table) as peer:
                        self._compare("batch", dense, peak(peer, table, batch=1024))
            self._against_itself(dense, table)
            if "shards" in self.rows:
                self._shards(dense, table)

    @staticmethod
    def _start_other(other: str, table: Dataset) -> AbstractContextManager[System]:
        if other == "tensorflow":
            return systems.tensorflow(table)
        return systems.own_peer(PLAIN if other == "plain" else FLOOR, other, table)

    def _against_store(self, rowcall: System, store: System, table: Dataset) -> None:
        both = (rowcall, store)
        large = [peak(system, table, batch=1024) for system in both]
        crowd = [
            Side(system, table.workload(batch=16), crowd_settings(system, 64)) for system in both
        ]
        for side in (*large, *crowd):
            self.watch.check(side)
        if not self.rows & {"batch", "tail", "small", "callers"}:
            return
        compare = self.watch.compare_held
        with holding(self.watch.lock):
            if "batch" in self.rows:
                best = compare("batch", RATE, *large).peer
                if "tail" in self.rows:
                    rate = best.median("requests_per_second") / 2
                    paced = [Setting(2 * CORES, chunk=best.setting.chunk, rate=rate)]
                    compare("tail", "p99_us", *(replace(side, settings=paced) for side in large))
            if "small" in self.rows:
                compare("small", "p50_us", *(replace(side, settings=[Setting()]) for side in crowd))
            if "callers" in self.rows:
                compare("callers", "requests_per_second", *crowd)

    def _against_itself(self, dense: Side, table: Dataset) -> None:
        def renamed(name: str, client: str = "router") -> System:
            return replace(dense.system, name=name, client=client)

        if "public" in self.rows:
            public = peak(renamed("public API", "public"), table, batch=1024)
            self._compare("public", public, replace(dense, system=renamed("Router")))
        if "zipf" in self.rows:
            skewed = peak(renamed("Zipf ids"), table, batch=8192, zipf=1.05)
            self._compare("zipf", skewed, peak(renamed("uniform ids"), table, batch=8192))
        if self.rows & {"keyed", "memory"}:
            with systems.rowcall(table, keys=table.write_keys(), name="Rowcall, keyed") as keyed:
                side = peak(keyed, table, batch=1024)
                self.watch.check(side)
                self._weigh("memory", keyed, table)
                if "keyed" in self.rows:
                    peer = replace(dense, system=renamed("Rowcall, dense"))
                    self.watch.compare("keyed", RATE, side, peer)

    def _shards(self, dense: Side, table: Dataset) -> None:
        with systems.rowcall(table, shards=4) as sharded:
            side = peak(sharded, table, batch=1024)
            single = replace(dense, system=replace(dense.system, name="Rowcall, 1 shard"))
            self._compare("shards", side, single)
            for store in self._newest_stores():
                log(f"filling 4 x {store.name}")
                with store.start(table, instances=4) as peer:
                    self._compare("shards", side, peak(peer, table, batch=1024))

    def _workload(self, name: str, tables: Dataset) -> None:
        with systems.rowcall(tables) as rowcall:
            for store in self._newest_stores():
                log(f"filling {store.name} with the {tables.rows:,} rows of {name}")
                with store.start(tables) as peer:
                    self._compare(name, peak(rowcall, tables), peak(peer, tables))

    def _scale(self) -> None:
        few, many = self.table_rows, 10 * self.table_rows
        with (
            data.create(data.one_table(few, "float16")) as small,
            data.create(data.one_table(many, "float16")) as large,
            holding(self.watch.lock),  # Loading is timed too.
            systems.rowcall(small, name=f"{few:,} rows") as base,
            systems.rowcall(large, name=f"{many:,} rows") as grown,
        ):
            sides = (peak(grown, large, batch=1024), peak(base, small, batch=1024))
            for side, dataset in zip(sides, (large, small), strict=True):
                self.watch.check(side)
                self._weigh("scale", side.system, dataset)
            self.watch.compare_held("scale", RATE, *sides)
