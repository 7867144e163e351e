"""Starts each system under test, tuned and loaded, and runs its client."""

import contextlib
import importlib.metadata
import importlib.util
import json
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .data import Dataset
from .processes import BIN, PEERS, Command, Process, free_ports, is_listening, run

CORES = len(os.sched_getaffinity(0))

# Rowcall keeps its rows on huge pages, so the stores' allocators are told to as well.
HUGE_PAGES = {
    "MALLOC_CONF": "thp:always",
    "JE_MALLOC_CONF": "thp:always",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}

Figures = dict[str, float]


@dataclass(frozen=True)
class Setting:
    """How a client drives its system."""

    threads: int = 1
    depth: int = 1  # Calls that each thread keeps in flight.
    streams: int = 0  # The Router's, to each server; 0 for its default.
    chunk: int = 1024  # Keys in one command to a store.
    rate: float = 0  # Requests a second; 0 for a closed loop.


@dataclass
class System:
    name: str
    client: str  # As the `peers` program knows it.
    ports: list[int]
    servers: list[Process]
    flags: list[object] = field(default_factory=list)
    load_seconds: float = 0

    @property
    def is_store(self) -> bool:
        return self.client in ("redis", "memcached")

    def memory(self) -> int:
        return sum(server.memory() for server in self.servers)

    def command(self, action: str, workload: Path) -> Command:
        ports = [f"--port={port}" for port in self.ports]
        pids = [f"--pid={server.pid}" for server in self.servers]
        return [PEERS, action, self.client, workload, *ports, *pids, *self.flags]

    def trial(self, action: str, workload: Path, setting: Setting, seconds: float) -> Figures:
        """Runs the client once. The action is `measure`, or `check` to verify every reply."""
        flags = [f"--{name}={value}" for name, value in asdict(setting).items()]
        command = [*self.command(action, workload), *flags, f"--duration={seconds}s"]
        figures: Figures = json.loads(run(command))
        return figures


@contextlib.contextmanager
def rowcall(
    data: Dataset, shards: int = 1, keys: Path | None = None, name: str = "Rowcall"
) -> Iterator[System]:
    ports = free_ports(shards)
    addresses = [f"127.0.0.1:{port}" for port in ports]
    table = data.queries[0]["table"]
    flags = [*data.table_flags, *([f"--keys={table}={keys}"] if keys else [])]
    # As with the stores' threads, half of the cores are left to the client.
    flags.append(f"--threads={max(CORES // 2 // shards, 1)}")
    if shards > 1:
        flags += ["--peers", ",".join(addresses), "--mirror-below=0"]
    probe = [BIN / "rowcall", "lookup", "--target", addresses[0], table, "0", "--on-missing=zeros"]

    start = time.monotonic()
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(
                Process([BIN / "rowcall-server", *flags, "--listen", at, f"--shard={i}/{shards}"])
            )
            for i, at in enumerate(addresses)
        ]
        # Asking costs a process, so wait for the rows to be in memory first.
        servers[0].wait_until(lambda: sum(one.memory() for one in servers) > 0.9 * data.bytes)
        servers[0].wait_until(
            lambda: subprocess.run(list(map(str, probe)), capture_output=True).returncode == 0
        )
        client_flags: list[object] = [f"--keys={keys}"] if keys else []
        yield System(name, "router", ports, servers, client_flags, time.monotonic() - start)


@dataclass(frozen=True)
class Store:
    product: str
    version: tuple[int, ...]
    program: Path

    @property
    def name(self) -> str:
        return f"{self.product} {'.'.join(map(str, self.version))}"

    def _command(self, port: int, data: Dataset, instances: int) -> Command:
        threads = max(CORES // instances, 1)
        if self.product == "memcached":
            megabytes = 256 + data.rows * (data.row_bytes + 128) // instances // 2**20
            hash_power = max((data.rows // instances).bit_length(), 12)
            return [
                *(self.program, "--listen=127.0.0.1", f"--port={port}", "--user=nobody"),
                *(f"--memory-limit={megabytes}", "--enable-largepages", "--disable-evictions"),
                *(f"--threads={threads}", "--max-reqs-per-event=1000", "--disable-cas"),
                "--slab-growth-factor=1.05",
                f"--extended=hashpower={hash_power},no_lru_crawler,no_lru_maintainer",
            ]
        # Input and output threads spin, so they only pay with cores that the client leaves free.
        return [
            *(self.program, "--bind", "127.0.0.1", "--port", port, "--dir", data.folder),
            *("--save", "", "--appendonly", "no", "--disable-thp", "no", "--loglevel", "warning"),
            *("--io-threads", min(max(threads // 2, 1), 8), "--io-threads-do-reads", "yes"),
        ]

    @contextlib.contextmanager
    def start(self, data: Dataset, instances: int = 1) -> Iterator[System]:
        ports = free_ports(instances)
        client = "memcached" if self.product == "memcached" else "redis"
        with contextlib.ExitStack() as stack:
            servers = [
                stack.enter_context(Process(self._command(port, data, instances), HUGE_PAGES))
                for port in ports
            ]
            for server in servers:
                server.wait_until(lambda: all(map(is_listening, ports)))
            for port in ports if client == "redis" else []:
                with socket.create_connection(("127.0.0.1", port)) as connection:
                    connection.sendall(b"CONFIG SET prefetch-batch-max-size 128\r\n")
                    connection.recv(1024)  # Older releases refuse it.
            system = System(self.name, client, ports, servers)
            run(system.command("fill", data.workload()))
            yield system


STORE_PROGRAMS = {"Redis": "redis-server", "Valkey": "valkey-server", "memcached": "memcached"}


def find_stores(product: str) -> list[Store]:
    """The newest on PATH, and the distribution's own if that is another."""
    found = []
    for folder in [*os.get_exec_path(), "/usr/bin"]:
        program = Path(folder) / STORE_PROGRAMS[product]
        if not os.access(program, os.X_OK):
            continue
        banner = run([program, "--version"])
        version = re.search(r"\d+(\.\d+)+", banner)
        # Valkey installs itself under Redis's name too.
        if version and banner.startswith(product):
            found.append(Store(product, tuple(map(int, version[0].split("."))), program))
    if not found:
        return []
    newest = max(found, key=lambda store: store.version)
    own = {s.version: s for s in found if s.program.parent == Path("/usr/bin")}
    return [newest, *(store for store in own.values() if store.version != newest.version)]


@contextlib.contextmanager
def own_peer(name: str, client: str, data: Dataset) -> Iterator[System]:
    """The plain gRPC service or the bare TCP server."""
    ports = free_ports(1)
    with Process([PEERS, "serve", client, data.workload(), f"--port={ports[0]}"]) as server:
        server.wait_until(lambda: is_listening(ports[0]))
        yield System(name, client, ports, [server])


class TensorFlow(System):
    """Its client is slow to start, so that stays up too, as the last of `servers`."""

    def trial(self, action: str, workload: Path, setting: Setting, seconds: float) -> Figures:
        order = {
            "check": action == "check",
            "batch": json.loads(workload.read_text())["queries"][0]["batch"],
            "threads": setting.threads,
            "seconds": seconds,
            "pids": [server.pid for server in self.servers],
        }
        figures: Figures = json.loads(self.servers[-1].ask(json.dumps(order)))
        return figures


def has_tensorflow() -> bool:
    return importlib.util.find_spec("tensorflow") is not None


@contextlib.contextmanager
def tensorflow(data: Dataset) -> Iterator[System]:
    ports = free_ports(1)
    script: Sequence[object] = [sys.executable, Path(__file__).with_name("tensorflow_peer.py")]
    table = data.table_flags[0].split("=", 2)[2]
    package = importlib.metadata.packages_distributions()["tensorflow"][0]
    name = f"TensorFlow {importlib.metadata.version(package)}"
    with Process([*script, "serve", ports[0]], HUGE_PAGES) as server:
        server.wait_until(lambda: is_listening(ports[0]))
        with Process([*script, "call", ports[0], table]) as client:
            yield TensorFlow(name, "tensorflow", ports, [server, client])
