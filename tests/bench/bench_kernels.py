#!/usr/bin/env python3
"""Times Rowcall's kernels beside PyTorch's operators: one thread, one process, the same ids.

Rowcall's time includes turning ids into addresses. Each side has its own copy of the table, once on
huge pages and once on small ones. A server asks for huge pages and PyTorch by default does not, so
"default" compares those two. Rates are medians over rounds in which the four take turns.
"""

import argparse
import ctypes
import functools
import mmap
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

try:
    import torch
except ImportError:
    print("kernels: skipped, since PyTorch is not installed")
    sys.exit(0)

BIN = Path(os.environ.get("ROWCALL_BIN", Path(__file__).resolve().parents[2] / "build/bin"))
GATHER_IDS = 1024
BAGS = 256
BAG_SIZE = 80
CACHE_LINE = 64
PR_SET_THP_DISABLE = 41
# The least ratios to PyTorch's rate at width 64: by default, and with pages of the same size.
DEFAULT_TARGETS = {
    "gather float32": 1.8,
    "sum float32": 2,
    "sum float16": 1.5,
    "sum q8": 1.5,
    "sum q4": 1.5,
}
SAME_PAGES_TARGETS = dict.fromkeys(DEFAULT_TARGETS, 1.0) | {"sum q4": 2.3}
HEADER = """\
                 M rows/s, huge  M rows/s, small     Rowcall / PyTorch            bandwidth
                Rowcall PyTorch  Rowcall PyTorch  default  huge  small    GB/s  rows  lines"""

LIBC = ctypes.CDLL(None)
CALLS = ctypes.CDLL(str(BIN / "../tests/bin/kernel_calls.so"))
POINTER, SIZE = ctypes.c_void_p, ctypes.c_size_t
CALLS.Open.argtypes = [ctypes.c_char_p, POINTER, SIZE, SIZE]
CALLS.Open.restype = POINTER
CALLS.Close.argtypes = [POINTER]
CALLS.Gather.argtypes = [POINTER, POINTER, SIZE, POINTER]
CALLS.Sum.argtypes = [POINTER, POINTER, SIZE, POINTER, SIZE, POINTER]

PACK: dict[str, Callable[[Any], Any]] = {
    "float32": lambda rows: rows,
    "float16": lambda rows: rows.half(),
    "q8": torch.ops.quantized.embedding_bag_byte_prepack,
    "q4": torch.ops.quantized.embedding_bag_4bit_prepack,
}

# Takes ids as a tensor and as its address, and returns the values.
Call = Callable[[Any, int], Any]


@functools.cache
def memory(size: int, huge: bool) -> Any:
    """Bytes for PyTorch's tables. Each storage type reuses them, since page faults are slow."""
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    pages.madvise(mmap.MADV_HUGEPAGE if huge else mmap.MADV_NOHUGEPAGE)
    return torch.frombuffer(pages, dtype=torch.uint8)


class Tables:
    """One table held by both sides, on pages of one size."""

    def __init__(self, storage: str, block: Any, width: int, size: int, huge: bool) -> None:
        self.storage, self.width = storage, width
        LIBC.prctl(PR_SET_THP_DISABLE, int(not huge), 0, 0, 0)
        rows = size // block[0].nbytes
        self.theirs = memory(size, huge)[: rows * block[0].nbytes].view(block.dtype).view(rows, -1)
        for part in self.theirs.split(len(block)):
            part.copy_(block[: len(part)])
        self.ours = CALLS.Open(storage.encode(), self.theirs.data_ptr(), rows, width)
        if not self.ours:
            sys.exit(1)

    def gather(self) -> tuple[Call, Call]:
        out, their_out = torch.empty(2, GATHER_IDS, self.width)
        out_address = out.data_ptr()

        def ours(_: Any, ids: int) -> Any:
            CALLS.Gather(self.ours, ids, GATHER_IDS, out_address)
            return out

        return ours, lambda ids, _: torch.index_select(self.theirs, 0, ids, out=their_out)

    def pool(self) -> tuple[Call, Call]:
        out = torch.empty(BAGS, self.width)
        lengths = torch.full((BAGS,), BAG_SIZE, dtype=torch.int32)
        offsets = torch.arange(BAGS) * BAG_SIZE
        operator = {
            "q8": torch.ops.quantized.embedding_bag_byte_rowwise_offsets,
            "q4": torch.ops.quantized.embedding_bag_4bit_rowwise_offsets,
        }.get(self.storage, lambda *arguments: torch.embedding_bag(*arguments)[0])

        def ours(_: Any, ids: int) -> Any:
            CALLS.Sum(self.ours, ids, BAGS * BAG_SIZE, lengths.data_ptr(), BAGS, out.data_ptr())
            return out

        return ours, lambda ids, _: operator(self.theirs, ids, offsets)


def read_bandwidth(table: Any) -> float:
    """Bytes a second that one thread reads in order."""
    words = table.numpy().view(np.uint64)
    start = time.perf_counter()
    words.max()
    return float(words.nbytes / (time.perf_counter() - start))


def rates(calls: list[Call], rows: int, batch: int, rounds: int, to_read: Any) -> list[float]:
    """Each call's rows a second, then the bandwidth. Every round draws new ids."""
    samples = []
    for _ in range(rounds):
        ids = torch.randint(rows, (max(1, min(rows, 1 << 21) // batch), batch))
        requests = [(request, request.data_ptr()) for request in ids]
        sample, results = [], []
        for call in calls:
            start = time.perf_counter()
            for request, address in requests:
                result = call(request, address)
            sample.append(ids.numel() / (time.perf_counter() - start))
            results.append(result.float())
        samples.append([*sample, read_bandwidth(to_read)])
        for result in results[1:]:
            torch.testing.assert_close(result, results[0], rtol=2e-3, atol=1e-3)
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def lines_per_row(row_bytes: int) -> float:
    starts = np.arange(CACHE_LINE) * row_bytes % CACHE_LINE
    return float(np.mean((starts + row_bytes - 1) // CACHE_LINE + 1))


def print_targets(ratios: dict[str, tuple[float, float, float]]) -> None:
    """Judges each work's ratios to PyTorch: by default, on huge pages and on small ones."""
    print(f"\n{'targets':16}{'default':16}{'huge':16}small")
    for work, measured in ratios.items():
        targets = DEFAULT_TARGETS[work], SAME_PAGES_TARGETS[work], SAME_PAGES_TARGETS[work]
        verdicts = (
            f"{target}x: {'met' if ratio >= target else 'MISSED'}"
            for ratio, target in zip(measured, targets, strict=True)
        )
        print("".join(f"{cell:16}" for cell in (work, *verdicts)).rstrip())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("storage", nargs="*", default=list(PACK), help=", ".join(PACK))
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--quick", action="store_true", help="tiny tables, to check that it runs")
    args = parser.parse_args()
    size, rounds = (8 << 20, 1) if args.quick else (4_000_000 * 64 * 4, 15)
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)

    setting = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    print(f"PyTorch {torch.__version__}; transparent huge pages: {setting.read_text().strip()}")
    print(f"Tables of {size / 1e6:,.0f} MB and width {args.width}; uniform ids.")
    print(f"A gather has {GATHER_IDS} ids; a sum has {BAGS} bags of {BAG_SIZE}.\n")
    print(HEADER)
    ratios = {}
    for storage in args.storage:
        block = PACK[storage](torch.randn(10_007, args.width))
        row_bytes = block[0].nbytes
        huge, small = (Tables(storage, block, args.width, size, huge) for huge in (True, False))
        kinds = {"sum": ([*huge.pool(), *small.pool()], BAGS * BAG_SIZE)}
        if storage == "float32":
            kinds = {"gather": ([*huge.gather(), *small.gather()], GATHER_IDS), **kinds}
        for kind, (calls, batch) in kinds.items():
            ours, theirs, ours_small, theirs_small, bandwidth = rates(
                calls, len(huge.theirs), batch, rounds, memory(size, True)
            )
            work = f"{kind} {storage}"
            ratios[work] = ours / theirs_small, ours / theirs, ours_small / theirs_small
            default, both_huge, both_small = ratios[work]
            print(
                f"{work:14}{ours / 1e6:9.1f}{theirs / 1e6:8.1f}"
                f"{ours_small / 1e6:9.1f}{theirs_small / 1e6:8.1f}"
                f"{default:9.2f}{both_huge:6.2f}{both_small:7.2f}"
                f"{bandwidth / 1e9:8.1f}{ours * row_bytes / bandwidth:6.0%}"
                f"{ours * lines_per_row(row_bytes) * CACHE_LINE / bandwidth:7.0%}",
                flush=True,
            )
        CALLS.Close(huge.ours)
        CALLS.Close(small.ours)
    print("\nBandwidth is one thread's, reading in order. Rowcall's share of it is given for the")
    print("rows' own bytes, and for the whole cache lines that they lie in.")
    if args.width == 64:
        print_targets(ratios)


if __name__ == "__main__":
    main()
