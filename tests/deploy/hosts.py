"""Stands in for a container network: hosts with addresses and names of their own, cut off from
the real one. Containers' command lines run on them as plain processes."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import BIN, run


def needs(*tools):
    missing = [tool for tool in tools if not shutil.which(tool)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


needs_namespaces = pytest.mark.skipif(
    os.geteuid() != 0
    or subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode != 0,
    reason="needs root and network namespaces",
)


def debootstrap(root, *packages):
    """Makes `root` a fresh Debian 12, from the mirror that apt is using."""
    mirrors = run("apt-get", "indextargets", "--format=$(REPO_URI)", "Release: bookworm").stdout
    assert mirrors, "apt has no package lists; run apt-get update"
    flags = "--variant=minbase", *(f"--include={package}" for package in packages)
    run("debootstrap", *flags, "bookworm", root, min(mirrors.split()), timeout=1800)
    return root


def relocate(words, mounts):
    """Rewrites a container's paths to where `mounts` says that they are here."""
    pattern = "|".join(rf"(?<![\w/]){re.escape(path)}(?![\w-])" for path in mounts) or "$^"
    return [re.sub(pattern, lambda match: str(mounts[match[0]]), word) for word in words]


class Host:
    """A network namespace with only loopback, and `hosts_file` as its /etc/hosts."""

    def __init__(self, lab, hosts_file="/etc/hosts", address="127.0.0.1"):
        self._lab = lab
        self.address = address
        hold = 'mount --bind "$0" /etc/hosts && ip link set lo up && exec sleep infinity'
        holder = lab.start("unshare", "--net", "--mount", "sh", "-c", hold, hosts_file)
        name = Path(f"/proc/{holder.pid}/comm")
        holder.wait_for(lambda: name.read_text() == "sleep\n", "its namespaces")
        self.pid = holder.pid
        self._enter = ["nsenter", "--target", self.pid, "--net", "--mount"]

    def _environment(self, extra):
        return {"PATH": f"{BIN}:{os.environ['PATH']}", "RESOLV_MULTI": "on", **(extra or {})}

    def run(self, *argv, env=None, **options):
        return run(*self._enter, *argv, env=self._environment(env), **options)

    def succeeds(self, *argv):
        return self.run(*argv, status=None).returncode == 0

    def start(self, *argv, env=None):
        return self._lab.start(*self._enter, *argv, env=self._environment(env))


class Network:
    """Hosts on one bridge. A name that several have stands for all their addresses."""

    def __init__(self, lab):
        self._lab = lab
        self._hosts_file = lab.directory / "hosts"
        self._hosts_file.write_text("127.0.0.1 localhost\n")
        self._count = 1
        self.outside = Host(lab, self._hosts_file, "10.0.0.1")
        self._ip(self.outside, "link add name hub type bridge", "link set hub up")
        self._ip(self.outside, "address add 10.0.0.1/24 dev hub")

    @staticmethod
    def _ip(host, *commands):
        host.run("ip", "-batch", "-", stdin="".join(f"{command}\n" for command in commands))

    def add(self, *names):
        self._count += 1
        host = Host(self._lab, self._hosts_file, f"10.0.0.{self._count}")
        self._ip(
            self.outside,
            f"link add name port{self._count} type veth peer name eth0 netns {host.pid}",
            f"link set port{self._count} master hub up",
        )
        self._ip(host, f"address add {host.address}/24 dev eth0", "link set eth0 up")
        with self._hosts_file.open("a") as file:
            file.writelines(f"{host.address} {name}\n" for name in names)
        return host
