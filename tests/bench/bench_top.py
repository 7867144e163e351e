#!/usr/bin/env python3
"""Times top-k on one thread beside Faiss's IndexFlatIP, and small lookups beside scans."""

import argparse
import ctypes
import importlib
import importlib.util
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT / path) for path in ("tests/cluster", "client/python/src")]
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np  # noqa: E402
import rowcall  # noqa: E402
from harness import BIN, LIB, Lab, run  # noqa: E402

DIM, K = 64, 100
ROW_BYTES = {"float32": 4 * DIM, "float16": 2 * DIM, "q8": DIM + 8}
TARGETS = [("float32", 1, 1), ("float32", 32, 0.8), ("float16", 1, 1.7), ("q8", 1, 2.5)]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def spread(ratios: list[float]) -> str:
    return f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


def best_of_faiss(faiss: Any, index: Any, vectors: np.ndarray) -> float:
    """Faiss chooses between its own loop and BLAS by a threshold, so both are tried."""
    times = []
    for threshold in 0, 1 << 30:
        faiss.cvar.distance_compute_blas_threshold = threshold
        times.append(seconds(lambda: index.search(vectors, K)))
    return min(times)


def against_faiss(engine: rowcall.Engine, rows: np.ndarray, rounds: int) -> None:
    faiss = importlib.import_module("faiss")
    index = faiss.IndexFlatIP(DIM)
    index.add(rows)
    rng = np.random.default_rng(1)
    print(f"Faiss {faiss.__version__}\n")
    print("| rows | vectors | ms | Faiss, ms | ratio | share of bandwidth | target |")
    print("|---|---|---|---|---|---|---|")
    for table, count, least in TARGETS:
        ours, theirs, bandwidths = [], [], []
        for vectors in rng.standard_normal((rounds, count, DIM), np.float32):
            ours.append(seconds(lambda t=table, v=vectors: engine.top_k(t, v, K)))
            theirs.append(best_of_faiss(faiss, index, vectors))
            bandwidths.append(rows.nbytes / seconds(rows.view(np.int64).max))
        found, expected = engine.top_k(table, vectors, K), index.search(vectors, K)[0]
        np.testing.assert_allclose(found.scores, expected, rtol=0.01)
        ratios = list(np.divide(theirs, ours))
        bandwidth = median(bandwidths)
        rate = len(rows) * ROW_BYTES[table] / median(ours)
        share = f"{rate / bandwidth:.0%} of {bandwidth / 1e9:.0f} GB/s"
        times = f"{median(ours) * 1e3:.1f} | {median(theirs) * 1e3:.1f}"
        verdict = f"{least}x: {'met' if median(ratios) >= least else 'MISSED'}"
        print(f"| {table} | {count} | {times} | {spread(ratios)} | {share} | {verdict} |")


def beside_scans(lab: Lab, repository: Path, rounds: int, duration: float) -> None:
    server = lab.server("--repository", repository)
    small = BIN / "rowcall-loadtest", "--target", server.address, "float32", "--batch=16", "--json"

    def p99() -> float:
        report = run(*small, "--rate=2000", f"--duration={duration}s", "--timeout=10s").stdout
        return float(json.loads(report)["latency_us"]["p99"])

    alone, beside, cores = [], [], []
    for _ in range(rounds):
        alone.append(p99())
        scans = lab.load(server.address, "float32", f"--top={K}", "--timeout=30s")
        before, start = server.cpu_seconds(), time.monotonic()
        beside.append(p99())
        cores.append((server.cpu_seconds() - before) / (time.monotonic() - start))
        scans.finish()
    ratios = list(np.divide(beside, alone))
    print(
        f"\np99 of 16 ids beside scans: {median(beside):.0f} µs, against {median(alone):.0f}, "
        f"with {median(cores):.1f} of {os.cpu_count()} cores busy: {spread(ratios)}; "
        f"3x: {'met' if median(ratios) <= 3 else 'MISSED'}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small table and short rounds")
    quick = parser.parse_args().quick
    rows = np.random.default_rng(0).standard_normal((5000 if quick else 10**6, DIM), np.float32)
    ctypes.CDLL(str(LIB / "librowcall_onnx.so"))
    with Lab() as lab:
        repository = lab.directory / "repository"
        for name in ROW_BYTES:
            rowcall.publish(repository, {name: rows}, dtype=name)
        if importlib.util.find_spec("faiss"):
            with rowcall.Engine(repository, follow=False) as engine:
                against_faiss(engine, rows, 1 if quick else 51)
        else:
            print("skipped; missing: faiss")
        beside_scans(lab, repository, *((1, 0.1) if quick else (11, 2)))


if __name__ == "__main__":
    main()
