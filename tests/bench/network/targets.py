"""What Rowcall aims for, and whether a run got there."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .pairs import LATENCIES, Pair, merit
from .rows import FLOOR, OTHER_TRANSPORT_ROWS, OVER_GRPC, OVER_TLS, PLAIN, Footprint

BEST_STORE = "best store"
NO_TARGET = 0  # The bound of a ratio that is only reported.
# The one comparison that is with an allowance of our own choosing, and not with a measurement.
DENSE_ALLOWANCE = "dense: 1.05x the rows and 64 MiB"

# The row, the start of the peer's name, and the bound on Rowcall's figure over the peer's.
TARGETS = [
    ("batch", BEST_STORE, 7),
    ("batch", "Redis", 5),
    ("batch", "TensorFlow", 12),
    ("batch", PLAIN, 3),
    ("batch", FLOOR, 0.8),
    ("tail", BEST_STORE, 0.25),
    ("shards", "Rowcall, 1 shard", 0.6),
    ("shards", BEST_STORE, 5),
    ("public", "Router over gRPC", 0.6),
    ("small", BEST_STORE, 0.8),
    ("busy", BEST_STORE, 1),
    ("callers", BEST_STORE, 4),
    ("veth", BEST_STORE, NO_TARGET),
    ("rm1", BEST_STORE, 30),
    ("rm1", "Redis", 20),
    ("rm2", BEST_STORE, 25),
    ("dlrm-v2", BEST_STORE, 10),
    *((row, way, NO_TARGET) for row in OTHER_TRANSPORT_ROWS for way in (OVER_GRPC, OVER_TLS)),
    ("defaults", "best tuning, 1,024 ids", 0.9),
    ("defaults", "best tuning, 64 callers", 0.9),
    ("release", "released Router, 1,024 ids", 1),
    ("release", "released Router, 16 ids", 1),
    ("release", "released public API, 1,024 ids", 1),
    ("release", "released public API, 16 ids", 1),
    ("zipf", "uniform ids", 1.5),
    ("keyed", "Rowcall, dense", 0.7),
    ("scale", "", 0.8),
]


@dataclass(frozen=True)
class Verdict:
    row: str
    against: str
    bound: float
    at_most: bool
    ratios: Sequence[float]  # One for each round; none if the peer is missing.

    @property
    def result(self) -> str:
        if not self.ratios:
            return "not measured"
        if self.bound == NO_TARGET:
            return "reported"
        ratio = statistics.median(self.ratios)
        return "met" if (ratio <= self.bound if self.at_most else ratio >= self.bound) else "missed"


def judge_speed(rows: set[str], pairs: Sequence[Pair]) -> Iterator[Verdict]:
    for row, against, bound in TARGETS:
        if row not in rows:
            continue
        rivals = [
            pair
            for pair in pairs
            if pair.row == row
            and (
                pair.peer.is_store if against == BEST_STORE else pair.peer.name.startswith(against)
            )
        ]
        if not rivals:
            yield Verdict(row, against, bound, row in ("tail", "small", "busy"), [])
        elif against == "Redis":  # Every release that was run.
            yield from (Verdict(row, p.peer.name, bound, False, p.ratios()) for p in rivals)
        else:
            best = max(rivals, key=lambda pair: merit(pair.metric, pair.peer.median(pair.metric)))
            name = f"{against}: {best.peer.name}" if against == BEST_STORE else best.peer.name
            yield Verdict(row, name, bound, best.metric in LATENCIES, best.ratios())


def judge_footprints(footprints: Sequence[Footprint]) -> Iterator[Verdict]:
    def at_most(row: str, against: str, bound: float, ratio: float | None) -> Verdict:
        return Verdict(row, against, bound, True, [] if ratio is None else [ratio])

    if scale := [one for one in footprints if one.row == "scale"]:
        large, small = scale
        growth = large.rows / small.rows
        # Linear, give or take a fifth.
        seconds = large.load_seconds / small.load_seconds
        yield at_most("scale", f"load time a row at {small.name}", 1.2, seconds / growth)
        memory = large.memory / small.memory
        yield at_most("scale", f"memory a row at {small.name}", 1.2, memory / growth)

    if weighed := [one for one in footprints if one.row == "memory"]:
        dense, keyed = (one for one in weighed if not one.is_store)
        own = dense.rows * dense.row_bytes
        allowed = 1.05 * own + 64 * 2**20
        yield at_most("memory", DENSE_ALLOWANCE, 1, dense.memory / allowed)
        yield at_most("memory", "keyed: the rows' own bytes", 1.1, keyed.memory / own)
        stores = [one for one in weighed if one.is_store]
        if least := min(stores, key=lambda one: one.memory, default=None):
            against = f"keyed: the smallest store, {least.name}"
            yield at_most("memory", against, 1, keyed.memory / least.memory)
        else:
            yield at_most("memory", "keyed: the smallest store", 1, None)
