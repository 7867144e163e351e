#!/usr/bin/env python3
"""Checks that includes point one way, and keeps gRPC and the names of flags out of core."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# The folders, with the others that each may include from. In core and net, those are the earlier
# ones.
CORE = (
    "include base tensor partition kernels storage table execute lookup usage formats repository "
    "engine"
)
NET = "include security codec transport"
LAYERS = [f"core/{name}" for name in CORE.split()] + [f"net/{name}" for name in NET.split()]
ROUTER = [*LAYERS, "client/include", "client/router"]
MAY_INCLUDE = {
    **{folder: LAYERS[:place] for place, folder in enumerate(LAYERS)},
    "flags": LAYERS,
    "client/include": ["core/include", "net/include"],
    "client/router": ROUTER,
    "client/capi": ROUTER,
    "client/onnx": ["client/include"],
    "client/grpc_client": LAYERS,
    "client/cli": [*ROUTER, "flags", "client/grpc_client"],
    "client/loadtest": [*ROUTER, "flags", "client/grpc_client"],
    "server": [*ROUTER, "flags"],
    "examples": ["core/include", "net/include", "client/include"],
}
INCLUDE_ROOTS = [ROOT, *ROOT.glob("*/include")]

# The paths of some files, what they may not hold, and why.
GRPC = r"#include .(grpc|.*\.grpc\.pb\.h)"
# Two dashes and a word, in a comment or a string. In code, they are a decrement.
FLAG = r'(?m)^(?:[^"\n]|"(?:[^"\\\n]|\\.)*")*?(?://.*?|"(?:[^"\\\n]|\\.)*?)--[a-z][a-z-]+'
FORBIDDEN = [
    (r"core/|client/router/|server/shard/", GRPC, "gRPC stays out of this folder"),
    (r"core/", FLAG, "core names no flag; see core/base/advice.h"),
    (r"\w+/include/", rf"{GRPC}|#include .(google/|fmt/|spdlog/|.*\.pb\.h)", "it is public"),
    (r"", r"#include .*\.\./", "paths start at the root"),
    (r"", r"grpc::internal", "that is not gRPC's API"),
]


def folder_of(path: Path) -> str | None:
    return next((folder for folder in MAY_INCLUDE if path.is_relative_to(ROOT / folder)), None)


def faults_in(path: Path) -> Iterator[str]:
    folder, text = folder_of(path), path.read_text()
    if folder is None:
        yield f"its folder has no place in {Path(__file__).name}"
        return
    for name in re.findall(r'^#\s*include [<"](.+)[>"]', text, re.MULTILINE):
        for header in (root / name for root in INCLUDE_ROOTS):
            if header.is_file() and folder_of(header) not in (folder, *MAY_INCLUDE[folder]):
                yield f"{folder} may not include {name}"
    for where, forbidden, reason in FORBIDDEN:
        if re.match(where, str(path.relative_to(ROOT))) and (found := re.search(forbidden, text)):
            yield f"it has {found[0]}, but {reason}"


def main() -> int:
    faults = [
        f"{path.relative_to(ROOT)}: {fault}"
        for top in sorted({folder.split("/")[0] for folder in MAY_INCLUDE})
        for path in sorted((ROOT / top).rglob("*"))
        if path.suffix in (".h", ".cc")
        for fault in faults_in(path)
    ]
    print("\n".join(faults) or "includes point one way")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
