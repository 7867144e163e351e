"""Programs, ports and child processes."""

import contextlib
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BIN = Path(os.environ.get("ROWCALL_BIN", ROOT / "build" / "bin")).resolve()
PEERS = BIN.parent / "tests" / "bin" / "peers"

Command = Sequence[object]
Environment = Mapping[str, str]  # Added to that of this process.


class BenchmarkError(Exception):
    """A system failed to start, or gave an error or a wrong answer."""


def log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def run(command: Command) -> str:
    """The command's output."""
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise BenchmarkError(f"{' '.join(words)} failed: {done.stderr.strip()}")
    return done.stdout


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for one in sockets:
            one.bind(("127.0.0.1", 0))
        return [one.getsockname()[1] for one in sockets]


class Process:
    """A child that is killed when its `with` block or this process ends."""

    def __init__(self, command: Command, env: Environment | None = None) -> None:
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._name = str(command[0])
        self._child = subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", *map(str, command)],
            env={**os.environ, **(env or {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
        )
        self.pid = self._child.pid

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self._child.kill()
        self._child.communicate()
        self._log.close()

    def wait_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + 1800
        while not condition():
            if self._child.poll() is not None or time.monotonic() > deadline:
                raise self._failure()
            time.sleep(0.02)

    def await_port(self, port: int) -> None:
        """Waits until that port is listened on, in whichever network the child is in."""
        net = Path(f"/proc/{self.pid}/net")
        listening = re.compile(rf":{port:04X} 0+:0000 0A ")
        self.wait_until(lambda: any(listening.search(one.read_text()) for one in net.glob("tcp*")))

    def ask(self, line: str) -> str:
        """Sends a line and returns the one that answers it."""
        assert self._child.stdin
        assert self._child.stdout
        with contextlib.suppress(BrokenPipeError):
            print(line, file=self._child.stdin, flush=True)
        answer: str = self._child.stdout.readline()
        if not answer:
            raise self._failure()
        return answer

    def peak_memory(self) -> int:
        """The most bytes that it has had resident."""
        return self._status("VmHWM")

    def memory(self) -> int:
        return self._status("VmRSS")

    def _status(self, field: str) -> int:
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))

    def _failure(self) -> BenchmarkError:
        self._log.seek(0)
        return BenchmarkError(f"{self._name} does not answer: {self._log.read()[-2000:]}")


@contextlib.contextmanager
def holding(wrapper: Sequence[str]) -> Iterator[None]:
    """Keeps a wrapper such as `flock FILE` running for as long as the block."""
    if not wrapper:
        yield
        return
    command = [*wrapper, "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout
        holder.stdout.readline()
        yield
        if holder.poll() is not None:
            raise BenchmarkError(f"--lock {wrapper[0]} ended before the timed runs did")
