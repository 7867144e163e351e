"""Failover, splitting and pinning, without I/O.

Each operation is a generator that yields the calls to make, and is sent their replies or thrown
their errors. The blocking and the asyncio client differ only in how they run one.
"""

import random
import re
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Generator, Sequence
from typing import TypeAlias, TypeVar

from . import _snapshot, _split
from ._channels import Call, ShardDownError
from ._description import Description, decode_description
from ._dtypes import Array
from ._errors import (
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
)
from ._messages import Answer, Header, Result, decode_reply, encode_request
from ._query import Prepared
from ._snapshot import Snapshot

T = TypeVar("T")
Steps: TypeAlias = Generator[Call, bytes, T]

# The wait before each round of the addresses. The last outlasts a failed channel, so a server that
# is up when a call starts is found by that call.
_ROUND_DELAYS = 0.0, 0.05, 0.2, 0.5


class Deadline:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._end = time.monotonic() + seconds

    def left(self) -> float:
        # gRPC overflows on a very distant deadline.
        return min(self._end - time.monotonic(), 1e8)


class Session(ABC):
    """What a client remembers between calls. Thread-safe: a stale value costs only a retry."""

    _grace_option = "the servers' --grace-period"

    def __init__(self) -> None:
        self._cluster: Description | None = None
        self._trusted = Deadline(0)

    @abstractmethod
    def _describe(self, deadline: Deadline) -> Steps[bytes]: ...

    @abstractmethod
    def _request(
        self, header: Header, queries: Sequence[Prepared], deadline: Deadline
    ) -> Steps[Answer]: ...

    @abstractmethod
    def _is_worth_sending(self, queries: Sequence[Prepared], model: str) -> bool:
        """Whether to try the lookup whole, before asking for the limits."""

    def describe(self, deadline: Deadline) -> Steps[Description]:
        cluster = decode_description((yield from self._describe(deadline)))
        self._cluster, self._trusted = cluster, Deadline(1)
        return cluster

    def lookup(
        self,
        header: Header,
        queries: Sequence[Prepared],
        snapshot: Snapshot | None,
        deadline: Deadline,
    ) -> Steps[Answer]:
        if snapshot is None or header.version:
            return (yield from self._lookup(header, queries, deadline))
        while True:
            pinned = header._replace(version=snapshot.version or 0)
            try:
                answer = yield from self._lookup(pinned, queries, deadline)
            except FailedPreconditionError as error:
                if not pinned.version:
                    raise
                raise FailedPreconditionError(
                    f"{error}; start a new snapshot, or raise {self._grace_option}"
                ) from None
            if _snapshot.settle(snapshot, answer.version):
                return answer

    def _lookup(
        self, header: Header, queries: Sequence[Prepared], deadline: Deadline
    ) -> Steps[Answer]:
        refusal = None
        if self._is_worth_sending(queries, header.model):
            try:
                return (yield from self._request(header, queries, deadline))
            except ResourceExhaustedError as error:
                # Do not add to overload. From a server that gives no reason, it is overload if
                # the request is within limits that were just read.
                if error.reason == "OVERLOADED" or (
                    self._trusted.left() > 0 and not self._known_too_large(queries, header.model)
                ):
                    raise
                refusal = error
        while True:
            cluster = yield from self.describe(deadline)
            try:
                requests = _split.plan(queries, cluster, header.model)
            except Error as error:
                raise refusal or error from None
            if refusal and len(requests) < 2:
                raise refusal
            if answer := (yield from self._in_pieces(header, requests, deadline)):
                return answer

    def _known_too_large(self, queries: Sequence[Prepared], model: str) -> bool:
        try:
            return self._cluster is not None and not _split.fits(queries, self._cluster, model)
        except Error:
            return False  # The table may be newer than the description.

    def _in_pieces(
        self, header: Header, requests: list[list[_split.Piece]], deadline: Deadline
    ) -> Steps[Answer | None]:
        """None if the version that it began with was let go before it ended."""
        version = header.version
        results: dict[int, Result] = {}
        joiners: dict[int, _split.Joiner] = defaultdict(_split.Joiner)
        failed_shards: set[int] = set()
        for pieces in requests:
            queries = [piece.query for piece in pieces]
            try:
                answer = yield from self._request(
                    header._replace(version=version), queries, deadline
                )
            except FailedPreconditionError:
                if version == header.version:
                    raise
                return None
            except (InvalidArgumentError, NotFoundError, OutOfRangeError) as error:
                raise _renumber(error, pieces[0].positions) from None
            version = answer.version
            failed_shards.update(answer.failed_shards)
            for piece, result in zip(pieces, answer.results, strict=True):
                if piece.positions is None:
                    results[piece.number] = result
                else:
                    joiners[piece.number].add(piece, piece.positions, result)
        results.update((number, joiner.finish()) for number, joiner in joiners.items())
        return Answer(version, [results[n] for n in sorted(results)], tuple(sorted(failed_shards)))


class GrpcSession(Session):
    """Yields calls of the public API, to one address after another until one answers."""

    def __init__(self, addresses: Sequence[str]) -> None:
        super().__init__()
        self.addresses = addresses
        # Staying with one server keeps versions from falling. A random one spreads clients out.
        self._preferred = random.SystemRandom().randrange(len(addresses))

    def _is_worth_sending(self, queries: Sequence[Prepared], model: str) -> bool:
        return _split.is_small(queries) and not self._known_too_large(queries, model)

    def _describe(self, deadline: Deadline) -> Steps[bytes]:
        return self._call("Describe", b"", deadline)

    def _request(
        self, header: Header, queries: Sequence[Prepared], deadline: Deadline
    ) -> Steps[Answer]:
        try:
            reply = yield from self._call("Lookup", encode_request(header, queries), deadline)
        except InvalidArgumentError as error:
            if not re.search("metric [34] is unknown to this server$", str(error)):
                raise
            raise InvalidArgumentError(
                f"{error}; the server is older than top-k, so upgrade it"
            ) from None
        return decode_reply(reply, queries)

    def _call(self, method: str, message: bytes, deadline: Deadline) -> Steps[bytes]:
        count, first = len(self.addresses), self._preferred
        failures: dict[str, str] = {}
        for attempt in range(count * len(_ROUND_DELAYS)):
            index = (first + attempt) % count
            address = self.addresses[index]
            delay = 0.0 if attempt % count else _ROUND_DELAYS[attempt // count]
            timeout = deadline.left() - delay
            if timeout <= 0 and failures:
                break
            try:
                reply = yield Call(address, method, message, max(timeout, 0), delay)
            except ShardDownError as error:
                raise UnavailableError(str(error)) from None
            except UnavailableError as error:
                failures[address] = str(error)
            except DeadlineExceededError as error:
                self._preferred = (index + 1) % count
                raise DeadlineExceededError(
                    f"no answer from {address} within {deadline.seconds:g} s ({error}); "
                    "check the servers with `rowcall describe`, or raise timeout="
                ) from None
            except UnauthenticatedError as error:
                raise UnauthenticatedError(
                    f"{address}: {error}; give the client credentials=rowcall.Credentials(...)"
                ) from None
            else:
                self._preferred = index
                return reply
        raise UnavailableError(
            "".join(f"{address}: {why}\n" for address, why in failures.items())
            + "No server could answer. Check with `rowcall describe` that one is running and "
            "ready, and that both sides agree on TLS."
        )


def _renumber(error: Error, positions: Array | None) -> Error:
    """Makes an error about a run name the id's position in the whole query."""
    found = re.fullmatch(r"(.* at position )(\d+)(.*)", str(error), re.DOTALL)
    if positions is None or found is None or int(found[2]) >= len(positions):
        return error
    return type(error)(f"{found[1]}{positions[int(found[2])]}{found[3]}")
