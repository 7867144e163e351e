#!/usr/bin/env python3
"""Asks TensorFlow and PyTorch for the answers to lookups and writes them as cases.

The defaults make the committed cases. To test on others, write them elsewhere with a new seed and
name that folder in ROWCALL_CASES when running pytest.
"""

import argparse
from pathlib import Path

import ask_pytorch
import ask_tensorflow
from case import COMMITTED, write_cases
from draw import Draw


def generate(folder: Path, seed: int = 0) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_cases(folder / "pytorch.jsonl", ask_pytorch.cases(Draw(seed)))
    write_cases(folder / "tensorflow.jsonl", ask_tensorflow.cases(Draw(seed)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=COMMITTED)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    generate(args.folder, args.seed)
