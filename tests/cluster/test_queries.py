"""Random requests of several queries, on random tables, against a plain model."""

import json

import numpy as np
import pytest
from harness import query, rowcall_json
from lookup_model import check, random_query, random_table


@pytest.mark.parametrize(
    ("shards", "strategy", "mirror_below"),
    [
        (1, "mod", 0),
        (2, "div", 0),
        (3, "mod", "1KiB"),
        (4, "div", "1KiB"),
        (7, "mod", 0),
        (6, "div", 0),
    ],
)
def test_a_cluster_agrees_with_the_model(lab, seed, long, shards, strategy, mirror_below):
    rng = np.random.default_rng([seed, shards])
    tables = [random_table(rng, f"t{i}") for i in range(30)]
    flags = [flag for table in tables for flag in table.flags(lab)]
    cluster = lab.cluster(*flags, shards=shards, strategy=strategy, mirror_below=mirror_below)
    servers = [*cluster.servers, lab.gateway(cluster)]

    for turn in range(5000 if long else 120):
        chosen = [tables[i] for i in rng.integers(len(tables), size=rng.integers(1, 8))]
        cases = [(table, *random_query(rng, table)) for table in chosen]
        queries = [query(table.name, ids, **fields) for table, ids, fields in cases]
        reply = servers[turn % len(servers)].api.request(*queries)
        for found, missing, case in zip(reply.values, reply.missing, cases, strict=True):
            check(found, missing, *case)


def as_flags(fields):
    fields = {**fields, **fields.get("sparse", {})}
    fields.pop("sparse", None)
    for name, value in fields.items():
        yield "--" + name.replace("_", "-")
        yield json.dumps(np.asarray(value).tolist()) if np.ndim(value) else value


@pytest.mark.parametrize("embedded", [False, True], ids=["cluster", "embedded"])
def test_the_command_line_agrees_with_the_model(lab, seed, embedded):
    rng = np.random.default_rng([seed, embedded])
    tables = [random_table(rng, f"t{i}") for i in range(8)]
    source = [flag for table in tables for flag in table.flags(lab)]
    if not embedded:
        source = ["--target", lab.cluster(*source, shards=3).target]

    for table in tables * 6:
        ids, fields = random_query(rng, table)
        # JSON cannot spell the shape of [0, 3].
        flags = [json.dumps(ids.tolist()), "--shape", list(ids.shape), *as_flags(fields)]
        reply = rowcall_json("lookup", *source, table.name, *flags)
        found = np.array(reply["values"], reply["dtype"]).reshape(reply["shape"])
        check(found, reply.get("missing", []), table, ids, fields)
