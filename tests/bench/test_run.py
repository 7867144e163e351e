"""The benchmark command works, at a size whose figures mean nothing."""

import importlib.util
import json
import shutil
import sys

import numpy as np
import pytest
from harness import BIN, ROOT, Sandbox, run

RUN = [sys.executable, ROOT / "tests" / "bench" / "run.py", "--quick"]


def test_every_row_runs_and_is_judged(tmp_path):
    if not shutil.which("memcached"):
        pytest.skip("memcached is not on PATH")
    path = tmp_path / "figures.json"
    flags = ["--peers", "memcached,plain,tcp", "--lock", f"flock {tmp_path}/lock", "--json", path]
    flags += ["--release", BIN.parent]
    printed = run(*RUN, "network", "planning", *flags, timeout=280).stdout
    results = json.loads(path.read_text())
    assert len({pair["row"] for pair in results["pairs"]}) == 15 + Sandbox.available()
    unmeasured = {
        one["against"] for one in results["targets"] if not one["ratios"] and one["row"] != "veth"
    }
    assert unmeasured == {"Redis", "TensorFlow"}
    for one in results["targets"]:
        if one["against"] == "bare TCP":
            assert one["result"] == ("met" if one["ratios"][0] >= 0.8 else "missed")
    assert "| `batch` | bare TCP | at least 0.8x | " in printed
    assert "Missing peer. tensorflow" in printed
    assert "\n| 256 |" in printed


def test_the_docs_get_ratios_but_no_targets(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests" / "bench")
    pairs, report, rows, systems, targets = (
        importlib.import_module(f"network.{name}")
        for name in ("pairs", "report", "rows", "systems", "targets")
    )
    before = report.PAGE.read_text()
    page = tmp_path / "performance.md"
    page.write_text(before)
    monkeypatch.setattr(report, "PAGE", page)

    def pair(row, metric, ours, theirs):
        def series(name, is_store, values):
            rounds = [{metric: value, "cpu_ns_per_row": 100} for value in values]
            return pairs.Series(name, is_store, systems.Setting(), rounds)

        return pairs.Pair(row, metric, series("Rowcall", False, ours), series("KV", True, theirs))

    measured = [pair("batch", rows.RATE, [2, 3, 8], [4, 4, 4]), pair("small", "p50_us", [30], [10])]
    footprints = [
        rows.Footprint("memory", name, False, rows=2**20, row_bytes=100, memory=mib * 2**20)
        for name, mib in (("Rowcall", 120), ("Rowcall, keyed", 150))
    ]
    verdicts = [
        *targets.judge_speed({"batch", "small"}, measured),
        *targets.judge_footprints(footprints),
    ]
    report.update_docs(measured, footprints, verdicts)

    def split(text):
        """The table lines of the rows that were run, and all other lines."""
        head, tables = text.split("<!-- ratios -->")
        lines = tables.splitlines()
        rerun = [one for one in lines if one.startswith(("| `batch`", "| `small`", "| `memory`"))]
        return rerun, [head, *(one for one in lines if one not in rerun)]

    rerun, others = split(page.read_text())
    assert others == split(before)[1]
    assert rerun[:4] == [
        "| `batch` | best store: KV | 0.750x (0.500 to 2.00) | higher |",
        "| `small` | best store: KV | 3.00x | lower |",
        "| `memory` | keyed: the rows' own bytes | 1.50x | lower |",
        "| `batch` | Rowcall | 3.00 ids/s | 2.00 to 8.00 | 100 | 1 x 1 |  |",
    ]
    assert rerun[-1] == "| `memory` | Rowcall, keyed | 100 | 150 |  |"
    assert ">KV</text>" in page.with_suffix(".svg").read_text()
    printed = report.target_table(verdicts)
    assert "| `small` | best store: KV | at most 0.8x | 3.00x | **missed** |" in printed
    assert f"| `memory` | {targets.DENSE_ALLOWANCE} | at most 1x | 0.710x | met |" in printed


def test_redis_is_found_and_measured():
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not on PATH")
    assert "| `batch` | best store: " in run(*RUN, "batch", "--peers", "redis,valkey").stdout


def test_a_wrong_answer_fails_the_check(lab):
    server = lab.server(*lab.table("items", np.zeros((10, 4), np.float32)))
    workload = lab.directory / "workload.json"
    workload.write_text(json.dumps({"queries": [{"table": "items", "rows": 10, "dim": 4}]}))
    peers = BIN.parent / "tests" / "bin" / "peers"
    port = server.address.split(":")[1]
    done = run(peers, "check", "router", workload, "--port", port, "--duration=10ms", status=1)
    assert "but the source gives" in done.stderr


def test_streaming_measures_each_format_whose_library_is_there():
    printed = run(*RUN, "streaming", timeout=280).stdout
    for source, library in ("Parquet", "pyarrow"), ("checkpoint", "torch"):
        [line] = [line for line in printed.splitlines() if line.startswith(source)]
        assert ("600 MB: met" if importlib.util.find_spec(library) else "skipped") in line


def test_the_python_clients_and_the_checks_are_judged():
    printed = run(*RUN, "python", "oversight", timeout=280).stdout
    for row in "| 1024 | Router |", "| 16 | Engine |", "8 workers hold", "--hot-ids=false":
        assert row in printed


def test_tables_on_disk_are_judged():
    printed = run(*RUN, "disk", timeout=280).stdout
    for row in "against fio", "against RocksDB", "failed requests | 0 of", "bytes a key":
        assert row in printed


def test_top_k_is_judged():
    printed = run(*RUN, "top", timeout=280).stdout
    for row in "| float32 | 32 |", "| q8 | 1 |", "beside scans":
        assert row in printed
