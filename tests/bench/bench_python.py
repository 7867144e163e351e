#!/usr/bin/env python3
"""Times the Python client beside redis-py with hiredis: 1,024 rows of 64 float32 into an array.

One caller, one server each, the same table and the same random ids, in interleaved rounds. Redis
gets the fastest form that redis-py has: one MGET of raw rows, joined into one buffer.
"""

import argparse
import importlib.util
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT / "tests/cluster"), str(ROOT / "client/python/src")]

import numpy as np  # noqa: E402
import rowcall  # noqa: E402
from harness import Lab  # noqa: E402

BATCH, WIDTH = 1024, 64
TARGET = 4  # The least ratio to redis-py's rate.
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
    return calls * BATCH / elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small table and short rounds")
    rows, rounds, seconds = (10_000, 2, 0.1) if parser.parse_args().quick else (1_000_000, 9, 0.7)
    rng = np.random.default_rng(0)
    table = rng.random((rows, WIDTH), np.float32)
    missing = [name for name in ("redis", "hiredis") if not importlib.util.find_spec(name)]
    missing += [] if shutil.which("redis-server") else ["redis-server"]

    with Lab() as lab:
        server = lab.server(*lab.table("t", table), "--threads=1")  # As Redis has.
        client = lab.enter(rowcall.Client(server.address))
        lookups: dict[str, Lookup] = {"rowcall": lambda ids: client.lookup("t", ids)}
        if not missing:
            lookups["redis-py + hiredis"] = start_redis(lab, table)
        rates: dict[str, list[float]] = {name: [] for name in lookups}
        for _ in range(rounds):
            batches = rng.integers(0, rows, (2000, BATCH))
            for name, lookup in lookups.items():
                np.testing.assert_array_equal(lookup(batches[-1]), table[batches[-1]])
                rates[name].append(rows_per_second(lookup, batches, seconds))

    print(f"{rows:,} rows; medians of {rounds} rounds")
    print(f"{'client':20}{'M rows/s':>10}{'µs a call':>11}")
    for name, measured in rates.items():
        rate = statistics.median(measured)
        print(f"{name:20}{rate / 1e6:10.2f}{BATCH / rate * 1e6:11.0f}")
    if missing:
        print(f"Not compared with Redis; missing: {', '.join(missing)}")
    else:
        ratios = [ours / theirs for ours, theirs in zip(*rates.values(), strict=True)]
        ratio = statistics.median(ratios)
        print(f"ratio {ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f})")
        print(f"target {TARGET}x: {'met' if ratio >= TARGET else 'MISSED'}")


if __name__ == "__main__":
    main()
