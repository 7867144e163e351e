"""Puts Rowcall's operator in the place of a graph's lookups."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from .. import _dtypes
from .._errors import InvalidArgumentError
from .._read import ONNX_DOMAIN, ONNX_OPERATOR, Read, count_tensors
from .bags import Bags, find_bags
from .scope import Scope, Value, defined, needs, subgraphs

ELEMENT_TYPES: dict[str, int] = {
    name: getattr(TensorProto, {"float32": "FLOAT", "float64": "DOUBLE"}.get(name, name.upper()))
    for name in _dtypes.BY_NAME
}


@dataclass(eq=False)
class Lookup:
    """One read that can stand for a value of the graph."""

    read: Read
    inputs: list[str]
    output: str
    tensor: str = ""  # The initializer, if the table is still in the graph.
    model: str = ""  # Of one that has left it.
    feeds: list[NodeProto] = field(default_factory=list)  # New nodes that make the inputs.


class Rewriter:
    """Changes one graph: find(), then unmovable() to choose the tables, then apply()."""

    def __init__(self, graph: GraphProto) -> None:
        self._graph = graph
        self._scope = Scope(graph)
        self._taken = _all_names(graph)
        self._lookups: dict[str, Lookup] = {}  # By output.
        self._shapes: dict[str, NodeProto] = {}  # By output: a constant for a table's shape.

    def find(self, tables: Mapping[str, Read]) -> None:
        """`tables` has a plain read of each initializer that may move."""
        for node in self._graph.node:
            if _is_lookup(node):
                self._take_apart(node)
                continue
            value = self._scope.value(node.output[0])
            if value.name != node.output[0]:
                continue
            source = value.inputs()[0].name if node.input else ""
            if (bags := find_bags(value)) and bags.table.name in tables:
                self._add_bags(value, bags, tables[bags.table.name])
            elif source not in tables:
                continue
            elif value.made_by("Gather") and _is_by_row(value, tables[source]):
                lookup = Lookup(tables[source], [], value.name, source)
                lookup.inputs = [self._cast(lookup, node.input[1], TensorProto.INT64)]
                self._lookups[value.name] = lookup
            elif value.made_by("Shape"):
                dims = [tables[source]["wrap"], *tables[source]["row_shape"]]
                dims = dims[value.attribute("start", 0) : value.attribute("end")]
                self._shapes[value.name] = _constant(value.name, dims)

    def unmovable(self, tensors: Collection[str]) -> dict[str, str]:
        """Those that the graph would need even so, each with why. Their reads are dropped."""
        stay: dict[str, str] = {}
        while True:
            steps = self._live()
            read = {step.tensor for step in steps if isinstance(step, Lookup)}
            users = {
                self._scope.value(name).name: f"a node of type {node.op_type} uses it"
                for node in steps
                if isinstance(node, NodeProto) and node.op_type != "Identity"
                for name in needs(node)
            }
            users |= {self._scope.value(v.name).name: "it is an output" for v in self._graph.output}
            found = {
                name: users.get(name, "nothing uses it")
                for name in tensors
                if name not in stay and (name in users or name not in read)
            }
            if not found:
                return stay
            stay |= found
            self._lookups = {k: v for k, v in self._lookups.items() if v.tensor not in stay}

    def apply(self, model: str) -> list[list[Lookup]]:
        """Rewrites the graph, and returns its requests. Tables that leave it go to `model`."""
        # Each waits only for the lookups that its ids come from, so there are as few as can be.
        depth: dict[str, int] = defaultdict(int)
        stages: dict[tuple[int, str], list[Lookup]] = defaultdict(list)
        steps: dict[int, list[NodeProto]] = defaultdict(list)
        for step in self._live():
            if isinstance(step, Lookup):
                depth[step.output] = 1 + max(depth[name] for name in step.inputs)
                stages[depth[step.output], step.model or model].append(step)
            else:
                own = max((depth[name] for name in needs(step)), default=0)
                depth.update(dict.fromkeys(step.output, own))
                steps[own].append(step)

        newest = self._new_name("newest_version")
        ordered = [_constant(newest, 0)]
        versions: dict[str, str] = {}
        for level in range(max([*steps, *(level for level, _ in stages)]) + 1):
            for (own, name), stage in stages.items():
                if own == level:
                    version = self._new_name("version")
                    ordered.append(_request(name, stage, versions.get(name, newest), version))
                    versions.setdefault(name, version)
            ordered += steps[level]
        self._replace(ordered, [lookup for stage in stages.values() for lookup in stage])
        return [stages[key] for key in sorted(stages)]

    def _live(self) -> list[NodeProto | Lookup]:
        """What the outputs need once the lookups stand in, each after what it needs itself."""
        wanted = {value.name for value in self._graph.output}
        steps: list[NodeProto | Lookup] = []
        for node in reversed(self._graph.node):
            outputs = [name for name in reversed(node.output) if name in wanted]
            for lookup in filter(None, map(self._lookups.get, outputs)):
                steps += [lookup, *reversed(lookup.feeds)]
                wanted.update(lookup.inputs, *map(needs, lookup.feeds))
            if any(name not in self._lookups for name in outputs):
                steps.append(kept := self._shapes.get(node.output[0], node))
                wanted |= needs(kept)
        return steps[::-1]

    def _replace(self, nodes: list[NodeProto], lookups: list[Lookup]) -> None:
        graph = self._graph
        used = {value.name for value in graph.output}.union(*map(needs, nodes))
        unused = {tensor.name for tensor in graph.initializer} - used
        del graph.node[:]
        graph.node.extend(nodes)
        for values in graph.initializer, graph.input:
            for number in reversed(range(len(values))):
                if values[number].name in unused:
                    del values[number]
        known = defined(graph)
        infos = {info.name: info for info in graph.value_info if info.name in known}
        # The runtime cannot work out the types of the operator's results.
        for lookup in lookups:
            if lookup.output not in infos and all(lookup.output != v.name for v in graph.output):
                kind = ELEMENT_TYPES[lookup.read["dtype"]]
                infos[lookup.output] = helper.make_tensor_value_info(lookup.output, kind, None)
        del graph.value_info[:]
        graph.value_info.extend(infos.values())

    def _take_apart(self, node: NodeProto) -> None:
        """An exporter wrote this request, which may be able to join others."""
        self._check_version_is_free(node)
        attributes = {each.name: each.s.decode() for each in node.attribute}
        inputs = list(node.input[1:])
        for read, output in zip(json.loads(attributes["queries"]), node.output[1:], strict=True):
            own, inputs = inputs[: count_tensors(read)], inputs[count_tensors(read) :]
            self._lookups[output] = Lookup(read, own, output, model=attributes["model"])

    def _check_version_is_free(self, node: NodeProto) -> None:
        """Joining requests wires their versions anew."""
        asked = self._scope.value(node.input[0])
        known = asked.constant()
        chosen = not (_is_lookup(asked.node) or (known is not None and not known.any()))
        others = (needs(other) for other in self._graph.node if not _is_lookup(other))
        if chosen or node.output[0] in {v.name for v in self._graph.output}.union(*others):
            raise InvalidArgumentError(
                "the graph chooses the version of a lookup or uses it, which a split would undo; "
                "split the model before you wire its versions"
            )

    def _add_bags(self, value: Value, bags: Bags, rows: Read) -> None:
        read: Read = {**rows, "combiner": bags.combiner, "offsets": True}
        # For other combiners, the exporters disagree on ids beyond the last offset.
        if bags.combiner == "sum":
            read["window"] = True
        lookup = Lookup(read, [], value.name, bags.table.name)
        zero, one = (self._feed(lookup, _constant(self._new_name("index"), [n])) for n in (0, 1))
        end = self._feed(lookup, self._node("Add", bags.size.name, one))
        offsets = self._feed(lookup, self._node("Slice", bags.offsets.name, zero, end))
        lookup.inputs = [
            self._cast(lookup, name, TensorProto.INT64) for name in (bags.ids.name, offsets)
        ]
        if bags.weights:
            read["weights"] = True
            lookup.inputs.append(self._cast(lookup, bags.weights.name, TensorProto.FLOAT))
        self._lookups[value.name] = lookup

    def _cast(self, lookup: Lookup, name: str, to: int) -> str:
        return self._feed(lookup, self._node("Cast", name, to=to))

    def _feed(self, lookup: Lookup, node: NodeProto) -> str:
        lookup.feeds.append(node)
        return str(node.output[0])

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> NodeProto:
        return helper.make_node(operator, inputs, [self._new_name(operator.lower())], **attributes)

    def _new_name(self, stem: str) -> str:
        number = len(self._taken)
        while (name := f"rowcall_{stem}_{number}") in self._taken:
            number += 1
        self._taken.add(name)
        return name


def _is_lookup(node: NodeProto | None) -> bool:
    return node is not None and (node.domain, node.op_type) == (ONNX_DOMAIN, ONNX_OPERATOR)


def _all_names(graph: GraphProto) -> set[str]:
    inner = (_all_names(each) for node in graph.node for each in subgraphs(node))
    return defined(graph).union(*inner)


def _is_by_row(gather: Value, table: Read) -> bool:
    return gather.attribute("axis", 0) in (0, -1 - len(table["row_shape"]))


def _constant(name: str, value: int | list[int]) -> NodeProto:
    tensor = numpy_helper.from_array(np.array(value, np.int64))
    return helper.make_node("Constant", [], [name], value=tensor)


def _request(model: str, lookups: list[Lookup], version: str, version_read: str) -> NodeProto:
    return helper.make_node(
        ONNX_OPERATOR,
        [version, *(name for lookup in lookups for name in lookup.inputs)],
        [version_read, *(lookup.output for lookup in lookups)],
        name=version_read.replace("version", "lookup"),
        domain=ONNX_DOMAIN,
        model=model,
        queries=json.dumps([lookup.read for lookup in lookups]),
    )
