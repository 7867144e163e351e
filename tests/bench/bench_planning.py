#!/usr/bin/env python3
"""The Router's planning and merging for 1 to 256 shards, as a table."""

import argparse
import json

from network.processes import PEERS, run
from network.report import digits

WORKLOADS = {"rows": "1,024 ids", "rm1": "RM1", "dlrm_v2": "DLRM-v2"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a moment for each")
    seconds = 0.001 if parser.parse_args().quick else 0.1
    flags = [f"min_time={seconds}", "repetitions=3", "format=json"]
    printed = run([PEERS.with_name("planning_bench"), *(f"--benchmark_{flag}" for flag in flags)])

    medians = {}
    for result in json.loads(printed)["benchmarks"]:
        if result.get("error_occurred"):
            raise SystemExit(result["error_message"])
        if result.get("aggregate_name") == "median":
            _, workload, shards = result["run_name"].split("/")
            medians[workload, int(shards)] = result

    print("| shards |", *(f"{name}: µs | KiB answered |" for name in WORKLOADS.values()))
    print("| --- " * (1 + 2 * len(WORKLOADS)) + "|")
    for shards in sorted({shards for _, shards in medians}):
        results = [medians[workload, shards] for workload in WORKLOADS]
        cells = (f"{digits(r['cpu_time'])} | {digits(r['answer_bytes'] / 1024)} |" for r in results)
        print(f"| {shards} |", *cells)


if __name__ == "__main__":
    main()
