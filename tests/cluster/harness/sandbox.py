"""A private network with host names of its own, from which no packet can leave."""

import json
import shutil

from .process import BIN, run

_NAMESPACES = ["--net", "--mount"]
_UNSHARE = ["unshare", "--user", "--map-root-user", *_NAMESPACES]


class Sandbox:
    """Programs that are started under `prefix` run inside it. It ends with the lab."""

    @staticmethod
    def available():
        return bool(shutil.which("ip")) and run(*_UNSHARE, "true", status=None).returncode == 0

    def __init__(self, lab, parent=None):
        """With a `parent`, it is a second network that link() can join to that one."""
        self._lab = lab
        unshare = [*parent.prefix, "unshare", *_NAMESPACES] if parent else _UNSHARE
        holder = lab.start(*unshare, "sh", "-c", "ip link set lo up && echo up && exec sleep 1d")
        holder.wait_for(holder.output, "its loopback")
        self._pid = holder.pid
        self.prefix = ["nsenter", f"--target={holder.pid}", "--user", *_NAMESPACES]
        self.prefix += ["--preserve-credentials"]

        self._hosts = lab.directory / f"hosts-{holder.pid}"
        self._hosts.touch()
        self.run("mount", "--bind", self._hosts, "/etc/hosts")

    def run(self, *argv, **options):
        return run(*self.prefix, *argv, **options)

    def link(self, child, address, child_address):
        """Joins the two by a cable, whose ends are both called `cable`."""
        peer = ["peer", "name", "cable", "netns", child._pid]
        self.run("ip", "link", "add", "cable", "type", "veth", *peer)
        for side, own in ((self, address), (child, child_address)):
            side.run("ip", "address", "add", f"{own}/24", "dev", "cable")
            side.run("ip", "link", "set", "cable", "up")

    def set_name(self, name, *addresses):
        """Makes `name` the only host name, standing for those IP addresses."""
        # One write over the old text, so that no reader finds the file empty.
        with self._hosts.open("r+") as file:
            file.write("".join(f"{address} {name}\n" for address in addresses).ljust(1000, "\n"))

    def server(self, *flags, address):
        environment = {"RESOLV_MULTI": "on"}  # Or a name gives only its first address.
        options = {"wait": False, "prefix": self.prefix, "env": environment}
        return self._lab.server(*flags, address=address, **options)

    def await_view(self, server, addresses):
        """Waits until `server` would use exactly the shard servers at `addresses`."""

        def usable():
            flags = ["describe", "--json", "--target", server.address]
            text = self.run(BIN / "rowcall", *flags, status=None).stdout or '{"servers": []}'
            shards = [s for s in json.loads(text)["servers"] if s["shard"] is not None]
            return {s["address"] for s in shards if s["ready"] and not s["problem"]}

        server.wait_for(lambda: usable() == set(addresses), f"a view of {addresses}")
