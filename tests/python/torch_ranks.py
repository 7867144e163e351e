"""Runs a test's functions on the ranks of a real torch.distributed job, over loopback."""

import datetime
import multiprocessing
import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("torchrec")
cloudpickle = pytest.importorskip("cloudpickle")

# Importing TorchRec takes seconds, so one process does that, and all ranks are forked from it.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["torchrec.distributed", "torch.distributed.checkpoint"])

_own = SimpleNamespace()  # In a rank's process: its number, and what it keeps between calls.


def _join(rank, size, store, seconds):
    os.environ.update(GLOO_SOCKET_IFNAME="lo", LOCAL_WORLD_SIZE=str(size))
    torch.set_num_threads(1)
    timeout = datetime.timedelta(seconds=seconds)
    torch.distributed.init_process_group("gloo", f"file://{store}", timeout, size, rank)
    _own.rank = rank


def _call(function):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return cloudpickle.loads(function)(_own)


class Job:
    """Processes that stay in one process group from call to call. `timeout` is that group's."""

    def __init__(self, folder, size=2, timeout=60):
        self._ranks = [ProcessPoolExecutor(1, _CONTEXT) for _ in range(size)]
        self.run(lambda own: None)  # Starting must not count against the timeout.
        joining = [
            rank.submit(_join, number, size, folder / "store", timeout)
            for number, rank in enumerate(self._ranks)
        ]
        for future in joining:
            future.result(120)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for rank in self._ranks:
            for process in list(rank._processes.values()):
                process.kill()
            rank.shutdown()

    def run(self, function):
        """What function(own) returns on each rank. `own` has `rank`, and keeps what is set."""
        return [future.result(120) for future in self._start(function)]

    def errors(self, function):
        """What it raises on each rank."""
        return [future.exception(120) for future in self._start(function)]

    def _start(self, function):
        return [rank.submit(_call, cloudpickle.dumps(function)) for rank in self._ranks]
