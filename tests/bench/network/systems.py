"""Starts each system under test, tuned and loaded, and runs its client."""

import contextlib
import importlib.metadata
import importlib.util
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from .data import Dataset
from .processes import BIN, PEERS, Command, Process, free_ports, run
from .wiring import LOOPBACK, Wiring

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
    server_threads: int = 0  # Which of the system's deployments it calls; 0 for the first.


@dataclass(frozen=True)
class Deployment:
    """The servers that hold one copy of the data."""

    ports: list[int]
    servers: list[Process]
    load_seconds: float = 0


@dataclass
class System:
    name: str
    client: str  # As the `peers` program knows it.
    # By the threads of each server. Few can change those once started, so all run side by side.
    deployments: dict[int, Deployment]
    flags: list[object] = field(default_factory=list)
    program: Command = (PEERS,)

    @property
    def is_store(self) -> bool:
        return self.client in ("redis", "memcached")

    @property
    def first(self) -> Deployment:
        return next(iter(self.deployments.values()))

    def through(self, name: str, *flags: str, client: str = "router") -> "System":
        """The same servers, under another name or through another client."""
        return replace(self, name=name, client=client, flags=[*self.flags, *flags])

    def command(self, action: str, workload: Path, deployment: Deployment) -> Command:
        ports = [f"--port={port}" for port in deployment.ports]
        pids = [f"--pid={server.pid}" for server in deployment.servers]
        return [*self.program, action, self.client, workload, *ports, *pids, *self.flags]

    def trial(self, action: str, workload: Path, setting: Setting, seconds: float) -> Figures:
        """Runs the client once. The action is `measure`, or `check` to verify every reply."""
        values = asdict(setting)
        deployment = self.deployments.get(values.pop("server_threads"), self.first)
        flags = [f"--{name}={value}" for name, value in values.items()]
        command = [*self.command(action, workload, deployment), *flags, f"--duration={seconds}s"]
        figures: Figures = json.loads(run(command))
        return figures


def thread_choices(instances: int = 1) -> list[int]:
    """What each of that many servers may do best with. Half of the cores leaves the client half."""
    return sorted({max(cores // instances, 1) for cores in (1, CORES // 2, CORES)})


def _self_signed(folder: Path) -> tuple[Path, Path]:
    """A certificate for the loopback address, and its key."""
    cert, key = folder / "tls.crt", folder / "tls.key"
    new = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    names = ["-subj", "/CN=benchmark", "-addext", "subjectAltName=IP:127.0.0.1"]
    run(["openssl", *new, *names, "-out", cert, "-keyout", key])
    return cert, key


@dataclass(frozen=True)
class Rowcall:
    name: str = "Rowcall"
    shards: int = 1
    keys: Path | None = None
    tls: bool = False
    threads: Sequence[int] = ()  # By default, thread_choices().
    programs: Path = BIN

    @contextlib.contextmanager
    def start(self, data: Dataset, wiring: Wiring = LOOPBACK) -> Iterator[System]:
        flags: list[object] = [*data.table_flags]
        trust: list[object] = []
        if self.keys:
            flags.append(f"--keys={data.queries[0]['table']}={self.keys}")
        if self.tls:
            cert, key = _self_signed(data.folder)
            flags += ["--tls-cert", cert, "--tls-key", key]
            trust = ["--tls-ca", cert]
        with contextlib.ExitStack() as stack:
            deployments = {
                threads: self._deploy(
                    data, wiring, [*flags, f"--threads={threads}"], trust, stack.enter_context
                )
                for threads in self.threads or thread_choices(self.shards)
            }
            client_flags = [*trust, *_host_flags(wiring)]
            if self.keys:
                client_flags += ["--keys", self.keys]
            peers = self.programs.parent / PEERS.relative_to(BIN.parent)
            yield System(
                self.name, "router", deployments, client_flags, [*wiring.client_prefix, peers]
            )

    def _deploy(
        self,
        data: Dataset,
        wiring: Wiring,
        flags: Command,
        trust: Command,
        keep: Callable[[Process], Process],
    ) -> Deployment:
        ports = free_ports(self.shards)
        addresses = [f"{wiring.host}:{port}" for port in ports]
        command = [*wiring.server_prefix, self.programs / "rowcall-server", *flags]
        if self.shards > 1:
            command += ["--peers", ",".join(addresses), "--mirror-below=0"]
        probe = [*wiring.client_prefix, BIN / "rowcall", "lookup", "--target", addresses[0], *trust]
        probe += [data.queries[0]["table"], "0", "--on-missing=zeros"]

        start = time.monotonic()
        servers = [
            keep(Process([*command, "--listen", address, f"--shard={i}/{self.shards}"]))
            for i, address in enumerate(addresses)
        ]
        # Asking costs a process, so wait for the rows to be in memory first.
        servers[0].wait_until(lambda: sum(one.memory() for one in servers) > 0.9 * data.bytes)
        servers[0].wait_until(
            lambda: subprocess.run(list(map(str, probe)), capture_output=True).returncode == 0
        )
        return Deployment(ports, servers, time.monotonic() - start)


def _host_flags(wiring: Wiring) -> list[object]:
    # The client of release 0.1 has no such flag.
    return [] if wiring == LOOPBACK else ["--host", wiring.host]


@dataclass(frozen=True)
class Store:
    product: str
    version: tuple[int, ...]
    program: Path

    @property
    def name(self) -> str:
        return f"{self.product} {'.'.join(map(str, self.version))}"

    def _command(
        self, host: str, port: int, data: Dataset, instances: int, threads: int
    ) -> Command:
        if self.product == "memcached":
            megabytes = 256 + data.rows * (data.row_bytes + 128) // instances // 2**20
            hash_power = max((data.rows // instances).bit_length(), 12)
            return [
                *(self.program, f"--listen={host}", f"--port={port}", "--user=root"),
                *(f"--memory-limit={megabytes}", "--enable-largepages", "--disable-evictions"),
                *(f"--threads={threads}", "--max-reqs-per-event=1000", "--disable-cas"),
                "--slab-growth-factor=1.05",
                f"--extended=hashpower={hash_power},no_lru_crawler,no_lru_maintainer",
            ]
        return [
            *(self.program, "--bind", host, "--port", port, "--dir", data.folder),
            *("--save", "", "--appendonly", "no", "--disable-thp", "no", "--loglevel", "warning"),
            *("--io-threads", min(threads, 8), "--io-threads-do-reads", "yes"),
            *("--protected-mode", "no"),
        ]

    @contextlib.contextmanager
    def start(
        self, data: Dataset, wiring: Wiring = LOOPBACK, instances: int = 1
    ) -> Iterator[System]:
        client = "memcached" if self.product == "memcached" else "redis"
        system = System(self.name, client, {}, _host_flags(wiring), [*wiring.client_prefix, PEERS])
        with contextlib.ExitStack() as stack:
            for threads in thread_choices(instances):
                deployment = Deployment(free_ports(instances), [])
                for port in deployment.ports:
                    command = self._command(wiring.host, port, data, instances, threads)
                    server = Process([*wiring.server_prefix, *command], HUGE_PAGES)
                    deployment.servers.append(stack.enter_context(server))
                    server.await_port(port)
                run(system.command("fill", data.workload(), deployment))
                system.deployments[threads] = deployment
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
    """The plain gRPC service or the bare TCP server. Each has a thread for every caller."""
    ports = free_ports(1)
    with Process([PEERS, "serve", client, data.workload(), f"--port={ports[0]}"]) as server:
        server.await_port(ports[0])
        yield System(name, client, {0: Deployment(ports, [server])})


class TensorFlow(System):
    """Its client is slow to start, so that stays up too, as the last of the servers."""

    def trial(self, action: str, workload: Path, setting: Setting, seconds: float) -> Figures:
        order = {
            "check": action == "check",
            "batch": json.loads(workload.read_text())["queries"][0]["batch"],
            "threads": setting.threads,
            "seconds": seconds,
            "pids": [server.pid for server in self.first.servers],
        }
        figures: Figures = json.loads(self.first.servers[-1].ask(json.dumps(order)))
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
        server.await_port(ports[0])
        with Process([*script, "call", ports[0], table]) as client:
            yield TensorFlow(name, "tensorflow", {0: Deployment(ports, [server, client])})
