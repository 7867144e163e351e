#!/usr/bin/env python3
"""Publishes 4 GB of Parquet and a 4 GB PyTorch distributed checkpoint.

Reports the peak memory beyond the imports and the keys, and the time beside that of the format's
own library reading the table and writing its bytes out. Each runs in a new process, reads files
that are in the page cache, and syncs what it wrote. It needs 8 GB in TMPDIR and 16 GiB of memory.
"""

import argparse
import importlib
import importlib.util
import logging
import multiprocessing
import os
import re
import shutil
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "client/python/src"))
import rowcall

DIM = 128
MOST_MB = 600
MOST_RATIO = 2
PARQUET_FILES = 4
TENSOR = "embedding_bags.items.weight"


def write_parquet(folder: Path, rows: int) -> None:
    """Each file is one row group, which a reader must not hold whole."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    folder.mkdir()
    rng = np.random.default_rng(0)
    for part, ids in enumerate(np.array_split(rng.permutation(rows) * 7, PARQUET_FILES)):
        offsets = np.arange(len(ids) + 1, dtype=np.int32) * DIM
        vectors = pa.ListArray.from_arrays(offsets, rng.random(len(ids) * DIM, np.float32))
        table = pa.table({"id": ids, "features": vectors})
        pq.write_table(table, folder / f"part-{part}.parquet", row_group_size=len(ids))


def copy_parquet(folder: Path, out: Path, _rows: int) -> None:
    """In batches, which is quicker than read_table()."""
    import pyarrow.parquet as pq

    def arrays() -> Iterable[np.ndarray]:
        for path in sorted(folder.iterdir()):
            for batch in pq.ParquetFile(path, buffer_size=2**22).iter_batches(2048):
                yield batch["id"].to_numpy()
                yield batch["features"].flatten().to_numpy()

    write_out(out, arrays())


def write_checkpoint(folder: Path, rows: int) -> None:
    import torch
    import torch.distributed.checkpoint as dcp

    dcp.save({TENSOR: torch.rand(rows, DIM)}, checkpoint_id=folder, no_dist=True)


def copy_checkpoint(folder: Path, out: Path, rows: int) -> None:
    import torch
    import torch.distributed.checkpoint as dcp

    state = {TENSOR: torch.empty(rows, DIM)}
    dcp.load(state, checkpoint_id=folder, no_dist=True)
    write_out(out, [state[TENSOR].numpy()])


def write_out(out: Path, arrays: Iterable[np.ndarray]) -> None:
    out.mkdir()
    with (out / "bytes").open("wb") as file:
        file.writelines(array.data for array in arrays)
        file.flush()
        os.fsync(file.fileno())


def publish(folder: Path, out: Path, _rows: int) -> None:
    rowcall.publish(out, folder)


class Format(NamedTuple):
    name: str
    module: str
    key_bytes: int
    write: Callable[[Path, int], None]
    copy: Callable[[Path, Path, int], None]


FORMATS = (
    Format("Parquet", "pyarrow.parquet", 8, write_parquet, copy_parquet),
    Format("checkpoint", "torch.distributed.checkpoint", 0, write_checkpoint, copy_checkpoint),
)


def memory(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(module: str, work: Callable[..., None], *arguments: Any) -> tuple[float, int]:
    """Seconds, and the peak of memory beyond the imports."""
    importlib.import_module(module)
    warnings.filterwarnings("ignore", module="torch")
    logging.getLogger("rowcall").setLevel(logging.WARNING)
    before, start = memory("VmRSS"), time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start, memory("VmHWM") - before


def in_new_process(*arguments: Any) -> tuple[float, int]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def compare(kind: Format, rows: int, runs: int) -> str:
    results: dict[object, list[tuple[float, int]]] = {kind.copy: [], publish: []}
    with tempfile.TemporaryDirectory() as scratch:
        source, out = Path(scratch, "source"), Path(scratch, "out")
        in_new_process(kind.module, kind.write, source, rows)
        os.sync()
        for work in [kind.copy, publish] * runs:
            results[work].append(in_new_process(kind.module, work, source, out, rows))
            assert sum(path.stat().st_size for path in out.rglob("*")) >= rows * DIM * 4
            shutil.rmtree(out)
    ours, theirs = min(results[publish])[0], min(results[kind.copy])[0]
    mb = (max(peak for _, peak in results[publish]) - rows * kind.key_bytes) / 1e6
    verdicts = ["met" if met else "MISSED" for met in (mb < MOST_MB, ours / theirs <= MOST_RATIO)]
    return (
        f"{kind.name:<11} {mb:>8.0f} {ours:>10.2f} {theirs:>10.2f} {ours / theirs:>6.2f}x  "
        f"{MOST_MB} MB: {verdicts[0]}; {MOST_RATIO}x: {verdicts[1]}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tiny table")
    parser.add_argument("--gigabytes", type=float, default=4, help="the table's size (%(default)s)")
    options = parser.parse_args()
    rows, runs = (2000, 1) if options.quick else (int(options.gigabytes * 1e9) // (DIM * 4), 2)

    print(f"{rows:,} rows x {DIM} float32; the best time and the worst memory of {runs}")
    print(
        f"{'source':<11} {'peak MB':>8} {'Rowcall s':>10} {'library s':>10} {'ratio':>7}  targets"
    )
    for kind in FORMATS:
        library = kind.module.partition(".")[0]
        if importlib.util.find_spec(library):
            print(compare(kind, rows, runs), flush=True)
        else:
            print(f"{kind.name:<11} skipped: {library} is not installed")


if __name__ == "__main__":
    main()
