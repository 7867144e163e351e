#!/usr/bin/env python3
"""Measures a cluster in trouble against the same cluster in health, in alternating runs.

slow      p99 of 3 shards x 2 replicas when one replica's replies start to come 50 ms late
overload  useful throughput and memory of one server that is offered three times its peak
return    how soon a restarted or thawed replica gets calls again
"""

import argparse
import os
import sys
import time
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "cluster"))

from harness import Lab, Proxy, rowcall, wait_for


def create(lab, rows, dim):
    path = lab.directory / "items.npy"
    rowcall("create", path, "--rows", rows, "--dim", dim)
    return ["--table", f"items={path}"]


def show(what, figures, unit, verdict=""):
    spread = f"({min(figures):.3g} to {max(figures):.3g})"
    print(f"{what:52}{median(figures):9.3g} {unit:8}{spread:20}{verdict}".rstrip(), flush=True)


def judge(met, target):
    return f"{'met' if met else 'MISSED'}: {target}"


def slow_replica(lab, options):
    source = create(lab, options.rows, 64)
    cluster = lab.cluster(*source, shards=3, replicas=2)
    proxy = lab.enter(Proxy(lab.address(), cluster.addresses[0]))

    def p99(first_address, delay):
        proxy.delay = 0
        targets = ",".join([first_address, *cluster.addresses[1:]])
        load = lab.load(targets, *source, "--api=router", "--batch=256", "--rate=500")
        time.sleep(options.seconds / 10)  # So that the onset counts too.
        proxy.delay = delay
        time.sleep(options.seconds * 0.9)
        return load.finish()["latency_us"]["p99"] / 1000

    runs = [(p99(cluster.addresses[0], 0), p99(proxy.address, 0.05)) for _ in range(options.rounds)]
    healthy, delayed = zip(*runs, strict=True)
    ratios = [after / before for before, after in runs]
    show("p99 at 500 requests/s of 256 ids, healthy", healthy, "ms")
    show("  one replica 50 ms late", delayed, "ms")
    show("  ratio", ratios, "x", judge(median(ratios) <= 3, "within 3x"))


def overload(lab, options):
    # The server has a CPU of its own, or making the load would take from its peak.
    cpus = sorted(os.sched_getaffinity(0))
    on_server = ["taskset", "-c", cpus[0]]
    on_caller = ["taskset", "-c", ",".join(map(str, cpus[1:] or cpus))]
    source = create(lab, options.rows // 2, 512)
    work = ["--batch=32", "--bag=80", "--timeout=1s", "--max-error-rate=1"]

    for api in ("router", "public"):
        server = lab.server(*source, "--threads=1", prefix=on_server)
        idle = server.memory()

        def useful(*pace, server=server, api=api):
            # Checking a bag costs more than pooling it, so a second, light load does the checking.
            flags = [*work, f"--api={api}"]
            checker = lab.load(server.address, *source, *flags, "--rate=10", prefix=on_caller)
            load = lab.load(server.address, *flags, *pace, prefix=on_caller)
            time.sleep(options.seconds)
            report = load.finish()
            checker.finish()
            return report["requests_per_second"]

        peaks, shares = [], []
        for _ in range(options.rounds):
            peaks.append(useful("--concurrency=8"))
            shares.append(100 * useful(f"--rate={3 * peaks[-1]}") / peaks[-1])
        show(f"peak of 32 bags of 80 x 512 float32, {api}", [p / 1000 for p in peaks], "k req/s")
        verdict = judge(median(shares) >= 80, "80%")
        show("  answered within 1 s at 3x that", shares, "%", verdict)
        show("  most memory above idle", [(server.memory("VmHWM") - idle) / 2**20], "MiB")
        server.kill()


def returning_replica(lab, options):
    source = create(lab, 1000, 64)
    cluster = lab.cluster(*source, shards=3, replicas=2, metrics=True)
    load = lab.load(cluster.target, *source, "--api=router", "--batch=256", "--rate=500")
    server = cluster.server(0)

    def calls():
        return server.metric("rowcall_requests_total", api="shard", code="OK")

    def seconds_to_return(leave, come_back):
        leave()
        time.sleep(2 * options.seconds)  # Long enough to be given up on, and for back-off to grow.
        started = time.monotonic()
        come_back()
        server.await_ready()
        before = calls()
        wait_for(lambda: calls() > before + 10, "calls")
        return time.monotonic() - started

    for what, fault in (
        ("started", (server.kill, server.start)),
        ("thawed", (server.pause, server.resume)),
    ):
        times = [seconds_to_return(*fault) for _ in range(options.rounds)]
        show(f"a replica gets calls after it is {what}", times, "s", judge(max(times) <= 2, "2 s"))
    load.finish()


def main():
    parts = {"slow": slow_replica, "overload": overload, "return": returning_replica}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--quick", action="store_true", help="shows only that it works")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3, help="the length of each run")
    parser.set_defaults(rows=400_000)
    options = parser.parse_args()
    if options.quick:
        options.rows, options.rounds, options.seconds = 2000, 1, 0.3

    for name, measure in parts.items():
        if options.only in (None, name):
            with Lab() as lab:
                measure(lab, options)


if __name__ == "__main__":
    main()
