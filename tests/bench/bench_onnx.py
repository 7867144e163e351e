#!/usr/bin/env python3
"""Times one inference of a DLRM on ONNX Runtime, whole and with its tables split off."""

import argparse
import ctypes
import importlib
import importlib.util
import sys
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [
    str(ROOT / path) for path in ("tests/cluster", "client/python/src", "examples/onnx")
]

import numpy as np  # noqa: E402
import rowcall  # noqa: E402
from harness import LIB, Lab, run  # noqa: E402

SHAPE = {"tables": 8, "width": 32, "bag": 20}


def open_session(path: Path, **settings: object) -> Any:
    runtime = importlib.import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    for name, value in settings.items():
        options.add_session_config_entry(f"rowcall.{name}", str(value))
    options.register_custom_ops_library(rowcall.onnx.library_path())
    return runtime.InferenceSession(path, options)


def without_loops(model: Any) -> None:
    """Gives it the fastest form that ONNX has for bags of one size: a Gather and a ReduceMean."""
    gather = importlib.import_module("torch.nn.functional").embedding
    for table in model.tables:
        table.forward = lambda ids, weight=table.weight: gather(ids, weight).mean(1)


def touch_every_page(session: Any, rows: int) -> None:
    """ONNX Runtime maps external data, and a local replica its files, so a first read is slow."""
    ids = np.arange(0, rows, 25).reshape(-1, 1, SHAPE["bag"]).repeat(SHAPE["tables"], axis=1)
    session.run(None, {"dense": np.zeros((len(ids), 13), np.float32), "ids": ids})


def compare(sessions: dict[str, Any], model: Any, batch: int, calls: int) -> None:
    micros: dict[str, list[float]] = {name: [] for name in sessions}
    for _ in range(7):
        samples = [model.sample(batch) for _ in range(calls)]
        feeds = [{"dense": dense.numpy(), "ids": ids.numpy()} for dense, ids in samples]
        expected = model(*samples[-1]).detach()
        for name, session in sessions.items():
            times = []
            for feed in feeds:
                start = time.perf_counter()
                (scores,) = session.run(None, feed)
                times.append(time.perf_counter() - start)
            np.testing.assert_allclose(scores, expected, atol=1e-5)
            micros[name].append(float(np.median(times)) * 1e6)
    for name, measured in micros.items():
        ratio = np.median(np.divide(measured, micros["whole, with Gather and ReduceMean"]))
        print(f"| {batch} | {name} | {np.median(measured):,.0f} | {ratio:.2f}x |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small tables and short rounds")
    rows, calls = (10_000, 2) if parser.parse_args().quick else (1_000_000, 40)
    needed = "torch", "onnx", "onnxruntime", "onnxscript"
    if missing := [name for name in needed if not importlib.util.find_spec(name)]:
        print(f"skipped; missing: {', '.join(missing)}")
        return

    ctypes.CDLL(str(LIB / "librowcall_onnx.so"))
    model = importlib.import_module("dlrm").DLRM(rows=rows, **SHAPE)
    with Lab() as lab:
        whole, plain, dense, repository = (
            lab.directory / name
            for name in ("whole.onnx", "plain.onnx", "dense.onnx", "repository")
        )
        model.export(whole)
        without_loops(model)
        model.export(plain)
        split = sys.executable, "-m", "rowcall", "split", whole, repository, dense
        run(*split, env={"PYTHONPATH": str(ROOT / "client/python/src")})
        one, three = (lab.cluster("--repository", repository, shards=n) for n in (1, 3))
        sessions = {
            "whole, as PyTorch exports it": open_session(whole),
            "whole, with Gather and ReduceMean": open_session(plain),
            "split, local replica": open_session(dense, repository=repository),
            "split, 1 shard": open_session(dense, target=one.target),
            "split, 3 shards": open_session(dense, target=three.target),
        }
        for session in sessions.values():
            touch_every_page(session, rows)
        print("| samples | model | p50, µs | ratio |\n|---|---|---|---|")
        for batch in 1, 128:
            compare(sessions, model, batch, calls)


if __name__ == "__main__":
    main()
