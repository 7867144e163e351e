#!/usr/bin/env python3
"""Runs clang-tidy on what compiles the given files, or on all, unless it has passed unchanged.

A file's verdict depends on its text, the project headers that it includes, the checks and the
tool. A pass is remembered under a hash of all four.
"""

import argparse
import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INCLUDE_ROOTS = [ROOT, *ROOT.glob("*/include")]
PASSES = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "rowcall/tidy"
TOOL = "clang-tidy-19"


def closure(path: Path, seen: set[Path]) -> set[Path]:
    """Adds `path` and the project files that it includes, at any depth, to `seen`."""
    if path in seen or not path.is_file():
        return seen
    seen.add(path)
    for name in re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE):
        for root in INCLUDE_ROOTS:
            closure(root / name, seen)
        closure(ROOT / "proto" / re.sub(r"(\.grpc)?\.pb\.h$", ".proto", name), seen)
    return seen


def check(source: Path, build: Path, setup: bytes) -> bool:
    digest = hashlib.sha256(setup)
    for path in sorted(closure(source, set())):
        digest.update(path.read_bytes())
    stamp = PASSES / digest.hexdigest()
    if stamp.exists():
        return True
    command = [TOOL, "--quiet", "-p", str(build), str(source)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    stamp.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, default=[ROOT], help="files or folders")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()

    commands = json.loads((args.build / "compile_commands.json").read_text())
    named = [path.resolve() for path in args.paths]
    sources = sorted(
        source
        for source in {Path(entry["file"]) for entry in commands}
        if not source.name.endswith(".pb.cc")
        and any(file.is_relative_to(path) for file in closure(source, set()) for path in named)
    )
    setup = subprocess.check_output([TOOL, "--version"]) + (ROOT / ".clang-tidy").read_bytes()
    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(args.jobs) as pool:
        passed = sum(pool.map(lambda source: check(source, args.build, setup), sources))
    print(f"clang-tidy: {passed} of {len(sources)} files are clean")
    return 0 if passed == len(sources) else 1


if __name__ == "__main__":
    sys.exit(main())
