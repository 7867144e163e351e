"""rowcall.Router and rowcall.Engine."""

import functools
import math
import os
import ssl
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _dtypes, _snapshot
from .._arrays import INT64
from .._client import Client, check_addresses
from .._credentials import Credentials, check_credentials, uses_tls
from .._dtypes import Array
from .._errors import DeadlineExceededError, Error, InvalidArgumentError, ResourceExhaustedError
from .._messages import Answer, Header
from .._query import Prepared
from .._session import Deadline, Session, Steps
from .._split import MAX_QUERIES
from .calls import Handle
from .library import load

_CONNECT_SECONDS = 5.0


class _NativeSession(Session):
    """Makes its calls through librowcall, so none of its operations ever yields one."""

    def __init__(self, settings: dict[str, str]) -> None:
        super().__init__()
        self._settings = settings
        if "repository" in settings:
            self._grace_option = "the Engine's grace_period"
        self._has_threads = settings.get("follow") != "false"
        # By process, since a fork leaves threads behind and may leave a lock held.
        self._handles: dict[int, Handle] = {}
        self._locks: dict[int, threading.Lock] = {}
        self._closed = False

    def open_handle(self) -> Handle | None:
        return self._handles.get(os.getpid() if self._has_threads else 0)

    def handle(self, seconds: float) -> Handle:
        """Opens it if need be, for a call that has `seconds` left."""
        if handle := self.open_handle():
            return handle
        process = os.getpid() if self._has_threads else 0
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if self._closed:
                raise Error("this client is closed; make a new one")
            if process not in self._handles:
                settings = dict(self._settings)
                if "target" in settings:
                    # Half is left for the lookup that waits.
                    settings["connect_timeout"] = f"{min(_CONNECT_SECONDS, max(seconds, 0) / 2):f}"
                self._handles[process] = Handle(settings)
            return self._handles[process]

    def close(self) -> None:
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            self._closed = True
            while self._handles:
                self._handles.popitem()[1].close()

    def _is_worth_sending(self, queries: Sequence[Prepared], model: str) -> bool:
        return len(queries) <= MAX_QUERIES

    def _describe(self, deadline: Deadline) -> Steps[bytes]:
        yield from ()
        return self.handle(deadline.left()).describe()

    def _request(
        self, header: Header, queries: Sequence[Prepared], deadline: Deadline
    ) -> Steps[Answer]:
        yield from ()
        handle = self.handle(deadline.left())
        if (left := deadline.left()) <= 0:
            raise DeadlineExceededError(f"no answer within {deadline.seconds:g} s")
        return handle.lookup(header, queries, left)


class _NativeClient(Client):
    _session: _NativeSession

    @functools.cached_property
    def _plain_header(self) -> Header:
        return Header(self._model or "", 0, 0, False)

    @functools.wraps(Client.lookup)
    def _lookup_by_shortcut(self, table: str, ids: Any, **options: Any) -> Array:
        # Python's own work is most of a small lookup, and the commonest kind needs little of it.
        plain = type(ids) is np.ndarray and ids.ndim == 1 and ids.dtype == INT64 and not options
        handle = self._session.open_handle()
        if plain and handle and type(table) is str and not _snapshot.current(self):
            try:
                rows = handle.gather(self._plain_header, table, ids, self._timeout)
                return _dtypes.for_caller(rows)
            except ResourceExhaustedError as error:  # One that is too large is split below.
                if error.reason == "OVERLOADED":
                    raise
        return Client.lookup(self, table, ids, **options)

    if not TYPE_CHECKING:  # A checker is to see Client's signature.
        lookup = _lookup_by_shortcut

    def close(self) -> None:
        """Cancels the calls in progress, and frees the connections or tables."""
        self._closed = True
        self._session.close()


class Router(_NativeClient):
    """A Client that sends each id straight to its shard, through the C++ Router.

    It is several times faster, and needs the Linux wheel. A forked process connects again.
    """

    def __init__(
        self,
        target: str | Sequence[str] = "127.0.0.1:7400",
        *,
        model: str | None = None,
        timeout: float = 10.0,
        credentials: Credentials | None = None,
    ) -> None:
        """Connects on first use.

        Args:
            target: HOST:PORT of every server, in a list or between commas. A DNS name stands for
                all its addresses.
            model: By default the only one being served, or else "default".
            timeout: The default for each call, in seconds.
            credentials: For TLS and a token.
        """
        load()
        source = ",".join(check_addresses(target))
        credentials = check_credentials(credentials)
        session = _NativeSession({"target": source, **_settings_of(credentials)})
        self._start(session, source, model, timeout, {"target": source, "credentials": credentials})


class Engine(_NativeClient):
    """A Client that reads a repository in this process, with no server.

    It needs the Linux wheel.
    """

    def __init__(
        self,
        repository: str | os.PathLike[str],
        *,
        model: str | None = None,
        timeout: float = 10.0,
        follow: bool = True,
        grace_period: float = 5.0,
    ) -> None:
        """Verifies and opens the newest version.

        Args:
            repository: The folder.
            model: The only one to open. By default all are.
            timeout: The default for each call, in seconds.
            follow: Switch to each new version, and map its files, which all processes then share.
                Otherwise the rows are copied once.
            grace_period: For how many seconds a replaced version still answers snapshots.
        """
        source = os.path.abspath(os.fsdecode(repository))
        if not 0 <= grace_period < math.inf:
            raise InvalidArgumentError(
                f"grace_period must be a finite number of seconds, not {grace_period}"
            )
        settings = {
            "repository": source,
            "model": model or "",
            "follow": str(bool(follow)).lower(),
            "grace_period": f"{grace_period:f}",
        }
        session = _NativeSession(settings)
        state: dict[str, Any] = {
            "repository": source,
            "follow": follow,
            "grace_period": grace_period,
        }
        self._start(session, source, model, timeout, state)
        session.handle(self._timeout)


def _settings_of(credentials: Credentials) -> dict[str, str]:
    settings = {
        "tls_ca": credentials.tls_ca_file,
        "tls_cert": credentials.tls_cert_file,
        "tls_key": credentials.tls_key_file,
        "tls_server_name": credentials.tls_server_name,
        "token": credentials.token,
        "token_file": credentials.token_file,
    }
    if uses_tls(credentials) and not credentials.tls_ca_file:
        settings["tls_ca"] = ssl.get_default_verify_paths().cafile
        if settings["tls_ca"] is None:
            raise InvalidArgumentError("this system has no bundle of authorities; set tls_ca_file")
    return {name: os.fspath(value) for name, value in settings.items() if value is not None}
