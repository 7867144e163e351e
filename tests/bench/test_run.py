"""The benchmark command works, at a size whose figures mean nothing."""

import json
import shutil
import sys

import numpy as np
import pytest
from harness import BIN, ROOT, run

RUN = [sys.executable, ROOT / "tests" / "bench" / "run.py", "--quick"]


def test_every_row_runs_and_is_judged(tmp_path):
    if not shutil.which("memcached"):
        pytest.skip("memcached is not on PATH")
    path = tmp_path / "figures.json"
    flags = ["--peers", "memcached,plain,tcp", "--lock", f"flock {tmp_path}/lock", "--json", path]
    printed = run(*RUN, "network", "planning", *flags, timeout=280).stdout
    results = json.loads(path.read_text())
    assert len({pair["row"] for pair in results["pairs"]}) == 12
    unmeasured = {one["against"] for one in results["targets"] if not one["ratios"]}
    assert unmeasured == {"Redis", "TensorFlow"}
    for one in results["targets"]:
        if one["against"] == "bare TCP":
            assert one["result"] == ("met" if one["ratios"][0] >= 0.35 else "missed")
    assert "Missing peer. tensorflow" in printed
    assert "\n| 256 |" in printed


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
