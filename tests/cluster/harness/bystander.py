"""The caller whom other callers must not harm."""

import threading

import grpc

from .api import Api


class Bystander:
    """A context manager that keeps looking up one row on a connection of its own, and fails
    unless every lookup was answered, and rightly."""

    def __init__(self, address, table, expected, timeout=10, **options):
        self._api = Api(address, **options)
        self._ask = lambda: (self._api.lookup(table, 0, timeout=timeout) == expected).all()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run)
        self._outcomes = []

    def __enter__(self):
        assert self._ask()
        self._thread.start()
        return self

    def __exit__(self, error, *_):
        self._stop.set()
        self._thread.join()
        self._api.channel.close()
        failures = [outcome for outcome in self._outcomes if outcome != "right"]
        assert error or not failures, f"{len(failures)} of {len(self._outcomes)}: {failures[:5]}"

    def _run(self):
        while not self._outcomes or not self._stop.wait(0.01):
            try:
                self._outcomes.append("right" if self._ask() else "wrong")
            except grpc.RpcError as error:
                self._outcomes.append(f"{error.code().name}: {error.details()}")
