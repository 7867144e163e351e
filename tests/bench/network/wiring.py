"""What lies between a benchmark's client and its servers."""

import contextlib
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass

from .processes import Command, Process, run

_UNSHARE = ["unshare", "--user", "--map-root-user", "--net"]


@dataclass(frozen=True)
class Wiring:
    """By default, the loopback interface."""

    host: str = "127.0.0.1"  # The servers'.
    # The commands that they and the client run under.
    server_prefix: Command = ()
    client_prefix: Command = ()


LOOPBACK = Wiring()


def can_make_networks() -> bool:
    probe = [*_UNSHARE, "true"]
    return bool(shutil.which("ip")) and subprocess.run(probe, capture_output=True).returncode == 0


@contextlib.contextmanager
def veth() -> Iterator[Wiring]:
    """Two private networks, joined by a virtual cable with Ethernet's MTU."""

    def enter(holder: Process) -> Command:
        holder.ask("")  # It answers once it is in its network.
        return ["nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"]

    with Process([*_UNSHARE, "cat"]) as first:
        client = enter(first)
        with Process([*client, "unshare", "--net", "cat"]) as second:
            server = enter(second)
            peer: Command = ["peer", "name", "cable", "netns", second.pid]
            run([*client, "ip", "link", "add", "cable", "type", "veth", *peer])
            for side, address in ((client, "192.0.2.1"), (server, "192.0.2.2")):
                run([*side, "ip", "address", "add", f"{address}/24", "dev", "cable"])
                run([*side, "ip", "link", "set", "cable", "mtu", 1500, "up"])
            yield Wiring("192.0.2.2", server, client)
