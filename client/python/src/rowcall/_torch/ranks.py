"""Lets rank 0 of a torch.distributed job do a task with help from the others, and one outcome.

Rank 0 calls methods of an object on each rank. Messages go between two ranks only: unlike a
collective, that still reaches the living when a rank has died.
"""

import contextlib
import pickle
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar, cast

from .._errors import Error, UnavailableError
from .._log import tell

_Result = TypeVar("_Result")

_ROLL_CALL_SECONDS = 1
_HINT_SECONDS = 30

# For jobs whose default group cannot send from the CPU, by that group.
_gloo_groups: "weakref.WeakKeyDictionary[object, object]" = weakref.WeakKeyDictionary()


class _Call(NamedTuple):
    method: str | None  # None asks only for an answer.
    arguments: tuple[Any, ...] = ()


class _Outcome(NamedTuple):
    """A result, or an error and the rank that raised it."""

    rank: int
    value: Any = None
    error: Exception | None = None

    @classmethod
    def of(cls, rank: int, function: Callable[[], object]) -> "_Outcome":
        try:
            return cls(rank, function())
        except Exception as error:
            return cls(rank, error=error)

    def portable(self) -> "_Outcome":
        """Not every exception survives pickling."""
        try:
            pickle.loads(pickle.dumps(self.error))
        except Exception:
            return self._replace(error=Error(f"{type(self.error).__name__}: {self.error}"))
        return self

    def get(self, rank: int) -> Any:
        if self.error is None:
            return self.value
        if rank == self.rank:
            raise self.error
        raise self.error from self.error.__cause__ or Error(f"this came from rank {self.rank}")


class _Links:
    """This rank's connections. Every wait on them ends at the process group's timeout."""

    def __init__(self, alone: bool) -> None:
        self._torch = sys.modules["torch"]
        self._dist = dist = self._torch.distributed
        alone = alone or not (dist.is_available() and dist.is_initialized())
        self.rank: int = 0 if alone else dist.get_rank()
        self.size: int = 1 if alone else dist.get_world_size()
        self._group = None
        self._lost: dict[int, UnavailableError] = {}
        if self.size > 1 and "cpu:gloo" not in dist.get_backend_config():
            if dist.group.WORLD not in _gloo_groups:
                try:
                    _gloo_groups[dist.group.WORLD] = dist.new_group(backend="gloo")
                except RuntimeError as error:
                    raise _lost("another rank", error) from error
            self._group = _gloo_groups[dist.group.WORLD]

    def send(self, rank: int, message: _Call | _Outcome) -> None:
        data = bytearray(pickle.dumps(message, protocol=5))
        self._move(self._dist.send, rank, self._torch.tensor([len(data)], device="cpu"))
        self._move(self._dist.send, rank, self._torch.frombuffer(data, dtype=self._torch.uint8))

    def receive(self, rank: int) -> Any:
        size = self._torch.tensor([0], device="cpu")
        self._move(self._dist.recv, rank, size)
        data = bytearray(int(size))
        self._move(self._dist.recv, rank, self._torch.frombuffer(data, dtype=self._torch.uint8))
        return pickle.loads(data)

    def _move(self, send_or_receive: Callable[..., object], rank: int, tensor: object) -> None:
        if rank in self._lost:
            raise self._lost[rank]
        try:
            send_or_receive(tensor, rank, group=self._group)
        except RuntimeError as error:
            raise self._lost.setdefault(rank, _lost(f"rank {rank}", error)) from error


class Ranks:
    """What rank 0 calls the helper of each rank through, its own included."""

    def __init__(self, links: _Links, helper: _Outcome) -> None:
        self._links = links
        self._helper = helper
        self._all_heard = time.monotonic()

    def ask(self, rank: int, method: str, *arguments: object) -> Any:
        # Ranks that are not needed for a long time would otherwise time out.
        if time.monotonic() - self._all_heard > _ROLL_CALL_SECONDS:
            self.roll_call()
        return self._ask({rank: _Call(method, arguments)})[0]

    def ask_each(self, method: str, arguments: Iterable[tuple[Any, ...]]) -> list[Any]:
        """Arguments and answers are by rank. The ranks work at the same time."""
        return self._ask({rank: _Call(method, own) for rank, own in enumerate(arguments)})

    def ask_all(self, method: str) -> list[Any]:
        return self.ask_each(method, [()] * self._links.size)

    def roll_call(self) -> None:
        """Raises unless every rank is there and has had no error."""
        self._ask(dict.fromkeys(range(self._links.size), _Call(None)))
        self._all_heard = time.monotonic()

    def _ask(self, calls: dict[int, _Call]) -> list[Any]:
        for rank in filter(None, calls):
            with contextlib.suppress(UnavailableError):  # Receiving raises it again.
                self._links.send(rank, calls[rank])
        # Every answer is taken before any error is raised, so that no rank is left sending.
        outcomes = [self._answer_of(rank, call) for rank, call in calls.items()]
        return [outcome.get(0) for outcome in outcomes]

    def _answer_of(self, rank: int, call: _Call) -> _Outcome:
        if rank == 0:
            return _answer(self._helper, call)
        try:
            return cast(_Outcome, self._links.receive(rank))
        except UnavailableError as error:
            return _Outcome(0, error=error)


def together(
    make_helper: Callable[[], object],
    lead: Callable[[Ranks, Any], _Result],
    *,
    alone: bool = False,
) -> _Result:
    """Called on every rank, returns or raises on each what `lead` does on rank 0.

    `lead` is given rank 0's own helper too. With `alone`, this process is the only rank.
    """
    links = _Links(alone)
    helper = _Outcome.of(links.rank, make_helper)
    if links.rank:
        while isinstance(message := links.receive(0), _Call):
            links.send(0, _answer(helper, message).portable())
        # The error that this rank raised itself has the traceback.
        return cast(_Result, (message if helper.error is None else helper).get(links.rank))

    def start() -> _Result:
        ranks = Ranks(links, helper)
        text = "waiting for the other ranks; every rank must make the call for a sharded model"
        hint = threading.Timer(_HINT_SECONDS, tell, [text])
        hint.start()
        try:
            ranks.roll_call()
        finally:
            hint.cancel()
        return lead(ranks, helper.value)

    outcome = _Outcome.of(0, start)
    for rank in range(1, links.size):
        with contextlib.suppress(UnavailableError):  # The outcome stands without it.
            links.send(rank, outcome.portable())
    return cast(_Result, outcome.get(0))


def _answer(helper: _Outcome, call: _Call) -> _Outcome:
    if helper.error is not None or (method := call.method) is None:
        return helper._replace(value=None)
    return _Outcome.of(helper.rank, lambda: getattr(helper.value, method)(*call.arguments))


def _lost(who: str, error: Exception) -> UnavailableError:
    return UnavailableError(
        f"{who} has died, or did not answer within the process group's timeout; every rank must "
        f"make the call for a sharded model ({str(error)[:200]})"
    )
