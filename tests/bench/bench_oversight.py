#!/usr/bin/env python3
"""Measures what a publish pays for its checks, and what lookups pay for `rowcall hot`.

No publish goes without the checks, so it compares with a release that had none.
"""

import argparse
import json
import shutil
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "cluster"))
from harness import BIN, ROOT, Lab, rowcall, run

DIM = 64
PUBLISH = """
import sys, time, numpy, rowcall
rows = numpy.load(sys.argv[2])
start = time.perf_counter()
rowcall.publish(sys.argv[1], {"items": rows})
print(time.perf_counter() - start)
"""


def show(what: str, ratios: list[float], target: str, met: bool) -> None:
    figure = f"{median(ratios):.3f}x ({min(ratios):.2f} to {max(ratios):.2f})"
    print(f"| {what} | {figure} | {target}: {'met' if met else 'MISSED'} |", flush=True)


def by_command(source: Path, repository: Path, table: Path) -> float:
    programs = BIN if source == ROOT else source / "build/bin"
    start = time.perf_counter()
    run(programs / "rowcall", "publish", repository, "--table", f"items={table}")
    return time.perf_counter() - start


def by_package(source: Path, repository: Path, table: Path) -> float:
    env = {"PYTHONPATH": str(source / "client/python/src")}
    return float(run(sys.executable, "-c", PUBLISH, repository, table, env=env).stdout)


def checks(lab: Lab, table: Path, release: Path, rounds: int) -> None:
    repository = lab.directory / "repository"
    rowcall("publish", repository, "--table", f"items={table}")
    for name, publish in ("rowcall publish", by_command), ("rowcall.publish()", by_package):
        ratios = []
        for turn in range(rounds):
            seconds = {}
            for source in (ROOT, release)[:: 1 if turn % 2 else -1]:
                seconds[source] = publish(source, repository, table)
                shutil.rmtree(repository / "default/2")
            ratios.append(seconds[ROOT] / seconds[release])
        show(f"time of {name}, against the release", ratios, "1.15x", median(ratios) <= 1.15)


def deltas(lab: Lab, rows: int, rounds: int) -> None:
    def seconds(count: int) -> list[float]:
        repository = lab.directory / f"keyed-{count}"
        keys = np.arange(count) * 7
        rowcall("publish", repository, *lab.table("t", np.ones((count, 4), np.float32), keys))
        delta = lab.table("t", np.ones((100, 4), np.float32), keys[:: count // 100])
        times = []
        for _ in range(rounds):
            start = time.perf_counter()
            rowcall("publish", repository, "--delta", "--check", *delta)
            times.append(time.perf_counter() - start)
        return times

    ratios = [
        large / small for large, small in zip(seconds(rows), seconds(rows // 100), strict=True)
    ]
    show("time of a delta to a table 100 times as large", ratios, "2x", median(ratios) <= 2)


def hot(table: Path, rounds: int, duration: str) -> None:
    ratios = []
    for _ in range(rounds):  # Where its pages lie can make one server faster than another.
        with Lab() as lab:
            servers = {
                on: lab.server("--table", f"items={table}", f"--hot-ids={on}")
                for on in ("true", "false")
            }
            rates = dict.fromkeys(servers, 0.0)
            for on in ["true", "false", "false", "true"] * min(rounds, 4):
                flags = "--target", servers[on].address, "--warmup", "150ms", "--duration", duration
                report = run(BIN / "rowcall-loadtest", *flags, "--json").stdout
                rates[on] += json.loads(report)["rows_per_second"]
            ratios.append(rates["true"] / rates["false"])
    show("rate for 1,024 ids, against --hot-ids=false", ratios, "0.98x", median(ratios) >= 0.98)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tiny table")
    parser.add_argument("--release", type=Path, metavar="DIR", help="release 0.1's built sources")
    options = parser.parse_args()
    rows, rounds, duration = (20_000, 1, "100ms") if options.quick else (4_000_000, 7, "300ms")

    print("| what is measured | result | target |\n|---|---|---|")
    with Lab() as lab:
        table = lab.directory / "items.npy"
        rowcall("create", table, "--rows", rows, "--dim", DIM)
        if options.release:
            checks(lab, table, options.release.resolve(), rounds)
        else:
            print("| time of a publish | skipped: it needs --release | |")
        deltas(lab, rows, rounds)
        hot(table, 2 * rounds - 1, duration)


if __name__ == "__main__":
    main()
