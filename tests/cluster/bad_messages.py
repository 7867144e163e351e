"""Encoded messages that no client library would make, and a way to send them."""

import contextlib

import grpc
from google.rpc import error_details_pb2
from grpc_status import rpc_status
from harness import message

MIB = 1 << 20

LOOKUP = "/rowcall.v1.EmbeddingService/Lookup"
DESCRIBE = "/rowcall.v1.EmbeddingService/Describe"
EXCHANGE = "/rowcall.v1.ShardService/Exchange"
CHECK = "/grpc.health.v1.Health/Check"
WATCH = "/grpc.health.v1.Health/Watch"
REFLECT = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
METHODS = [LOOKUP, DESCRIBE, EXCHANGE, CHECK, WATCH, REFLECT]


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def nest(*path):
    """nest(4, 5, content) is field 4, which holds field 5, which holds `content`."""
    *numbers, content = path
    for number in reversed(numbers):
        content = varint(number << 3 | 2) + varint(len(content)) + content
    return content


def swelling(size):
    """Messages of about `size` bytes that take many times that once parsed, by method."""
    unknown = b"\xf8\x07\x00" * (size // 3)
    return {
        "shape": (LOOKUP, nest(4, 5, 1, b"\x01" * size)),
        "dense_shape": (LOOKUP, nest(4, 9, 2, b"\x01" * size)),
        "unpacked shape": (LOOKUP, nest(4, 5, b"\x08\x01" * (size // 2))),
        "unknown numbers": (LOOKUP, unknown),
        "unknown strings": (LOOKUP, nest(4, b"\xfa\x07\x00" * (size // 3))),
        "unknown groups": (LOOKUP, b"\xfb\x07\xfc\x07" * (size // 4)),
        "a field of the wrong type": (LOOKUP, b"\x08\x00" * (size // 2)),
        "cancellations": (EXCHANGE, nest(3, b"\x01" * size)),
        "unknown in a call": (EXCHANGE, nest(2, 6, unknown)),
        "unknown in Describe": (DESCRIBE, unknown),
        "unknown in Check": (CHECK, unknown),
        "unknown in Watch": (WATCH, unknown),
        "unknown in reflection": (REFLECT, unknown),
    }


def one_bag(table, ids):
    """A LookupRequest that sums an array of int64 ids, made without a Python list of them."""
    fields = message("Query")(table=table, combiner="COMBINER_SUM").SerializeToString()
    return nest(4, fields + nest(2, ids.tobytes()))


def start(api, method, data, compression=None, token=None, timeout=60):
    """Sends one message to any method. The call yields the responses."""
    metadata = [("authorization", f"Bearer {token}")] if token else []
    rpc = api.channel.stream_stream(method)
    return rpc(iter([data]), timeout, metadata, compression=compression)


def outcome(call):
    """The name of the status that a call ends with."""
    with contextlib.suppress(grpc.RpcError):
        list(call)
    return call.code().name


def reason(call):
    """Read as Google's own libraries read it."""
    assert call.code().name == "RESOURCE_EXHAUSTED", call.details()
    (detail,) = rpc_status.from_call(call).details
    info = error_details_pb2.ErrorInfo()
    assert detail.Unpack(info)
    assert info.domain == "rowcall"
    return info.reason
