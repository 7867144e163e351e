"""A TensorFlow parameter server, and a client that runs `embedding_lookup` on it.

    tensorflow_peer.py serve PORT
    tensorflow_peer.py call PORT TABLE.npy

The client fills the server's variable, then runs a trial for each line of JSON on its input. Its
session is on the parameter server itself, which saves the hop through a worker.
"""

import ctypes
import json
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import config_pb2

v1 = tf.compat.v1


def serve(address: str) -> None:
    tf.distribute.Server({"ps": [address]}, job_name="ps", task_index=0).join()


def connect(address: str, table: Any) -> Callable[[Any], Any]:
    with tf.Graph().as_default(), tf.device("/job:ps/task:0"):
        variable = v1.get_variable("table", table.shape, initializer=v1.zeros_initializer())
        ids = v1.placeholder(tf.int64, [None])
        rows = v1.placeholder(tf.float32, [None, table.shape[1]])
        write = v1.scatter_update(variable, ids, rows).op
        read = tf.nn.embedding_lookup(variable, ids)
        session = v1.Session(f"grpc://{address}")
        session.run(variable.initializer)
        for first in range(0, len(table), 1 << 16):
            part = table[first : first + (1 << 16)]
            session.run(write, {ids: np.arange(first, first + len(part)), rows: part})
        # Unlike Session.run, this registers the step once and skips Python's work on feeds.
        options = config_pb2.CallableOptions(feed=[ids.name], fetch=[read.name])
        step = session._make_callable_from_options(options)
    return lambda batch: step(batch)[0]


def cpu_seconds(pids: list[int]) -> float:
    total = 0.0
    for pid in pids:
        clock = ctypes.c_int()
        ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock))
        total += time.clock_gettime(clock.value)
    return total


def trial(lookup: Callable[[Any], Any], table: Any, order: dict[str, Any]) -> dict[str, float]:
    shape = (order["threads"], 2048, order["batch"])
    ids = np.random.default_rng().integers(len(table), size=shape)

    def call(batches: Any, seconds: float) -> list[float]:
        latencies: list[float] = []
        end = time.perf_counter() + seconds
        while not latencies or time.perf_counter() < end:
            batch = batches[len(latencies) % len(batches)]
            start = time.perf_counter()
            rows = lookup(batch)
            latencies.append(time.perf_counter() - start)
            if order["check"] and not np.array_equal(rows, table[batch]):
                raise ValueError("TensorFlow returned a wrong row")
        return latencies

    with ThreadPoolExecutor(order["threads"]) as pool:
        list(pool.map(lambda batches: call(batches[::-1], order["seconds"] / 5), ids))
        cpu, start = cpu_seconds(order["pids"]), time.perf_counter()
        latencies = np.concatenate(list(pool.map(lambda own: call(own, order["seconds"]), ids)))
        cpu, seconds = cpu_seconds(order["pids"]) - cpu, time.perf_counter() - start
    rows = len(latencies) * order["batch"]
    return {
        "rows_per_second": rows / seconds,
        "requests_per_second": len(latencies) / seconds,
        "p50_us": float(np.percentile(latencies, 50)) * 1e6,
        "p99_us": float(np.percentile(latencies, 99)) * 1e6,
        "cpu_ns_per_row": cpu * 1e9 / rows,
    }


def main() -> None:
    address = f"127.0.0.1:{sys.argv[2]}"
    if sys.argv[1] == "serve":
        serve(address)
        return
    table = np.load(sys.argv[3], mmap_mode="r")
    lookup = connect(address, table)
    for line in sys.stdin:
        print(json.dumps(trial(lookup, table, json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
