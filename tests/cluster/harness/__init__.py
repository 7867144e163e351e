"""Runs Rowcall's real programs for tests and benchmarks.

    with Lab() as lab:  # Or pytest's `lab` fixture.
        cluster = lab.cluster(*lab.table("items", rows), shards=3, replicas=2)
        cluster.server(shard=1).kill()
        assert (cluster.api.lookup("items", [3, 1]) == rows[[3, 1]]).all()

The programs are in $ROWCALL_BIN, by default build/bin. Nothing here needs pytest.
"""

from .api import Api, Reply, fails, message, query
from .bystander import Bystander
from .container import told_of_memory
from .direct_connection import DirectConnection, StreamEndedError
from .lab import Lab
from .load import Load
from .process import BIN, LIB, ROOT, Process, rowcall, rowcall_json, run, wait_for
from .proxy import Proxy
from .raw_connection import RawConnection
from .sandbox import Sandbox
from .server import Cluster, Server

__all__ = [
    "BIN",
    "LIB",
    "ROOT",
    "Api",
    "Bystander",
    "Cluster",
    "DirectConnection",
    "Lab",
    "Load",
    "Process",
    "Proxy",
    "RawConnection",
    "Reply",
    "Sandbox",
    "Server",
    "StreamEndedError",
    "fails",
    "message",
    "query",
    "rowcall",
    "rowcall_json",
    "run",
    "told_of_memory",
    "wait_for",
]
