"""Cases that PyTorch answers. Each function below translates a query into one call."""

from collections.abc import Callable, Iterator
from typing import Any

import ml_dtypes
import numpy as np
import torch
from case import Case, Table
from draw import Draw, offsets_of, with_offsets
from torch.nn import functional

Query = dict[str, Any]
QUANTIZED = torch.ops.quantized


def rows_of(table: Table, query: Query) -> torch.Tensor:
    """A copy, since `max_norm` changes PyTorch's table."""
    rows = torch.from_numpy(table.rows.view(np.uint8).copy())
    rows = rows.view(getattr(torch, table.rows.dtype.name))
    return rows[:, slice(*query.get("columns", [None]))].contiguous()


def ids_of(query: Query) -> torch.Tensor:
    return torch.tensor(query["ids"], dtype=torch.int64)


def options_of(query: Query) -> dict[str, Any]:
    return {
        "max_norm": query.get("max_norm"),
        "norm_type": query.get("norm_type", 2.0),
        "padding_idx": query.get("padding_id"),
    }


def embedding(table: Table, query: Query) -> torch.Tensor:
    """torch.nn.functional.embedding"""
    rows = functional.embedding(ids_of(query), rows_of(table, query), **options_of(query))
    return rows.to(getattr(torch, query.get("dtype", table.rows.dtype.name)))


def embedding_bag(table: Table, query: Query) -> torch.Tensor:
    """torch.nn.functional.embedding_bag"""
    rows = rows_of(table, query)
    flat = "lengths" in query or "offsets" in query
    weights = query.get("weights")
    return functional.embedding_bag(
        ids_of(query),
        rows,
        torch.tensor(offsets_of(query)) if flat else None,
        mode=query["combiner"],
        per_sample_weights=weights and torch.tensor(weights, dtype=rows.dtype),
        include_last_offset=flat,
        **options_of(query),
    )


def packed_rows(table: Table, query: Query) -> torch.Tensor:
    """torch.ops.quantized.embedding_bag_{byte,4bit}_unpack"""
    kind = "byte" if table.packed == "q8" else "4bit"
    rows = getattr(QUANTIZED, f"embedding_bag_{kind}_unpack")(torch.from_numpy(table.rows))
    return embedding(Table(table.name, rows.numpy()), query)


def packed_bags(table: Table, query: Query) -> torch.Tensor:
    """torch.ops.quantized.embedding_bag_{byte,4bit}_rowwise_offsets"""
    kind = "byte" if table.packed == "q8" else "4bit"
    return getattr(QUANTIZED, f"embedding_bag_{kind}_rowwise_offsets")(
        torch.from_numpy(table.rows),
        ids_of(query),
        torch.tensor(offsets_of(query)),
        per_sample_weights=torch.tensor(query["weights"]) if "weights" in query else None,
        include_last_offset=True,
    )


def sparse_rows(table: Table, query: Query) -> torch.Tensor:
    """torch.sparse_coo_tensor(...).index_select"""
    rows = rows_of(table, query)
    sparse = torch.sparse_coo_tensor([table.keys], rows, (1 << 40, rows.shape[1]))
    return sparse.index_select(0, ids_of(query)).to_dense()


def scores(table: Table, query: Query) -> torch.Tensor:
    """torch.linalg.vecdot or torch.nn.functional.cosine_similarity"""
    rows = embedding(table, query)
    vectors = torch.tensor(query["score_against"]).to(rows.dtype).unsqueeze(-2)
    score = functional.cosine_similarity if query["metric"] == "cosine" else torch.linalg.vecdot
    return score(rows, vectors, dim=-1)


CALLS = [embedding, embedding_bag, packed_rows, packed_bags, sparse_rows, scores]


def ask(
    call: Callable[[Table, Query], torch.Tensor],
    table: Table,
    name: str,
    error: str | None = None,
    **query: Any,
) -> Case:
    about = (f"{table.name}-{name}", f"{call.__doc__}, {torch.__version__}", table, query)
    try:
        answer = call(table, query)
    except (IndexError, NotImplementedError, RuntimeError, ValueError):
        if error is None:
            raise
        return Case(*about, error=error)
    assert error is None, f"PyTorch accepts {about[0]}"
    if answer.dtype == torch.bfloat16:
        expect = answer.float().numpy().astype(ml_dtypes.bfloat16)
    else:
        expect = answer.numpy()
    rounds = query.keys() & {"max_norm", "score_against"} or query.get("combiner", "max") != "max"
    return Case(*about, expect=expect, exact=not rounds)


def float32_cases(draw: Draw) -> Iterator[Case]:
    table = draw.table("torch-float32", "float32", 11, 5)
    yield ask(embedding, table, "scalar", ids=draw.ids(table))
    yield ask(embedding, table, "no-ids", ids=[])
    yield ask(embedding, table, "rank-3", ids=draw.ids(table, 2, 1, 3))
    yield ask(embedding, table, "padding", ids=[3, 4, 3], padding_id=3)
    yield ask(embedding, table, "columns", ids=draw.ids(table, 3), columns=[1, 4], max_norm=1.0)
    for dtype in ["float16", "bfloat16", "float64"]:
        yield ask(embedding, table, f"as-{dtype}", ids=draw.ids(table, 3), dtype=dtype)
    for norm in [1.0, 2.0, 3.5]:
        ids = draw.ids(table, 4)
        yield ask(embedding, table, f"norm-{norm}", ids=ids, max_norm=2.5, norm_type=norm)
    for mode in ["sum", "mean", "max"]:
        forms = {
            "lengths": draw.bags(table),
            "offsets": with_offsets(draw.bags(table)),
            "last-axis": {"ids": draw.ids(table, 3, 4)},
            "padding": {"ids": [2, 2, 5, 2, 7], "lengths": [2, 3], "padding_id": 2},
            "clipped": {**draw.bags(table), "max_norm": 2.0},
            "columns": {**draw.bags(table), "columns": [2, 5]},
        }
        for form, query in forms.items():
            yield ask(embedding_bag, table, f"{mode}-{form}", combiner=mode, **query)
    weighted = draw.bags(table, weighted=True)
    yield ask(embedding_bag, table, "weighted", combiner="sum", max_norm=2.0, **weighted)
    for metric in ["dot", "cosine"]:
        vectors = [*draw.numbers(2, 5).tolist(), [0.0] * 5]
        ids = draw.ids(table, 3, 4)
        yield ask(scores, table, metric, ids=ids, score_against=vectors, metric=metric)

    yield ask(embedding, table, "id-too-large", "OUT_OF_RANGE", ids=[0, 11])
    yield ask(embedding, table, "id-negative", "OUT_OF_RANGE", ids=[-1])
    refused = {
        "weighted-max": {"combiner": "max", "lengths": [2], "weights": [1.0, 2.0]},
        "too-few-weights": {"combiner": "sum", "lengths": [2], "weights": [1.0]},
        "offsets-start-late": {"combiner": "sum", "offsets": [1, 2]},
        "offsets-overrun": {"combiner": "sum", "offsets": [0, 3]},
    }
    for name, query in refused.items():
        yield ask(embedding_bag, table, name, "INVALID_ARGUMENT", ids=[0, 1], **query)


def cases(draw: Draw) -> Iterator[Case]:
    yield from float32_cases(draw)

    for dtype, width in [("float16", 18), ("bfloat16", 6), ("float64", 3)]:
        table = draw.table(f"torch-{dtype}", dtype, 7, width)
        yield ask(embedding, table, "rows", ids=draw.ids(table, 3))
        for mode in ["sum", "mean", "max"]:
            yield ask(embedding_bag, table, mode, combiner=mode, dtype=dtype, **draw.bags(table))

    for packed, kind, width in [("q8", "byte", 19), ("q4", "4bit", 22)]:
        values = torch.tensor(draw.numbers(7, width), dtype=torch.float32)
        rows = getattr(QUANTIZED, f"embedding_bag_{kind}_prepack")(values)
        table = Table(f"torch-{packed}", rows.numpy(), packed)
        yield ask(packed_rows, table, "rows", ids=draw.ids(table, 3))
        yield ask(packed_rows, table, "columns", ids=draw.ids(table, 3), columns=[3, 8])
        yield ask(packed_rows, table, "clipped", ids=draw.ids(table, 2), max_norm=1.0)
        yield ask(packed_bags, table, "sum", combiner="sum", **draw.bags(table))
        yield ask(packed_bags, table, "weighted", combiner="sum", **draw.bags(table, weighted=True))

    table = draw.table("torch-keyed", "float32", 5, 3, keys=[1 << 39, 7, 0, 1 << 32, 123456789])
    yield ask(sparse_rows, table, "rows", ids=[8, *draw.ids(table, 5), 1], on_missing="zeros")
