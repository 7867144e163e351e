"""Servers and clusters of them. A Lab makes them."""

import re
import urllib.request

import grpc

from .api import Api
from .process import BIN, PATIENCE, Process


class Server(Process):
    """A rowcall-server. Replace `api` if it needs TLS or a token."""

    def __init__(self, flags, stem, address, metrics_address=None, env=None, prefix=()):
        argv = [*prefix, BIN / "rowcall-server", "--listen", address, *flags]
        if metrics_address:
            argv += ["--metrics-listen", metrics_address]
        super().__init__(argv, stem, env)
        self.address = address
        self.metrics_address = metrics_address
        self.api = Api(address)
        self._program_at = len(prefix)

    def use(self, programs):
        """Takes rowcall-server from that folder from the next start() on."""
        self.argv[self._program_at] = str(programs / "rowcall-server")
        return self

    def view(self):
        """The ServerInfo messages of the servers that this one knows; none if it is down."""
        try:
            return self.api.describe(timeout=10).servers
        except grpc.RpcError:
            return []

    def await_ready(self, servers=1):
        """Waits until this server would use at least that many shard servers."""

        def ready():
            usable = [s for s in self.view() if s.ready and s.HasField("shard") and not s.problem]
            return len(usable) >= servers

        self.wait_for(ready, f"a view of {servers} ready servers")
        return self

    def await_idle(self):
        """Waits for a second or so in which it hardly runs."""
        samples = []

        def idle():
            samples.append(self.cpu_seconds())
            return len(samples) > 30 and samples[-1] - samples[-30] < 0.1

        self.wait_for(idle, "the work to be dropped", timeout=20)

    def metric(self, name, **labels):
        """The sum of a metric's samples that have those labels. Needs `metrics=True`."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.metrics_address}/metrics", timeout=PATIENCE) as page:
            samples = re.findall(rf"^{name}(\{{.*\}})? (\S+)$", page.read().decode(), re.MULTILINE)
        return sum(
            float(value)
            for found, value in samples
            if all(f'{key}="{wanted}"' in found for key, wanted in labels.items())
        )


class Cluster:
    def __init__(self, servers, shards):
        self.servers = servers  # Server i holds shard i % shards.
        self.shards = shards
        self.addresses = [server.address for server in servers]
        self.target = ",".join(self.addresses)  # For --target and --peers.

    @property
    def api(self):
        """That of the first server that is running."""
        return next(server.api for server in self.servers if server.running)

    def server(self, shard, replica=0):
        return self.servers[replica * self.shards + shard]

    def await_ready(self):
        """Waits until every running server would use all the others."""
        running = [server for server in self.servers if server.running]
        for server in running:
            server.await_ready(len(running))
        return self

    def kill(self):
        for server in self.servers:
            server.kill()
