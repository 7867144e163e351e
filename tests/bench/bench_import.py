#!/usr/bin/env python3
"""Times the import of word vectors beside gensim's KeyedVectors.load_word2vec_format.

Both read the same cached file on one thread. Neither's start-up is counted.
"""

import argparse
import gzip
import importlib
import importlib.util
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
READ_TABLE = Path(os.environ.get("ROWCALL_BIN", ROOT / "build/bin")).parent / "tests/bin/read_table"
TARGET = 10  # The least ratio to gensim's speed.


def write_files(folder: Path, rows: int, dim: int) -> list[Path]:
    """Writes one table as word2vec text, as GloVe, and as fastText's downloads are."""
    values = np.random.default_rng(0).normal(scale=0.4, size=(rows, dim))

    def lines(number: str) -> bytes:
        line = "word%d" + f" {number}" * dim + "\n"
        return "".join(line % (i, *row) for i, row in enumerate(values.tolist())).encode()

    header = f"{rows} {dim}\n".encode()
    files = {
        "word2vec.txt": header + lines("%.6f"),
        "glove.txt": lines("%.5g"),
        "fasttext.vec.gz": gzip.compress(header + lines("%.4f"), compresslevel=4),
    }
    for name, contents in files.items():
        (folder / name).write_bytes(contents)
    return [folder / name for name in files]


def time_rowcall(path: Path, rows: int) -> float:
    seconds, count = subprocess.check_output([READ_TABLE, path], text=True).split()
    assert int(count) == rows
    return float(seconds)


def time_gensim(path: Path, rows: int) -> float:
    load = importlib.import_module("gensim.models").KeyedVectors.load_word2vec_format
    start = time.perf_counter()
    vectors = load(str(path), no_header=path.name == "glove.txt")
    seconds = time.perf_counter() - start
    assert len(vectors) == rows
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tiny table")
    rows, dim, runs = (500, 300, 1) if parser.parse_args().quick else (20_000, 300, 3)
    has_gensim = importlib.util.find_spec("gensim") is not None

    print(f"{rows:,} words x {dim}, best of {runs}")
    print(f"{'file':<16} {'MB':>6} {'Rowcall s':>10} {'gensim s':>10} {'ratio':>7}  target")
    with tempfile.TemporaryDirectory() as folder:
        for path in write_files(Path(folder), rows, dim):
            ours = min(time_rowcall(path, rows) for _ in range(runs))
            line = f"{path.name:<16} {path.stat().st_size / 1e6:>6.1f} {ours:>10.3f}"
            if has_gensim:
                theirs = min(time_gensim(path, rows) for _ in range(runs))
                verdict = "met" if theirs / ours >= TARGET else "MISSED"
                line += f" {theirs:>10.3f} {theirs / ours:>6.1f}x  {TARGET}x: {verdict}"
            print(line, flush=True)
    if not has_gensim:
        print("gensim is not installed, so there is nothing to compare with")


if __name__ == "__main__":
    main()
