#!/usr/bin/env python3
"""Times the Python clients beside redis-py with hiredis, reading rows of 64 float32 into an array.

One caller, one server each, the same table and the same random ids, in interleaved rounds. Redis
gets the fastest form that redis-py has: one MGET of raw rows, joined into one buffer. It then
measures the memory of eight processes that each have an Engine on one table.
"""

import argparse
import ctypes
import functools
import importlib.util
import multiprocessing
import re
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT / "tests/cluster"), str(ROOT / "client/python/src")]

import numpy as np  # noqa: E402
import rowcall  # noqa: E402
from harness import LIB, Lab  # noqa: E402

ctypes.CDLL(str(LIB / "librowcall.so"))

WIDTH, WORKERS = 64, 8
# The least ratio to redis-py's rate, by client and ids in a call.
TARGETS = {
    ("Client", 1024): 4,
    ("Router", 1024): 10,
    ("Router", 16): 1,
    ("Engine", 1024): 30,
    ("Engine", 16): 5,
}
MOST_MEMORY = 1.15
REDIS = "redis-py + hiredis"
Lookup = Callable[[np.ndarray], np.ndarray]


def start_redis(lab: Lab, table: np.ndarray) -> Lookup:
    redis = importlib.import_module("redis")
    [port] = lab.ports()
    flags = "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", lab.directory
    server = lab.start("redis-server", *flags)
    server.wait_for(lambda: "Ready to accept" in server.output(), "the start")
    client = lab.enter(redis.Redis("127.0.0.1", port))
    for begin in range(0, len(table), 10_000):
        client.mset({n: row.tobytes() for n, row in enumerate(table[begin:][:10_000], begin)})

    def lookup(ids: np.ndarray) -> np.ndarray:
        return np.frombuffer(b"".join(client.mget(ids.tolist())), np.float32).reshape(-1, WIDTH)

    return lookup


def rows_per_second(lookup: Lookup, batches: np.ndarray, seconds: float) -> float:
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        lookup(batches[calls % len(batches)])
        calls += 1
    return calls * batches.shape[1] / elapsed


def compare(lookups: dict[str, Lookup], table: np.ndarray, ids: int, quick: bool) -> None:
    rounds, seconds = (2, 0.05) if quick else (9, 0.4)
    rng = np.random.default_rng(0)
    rates: dict[str, list[float]] = {name: [] for name in lookups}
    for _ in range(rounds):
        batches = rng.integers(0, len(table), (2**21 // ids, ids))
        for name, lookup in lookups.items():
            np.testing.assert_array_equal(lookup(batches[-1]), table[batches[-1]])
            rates[name].append(rows_per_second(lookup, batches, seconds))

    for name, measured in rates.items():
        rate, ratio, verdict = statistics.median(measured), "", ""
        if REDIS in rates and name != REDIS:
            ratios = np.divide(measured, rates[REDIS])
            ratio = f"{np.median(ratios):.3g}x ({ratios.min():.3g} to {ratios.max():.3g})"
            if target := TARGETS.get((name, ids)):
                verdict = f"{target}x: {'met' if np.median(ratios) >= target else 'MISSED'}"
        cells = ids, name, f"{rate / 1e6:.3g}", f"{ids / rate * 1e6:.3g}", ratio, verdict
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def shared_memory() -> int:
    """This process's, with each page divided among those that map it."""
    found = re.search(r"^Pss: *(\d+)", Path("/proc/self/smaps_rollup").read_text(), re.MULTILINE)
    assert found
    return int(found[1]) * 1024


def work(repository: Path, rows: int, parent: Connection) -> None:
    """Reads every row, and reports its memory whenever it is asked."""

    def report() -> None:
        parent.send(None)
        parent.recv()
        parent.send(shared_memory())
        parent.recv()

    report()
    with rowcall.Engine(repository) as engine:
        for begin in range(0, rows, 4000):
            assert engine.lookup("t", np.arange(begin, begin + 4000)).all()
        report()


def measure_workers(repository: Path, rows: int) -> None:
    rowcall.publish(repository, {"t": np.broadcast_to(np.float32(1), (rows, WIDTH))})
    context = multiprocessing.get_context("spawn")
    pipes = [context.Pipe() for _ in range(WORKERS)]
    for _, theirs in pipes:
        context.Process(target=work, args=(repository, rows, theirs), daemon=True).start()

    def total() -> int:
        """Once all have reached the same point."""
        for _ in range(2):
            sizes = [ours.recv() for ours, _ in pipes]
            for ours, _ in pipes:
                ours.send(None)
        return sum(sizes)

    before = total()
    ratio = (total() - before) / (rows * WIDTH * 4)
    verdict = "met" if ratio < MOST_MEMORY else "MISSED"
    print(f"\n{WORKERS} workers hold {ratio:.3f}x one table; under {MOST_MEMORY}x: {verdict}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small table and short rounds")
    quick = parser.parse_args().quick
    table = np.random.default_rng(0).random((20_000 if quick else 1_000_000, WIDTH), np.float32)
    missing = [name for name in ("redis", "hiredis") if not importlib.util.find_spec(name)]
    missing += [] if shutil.which("redis-server") else ["redis-server"]

    with Lab() as lab:
        repository = lab.directory / "repository"
        rowcall.publish(repository, {"t": table})
        server = lab.server("--repository", repository, "--threads=1")  # As Redis has.
        clients = rowcall.Client(server.address), rowcall.Router(server.address)
        lookups: dict[str, Lookup] = {
            type(client).__name__: functools.partial(lab.enter(client).lookup, "t")
            for client in (*clients, rowcall.Engine(repository))
        }
        if missing:
            print(f"Not compared with Redis; missing: {', '.join(missing)}")
        else:
            lookups[REDIS] = start_redis(lab, table)
        print("| ids | client | M rows/s | µs a call | against redis-py | target |")
        print("|---" * 6 + "|")
        for ids in 1024, 16:
            compare(lookups, table, ids, quick)
        measure_workers(lab.directory / "large", 4 * len(table))


if __name__ == "__main__":
    main()
