"""Times two systems turn and turn about, each at the setting that suits it best."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from .processes import holding, log
from .systems import CORES, Figures, Setting, System

LATENCIES = ("p50_us", "p99_us")
# Keys in a command. Newer stores prefetch across pipelined commands, so short ones can win.
CHUNKS = (8, 32, 128, 1024)


@dataclass(frozen=True)
class Side:
    system: System
    workload: Path
    settings: Sequence[Setting]  # To choose from.


@dataclass(frozen=True)
class Series:
    """One system's figures in each round."""

    name: str
    is_store: bool
    setting: Setting
    rounds: list[Figures]

    def values(self, metric: str) -> list[float]:
        return [figures[metric] for figures in self.rounds]

    def median(self, metric: str) -> float:
        return statistics.median(self.values(metric))


@dataclass(frozen=True)
class Pair:
    row: str
    metric: str
    subject: Series
    peer: Series

    def ratios(self) -> list[float]:
        """The subject over the peer, round by round."""
        rounds = zip(self.subject.values(self.metric), self.peer.values(self.metric), strict=True)
        return [subject / peer for subject, peer in rounds]


def merit(metric: str, value: float) -> float:
    """Higher is better."""
    return -value if metric in LATENCIES else value


def peak_settings(system: System) -> list[Setting]:
    """Where a system's peak may lie, for large requests."""
    if system.client in ("plain", "tensorflow"):  # Their calls block.
        return [Setting(threads) for threads in sorted({1, CORES, 2 * CORES, 4 * CORES})]
    shapes = {(1, 1), (1, 4), (1, 16), (CORES, 1), (CORES, 2), (CORES, 4), (2 * CORES, 1)}
    settings = [Setting(*shape) for shape in sorted({*shapes, (2 * CORES, 2), (4 * CORES, 1)})]
    if system.client == "router":
        settings += [
            Setting(1, 4, streams=1),
            Setting(1, 16, streams=1),
            Setting(CORES, 1, streams=CORES),  # The default, except over gRPC.
            Setting(4 * CORES, 1, streams=2 * CORES),
        ]
    return settings


def crowd_settings(system: System, callers: int) -> list[Setting]:
    """The ways of sharing that many callers among threads and their connections."""
    settings = [Setting(threads, callers // threads) for threads in (1, 2, 4, 16, callers)]
    if system.client == "router":
        settings += [replace(settings[0], streams=streams) for streams in sorted({1, CORES})]
    return settings


@dataclass
class Stopwatch:
    rounds: int
    seconds: float
    lock: Sequence[str]
    tune: bool = True
    pairs: list[Pair] = field(default_factory=list)
    _best: dict[tuple[object, ...], Setting] = field(default_factory=dict)

    def check(self, side: Side) -> None:
        """Verifies every reply for a moment, with as many in flight as any setting has."""
        setting = max(side.settings, key=lambda one: (one.depth, one.threads))
        for threads in side.system.deployments:
            checked = replace(setting, rate=0, server_threads=threads)
            side.system.trial("check", side.workload, checked, self.seconds / 4)

    def compare(self, row: str, metric: str, subject: Side, peer: Side) -> Pair:
        with holding(self.lock):
            return self.compare_held(row, metric, subject, peer)

    def compare_held(self, row: str, metric: str, subject: Side, peer: Side) -> Pair:
        """For a caller that holds the lock."""
        seconds = self._length(metric)
        sides = (subject, peer)
        series = [
            Series(side.system.name, side.system.is_store, self._choose(row, side, metric), [])
            for side in sides
        ]
        for number in range(self.rounds):
            for i in (0, 1) if number % 2 == 0 else (1, 0):
                side, setting = sides[i], series[i].setting
                series[i].rounds.append(
                    side.system.trial("measure", side.workload, setting, seconds)
                )
        pair = Pair(row, metric, *series)
        log(f"{row}, {metric}: " + ", ".join(f"{s.name} {s.median(metric):,.0f}" for s in series))
        self.pairs.append(pair)
        return pair

    def _length(self, metric: str) -> float:
        # A tail needs more samples than a rate does.
        return self.seconds * (2 if metric == "p99_us" else 1)

    def _choose(self, row: str, side: Side, metric: str) -> Setting:
        system, settings = side.system, side.settings
        if not self.tune:
            return replace(settings[0], server_threads=next(iter(system.deployments)))

        def score(setting: Setting) -> float:
            figures = system.trial("measure", side.workload, setting, self._length(metric) / 4)
            return merit(metric, figures[metric])

        def best_of(candidates: Sequence[Setting]) -> Setting:
            if len(candidates) == 1:
                return candidates[0]
            # Short trials are noisy, so the leaders run again.
            scores = {setting: score(setting) for setting in candidates}
            leaders = sorted(scores, key=lambda setting: -scores[setting])[:2]
            return max(leaders, key=lambda setting: scores[setting] + score(setting))

        def candidates(server_threads: int) -> list[Setting]:
            served = [replace(one, server_threads=server_threads) for one in settings]
            if not system.is_store or served[0].rate:
                return served
            middle = served[len(served) // 2]
            chunk = best_of([replace(middle, chunk=size) for size in CHUNKS]).chunk
            return [replace(setting, chunk=chunk) for setting in served]

        servers = tuple(one.servers[0].pid for one in system.deployments.values())
        # What is best on idle cores need not be on busy ones.
        key = (row == "busy", system.client, *system.flags, servers, side.workload, *settings)
        if key not in self._best:
            self._best[key] = best_of([one for n in system.deployments for one in candidates(n)])
        return self._best[key]
