"""A slow or stuck link between two local ports."""

import contextlib
import queue
import socket
import threading
import time


def _split(address):
    host, _, port = address.rpartition(":")
    return host, int(port)


class Proxy:
    """A context manager that forwards TCP from `address` to `upstream`. Replies are held back for
    `delay` seconds, read at `rate` bytes a second, and not read at all after `budget` bytes, nor
    requests after `request_budget`. These can be changed at any time.

    With `only_http2`, a connection that starts otherwise is sent `refusal` and closed, or is left
    waiting if that is None. Its first bytes are added to `refused`."""

    def __init__(self, address, upstream, delay=0.0, only_http2=False):
        self.refusal = None
        self.refused = []
        self._only_http2 = only_http2
        self.address = address
        self.delay = delay
        self.rate = self.budget = self.request_budget = float("inf")
        self.connections = 0  # So far.
        self._upstream = _split(upstream)
        self._sockets = [socket.create_server(_split(address))]
        self._closed = False
        self._spawn(self._accept)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closed = True
        for end in self._sockets:
            self._shut(end)
            end.close()

    def cut(self):
        """Ends the connections that are open."""
        for end in self._sockets[1:]:
            self._shut(end)

    @staticmethod
    def _shut(end):
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)

    @staticmethod
    def _spawn(work, *arguments):
        def run():
            with contextlib.suppress(OSError):  # A socket was closed.
                work(*arguments)

        threading.Thread(target=run, daemon=True).start()

    def _accept(self):
        while True:
            near, _ = self._sockets[0].accept()
            self.connections += 1
            if self._only_http2 and near.recv(1, socket.MSG_PEEK) != b"P":
                self._refuse(near)
                continue
            try:
                far = socket.create_connection(self._upstream)
            except OSError:
                near.close()
                continue
            for source, sink in ((near, far), (far, near)):
                self._sockets.append(source)
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                pending = queue.SimpleQueue()
                self._spawn(self._read, source, pending, source is far)
                self._spawn(self._write, sink, pending)

    def _refuse(self, near):
        self._sockets.append(near)
        self.refused.append(near.recv(1 << 16))
        if self.refusal is not None:
            near.sendall(self.refusal)
            self._shut(near)

    def _read(self, source, pending, replies):
        try:
            while data := source.recv(1 << 16):
                pending.put((time.monotonic() + (self.delay if replies else 0), data))
                if replies:
                    self.budget -= len(data)
                    if self.rate < float("inf"):
                        time.sleep(len(data) / self.rate)
                else:
                    self.request_budget -= len(data)
                while (self.budget if replies else self.request_budget) <= 0 and not self._closed:
                    time.sleep(0.01)
        finally:
            pending.put(None)

    def _write(self, sink, pending):
        for due, data in iter(pending.get, None):
            if (wait := due - time.monotonic()) > 0:
                time.sleep(wait)
            sink.sendall(data)
        self._shut(sink)
