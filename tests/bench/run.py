#!/usr/bin/env python3
"""Measures Rowcall beside its peers on this machine, and marks each target met or missed.

It starts every server itself, on loopback or in a private network. Stores are found on PATH;
TensorFlow and PyTorch, in the Python that runs this.

A full run needs 20 GiB of memory, and 6 GB in TMPDIR.
"""

import argparse
import json
import shlex
import signal
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

from network import report, systems, targets
from network.pairs import Stopwatch
from network.processes import BIN, PEERS, BenchmarkError, holding, log
from network.rows import ROWS, Suite

# The benchmarks of single parts, which print tables of their own.
SCRIPTS = {
    path.stem.removeprefix("bench_"): path
    for path in sorted(Path(__file__).parent.glob("bench_*.py"))
}
PEER_NAMES = ["redis", "valkey", "memcached", "tensorflow", "plain", "tcp"]


def parse_arguments() -> argparse.Namespace:
    listing = [f"  {row:10}{about}" for row, about in ROWS.items()]
    listing += [f"  {'network':10}all of the above"]
    listing += [f"  {name:10}{path.name}" for name, path in SCRIPTS.items()]
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(["rows:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="what to run; everything by default")
    add("--peers", default=",".join(PEER_NAMES), help="whom to compare with (%(default)s)")
    add("--quick", action="store_true", help="tiny tables and runs: shows only that it works")
    add("--rounds", type=int, help="timed runs of each system in a pair (5)")
    add("--seconds", type=float, help="the length of each (1)")
    add("--max-rows", type=int, help="the cap on the tables of rm1, rm2 and dlrm-v2")
    add("--release", type=Path, metavar="DIR", help="an earlier release's build, with its tests")
    add("--lock", default="", metavar="COMMAND", help="held while timing, as 'flock FILE' is")
    add("--json", type=Path, metavar="FILE", help="also write every round's figures there")
    add("--update-docs", action="store_true", help="put these rows in docs/performance.md")
    options = parser.parse_args()

    options.rows = options.rows or ["network", *SCRIPTS]
    options.peers = [name for name in options.peers.split(",") if name]
    options.lock = shlex.split(options.lock)
    for given, known in ((options.rows, [*ROWS, "network", *SCRIPTS]), (options.peers, PEER_NAMES)):
        for name in set(given) - set(known):
            parser.error(f"{name} is not one of {', '.join(known)}")
    if options.update_docs and options.quick:
        parser.error("the figures of --quick are not for the docs")
    return options


def find_peers(wanted: list[str]) -> tuple[list[systems.Store], list[str], list[str]]:
    """The stores, the other peers, and a line on each peer that will not run."""
    stores: list[systems.Store] = []
    absent = [f"{name}: left out by --peers" for name in PEER_NAMES if name not in wanted]
    for product, program in systems.STORE_PROGRAMS.items():
        if product.lower() in wanted:
            found = systems.find_stores(product)
            stores += found
            if not found:
                absent.append(f"{product}: no {program} on PATH")
    others = [name for name in PEER_NAMES[3:] if name in wanted]
    if "tensorflow" in others and not systems.has_tensorflow():
        others.remove("tensorflow")
        absent.append(f"TensorFlow: {sys.executable} cannot import it")
    return stores, others, absent


def run_network(rows: set[str], options: argparse.Namespace) -> bool:
    for program in (BIN / "rowcall", BIN / "rowcall-server", BIN / "rowcall-loadtest", PEERS):
        if not program.exists():
            sys.exit(f"{program} is missing: build the project, or set ROWCALL_BIN")
    if "tail" in rows:
        rows.add("batch")  # It gives the rate.
    stores, others, absent = find_peers(options.peers)
    rounds, seconds, table_rows = (1, 0.1, 20_000) if options.quick else (5, 1.0, 4_000_000)
    watch = Stopwatch(
        options.rounds or rounds, options.seconds or seconds, options.lock, tune=not options.quick
    )
    max_rows = options.max_rows or (2000 if options.quick else None)
    release = options.release and options.release.resolve() / "bin"
    suite = Suite(rows, stores, others, table_rows, max_rows, watch, release)
    try:
        suite.run()
    except BenchmarkError as error:
        log(f"error: {error}")
        return False

    verdicts = [
        *targets.judge_speed(rows, watch.pairs),
        *targets.judge_footprints(suite.footprints),
    ]
    tables = report.measurement_tables(watch.pairs, suite.footprints)
    print(f"{report.hardware()}; {watch.rounds} rounds of {watch.seconds:g} s\n")
    for lines in (*tables.values(), report.target_table(verdicts)):
        if lines[2:]:
            print(*lines, sep="\n", end="\n\n")
    for line in absent:
        print(f"Missing peer. {line}")
    if options.json:
        everything = {
            "hardware": report.hardware(),
            "missing": absent,
            "pairs": [asdict(pair) for pair in watch.pairs],
            "footprints": [asdict(one) for one in suite.footprints],
            "targets": [asdict(one) | {"result": one.result} for one in verdicts],
        }
        options.json.write_text(json.dumps(everything, indent=1))
    if options.update_docs:
        report.update_docs(watch.pairs, suite.footprints, verdicts)
    return True


def run_script(name: str, options: argparse.Namespace) -> bool:
    print(f"\n== {name}", flush=True)
    command = [sys.executable, str(SCRIPTS[name]), *(["--quick"] if options.quick else [])]
    if name == "oversight" and options.release:
        command += ["--release", str(options.release.resolve().parent)]
    with holding(options.lock):
        return subprocess.run(command, check=False).returncode == 0


def main() -> int:
    options = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that the servers are stopped.
    rows = set(ROWS) if "network" in options.rows else set(ROWS) & set(options.rows)
    worked = [run_network(rows, options)] if rows else []
    worked += [run_script(name, options) for name in SCRIPTS if name in options.rows]
    return 0 if all(worked) else 1


if __name__ == "__main__":
    sys.exit(main())
