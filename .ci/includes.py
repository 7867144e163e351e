#!/usr/bin/env python3
"""Checks that includes point one way, server -> client -> core, and keep gRPC in its place."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CLIENT_API = "|".join(path.name for path in (ROOT / "client/include/rowcall").iterdir())
GRPC = r"grpc|.*\.grpc\.pb\.h"
PRIVATE = rf"{GRPC}|(core|client|server|tests|google|fmt|spdlog)/|.*\.pb\.h"

# A folder, what its files may not include, and why.
RULES = [
    ("core", rf"(client|server|tests)/|rowcall/({CLIENT_API})", "core depends on no other layer"),
    ("core", GRPC, "core has no gRPC"),
    ("client", r"(server|tests)/", "client depends only on core"),
    ("server", r"tests/", "the product does not depend on its tests"),
    ("core/include", PRIVATE, "a public header needs only public headers and Abseil"),
    ("client/include", PRIVATE, "a public header needs only public headers and Abseil"),
    *((folder, r".*\.\./", "paths start at the root") for folder in ("core", "client", "server")),
]


def main() -> int:
    faults = [
        f"{path.relative_to(ROOT)} includes {name}, but {reason}"
        for folder, forbidden, reason in RULES
        for path in sorted((ROOT / folder).rglob("*"))
        if path.suffix in (".h", ".cc")
        for name in re.findall(r'^#\s*include [<"](.+)[>"]', path.read_text(), re.MULTILINE)
        if re.match(forbidden, name)
    ]
    print("\n".join(faults) or "includes point one way")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
