"""What a query means, in the plainest numpy, and random tables and queries to try it on."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Table:
    name: str
    stored: np.ndarray  # What goes in the file.
    rows: np.ndarray  # What that stands for.
    keys: list
    strangers: list  # Ids that it lacks.
    keyed: bool
    packing: str | None

    def flags(self, lab):
        keys = self.keys if self.keyed else None
        if self.keyed and isinstance(self.keys[0], int):
            keys = np.array(keys)
        packed = ["--packed", f"{self.name}={self.packing}"] if self.packing else []
        return lab.table(self.name, self.stored, keys) + packed


def _quantised(rng, count, packing):
    width, kind = 2 * rng.integers(1, 20), np.float32 if packing == "q8" else np.float16
    codes = rng.integers(0, 256 if packing == "q8" else 16, (count, width), np.uint8)
    # So few digits that `code * scale + bias` is exact, whether it is fused or not.
    scale, bias = (rng.integers(-16, 17, (2, count, 1)) / 64).astype(kind)
    packed = codes if packing == "q8" else codes[:, 0::2] | codes[:, 1::2] << 4
    stored = np.hstack([packed, scale.view(np.uint8), bias.view(np.uint8)])
    return stored, codes * scale.astype(np.float32) + bias.astype(np.float32)


def random_table(rng, name):
    count = int(rng.choice([1, 2, 5, 40, 300]))
    kind = rng.choice(["float16", "float32", "float32", "float64", "int16", "int64", "q8", "q4"])
    packing = str(kind) if kind in ("q8", "q4") else None
    if packing:
        stored, rows = _quantised(rng, count, packing)
    else:
        row_shape = [(), (1,), (7,), (16,), (33,), (2, 5), (3, 1, 4)][rng.integers(7)]
        rows = (rng.normal(size=(count, *row_shape)) * 3).astype(kind)
        stored = np.asfortranarray(rows) if rng.random() < 0.3 else rows

    numbers = rng.integers(-(2**63), 2**63, count + 3).tolist()
    keyed = rng.random() < 0.6
    ids = [*range(count), count, -1, 2**40]
    if keyed:
        ids = numbers if rng.random() < 0.5 else [f"k{number:x}" for number in numbers]
    return Table(name, stored, rows, ids[:count], ids[count:], keyed, packing)


def _pick(rng, choices):
    return choices[rng.integers(len(choices))]


def _random_bags(rng, count):
    cuts = np.sort(rng.integers(0, count + 1, rng.integers(0, 6)))
    offsets = np.concatenate([[0], cuts, [count]])
    places = rng.permutation(6 * (count + 1))[:count]
    shape = _pick(rng, [(6, count + 1), (2, 3, count + 1)])
    sparse = {"indices": np.transpose(np.unravel_index(places, shape)), "dense_shape": shape}
    return _pick(rng, [{"offsets": offsets}, {"lengths": np.diff(offsets)}, {"sparse": sparse}])


def random_query(rng, table):
    """Returns the ids and the other fields of a valid query."""
    floating = table.rows.dtype.kind == "f"
    mode = _pick(rng, ["rows", "pool", "pool", "score"]) if floating else "rows"
    shape = tuple(rng.integers(0, 7, rng.integers(0 if mode == "rows" else 1, 4)).tolist())
    fields = {
        "on_missing": _pick(rng, ["error", "zeros", "default", "skip"][: 3 + (mode == "pool")])
    }
    choices = table.keys + ([] if fields["on_missing"] == "error" else table.strangers)
    row_shape = table.rows.shape[1:]

    if fields["on_missing"] == "default":
        fields["default_id"] = _pick(rng, table.keys)
    if mode != "score" and rng.random() < 0.3:
        fields["padding_id"] = _pick(rng, [table.keys[0], table.strangers[0]])
        choices = choices + [fields["padding_id"]] * (1 + len(choices) // 4)
    if row_shape and rng.random() < 0.3:
        begin = int(rng.integers(row_shape[-1]))
        fields["columns"] = begin, int(rng.integers(begin, row_shape[-1])) + 1
        row_shape = (*row_shape[:-1], fields["columns"][1] - begin)
    if floating and rng.random() < 0.3:
        fields |= {"max_norm": _pick(rng, [0.5, 8]), "norm_type": _pick(rng, [1, 2, 3, np.inf])}
    if floating and rng.random() < 0.2:
        fields["dtype"] = _pick(rng, ["float32", "float64"])

    if mode == "pool":
        fields["combiner"] = _pick(rng, ["sum", "mean", "sqrtn", "max"])
        if rng.random() < 0.7:
            shape = (int(np.prod(shape)),)
            fields |= _random_bags(rng, shape[0])
        if fields["combiner"] != "max" and rng.random() < 0.5:
            fields["weights"] = rng.integers(-4, 9, shape) / 4  # Their sum is sometimes 0.
        if rng.random() < 0.3:
            fields["empty_bag_id"] = _pick(rng, table.keys)
    if mode == "score":
        vectors = rng.normal(size=(*shape[:-1], int(np.prod(row_shape)))).astype(np.float32)
        fields |= {"score_against": vectors, "metric": _pick(rng, ["dot", "cosine"])}
    return np.array(choices, object)[rng.integers(len(choices), size=shape), ...], fields


def _bags(ids, fields):
    """The shape of the bags, and the flat positions of each one's ids."""
    if "sparse" in fields:
        shape, indices = fields["sparse"]["dense_shape"][:-1], fields["sparse"]["indices"]
        return shape, [np.flatnonzero((indices[:, :-1] == at).all(1)) for at in np.ndindex(shape)]
    offsets = fields.get("offsets")
    if "lengths" in fields:
        offsets = [0, *np.cumsum(fields["lengths"])]
    if offsets is not None:
        return (len(offsets) - 1,), [range(*offsets[i : i + 2]) for i in range(len(offsets) - 1)]
    positions = np.arange(ids.size).reshape(ids.shape)
    return ids.shape[:-1], [positions[at] for at in np.ndindex(ids.shape[:-1])]


def _pool(rows, weights, combiner):
    if combiner == "max":
        return np.max(rows, axis=0)
    total = sum(weight * row for weight, row in zip(weights, rows, strict=True))
    divisor = {"sum": 1, "mean": np.sum(weights), "sqrtn": np.linalg.norm(weights)}[combiner]
    return total / divisor if divisor else np.zeros_like(total)


def _score(row, vector, metric):
    norms = np.linalg.norm(row) * np.linalg.norm(vector) if metric == "cosine" else 1
    return row.ravel() @ vector / norms if norms else 0


def evaluate(table, ids, fields):
    """Returns the values and the positions of the missing ids."""
    rows = table.rows[..., slice(*fields["columns"])] if "columns" in fields else table.rows
    computes = bool(fields.keys() & {"combiner", "score_against"})
    dtype = np.float32 if computes and rows.dtype != np.float64 else rows.dtype
    dtype = fields.get("dtype", dtype)
    if rows.dtype.kind == "f":
        rows = rows.astype(np.float64)
    if "max_norm" in fields:
        norms = np.linalg.norm(rows.reshape(len(rows), -1), fields["norm_type"], axis=1)
        rows = (rows.T * fields["max_norm"] / np.maximum(norms, fields["max_norm"])).T

    by_id = dict(zip(table.keys, rows, strict=True))
    zeros, flat, padding = np.zeros_like(rows[0]), ids.ravel().tolist(), fields.get("padding_id")
    missing = [i for i, key in enumerate(flat) if key not in by_id and key != padding]
    stand_in = by_id.get(fields.get("default_id"), zeros)
    read = [by_id.get(key, zeros if key == padding else stand_in) for key in flat]

    shape = ids.shape + zeros.shape
    if "score_against" in fields:
        shape, vectors = ids.shape, fields["score_against"]
        places = zip(read, np.ndindex(shape), strict=True)
        read = [_score(row, vectors[at[:-1]], fields["metric"]) for row, at in places]
    if "combiner" in fields:
        weights = np.ravel(fields.get("weights", np.ones(ids.size)))
        skipped = missing if fields["on_missing"] == "skip" else []
        shape, bags = _bags(ids, fields)
        bags = [[i for i in bag if flat[i] != padding and i not in skipped] for bag in bags]
        empty = by_id.get(fields.get("empty_bag_id"), zeros)
        shape, combiner = (*shape, *zeros.shape), fields["combiner"]
        read = [_pool([read[i] for i in b], weights[b], combiner) if b else empty for b in bags]
    return np.array(read, dtype).reshape(shape), missing


def check(found, missing, table, ids, fields):
    expected, expected_missing = evaluate(table, ids, fields)
    context = f"{table.name} {table.rows.shape} {table.packing or table.rows.dtype} {ids} {fields}"
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), context
    assert missing == expected_missing, context
    if fields.keys() & {"max_norm", "score_against"} or fields.get("combiner", "max") != "max":
        tolerance = 2e-3 if found.dtype == np.float16 else 1e-4
        np.testing.assert_allclose(found, expected, tolerance, 2 * tolerance, err_msg=context)
    else:
        np.testing.assert_array_equal(found, expected, context)
