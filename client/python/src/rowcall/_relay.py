"""Makes the calls of a process that was forked while gRPC was running.

gRPC's threads do not survive a fork, and whether a child can start them again depends on the
release, the build and what other threads were doing: conda-forge's 1.73 hangs on the first call.
Such a child therefore starts one fresh interpreter, which calls for it and ends when it does.
"""

import contextlib
import os
import socket
import subprocess
import sys
import threading
from multiprocessing.connection import Connection

from ._channels import Call, Channels
from ._credentials import Credentials
from ._errors import Error, UnavailableError

_MAIN = "import sys; sys.path[:] = sys.argv[1:]; from rowcall._relay import serve; serve()"


class _Relay:
    """The child's side. Each call in progress has a connection to itself."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._control: socket.socket | None = None
        self._idle: list[Connection] = []

    def call(self, credentials: Credentials, call: Call) -> bytes:
        try:
            connection = self._take()
            connection.send((credentials, call))
            reply: bytes | Exception = connection.recv()
        except (EOFError, OSError) as error:
            raise UnavailableError("the process that calls for this forked one ended") from error
        self._idle.append(connection)
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _take(self) -> Connection:
        with self._lock:
            if self._control is None or self._process is None or self._process.poll() is not None:
                self._idle.clear()
                self._control, theirs = socket.socketpair()
                with theirs:
                    # In a session of its own, it does not get the terminal's Ctrl-C.
                    self._process = subprocess.Popen(
                        [sys.executable, "-c", _MAIN, *sys.path],
                        stdin=theirs.fileno(),
                        stdout=subprocess.DEVNULL,
                        start_new_session=True,
                    )
            if self._idle:
                return self._idle.pop()
            ours, theirs = socket.socketpair()
            with theirs:
                ours.setblocking(True)
                theirs.setblocking(True)
                socket.send_fds(self._control, [b"."], [theirs.fileno()])
            return Connection(ours.detach())


_relay = _Relay()


def call(credentials: Credentials, request: Call) -> bytes:
    return _relay.call(credentials, request)


def _forget() -> None:
    global _relay
    _relay = _Relay()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)


def serve() -> None:
    """The fresh interpreter's side: takes connections from stdin until that is closed."""
    control = socket.socket(fileno=0)
    control.setblocking(True)
    channels: dict[Credentials, Channels] = {}
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        connection = Connection(descriptors[0])
        threading.Thread(target=_answer, args=(connection, channels), daemon=True).start()
    os._exit(0)  # Nobody is left to want the calls in progress.


def _answer(connection: Connection, channels: dict[Credentials, Channels]) -> None:
    with connection, contextlib.suppress(EOFError, OSError):
        while True:
            credentials, request = connection.recv()
            if credentials not in channels:
                channels[credentials] = Channels(credentials)
            try:
                connection.send(channels[credentials].call(request))
            except (Error, OSError) as error:
                connection.send(error)
