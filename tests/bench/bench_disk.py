#!/usr/bin/env python3
"""Serves a table ten times a memory cap from disk, beside fio, RocksDB and a table in memory.

The cap is a control group, which needs root. It takes twelve minutes, and 26 GiB in TMPDIR, which
must be on the disk to be measured.
"""

import argparse
import contextlib
import itertools
import json
import math
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "cluster"))
from harness import BIN, Lab, Server, rowcall, run

DIM, ROW_BYTES, CACHED = 64, 256, 0.08
# The share of the lookups that the hottest 8% of the rows take, on the load test's curve.
BEST = 0.73 * (CACHED / 0.115) ** (math.log(0.73 / 0.435) / math.log(0.115 / 0.008))
READS = "rowcall_disk_read_duration_seconds_count"
ROCKSDB = BIN.parent / "tests/bin/rocksdb_peer"


@dataclass
class Scale:
    rows: int
    rounds: int
    seconds: float
    capped: bool

    @property
    def cap(self) -> int:
        return self.rows * ROW_BYTES // 10

    @property
    def cache(self) -> int:
        return int(self.rows * ROW_BYTES * CACHED)


@contextlib.contextmanager
def capped(scale: Scale) -> Iterator[list[str]]:
    """A prefix for a command, under which the kernel kills it for passing the cap."""
    if not scale.capped:
        yield []
        return
    top, limit = Path("/sys/fs/cgroup"), "memory.max"
    if own := re.search(r":memory:/(.*)", Path("/proc/self/cgroup").read_text()):
        top, limit = top / "memory" / own[1], "memory.limit_in_bytes"
    group = top / f"rowcall-bench-{os.getpid()}-{time.monotonic_ns()}"
    group.mkdir()
    try:
        (group / limit).write_text(str(scale.cap))
        yield ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', str(group)]
    finally:
        group.rmdir()


def show(what: str, figure: str, target: str, met: bool) -> None:
    print(f"| {what} | {figure} | {target}: {'met' if met else 'MISSED'} |", flush=True)


def compare(
    what: str, ours: Callable[[], float], theirs: Callable[[], float], least: float, scale: Scale
) -> None:
    pairs = [(ours(), theirs()) for _ in range(scale.rounds)]
    ratios = [one / other for one, other in pairs]
    rates = " against ".join(f"{median(side):,.0f}" for side in zip(*pairs, strict=True))
    figure = f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f}), {rates}"
    show(what, figure, f"{least}x", median(ratios) >= least)


def rate(server: Server, seconds: float, *flags: object) -> float:
    """Rows a second, with ids that no earlier run has drawn."""
    times = "--warmup", f"{seconds / 10}s", "--duration", f"{seconds}s", "--timeout=10s"
    command = BIN / "rowcall-loadtest", "--target", server.address, "--json", *times
    report = run(*command, "--seed", time.monotonic_ns(), "--draw", 1 << 23, *flags).stdout
    return float(json.loads(report)["rows_per_second"])


def counts(server: Server) -> np.ndarray:
    return np.array([server.metric(f"rowcall_cache_{kind}_total") for kind in ("hits", "misses")])


def hit_rate(before: np.ndarray, after: np.ndarray) -> float:
    hits, misses = after - before
    return float(100 * hits / max(hits + misses, 1))


def fio(path: Path, seconds: float) -> float:
    """The best of two depths."""
    job = "--name=r", f"--filename={path}", "--readonly", "--rw=randread", "--bs=4k", "--direct=1"
    job += "--ioengine=libaio", "--time_based", f"--runtime={seconds * 500:.0f}ms", "--norandommap"
    batches = "--iodepth_batch_submit=32", "--iodepth_batch_complete_max=64", "--randrepeat=0"
    reports = (
        run("fio", *job, *batches, f"--iodepth={depth}", "--output-format=json").stdout
        for depth in (64, 128)
    )
    return max(float(json.loads(report)["jobs"][0]["read"]["iops"]) for report in reports)


def uniform(lab: Lab, server: Server, scale: Scale) -> None:
    def reads() -> float:
        """Rows that the cache gives would flatter it."""
        before, blocks = counts(server), server.metric(READS)
        rows = rate(server, scale.seconds)
        return float(rows * (server.metric(READS) - blocks) / (counts(server) - before).sum())

    files = [path for path in (lab.directory / "repository").rglob("*") if path.is_file()]
    largest = max(files, key=lambda path: path.stat().st_size)
    what = "uniform ids: reads a second, against fio"
    compare(what, reads, lambda: fio(largest, scale.seconds), 0.8, scale)


@contextlib.contextmanager
def rocksdb(lab: Lab, scale: Scale) -> Iterator[Callable[[], float]]:
    """Gives its rate with a warm cache, on the best number of threads."""
    # Its cache takes more than it counts. With all of Rowcall's figure, it passes the cap.
    cache = scale.cache * 85 // 100
    command = "stdbuf", "-oL", ROCKSDB, lab.directory / "rocksdb", scale.rows, cache
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with capped(scale) as prefix, subprocess.Popen([*prefix, *map(str, command)], **pipes) as peer:

        def measure(threads: int, seconds: float = scale.seconds) -> float:
            print(threads, seconds, file=peer.stdin)
            return float(peer.stdout.readline())

        assert peer.stdout.readline() == "ready\n"
        measure(16, 12 * scale.seconds)
        threads = max((16, 32, 64), key=measure)
        yield lambda: measure(threads)
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{peer.pid}/status").read_text())[1]
        print(f"| RocksDB's peak memory, on {threads} threads | {int(peak) >> 10} MiB | |")


def skewed(lab: Lab, server: Server, scale: Scale) -> None:
    while counts(server).sum() < 2.5 * scale.rows:  # By then the hit rate has levelled off.
        rate(server, 4 * scale.seconds, "--skew=meta")
    before = counts(server)
    with rocksdb(lab, scale) as theirs:
        what = "Meta's skew: rows a second, against RocksDB"
        compare(what, lambda: rate(server, scale.seconds, "--skew=meta"), theirs, 1.5, scale)
    found = hit_rate(before, counts(server))
    figure = f"{found:.1f}%, against {100 * BEST:.1f}%"
    show("its hit rate, against the best choice", figure, "5 points", found >= 100 * BEST - 5)


def swap(lab: Lab, server: Server, scale: Scale) -> None:
    flags = "--skew=meta", "--timeout=10s", "--seed", time.monotonic_ns(), "--max-error-rate=1"
    load = lab.load(server.address, *flags)
    samples = [counts(server)]

    def watch(periods: int) -> None:
        for _ in range(periods):
            time.sleep(scale.seconds / 4)
            samples.append(counts(server))

    watch(4)
    steady = hit_rate(samples[0], samples[-1])
    rowcall("rollback", lab.directory / "repository", 1)
    while server.metric("rowcall_serving_version") < 3:
        assert "refused" not in server.log(), server.log()
        watch(1)
    watch(12)
    report = load.finish()
    failed = report["errors"]
    show("a full swap: failed requests", f"{failed} of {report['requests']:,}", "0", failed == 0)
    least = min(hit_rate(*pair) for pair in itertools.pairwise(samples))
    figure = f"{least:.1f}%, from {steady:.1f}%"
    show("its lowest hit rate", figure, "10 points", steady - least < 10)
    peak = server.memory("VmHWM")
    figure = f"{peak >> 20} MiB of {scale.cap >> 20}"
    show("the server's peak memory", figure, "the cap", peak < scale.cap)


def large(lab: Lab, scale: Scale, idle: int) -> None:
    repository, table = lab.directory / "repository", lab.directory / "large.npy"
    for seed in 1, 2:
        rowcall("create", table, "--rows", scale.rows, "--dim", DIM, "--seed", seed, timeout=600)
        rowcall("publish", repository, "--table", f"items={table}", timeout=600)
        table.unlink()
    flags = ["--repository", repository, *lab.on_disk(cache=scale.cache)]
    flags += ["--memory-limit", scale.cap * 9 // 10] if scale.capped else []
    with capped(scale) as prefix:
        server = lab.server(*flags, prefix=prefix, metrics=True, wait=False)
        try:
            server.wait_for(lambda: "is listening" in server.log(), "its start")
            server.wait_for(lambda: server.metric("rowcall_ready"), "its load", timeout=600)
            share = 100 * (server.memory() - idle) / (scale.rows * ROW_BYTES)
            show("memory beyond the cache", f"{share:.2f}% of the table", "0.5%", share < 0.5)
            skewed(lab, server, scale)
            swap(lab, server, scale)
            uniform(lab, server, scale)
        finally:
            server.kill()


def keyed(lab: Lab, scale: Scale) -> None:
    rows = np.ones((scale.rows // 2, 4), np.float32)
    sizes = []
    for name, keys in ("dense", None), ("keyed", np.arange(len(rows)) * 7):
        rowcall("publish", lab.directory / name, *lab.table("items", rows, keys))
        server = lab.server("--repository", lab.directory / name, *lab.on_disk())
        sizes.append(server.memory())
        server.kill()
    more = (sizes[1] - sizes[0]) / len(rows)
    show("and more for integer keys", f"{more:.1f} bytes a key", "20", more <= 20)


def cached(lab: Lab, scale: Scale) -> None:
    table = lab.directory / "small.npy"
    rowcall("create", table, "--rows", scale.rows // 20, "--dim", DIM)
    memory = lab.server("--table", f"items={table}")
    disk = lab.server("--table", f"items={table}", *lab.on_disk(cache=scale.cache), metrics=True)
    for first in range(0, scale.rows // 20, 1 << 16):
        disk.api.lookup("items", np.arange(first, min(first + (1 << 16), scale.rows // 20)))
    for what, flags in ("1,024 ids", ()), ("32 bags of 80", ("--bag=80",)):
        ours, theirs = (
            lambda one=one, flags=flags: rate(one, scale.seconds / 2, *flags)
            for one in (disk, memory)
        )
        compare(f"every row cached, {what}: against memory", ours, theirs, 0.6, scale)
    disk.kill()
    memory.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tiny table, and no cap")
    parser.add_argument("--cached", action="store_true", help="only the rows that need no disk")
    options = parser.parse_args()
    scale = Scale(40_000, 1, 0.1, False) if options.quick else Scale(20 << 20, 5, 4, True)

    print("| what is measured | result | target |\n|---|---|---|")
    with Lab() as lab:
        cached(lab, scale)
        if options.cached:
            return
        rowcall("publish", lab.directory / "tiny", *lab.table("t", np.ones((1, 1), np.float32)))
        idle = lab.server("--repository", lab.directory / "tiny", metrics=True)
        idle_bytes = idle.memory()
        idle.kill()
        large(lab, scale, idle_bytes)
        keyed(lab, scale)


if __name__ == "__main__":
    main()
