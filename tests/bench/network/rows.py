"""The rows of the comparison, grouped by the data that they need."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path

from . import data, systems, wiring
from .data import Dataset
from .pairs import Side, Stopwatch, crowd_settings, peak_settings
from .processes import Process, holding, log
from .systems import CORES, Rowcall, Setting, Store, System

ROWS = {
    "batch": "1,024 uniform ids",
    "tail": "1,024 ids, p99 at half the store's peak rate",
    "shards": "1,024 ids over 4 shards or instances",
    "public": "1,024 ids through the public API",
    "small": "16 ids, one caller, p50",
    "busy": "16 ids, one caller, p50, with a busy process on every core",
    "callers": "16 ids, 64 callers",
    "veth": "1,024 ids between two network namespaces, with an MTU of 1,500",
    "defaults": "default flags, against the best tuning",
    "release": "gRPC's paths, against the build given with --release",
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
OVER_GRPC = "Rowcall over gRPC"
OVER_TLS = "Rowcall over TLS"
OTHER_TRANSPORT_ROWS = ("batch", "small", "callers")
# The rows that one filled store serves.
STORE_ROWS = {"batch", "tail", "small", "busy", "callers"}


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


def lone(system: System, dataset: Dataset) -> Side:
    return Side(system, dataset.workload(batch=16), [Setting()])


def crowd(system: System, dataset: Dataset) -> Side:
    return Side(system, dataset.workload(batch=16), crowd_settings(system, 64))


def large(system: System, dataset: Dataset) -> Side:
    return peak(system, dataset, batch=1024)


# What the three basic rows send, and what they measure.
BASIC = {
    "batch": (large, RATE),
    "small": (lone, "p50_us"),
    "callers": (crowd, "requests_per_second"),
}


@contextlib.contextmanager
def busy_cores() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for core in os.sched_getaffinity(0):
            stack.enter_context(Process(["taskset", "-c", core, "sh", "-c", "while :; do :; done"]))
        yield


@dataclass
class Suite:
    rows: set[str]
    stores: Sequence[Store]
    others: Sequence[str]  # Of "tensorflow", "plain" and "tcp".
    table_rows: int
    max_rows: int | None  # Of a workload's tables, in place of its own cap.
    watch: Stopwatch
    release: Path | None = None  # The programs of an earlier release.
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

    def _compare(self, row: str, subject: Side, peer: Side, metric: str = RATE) -> None:
        self.watch.check(subject)
        self.watch.check(peer)
        self.watch.compare(row, metric, subject, peer)

    def _weigh(self, row: str, system: System, dataset: Dataset) -> None:
        if row not in self.rows:
            return
        # A store's peak includes the buffers that filled it, so it is judged on what it kept.
        server = system.first.servers[0]
        memory = server.memory() if system.is_store else server.peak_memory()
        self.footprints.append(
            Footprint(
                *(row, system.name, system.is_store, dataset.rows, dataset.row_bytes, memory),
                load_seconds=system.first.load_seconds if row == "scale" else 0,
            )
        )

    def _one_table(self, table: Dataset) -> None:
        with Rowcall().start(table) as rowcall:
            dense = large(rowcall, table)
            self.watch.check(dense)
            self._weigh("memory", rowcall, table)
            if self.rows & {*STORE_ROWS, "memory"}:
                for store in self.stores:
                    log(f"filling {store.name}")
                    with store.start(table) as peer:
                        self._weigh("memory", peer, table)
                        self._against_store(rowcall, peer, table)
            if "batch" in self.rows:
                for other in self.others:
                    with self._start_other(other, table) as peer:
                        self._compare("batch", dense, large(peer, table))
            if self.rows & set(OTHER_TRANSPORT_ROWS):
                self._other_transports(rowcall, table)
            if "defaults" in self.rows:
                self._defaults(rowcall, table)
            if "release" in self.rows and self.release:
                self._against_release(rowcall, self.release, table)
            self._against_itself(dense, table)
            if "shards" in self.rows:
                self._shards(dense, table)
        if "veth" in self.rows:
            self._veth(table)

    @staticmethod
    def _start_other(other: str, table: Dataset) -> AbstractContextManager[System]:
        if other == "tensorflow":
            return systems.tensorflow(table)
        return systems.own_peer(PLAIN if other == "plain" else FLOOR, other, table)

    def _against_store(self, rowcall: System, store: System, table: Dataset) -> None:
        def both(side: Callable[[System, Dataset], Side]) -> tuple[Side, Side]:
            return side(rowcall, table), side(store, table)

        for side in (*both(large), *both(crowd)):
            self.watch.check(side)
        if not self.rows & STORE_ROWS:
            return
        compare = self.watch.compare_held
        with holding(self.watch.lock):
            for row, (make, metric) in BASIC.items():
                if row not in self.rows:
                    continue
                best = compare(row, metric, *both(make)).peer
                if row == "batch" and "tail" in self.rows:
                    rate = best.median("requests_per_second") / 2
                    paced = [
                        Setting(n, chunk=best.setting.chunk, rate=rate) for n in (CORES, 2 * CORES)
                    ]
                    compare("tail", "p99_us", *(replace(s, settings=paced) for s in both(large)))
            if "busy" in self.rows:
                with busy_cores():
                    compare("busy", "p50_us", *both(lone))

    def _other_transports(self, rowcall: System, table: Dataset) -> None:
        with Rowcall(OVER_TLS, tls=True).start(table) as tls:
            for other in (rowcall.through(OVER_GRPC, "--transport=grpc"), tls):
                for row in sorted(self.rows & set(OTHER_TRANSPORT_ROWS)):
                    make, metric = BASIC[row]
                    self._compare(row, make(rowcall, table), make(other, table), metric)

    def _defaults(self, rowcall: System, table: Dataset) -> None:
        """The application still chooses how many lookups it keeps in flight."""
        untuned = replace(rowcall, deployments={CORES: rowcall.deployments[CORES]})
        for row, load in (("batch", "1,024 ids"), ("callers", "64 callers")):
            make, metric = BASIC[row]
            side = make(untuned.through(f"default flags, {load}"), table)
            side = replace(side, settings=[one for one in side.settings if one.streams == 0])
            best = make(rowcall.through(f"best tuning, {load}"), table)
            self._compare("defaults", side, best, metric)

    def _against_release(self, rowcall: System, programs: Path, table: Dataset) -> None:
        with Rowcall(programs=programs).start(table) as released:
            for way, client in (("Router", "router"), ("public API", "public")):
                for row, load in (("batch", "1,024 ids"), ("small", "16 ids")):
                    make, metric = BASIC[row]
                    new = rowcall.through(f"{way}, {load}", "--transport=grpc", client=client)
                    old = released.through(f"released {way}, {load}", client=client)
                    self._compare("release", make(new, table), make(old, table), metric)

    def _veth(self, table: Dataset) -> None:
        if not wiring.can_make_networks():
            log("veth: this user cannot make network namespaces")
            return
        with wiring.veth() as cable, Rowcall().start(table, cable) as rowcall:
            for store in self._newest_stores():
                log(f"filling {store.name} across the cable")
                with store.start(table, cable) as peer:
                    self._compare("veth", large(rowcall, table), large(peer, table))

    def _against_itself(self, dense: Side, table: Dataset) -> None:
        renamed = dense.system.through
        if "public" in self.rows:
            public = large(renamed("public API", client="public"), table)
            router = renamed("Router over gRPC", "--transport=grpc")
            self._compare("public", public, replace(dense, system=router))
        if "zipf" in self.rows:
            skewed = peak(renamed("Zipf ids"), table, batch=8192, zipf=1.05)
            self._compare("zipf", skewed, peak(renamed("uniform ids"), table, batch=8192))
        if self.rows & {"keyed", "memory"}:
            with Rowcall("Rowcall, keyed", keys=table.write_keys()).start(table) as keyed:
                side = large(keyed, table)
                self.watch.check(side)
                self._weigh("memory", keyed, table)
                if "keyed" in self.rows:
                    peer = replace(dense, system=renamed("Rowcall, dense"))
                    self.watch.compare("keyed", RATE, side, peer)

    def _shards(self, dense: Side, table: Dataset) -> None:
        with Rowcall(shards=4).start(table) as sharded:
            side = large(sharded, table)
            single = replace(dense, system=replace(dense.system, name="Rowcall, 1 shard"))
            self._compare("shards", side, single)
            for store in self._newest_stores():
                log(f"filling 4 x {store.name}")
                with store.start(table, instances=4) as peer:
                    self._compare("shards", side, large(peer, table))

    def _workload(self, name: str, tables: Dataset) -> None:
        # Its default alone, so that memory holds a copy for each of a store's choices.
        with Rowcall(threads=[CORES]).start(tables) as rowcall:
            for store in self._newest_stores():
                log(f"filling {store.name} with the {tables.rows:,} rows of {name}")
                with store.start(tables) as peer:
                    self._compare(name, peak(rowcall, tables), peak(peer, tables))

    def _scale(self) -> None:
        few, many = self.table_rows, 10 * self.table_rows
        with (
            data.create(data.one_table(few, "float16")) as small,
            data.create(data.one_table(many, "float16")) as vast,
            holding(self.watch.lock),  # Loading is timed too.
            Rowcall(f"{few:,} rows", threads=[CORES]).start(small) as base,
            Rowcall(f"{many:,} rows", threads=[CORES]).start(vast) as grown,
        ):
            sides = (large(grown, vast), large(base, small))
            for side, dataset in zip(sides, (vast, small), strict=True):
                self.watch.check(side)
                self._weigh("scale", side.system, dataset)
            self.watch.compare_held("scale", RATE, *sides)
