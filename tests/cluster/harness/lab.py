"""One test's files, ports and processes."""

import contextlib
import random
import socket
import tempfile
from pathlib import Path

import numpy as np

from .load import Load
from .process import BIN, Process
from .server import Cluster, Server

# Below the ports that the kernel gives to outgoing connections.
_PORTS = range(10000, 32000)


class Lab:
    """A context manager that kills what it started, and fails if a sanitizer reported."""

    def __init__(self, directory=None, transport="auto"):
        """`transport` is the default for servers' --transport."""
        self._transport = transport
        self._cleanup = contextlib.ExitStack()
        self.directory = Path(
            directory or self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="rowcall"))
        )
        self.processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def enter(self, context):
        """Enters a context manager until the lab closes."""
        return self._cleanup.enter_context(context)

    def ports(self, count=1):
        """Consecutive free ports, which no other lab on this machine will choose."""
        while True:
            first = random.SystemRandom().choice(_PORTS)
            with contextlib.ExitStack() as claims, contextlib.suppress(OSError):
                for port in range(first, first + count):
                    claims.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0rowcall-{port}")
                    with socket.socket() as probe:
                        probe.bind(("127.0.0.1", port))
                self.enter(claims.pop_all())
                return list(range(first, first + count))

    def addresses(self, count=1):
        return [f"127.0.0.1:{port}" for port in self.ports(count)]

    def address(self):
        return self.addresses()[0]

    def save(self, name, array):
        """Writes NAME.npy and returns its path."""
        path = self.directory / f"{name}.npy"
        np.save(path, array)
        return path

    def table(self, name, rows, keys=None):
        """Saves a table and returns its flags. `keys` is an integer array or a list of strings."""
        flags = ["--table", f"{name}={self.save(name, rows)}"]
        if isinstance(keys, np.ndarray):
            flags += ["--keys", f"{name}={self.save(f'{name}.keys', keys)}"]
        elif keys is not None:
            path = self.directory / f"{name}.keys.txt"
            lines = (key if isinstance(key, bytes) else key.encode() for key in keys)
            path.write_bytes(b"".join(line + b"\n" for line in lines))
            flags += ["--keys", f"{name}={path}"]
        return flags

    def on_disk(self, *tables, cache="1MiB"):
        """The flags that keep those tables, or else all, on disk."""
        folder = self.directory / "storage"
        folder.mkdir(exist_ok=True)
        choices = [f"--storage={name}=disk" for name in tables] or ["--storage=disk"]
        return [*choices, "--storage-dir", folder, "--cache-size", cache]

    def start(self, *argv, env=None):
        """Starts any program."""
        return self._adopt(Process(argv, self._stem(Path(argv[0]).name), env)).start()

    def server(
        self, *flags, address=None, metrics=False, wait=True, env=None, prefix=(), programs=BIN
    ):
        """Starts a server from the folder `programs`. `prefix` is a command to run it under."""
        address = address or self.address()
        metrics_address = self.address() if metrics else None
        if self._transport != "auto":
            env = {"ROWCALL_TRANSPORT": self._transport, **(env or {})}
        server = Server(
            flags, self._stem(f"server-{address}"), address, metrics_address, env, prefix
        )
        self.enter(server.api)
        self._adopt(server).use(programs).start()
        return server.await_ready() if wait else server

    def cluster(self, *flags, shards=1, replicas=1, strategy="mod", mirror_below=0, **options):
        """Starts servers that are each other's peers. Takes server()'s options too."""
        wait = options.pop("wait", True)
        addresses = self.addresses(shards * replicas)
        flags = [*flags, "--peers", ",".join(addresses)]
        flags += ["--strategy", strategy, "--mirror-below", mirror_below]
        servers = [
            self.server(*flags, f"--shard={i % shards}/{shards}", address=a, wait=False, **options)
            for i, a in enumerate(addresses)
        ]
        cluster = Cluster(servers, shards)
        return cluster.await_ready() if wait else cluster

    def gateway(self, cluster, *flags, **options):
        server = self.server("--peers", cluster.target, *flags, wait=False, **options)
        return server.await_ready(len(cluster.servers))

    def load(self, target, *flags, prefix=(), programs=BIN):
        """Starts a load test that runs until finish(). Give it a SOURCE to verify replies."""
        argv = [*prefix, programs / "rowcall-loadtest", "--target", target, *flags]
        argv += ["--json", "--warmup", "0s", "--duration", "1h"]
        load = self._adopt(Load(argv, self._stem("loadtest"))).start()
        load.wait_for(lambda: "measuring" in load.log(), "the first request")
        return load

    def _stem(self, name):
        return self.directory / f"{len(self.processes)}-{name}"

    def _adopt(self, process):
        self.processes.append(process)
        self._cleanup.callback(process.check_log)
        self._cleanup.callback(process.kill)
        return process
