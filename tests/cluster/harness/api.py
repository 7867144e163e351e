"""The public API, called as any gRPC client would: none of Rowcall's client code is involved."""

import contextlib
import functools
import itertools
import os
import subprocess
import tempfile
from dataclasses import dataclass

os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

import grpc
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from .process import PATIENCE, ROOT

_ENUM_PREFIXES = {
    "combiner": "COMBINER_",
    "on_missing": "ON_MISSING_",
    "metric": "METRIC_",
    "dtype": "D_TYPE_",
}
_LISTS = ("lengths", "offsets", "weights", "score_against")


@functools.cache
def _pool():
    # A pool of its own, since the Python package registers the same names in the default one.
    protos = sorted((ROOT / "proto").glob("rowcall/v1/*.proto"))
    with tempfile.NamedTemporaryFile() as file:
        flags = [f"-I{ROOT / 'proto'}", "--include_imports", f"-o{file.name}"]
        subprocess.run(["protoc", *flags, *protos], check=True)
        files = descriptor_pb2.FileDescriptorSet.FromString(file.read()).file
    pool = descriptor_pool.DescriptorPool()
    for proto in files:
        pool.Add(proto)
    return pool


def message(name):
    """The class of a message of rowcall.v1, such as "LookupRequest"."""
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"rowcall.v1.{name}"))


def _signed(number):
    return int(number) - (1 << 64) if int(number) >= 1 << 63 else int(number)


def _id(value):
    if isinstance(value, str | bytes):
        return {"key" if isinstance(value, str) else "byte_key": value}
    return {"id": _signed(value)}


def query(table, ids, **fields):
    """A Query message. `ids` are integers, strings or bytes of any rank. Fields are as the docs
    give them (combiner="sum", columns=(0, 2), padding_id=7), and None leaves one out."""
    ids = ids if isinstance(ids, np.ndarray) else np.array(ids, dtype=object)
    flat = ids.ravel().tolist()
    made = {"table": table, "shape": {"dims": fields.pop("shape", ids.shape)}}
    if flat and isinstance(flat[0], str | bytes):
        made["keys" if isinstance(flat[0], str) else "byte_keys"] = flat
    else:
        made["ids"] = flat if ids.dtype.kind == "i" else [_signed(number) for number in flat]
    for name, value in fields.items():
        if value is None:
            continue
        if name in _ENUM_PREFIXES:
            value = _ENUM_PREFIXES[name] + value.upper()
        elif name in _LISTS:
            value = np.ravel(value).tolist()
        elif name.endswith("_id"):
            value = _id(value)
        elif name == "columns":
            value = {"begin": value[0], "end": value[1]}
        elif name == "sparse":
            value = {**value, "indices": np.ravel(value["indices"]).tolist()}
        made[name] = value
    # An empty list is no list on the wire; the API has other ways to say these.
    if made.get("lengths") == []:
        made.setdefault("offsets", [0])
    if "score_against" in made:
        made.setdefault("metric", "METRIC_DOT")
    return message("Query")(**made)


def _array(result):
    name = _pool().FindEnumTypeByName("rowcall.v1.DType").values_by_number[result.dtype].name
    dtype = name.removeprefix("D_TYPE_").lower()
    if dtype == "bfloat16":
        from ml_dtypes import bfloat16 as dtype
    return np.frombuffer(result.data, dtype).reshape(tuple(result.shape))


def _best(result):
    ids, scores = [*result.ids, *result.keys, *result.byte_keys], _array(result)
    runs = itertools.pairwise(itertools.accumulate(result.lengths, initial=0))
    return [(ids[begin:end], scores[begin:end]) for begin, end in runs]


@dataclass
class Reply:
    version: int
    values: list  # These four have an entry for each query.
    best: list  # For top-k, each vector's ids and scores.
    missing: list
    unavailable: list
    failed_shards: list


@contextlib.contextmanager
def fails(code, *texts):
    """Expects a gRPC error with that code, such as "NOT_FOUND", whose message has those texts."""
    try:
        yield
    except grpc.RpcError as error:
        found, details = error.code().name, error.details()
    else:
        raise AssertionError(f"expected {code}, but the call succeeded")
    assert found == code, f"expected {code}, got {found}: {details}"
    for text in texts:
        assert text in details, f"{text!r} is not in: {details}"


class Api:
    """A connection to one server. Failed calls raise grpc.RpcError."""

    def __init__(self, address, credentials=None, token=None, options=()):
        options = [
            *options,
            ("grpc.max_receive_message_length", -1),
            ("grpc.enable_http_proxy", 0),
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 100),
        ]
        self.channel = (
            grpc.secure_channel(address, credentials, options)
            if credentials
            else grpc.insecure_channel(address, options)
        )
        self._metadata = [("authorization", f"Bearer {token}")] if token else []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()

    def call(self, method, request, timeout=PATIENCE):
        """Sends a message, or raw bytes, to EmbeddingService and returns its response message."""
        data = request if isinstance(request, bytes) else request.SerializeToString()
        rpc = self.channel.unary_unary(f"/rowcall.v1.EmbeddingService/{method}")
        return message(f"{method}Response").FromString(rpc(data, timeout, self._metadata))

    def request(self, *queries, timeout=PATIENCE, **fields):
        """Sends query() messages in one LookupRequest with those fields, and returns a Reply."""
        response = self.call("Lookup", message("LookupRequest")(queries=queries, **fields), timeout)
        return Reply(
            response.version,
            [_array(result) for result in response.results],
            [_best(result) for result in response.results],
            [list(result.missing) for result in response.results],
            [list(result.unavailable) for result in response.results],
            list(response.failed_shards),
        )

    def lookup(self, table, ids, *, model="", timeout=PATIENCE, **fields):
        """One query's values, as an array."""
        return self.request(query(table, ids, **fields), model=model, timeout=timeout).values[0]

    def describe(self, timeout=PATIENCE):
        return self.call("Describe", message("DescribeRequest")(), timeout)
