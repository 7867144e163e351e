"""The blocking client and the asyncio client."""

from __future__ import annotations

import asyncio
import json
import numbers
import re
import time
import uuid
import weakref
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from . import _query, _relay, _snapshot, _top_k
from ._channels import Call, Channels, process
from ._credentials import Credentials, check_credentials
from ._description import Description
from ._dtypes import Array
from ._errors import Error, InvalidArgumentError
from ._messages import Header
from ._query import Ids, Prepared, Query, QueryFields, Values
from ._reply import Label, Reply
from ._session import Deadline, GrpcSession, Session, Steps, T
from ._snapshot import Snapshot
from ._top_k import Best, TopK, TopKFields

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

living: weakref.WeakValueDictionary[str, _BaseClient] = weakref.WeakValueDictionary()


class _BaseClient:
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
            target: HOST:PORT of any server of the cluster. Several, in a list or between commas,
                are tried in turn when one is unavailable.
            model: By default the only one being served, or else "default".
            timeout: The default for each call, in seconds, retries included.
            credentials: For TLS and a token.
        """
        addresses = check_addresses(target)
        self._credentials = check_credentials(credentials)
        self._channels = Channels(self._credentials)
        state = {"target": addresses, "credentials": self._credentials}
        self._start(GrpcSession(addresses), ",".join(addresses), model, timeout, state)

    def _start(
        self, session: Session, source: str, model: object, timeout: float, state: dict[str, Any]
    ) -> None:
        """`state` has the constructor's other arguments, for a pickle."""
        if not isinstance(model, str | None):
            raise TypeError(f"model must be a str, not {model!r}")
        self._session = session
        self._source = source
        self._model = model
        self._timeout = _check_timeout(timeout)
        self._state = state | {"model": model, "timeout": self._timeout}
        self._closed = False
        # How a recorded graph names this client, in any process.
        self._key = json.dumps([type(self).__name__, source, model, uuid.uuid4().hex])
        living[self._key] = self

    @property
    def model(self) -> str | None:
        """The model that this client reads, if it was given one."""
        return self._model

    def snapshot(self, version: int | None = None) -> AbstractContextManager[Snapshot]:
        """Makes this client's lookups in a `with` block read one version.

        That is `version`, or else that of an enclosing block, or else the one that the first
        lookup reads. The block covers its thread, and the asyncio tasks started in it. Servers
        keep a replaced version for their grace period; later lookups raise
        FailedPreconditionError.
        """
        enclosing = _snapshot.current(self) if version is None else None
        return _snapshot.use(self, enclosing or Snapshot(_check_version(version, "version")))

    def __repr__(self) -> str:
        return f"rowcall.{type(self).__name__}({self._source!r}, model={self._model!r})"

    def __getstate__(self) -> dict[str, Any]:
        return self._state

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A user's subclass may take other arguments.
        own = next(kind for kind in type(self).__mro__ if kind.__module__.startswith("rowcall."))
        vars(own).get("__init__", _BaseClient.__init__)(self, **state)

    def __deepcopy__(self, memo: object) -> Self:
        # A copied model must stay within its client's snapshots.
        return self

    def _check_open(self) -> None:
        if self._closed:
            raise Error("this client is closed; make a new one")

    def _deadline(self, timeout: float | None) -> Deadline:
        return Deadline(self._timeout if timeout is None else _check_timeout(timeout))

    def _lookup(
        self,
        queries: Mapping[Label, Query | TopK],
        version: int | None,
        min_version: int | None,
        allow_partial: bool,
        timeout: float | None,
    ) -> Steps[Reply[Label]]:
        if not isinstance(queries, Mapping):
            raise TypeError("queries must be a dict from labels to rowcall.Query")
        if not queries:
            raise InvalidArgumentError("queries is empty; give at least one")
        header = Header(
            self._model or "",
            _check_version(version, "version"),
            _check_version(min_version, "min_version"),
            bool(allow_partial),
        )
        prepared = [_prepare(query) for query in queries.values()]
        snapshot = _snapshot.current(self)
        answer = yield from self._session.lookup(
            header, prepared, snapshot, self._deadline(timeout)
        )
        return Reply(queries, prepared, answer)


class Client(_BaseClient):
    """Reads tables from a cluster. Threads may share it, and it may be forked or pickled."""

    def lookup(
        self,
        table: str,
        ids: Ids,
        *,
        version: int | None = None,
        min_version: int | None = None,
        timeout: float | None = None,
        **fields: Unpack[QueryFields],
    ) -> Array:
        """Runs Query(table, ids, **fields). Plain rows have the shape ids.shape + row shape."""
        queries = {0: Query(table, ids, **fields)}
        return self._run(self._lookup(queries, version, min_version, False, timeout))[0]

    def lookup_many(
        self,
        queries: Mapping[Label, Query | TopK],
        *,
        version: int | None = None,
        min_version: int | None = None,
        allow_partial: bool = False,
        timeout: float | None = None,
    ) -> Reply[Label]:
        """Runs queries against one version, in one request if the server's limits allow.

        Args:
            queries: By any label. A table may repeat. The results of TopK are in Reply.best.
            version: Read exactly this one, even in a snapshot.
            min_version: Raise UnavailableError while an older one is being served.
            allow_partial: Answer even if shards fail; see Reply.unavailable.
            timeout: Seconds, in place of the client's.
        """
        return self._run(self._lookup(queries, version, min_version, allow_partial, timeout))

    def top_k(
        self,
        table: str,
        vectors: Values,
        k: int = 10,
        *,
        version: int | None = None,
        min_version: int | None = None,
        allow_partial: bool = False,
        timeout: float | None = None,
        **fields: Unpack[TopKFields],
    ) -> Best:
        """Runs TopK(table, vectors, k, **fields): the best rows for each vector."""
        queries = {0: TopK(table, vectors, k, **fields)}
        steps = self._lookup(queries, version, min_version, allow_partial, timeout)
        return self._run(steps).best[0]

    def describe(self, *, timeout: float | None = None) -> Description:
        """The models being served, and what each server holds."""
        return self._run(self._session.describe(self._deadline(timeout)))

    def close(self) -> None:
        """Closes the connections, which cancels the calls in progress."""
        self._closed = True
        for channel in self._channels.detach():
            channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run(self, steps: Steps[T]) -> T:
        try:
            call = next(steps)
            while True:
                try:
                    reply = self._send(call)
                except Error as error:
                    call = steps.throw(error)
                else:
                    call = steps.send(reply)
        except StopIteration as done:
            result: T = done.value
            return result

    def _send(self, call: Call) -> bytes:
        if call.delay:
            time.sleep(call.delay)
        self._check_open()
        if process.inherited_grpc:
            return _relay.call(self._credentials, call)
        return self._channels.call(call)


class AsyncClient(_BaseClient):
    """Client for asyncio. Tasks of one event loop may share it; cancelling one ends its call."""

    async def lookup(
        self,
        table: str,
        ids: Ids,
        *,
        version: int | None = None,
        min_version: int | None = None,
        timeout: float | None = None,
        **fields: Unpack[QueryFields],
    ) -> Array:
        """See Client.lookup()."""
        queries = {0: Query(table, ids, **fields)}
        return (await self._run(self._lookup(queries, version, min_version, False, timeout)))[0]

    async def lookup_many(
        self,
        queries: Mapping[Label, Query | TopK],
        *,
        version: int | None = None,
        min_version: int | None = None,
        allow_partial: bool = False,
        timeout: float | None = None,
    ) -> Reply[Label]:
        """See Client.lookup_many()."""
        return await self._run(self._lookup(queries, version, min_version, allow_partial, timeout))

    async def top_k(
        self,
        table: str,
        vectors: Values,
        k: int = 10,
        *,
        version: int | None = None,
        min_version: int | None = None,
        allow_partial: bool = False,
        timeout: float | None = None,
        **fields: Unpack[TopKFields],
    ) -> Best:
        """See Client.top_k()."""
        queries = {0: TopK(table, vectors, k, **fields)}
        steps = self._lookup(queries, version, min_version, allow_partial, timeout)
        return (await self._run(steps)).best[0]

    async def describe(self, *, timeout: float | None = None) -> Description:
        """See Client.describe()."""
        return await self._run(self._session.describe(self._deadline(timeout)))

    async def close(self) -> None:
        """See Client.close()."""
        self._closed = True
        for channel in self._channels.detach():
            await channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _run(self, steps: Steps[T]) -> T:
        try:
            call = next(steps)
            while True:
                try:
                    reply = await self._send(call)
                except Error as error:
                    call = steps.throw(error)
                else:
                    call = steps.send(reply)
        except StopIteration as done:
            result: T = done.value
            return result

    async def _send(self, call: Call) -> bytes:
        if call.delay:
            await asyncio.sleep(call.delay)
        self._check_open()
        if process.inherited_grpc:
            return await asyncio.to_thread(_relay.call, self._credentials, call)
        return await self._channels.call_async(call)


def _prepare(query: Query | TopK) -> Prepared:
    """Checks what the wire cannot carry. What the fields mean together is the server's to check."""
    if not isinstance(query, Query | TopK):
        raise TypeError(f"expected a rowcall.Query(table, ids), not {type(query).__name__}")
    if not isinstance(query.table, str):
        raise TypeError(f"a table's name is a str, not {type(query.table).__name__}")
    try:
        return _query.prepare(query) if isinstance(query, Query) else _top_k.prepare(query)
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f'table "{query.table}": {error}') from None
    except TypeError as error:
        raise TypeError(f'table "{query.table}": {error}') from None


def check_addresses(target: str | Sequence[str]) -> list[str]:
    listed = target.split(",") if isinstance(target, str) else target
    if not isinstance(listed, Sequence) or not all(isinstance(item, str) for item in listed):
        raise TypeError(f'target must be "HOST:PORT" or a list of those, not {target!r}')
    addresses = [address.strip() for address in listed]
    for address in addresses or [""]:
        found = re.fullmatch(r"(?:[\w.-]+|\[[\w:.%]+\]):([0-9]{1,5})", address)
        if not found or not 0 < int(found[1]) < 2**16:
            raise InvalidArgumentError(f"{address!r} is not HOST:PORT, such as 127.0.0.1:7400")
    return addresses


def _check_timeout(timeout: object) -> float:
    if not isinstance(timeout, numbers.Real):
        raise TypeError(f"timeout must be a number of seconds, not {timeout!r}")
    if not float(timeout) > 0:
        raise InvalidArgumentError(f"timeout must be above 0 seconds, not {timeout}")
    return float(timeout)


def _check_version(version: object, what: str) -> int:
    if version is None:
        return 0
    if not isinstance(version, numbers.Integral):
        raise TypeError(f"{what} must be an integer, not {version!r}")
    if not 0 <= int(version) < 2**64:
        raise InvalidArgumentError(f"{what} {version} is not a version; they count from 1")
    return int(version)
