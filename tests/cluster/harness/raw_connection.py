"""HTTP/2 by hand, for callers that no gRPC library would be."""

import socket
import struct

import h2.connection
import h2.events
import h2.settings

from .process import PATIENCE


class RawConnection:
    """A context manager. It never reads a reply, and `window` bytes of each may be sent to it.
    Its methods raise ConnectionError once the server has hung up."""

    def __init__(self, address, window=65535):
        host, _, port = address.rpartition(":")
        self._socket = socket.create_connection((host, int(port)), PATIENCE)
        self._h2 = h2.connection.H2Connection()
        self._h2.initiate_connection()
        self._h2.update_settings({h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: window})
        self.ping()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._socket.close()

    def open(self, method, encoding="identity"):
        """Starts a call, and returns its stream."""
        stream = self._h2.get_next_available_stream_id()
        headers = {":method": "POST", ":scheme": "http", ":path": method, ":authority": "rowcall"}
        headers |= {"content-type": "application/grpc", "te": "trailers", "grpc-encoding": encoding}
        self._h2.send_headers(stream, list(headers.items()))
        return stream

    def send_message(self, stream, data, compressed=False):
        """Of up to 64 kB."""
        data = struct.pack(">?I", compressed, len(data)) + data
        while self._h2.local_flow_control_window(stream) < len(data):
            self._exchange()
        for start in range(0, len(data), 1 << 14):
            self._h2.send_data(stream, data[start : start + (1 << 14)])

    def send_until_refused(self, stream, size):
        """Sends a message of `size` zeros. Returns whether the server reset the stream first."""
        self._h2.send_data(stream, struct.pack(">?I", False, size))
        for _ in range(size >> 14):
            while self._h2.local_flow_control_window(stream) < 1 << 14:
                if any(isinstance(event, h2.events.StreamReset) for event in self._exchange()):
                    return True
            self._h2.send_data(stream, bytes(1 << 14))
        return False

    def ping(self):
        """Returns once the server has read all that was sent."""
        self._h2.ping(b"rowcall!")
        while not any(isinstance(e, h2.events.PingAckReceived) for e in self._exchange()):
            pass

    def _exchange(self):
        self._socket.sendall(self._h2.data_to_send())
        if not (data := self._socket.recv(1 << 16)):
            raise ConnectionError("the server hung up")
        events = self._h2.receive_data(data)
        if any(isinstance(event, h2.events.ConnectionTerminated) for event in events):
            raise ConnectionError("the server is hanging up")
        return events
