"""Fixtures for the Python package, which pytest.ini puts on the path."""

import ctypes
import sys
import textwrap

import pytest
import rowcall
from harness import LIB, ROOT, run, wait_for


@pytest.fixture(scope="session")
def python():
    """Runs a new interpreter that has the package, and a user's gRPC settings."""

    def start(*argv, **options):
        env = {"PYTHONPATH": str(ROOT / "client/python/src"), "LD_LIBRARY_PATH": str(LIB)}
        unset = ["env", "-u", "GRPC_ENABLE_FORK_SUPPORT"]
        words = [textwrap.dedent(str(word)) for word in argv]
        return run(*unset, sys.executable, *words, env=env, timeout=240, **options)

    return start


@pytest.fixture(scope="session")
def native():
    """Loads the build's two libraries, which the package then finds by their names."""
    ctypes.CDLL(LIB / "librowcall_onnx.so")


@pytest.fixture(scope="session")
def read_damaged():
    """Reads a file with each of some bytes changed in turn, and returns how often it is refused."""

    def read(path):
        sound, refusals = path.read_bytes(), []
        for at in range(0, len(sound), 7):
            path.write_bytes(sound[:at] + bytes([sound[at] ^ 0xFF]) + sound[at + 1 :])
            try:
                rowcall.read_tables(path)
            except rowcall.InvalidArgumentError as error:
                refusals.append(str(error))
        assert all(str(path) in refusal for refusal in refusals)
        return len(refusals)

    return read


class Live:
    """A repository, three shards that follow it, and a client."""

    def __init__(self, lab, *flags):
        self.repository = lab.directory / "repository"
        rowcall.publish(self.repository, {"first": [[1.0]]})
        self.cluster = lab.cluster("--repository", self.repository, *flags, shards=3)
        self.address = self.cluster.addresses[0]
        self.client = lab.enter(rowcall.Client(self.address, timeout=60))
        self._lab, self._clients = lab, [self.client]

    def open(self, kind):
        """A new Client, Router or Engine, which publish() waits for too."""
        if kind == "Engine":
            client = rowcall.Engine(self.repository, timeout=60, grace_period=600)
        else:
            client = getattr(rowcall, kind)(self.cluster.target, timeout=60)
        self._clients.append(self._lab.enter(client))
        return client

    def publish(self, tables=None, **options):
        """Returns once the version is being served."""
        version = rowcall.publish(self.repository, tables, **options)
        wait_for(
            lambda: all(c.describe().models["default"].version >= version for c in self._clients)
        )
        return version


@pytest.fixture(scope="module")
def live(module_lab):
    """Keeps replaced versions for as long as any test could take."""
    return Live(module_lab, "--grace-period", "10m")


@pytest.fixture(scope="module", params=["Client", "Router", "Engine"])
def any_client(request, live, native):
    return live.open(request.param)


@pytest.fixture
def start_live(lab):
    return lambda *flags: Live(lab, *flags)
