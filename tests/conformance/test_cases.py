"""Rowcall gives the frameworks' answers, embedded and through clusters of every layout."""

import json
import os
from pathlib import Path

import pytest
from case import COMMITTED, read_cases, to_array
from harness import fails, query, rowcall
from safetensors.numpy import save_file

FOLDER = Path(os.environ.get("ROWCALL_CASES", COMMITTED))
CASES = [case for path in sorted(FOLDER.glob("*.jsonl")) for case in read_cases(path)]
assert CASES, f"{FOLDER} has no cases"

# With 100 bytes, some tables are mirrored and others sharded.
MIRROR_BELOW = {"sharded": 0, "mixed": 100, "mirrored": 1 << 20}
LAYOUTS = [(1, "mod", "sharded"), (4, "mod", "mixed")] + [
    (shards, strategy, mirroring)
    for shards in (2, 3, 7)
    for strategy in ("mod", "div")
    for mirroring in ("sharded", "mirrored")
]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """The flags that load each table."""
    folder = tmp_path_factory.mktemp("tables")
    flags = {}
    for table in {case.table for case in CASES}:
        rows, keys = folder / f"{table.name}.safetensors", folder / f"{table.name}.txt"
        save_file({"rows": table.rows}, rows)
        flags[table] = ["--table", f"{table.name}={rows}"]
        if table.packed:
            flags[table] += ["--packed", f"{table.name}={table.packed}"]
        if table.keys:
            keys.write_text("".join(f"{key}\n" for key in table.keys), encoding="utf-8")
            flags[table] += ["--keys", f"{table.name}={keys}"]
    return flags


def query_flags(fields):
    fields = {**fields, **fields.get("sparse", {})}
    for name, value in fields.items():
        if name not in ("ids", "sparse"):
            text = value if isinstance(value, str) else json.dumps(value)
            yield f"--{name.replace('_', '-')}={text}"


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_embedded(case, sources):
    flags = [*sources[case.table], *query_flags(case.query), "--json"]
    ids = json.dumps(case.query["ids"])
    done = rowcall("lookup", *flags, "--", case.table.name, ids, status=1 if case.error else 0)
    if case.error:
        assert case.error in done.stderr
        assert case.table.name in done.stderr
    else:
        case.check(to_array(json.loads(done.stdout)))


@pytest.mark.parametrize(("shards", "strategy", "mirroring"), LAYOUTS)
def test_cluster(lab, sources, shards, strategy, mirroring):
    flags = [flag for source in sources.values() for flag in source]
    mirror_below = MIRROR_BELOW[mirroring]
    cluster = lab.cluster(*flags, shards=shards, strategy=strategy, mirror_below=mirror_below)

    for number, case in enumerate(CASES):
        api = cluster.servers[number % shards].api
        if case.error:
            with fails(case.error, case.table.name):
                api.lookup(case.table.name, **case.query)
        else:
            case.check(api.lookup(case.table.name, **case.query))

    # All at once, through a router that holds no rows itself.
    valid = [case for case in CASES if not case.error]
    reply = lab.gateway(cluster).api.request(*(query(c.table.name, **c.query) for c in valid))
    for case, values in zip(valid, reply.values, strict=True):
        case.check(values)
