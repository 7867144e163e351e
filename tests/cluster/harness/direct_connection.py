"""The direct transport by hand, written from shard.proto."""

import socket
import struct

import grpc

from .api import message
from .process import PATIENCE

PREFACE = b"ROWCALL * DIRECT/1.0\r\n\r\n"
_END = 1 << 31


class StreamEndedError(Exception):
    def __init__(self, chunk):
        code = next(code for code in grpc.StatusCode if code.value[0] == chunk.code)
        super().__init__(f"{code.name}: {chunk.message}")


def frame(data):
    return struct.pack("<I", len(data)) + data


class DirectConnection:
    """A context manager. With a `token` of None, it stops after the preface."""

    def __init__(self, address, token=""):
        host, _, port = address.rpartition(":")
        self.socket = socket.create_connection((host, int(port)), PATIENCE)
        self.socket.sendall(PREFACE)
        assert self._read(len(PREFACE)) == PREFACE
        if token is not None:
            self.socket.sendall(frame(token.encode()))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send(self, **fields):
        self.socket.sendall(frame(message("ExchangeRequest")(**fields).SerializeToString()))

    def receive(self):
        """The next ExchangeResponse. Raises StreamEndedError or ConnectionError at the end."""
        (length,) = struct.unpack("<I", self._read(4))
        data = self._read(length & ~_END)
        if length & _END:
            raise StreamEndedError(message("Chunk").FromString(data))
        return message("ExchangeResponse").FromString(data)

    def _read(self, size):
        data = b""
        while len(data) < size:
            if not (more := self.socket.recv(size - len(data))):
                raise ConnectionError("the server hung up")
            data += more
        return data
