"""Recognises the loops that PyTorch's two exporters write for an EmbeddingBag.

ONNX has no such operator. A loop counts only if all that its result depends on matches, so one that
does anything else stays as it is.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._query import Combiner
from .scope import Scope, Value

# A pattern is an (operator, input, ...), a list for a constant's values, or a name for any value,
# which must be the same wherever the name comes.
Pattern: TypeAlias = tuple[Any, ...] | list[int] | str
Names: TypeAlias = dict[str, Value]

_REDUCTIONS: dict[Combiner, str] = {"sum": "ReduceSum", "mean": "ReduceMean", "max": "ReduceMax"}
_KEEP_ONE_NUMBER = "Cast", "CastLike", "Reshape", "Squeeze", "Unsqueeze"


class Bags(NamedTuple):
    """Bag `i` of `size` has `ids[offsets[i] : offsets[i + 1]]`."""

    table: Value
    combiner: Combiner
    ids: Value
    offsets: Value
    size: Value
    weights: Value | None


def find_bags(result: Value) -> Bags | None:
    if result.made_by("Loop"):
        return _of_older_exporter(result)
    if result.made_by("ConcatFromSequence"):
        return _of_dynamo(result)
    return None


def _match(value: Value, pattern: Pattern, names: Names) -> bool:
    if isinstance(pattern, str):
        return names.setdefault(pattern, value) == value
    if isinstance(pattern, list):
        constant = value.constant()
        return constant is not None and constant.ravel().tolist() == pattern
    operator, *wanted = pattern
    if operator == "number":  # One integer, in whatever shape.
        while value.made_by(*_KEEP_ONE_NUMBER):
            value = value.inputs()[0]
        return _match(value, wanted[0], names)
    if operator == "either":
        for choice in wanted:
            if _match(value, choice, tried := dict(names)):
                names.update(tried)
                return True
        return False
    if not value.made_by(operator):
        return False
    inputs = value.inputs()
    if operator == "If":
        branches = [value.attribute(f"{side}_branch") for side in ("then", "else")]
        inputs += [Scope(graph, value.scope).value(graph.output[0].name) for graph in branches]
    if operator == "Slice":  # Axis 0 and step 1 may be spelt out.
        defaults = [[0], [1]]
        wanted += defaults[: len(inputs) - len(wanted)]
    # In older opsets the axes are an attribute.
    if (axes := value.attribute("axes")) is not None and wanted.pop() != axes:
        return False
    if value.attribute("axis", 0) != 0 or len(inputs) != len(wanted):
        return False
    # The older exporter stacks rows, and the newer joins matrices of one row.
    if operator.startswith("Reduce") and value.attribute("keepdims", 1) != ("sequence" in names):
        return False
    return all(_match(*pair, names) for pair in zip(inputs, wanted, strict=True))


def _number(pattern: Pattern) -> Pattern:
    return "number", pattern


def _body(loop: Value) -> tuple[list[Value], list[Value]]:
    """The inputs and outputs of a loop's body."""
    scope = Scope(loop.attribute("body"), loop.scope)
    inputs, outputs = scope.graph.input, scope.graph.output
    return [scope.value(v.name) for v in inputs], [scope.value(v.name) for v in outputs]


def _all_outside(names: Names, loop: Value, *which: str) -> bool:
    return all(names[name].scope is loop.scope for name in which if name in names)


def _of_older_exporter(loop: Value) -> Bags | None:
    inputs, outputs = _body(loop)
    if (len(inputs), len(outputs), len(loop.inputs())) != (2, 2, 2):
        return None
    count, go_on = loop.inputs()
    if not count.name or not all(_match(v, _number([1]), {}) for v in (go_on, outputs[0])):
        return None
    span = _number(("Gather", "offsets", "i")), _number(("Gather", "ends", "i"))
    rows = "Gather", "table", ("Slice", "ids", *span)
    weighted = "Mul", rows, ("Unsqueeze", ("Slice", "weights", *span), [1])
    for combiner, reduce in _REDUCTIONS.items():
        names = {"i": inputs[0]}
        terms = ("either", rows, weighted) if combiner == "sum" else rows
        if (
            _match(outputs[1], (reduce, terms, [0]), names)
            and _all_outside(names, loop, "table", "ids", "offsets", "ends", "weights")
            and _each_ends_at_the_next(names["offsets"], names["ends"])
        ):
            table, ids, offsets = names["table"], names["ids"], names["offsets"]
            return Bags(table, combiner, ids, offsets, count, names.get("weights"))
    return None


def _each_ends_at_the_next(offsets: Value, ends: Value) -> bool:
    known, known_ends = offsets.constant(), ends.constant()
    if known is not None and known_ends is not None:
        return np.array_equal(known[1:], known_ends)
    names: Names = {}
    last = [2**63 - 1]
    return _match(ends, ("Slice", "all", [1], last), names) and _match(
        offsets, ("either", "all", ("Slice", "all", [0], last)), names
    )


def _of_dynamo(joined: Value) -> Bags | None:
    (loop,) = joined.inputs()
    if not loop.made_by("Loop") or joined.attribute("axis") or joined.attribute("new_axis"):
        return None
    inputs, outputs = _body(loop)
    if (len(inputs), len(outputs)) != (4, 3) or not loop.node:
        return None
    # It carries a sequence and a counter, in an order that changes from one export to the next.
    order = 1 if loop.name == loop.node.output[0] else -1
    inputs[2:], outputs[1:] = inputs[2:][::order], outputs[1:][::order]
    trips, _, *carried = loop.inputs()
    empty, first = carried[::order]
    if trips.name or not (empty.made_by("SequenceEmpty") and _match(first, [0], {})):
        return None

    def after(steps: int) -> Pattern:
        return "Add", _number("i"), _number([steps])

    begin = "Slice", "offsets", _number("i"), after(1)
    end = "Slice", "offsets", after(1), after(2)
    rows = "Slice", "rows", begin, end
    total = "ReduceSum", rows, [0]
    rest = "Sub", "id_count", begin  # The last bag's length.
    last_mean = "If", ("Greater", rest, _number([0])), ("Div", total, _number(rest)), total
    is_last = "Equal", "i", "last"
    pooled: dict[Combiner, Pattern] = {
        "sum": total,
        "mean": ("If", is_last, last_mean, ("ReduceMean", rows, [0])),
        "max": ("ReduceMax", ("If", is_last, ("Slice", "rows", begin, "id_count"), rows), [0]),
    }
    for combiner, pattern in pooled.items():
        names = {"sequence": inputs[2], "i": inputs[3]}
        step = "SequenceInsert", "sequence", ("If", ("Equal", begin, end), "zeros", pattern)
        wanted = ("Less", after(1), "count"), step, after(1)
        if all(_match(*pair, names) for pair in zip(outputs, wanted, strict=True)):
            return _with_gather(names, loop, combiner)
    return None


def _with_gather(names: Names, loop: Value, combiner: Combiner) -> Bags | None:
    """Dynamo gathers and weights all the rows before its loop."""
    gather = "Gather", "table", "ids"
    terms = "either", gather, ("Mul", gather, "column")
    zeros = names["zeros"].constant()
    if zeros is None or zeros.any() or not _match(names["rows"], terms, names):
        return None
    weighted = "column" in names and not _is_ones(names["column"])
    column = "Unsqueeze", "weights", [1]
    if weighted and not (combiner == "sum" and _match(names["column"], column, names)):
        return None
    if not _all_outside(names, loop, "table", "ids", "offsets", "count", "weights"):
        return None
    table, ids, offsets, count = (names[name] for name in ("table", "ids", "offsets", "count"))
    return Bags(table, combiner, ids, offsets, count, names.get("weights"))


def _is_ones(value: Value) -> bool:
    while value.made_by("Expand", *_KEEP_ONE_NUMBER):
        value = value.inputs()[0]
    constant = value.constant()
    return constant is not None and bool((constant == 1).all())
