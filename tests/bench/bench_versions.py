#!/usr/bin/env python3
"""Times starting, updating and replacing a table of 4M x 64 float32 on one server.

A full run takes 4 GB of memory, and 5 GB in TMPDIR.
"""

import argparse
import json
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from network.processes import holding

sys.path.insert(0, str(Path(__file__).parents[1] / "cluster"))
from harness import BIN, Lab, Server, query, rowcall, run

DIM = 64
MIB = 1 << 20


def show(what: str, figure: str, target: str = "", met: bool = True) -> None:
    verdict = f"{target}: {'met' if met else 'MISSED'}" if target else ""
    print(f"| {what} | {figure} | {verdict} |", flush=True)


def seconds_until(condition: Callable[[], object], start: float) -> float:
    while not condition():
        if time.perf_counter() - start > 120:
            sys.exit("the server did not get there in two minutes")
        time.sleep(0.004)
    return time.perf_counter() - start


@contextmanager
def repeating(step: Callable[[], object], pause: float) -> Iterator[None]:
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(pause):
            step()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


class Bench:
    def __init__(self, lab: Lab, options: argparse.Namespace) -> None:
        self.lab = lab
        self.lock = shlex.split(options.lock)
        self.rounds = 1 if options.quick else options.rounds
        self.scale = 100 if options.quick else 1
        self.duration = "200ms" if options.quick else "1500ms"
        self.rows = 4_000_000 // self.scale
        self.random = np.random.default_rng(0)
        self.file = lab.directory / "items.npy"
        rowcall("create", self.file, "--rows", self.rows, "--dim", DIM)
        self.repository = lab.directory / "repository"
        rowcall("publish", self.repository, "--table", f"items={self.file}")
        self.version = 1

    def publish(self, command: str, *flags: object) -> None:
        rowcall(command, self.repository, *flags)
        self.version += 1

    def new_delta(self) -> list[str]:
        ids = self.random.choice(self.rows, 10_000 // self.scale, replace=False)
        rows = self.random.random((len(ids), DIM), np.float32)
        files = self.lab.save("rows", rows), self.lab.save("ids", ids)
        return ["--delta", f"--table=items={files[0]}", f"--keys=items={files[1]}"]

    def await_newest(self, server: Server, start: float) -> float:
        request = query("items", [0])
        return seconds_until(lambda: server.api.request(request).version == self.version, start)

    def load(self, server: Server, *flags: object) -> Any:
        timing = ["--duration", self.duration, "--warmup", "100ms", "--json"]
        done = run(BIN / "rowcall-loadtest", "--target", server.address, *timing, *flags)
        return json.loads(done.stdout)

    def start(self) -> None:
        sources = {"--table": f"items={self.file}", "--repository": self.repository}
        times: dict[str, list[float]] = {name: [] for name in ["cat", *sources]}
        peaks = dict.fromkeys(sources, 0)
        with holding(self.lock):
            for _ in range(self.rounds):
                start = time.perf_counter()
                subprocess.run(["cat", self.file], stdout=subprocess.DEVNULL, check=True)
                times["cat"].append(time.perf_counter() - start)
                for flag, value in sources.items():
                    start = time.perf_counter()
                    server = self.lab.server(flag, value, wait=False)
                    times[flag].append(self.await_log(server, "info: ready", start))
                    peaks[flag] = max(peaks[flag], server.memory("VmHWM"))
                    server.kill()
        cat, size = median(times["cat"]), self.rows * DIM * 4
        for flag, peak in peaks.items():
            ready = median(times[flag])
            figure = f"{ready:.2f} s, {ready / cat:.1f}x the {cat:.2f} s of `cat`"
            show(f"ready with `{flag}`", figure, "3x", ready <= 3 * cat)
            figure = f"the rows and {(peak - size) / MIB:.0f} MiB"
            show("its peak memory", figure, "5% and 64 MiB", peak <= 1.05 * size + 64 * MIB)

    @staticmethod
    def await_log(server: Server, text: str, start: float) -> float:
        return seconds_until(lambda: text in server.log(), start)

    def compare(self, what: str, server: Server, fresh: Server, target: str = "") -> None:
        ratios = [
            self.load(server)["rows_per_second"] / self.load(fresh)["rows_per_second"]
            for _ in range(self.rounds)
        ]
        figure = f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        show(what, figure, target, median(ratios) >= 0.9)

    def deltas(self) -> None:
        server = self.lab.server("--repository", self.repository)
        fresh = self.lab.server("--table", f"items={self.file}")
        delays = []
        with holding(self.lock):
            for _ in range(4 * self.rounds):
                flags = self.new_delta()
                time.sleep(self.random.random() / 10)  # Anywhere between two polls.
                start = time.perf_counter()
                self.publish("publish", *flags)
                delays.append(self.await_newest(server, start))
            figure = f"{median(delays):.2f} s, at worst {max(delays):.2f} s"
            show("from `publish --delta` to its first reply", figure, "1 s", max(delays) <= 1)
            with repeating(lambda: self.publish("publish", *self.new_delta()), pause=1):
                self.compare("rows/s at a delta a second, to a server with none", server, fresh)

        while self.version <= 1000 // self.scale:
            self.publish("publish", *self.new_delta())
        self.await_newest(server, time.perf_counter())
        server.wait_for(lambda: len(server.view()[0].models[0].held) == 1, "the grace period")
        with holding(self.lock):
            self.compare(f"rows/s after {self.version - 1:,} deltas", server, fresh, "0.9x")
        show("its memory, to that server's", f"{server.memory() / fresh.memory():.2f}x")
        server.kill()
        fresh.kill()

    def swaps(self) -> None:
        rowcall("create", self.file, "--rows", self.rows, "--dim", DIM, "--seed", 1)
        self.publish("publish", "--table", f"items={self.file}")
        other = {1: self.version, self.version: 1}
        content = self.version
        # Without a grace period the other version is gone, so each rollback loads it whole.
        flags = ["--grace-period", "0s", "--poll-interval", "5ms"]
        server = self.lab.server("--repository", self.repository, *flags)
        first = self.version

        def swap() -> None:
            nonlocal content
            content = other[content]
            self.publish("rollback", content)
            self.await_log(server, f"serving version {self.version}", time.perf_counter())

        calm, loading = [], []
        with holding(self.lock):
            rate = self.load(server)["requests_per_second"] / 4
            before = server.memory()
            for _ in range(self.rounds):
                calm.append(self.load(server, "--rate", rate)["latency_us"]["p99"])
                with repeating(swap, pause=0.01):
                    loading.append(self.load(server, "--rate", rate)["latency_us"]["p99"])
        ratio = median(loading) / median(calm)
        figure = f"{median(loading):.0f} µs, {ratio:.1f}x the {median(calm):.0f} µs without"
        show("p99 at a quarter of peak while versions load", figure, "2x", ratio <= 2)

        while self.version - first < 20:
            swap()
        time.sleep(1)
        ratio = server.memory() / before
        show(f"memory after {self.version - first} swaps", f"{ratio:.3f}x", "1.1x", ratio <= 1.1)


def main() -> None:
    parts = ["start", "deltas", "swaps"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append", help="run this part")
    parser.add_argument("--quick", action="store_true", help="tiny: shows only that it works")
    parser.add_argument("--rounds", type=int, default=5, help="timed runs of each kind (5)")
    parser.add_argument("--lock", default="", metavar="COMMAND", help="held while timing")
    options = parser.parse_args()
    with Lab() as lab:
        bench = Bench(lab, options)
        print("| work | measured | target |\n|---|---|---|")
        for part in parts:
            if part in (options.only or parts):
                getattr(bench, part)()


if __name__ == "__main__":
    main()
