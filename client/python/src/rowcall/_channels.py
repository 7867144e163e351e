"""Sends one message to one address with gRPC, and turns a failure into an exception."""

import asyncio
import contextlib
import ctypes
import os
import time
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import grpc

from . import _credentials
from ._credentials import Credentials
from ._errors import (
    BY_STATUS,
    Error,
    InvalidArgumentError,
    ResourceExhaustedError,
    UnavailableError,
)
from ._protobuf import Reader

_METHODS = "Lookup", "Describe"

# Many grpcio releases reconnect only while a call is waiting on the channel, and calls on a failed
# one do not wait: a server that is back would go unnoticed for seconds, or for good. So a channel
# that has been failing for this long is replaced.
_RENEWAL_SECONDS = 0.5

_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    # Without a pool of its own, a new channel inherits an old one's connection and back-off.
    ("grpc.use_local_subchannel_pool", 1),
    # A DNS name stands for all its addresses.
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    # Despite its name, the time allowed for connecting.
    ("grpc.min_reconnect_backoff_ms", 3000),
    # Pings during a call tell a frozen or unreachable server from a slow one.
    ("grpc.keepalive_time_ms", 2000),
    ("grpc.keepalive_timeout_ms", 3000),
    ("grpc.http2.ping_timeout_ms", 3000),
    ("grpc.http2.max_pings_without_data", 0),
)

# Keepalive pings are sent only after a silence. But gRPC also pings while a reply is arriving, to
# size its window and frames, and on a slow link that ping times out behind the reply. So these are
# fixed instead. A wide window costs no memory, as a reply is held whole anyway, and a server's
# --write-timeout does not cancel a reply that fits in it.
_FIXED_WINDOW = (
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 64 << 20),
    ("grpc.http2.max_frame_size", 4 << 20),
)
# Earlier releases ignore the size and keep 64 KiB, which would slow every larger reply.
_CAN_FIX_WINDOW = tuple(map(int, grpc.__version__.split(".")[:2])) >= (1, 74)


class ShardDownError(UnavailableError):
    """The server has tried every replica of a shard, so another server would do no better."""


class Call(NamedTuple):
    address: str
    method: str
    message: bytes
    timeout: float
    delay: float  # To wait first.


@dataclass
class _Link:
    channel: Any
    methods: dict[str, Any]
    metadata: tuple[tuple[str, str], ...]
    made_for: object
    failing_since: float | None = None

    def note(self, error: Error) -> Error:
        if type(error) is not UnavailableError:
            self.failing_since = None
        elif self.failing_since is None:
            self.failing_since = time.monotonic()
        return error

    def is_stuck(self) -> bool:
        since = self.failing_since
        return since is not None and time.monotonic() - since >= _RENEWAL_SECONDS


class _Process:
    """What a forked child has to know about gRPC in its parent."""

    def __init__(self) -> None:
        self.started_grpc = False
        self.inherited_grpc = False
        self.channels: weakref.WeakSet[Channels] = weakref.WeakSet()

    def before_fork(self) -> None:
        # Another library may have started it. On Linux, the names of its threads tell.
        for name in () if self.started_grpc else Path("/proc/self/task").glob("*/comm"):
            with contextlib.suppress(OSError):
                self.started_grpc |= name.read_bytes().startswith((b"grpc_", b"event_engine"))

    def after_fork(self) -> None:
        self.inherited_grpc = self.started_grpc
        for channels in self.channels:
            # Destroying the parent's channels here can hang, even at exit, so leak them.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(channels.links))
            channels.links = {}


class Channels:
    """A channel for each address, opened on first use. Thread-safe."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self.links: dict[str, _Link] = {}
        process.channels.add(self)

    def call(self, call: Call) -> bytes:
        link = self._link(call.address, grpc, None)
        try:
            reply: bytes = link.methods[call.method](
                call.message, timeout=call.timeout, metadata=link.metadata
            )
        except grpc.RpcError as error:
            raise link.note(_translate(error)) from None
        except ValueError as error:  # Another thread has just closed the channel.
            raise UnavailableError(str(error)) from None
        link.failing_since = None
        return reply

    async def call_async(self, call: Call) -> bytes:
        link = self._link(call.address, grpc.aio, asyncio.get_running_loop())
        rpc = link.methods[call.method](call.message, timeout=call.timeout, metadata=link.metadata)
        try:
            reply: bytes = await asyncio.shield(rpc)
        except asyncio.CancelledError:
            # grpc.aio frees a reply only if its own task sees the call end, and an unshielded
            # await and rpc.cancel() both cancel that task. This ends only the call.
            rpc._cython_call.cancel("cancelled by the caller")
            raise
        except grpc.RpcError as error:
            raise link.note(_translate(error)) from None
        link.failing_since = None
        return reply

    def detach(self) -> list[Any]:
        """Gives up the open channels, for the caller to close."""
        links, self.links = self.links, {}
        return [link.channel for link in links.values()]

    def _link(self, address: str, api: Any, loop: object) -> _Link:
        link = self.links.get(address)
        try:
            needed_for = loop, _credentials.file_stamps(self._credentials)
            if link is None or link.made_for != needed_for or link.is_stuck():
                # A channel that is replaced closes once the calls on it have let go of it.
                link = self.links[address] = self._open(address, api, needed_for)
        except (OSError, InvalidArgumentError):
            # A file that is being replaced is briefly missing or empty.
            if link is None:
                raise
        return link

    def _open(self, address: str, api: Any, made_for: object) -> _Link:
        process.started_grpc = True
        metadata = _credentials.call_metadata(self._credentials)
        options: list[tuple[str, int | str]] = list(_OPTIONS)
        if _CAN_FIX_WINDOW:
            options += _FIXED_WINDOW
        if name := self._credentials.tls_server_name:
            options.append(("grpc.ssl_target_name_override", name))
        # With a scheme, a host called "unix" or "dns" is still a host.
        target = f"dns:///{address}"
        if tls := _credentials.channel_credentials(self._credentials):
            channel = api.secure_channel(target, tls, options)
        else:
            channel = api.insecure_channel(target, options)
        methods = {m: channel.unary_unary(f"/rowcall.v1.EmbeddingService/{m}") for m in _METHODS}
        return _Link(channel, methods, metadata, made_for)


def _reason(status: bytes) -> str:
    """That of the ErrorInfo in an encoded google.rpc.Status."""
    for detail in Reader(status).messages(3):
        if detail.text(1).endswith("/google.rpc.ErrorInfo"):
            return Reader(detail.blob(2)).text(1)
    return ""


def _translate(error: Any) -> Error:
    status, details = error.code().name, error.details()
    trailers = dict(tuple(error.trailing_metadata() or ()))
    if status == "UNAVAILABLE" and trailers.get("grpc-retry-pushback-ms") == "-1":
        return ShardDownError(details)
    if status == "RESOURCE_EXHAUSTED":
        exhausted = ResourceExhaustedError(details)
        exhausted.reason = _reason(trailers.get("grpc-status-details-bin", b""))
        return exhausted
    if status in BY_STATUS:
        return BY_STATUS[status](details)
    return Error(f"{status}: {details}")


process = _Process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=process.before_fork, after_in_child=process.after_fork)
