"""Finding one's way in an ONNX graph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, numpy_helper

from .._dtypes import Array

# Larger constants are tables or weights, which no pattern looks into.
_MOST_CONSTANT_BYTES = 2**22


class Scope:
    """The values that a graph sees: its own, and those of the graphs around it."""

    def __init__(self, graph: GraphProto, outer: Scope | None = None) -> None:
        self.graph = graph
        self.outer = outer
        self._nodes = {name: node for node in graph.node for name in node.output}
        self._tensors = {tensor.name: tensor for tensor in graph.initializer}
        self._inputs = {value.name for value in graph.input}

    def value(self, name: str) -> Value:
        """Looks through Identity nodes, so that two names for one value are equal."""
        own = name in self._nodes or name in self._tensors or name in self._inputs
        if not own and self.outer:
            return self.outer.value(name)
        node = self._nodes.get(name)
        if node is not None and is_a(node, "Identity"):
            return self.value(node.input[0])
        return Value(self, name, node, self._tensors.get(name))


class Value:
    """One tensor of a graph, with the node or initializer that it comes from."""

    def __init__(
        self, scope: Scope, name: str, node: NodeProto | None, tensor: onnx.TensorProto | None
    ) -> None:
        self.scope = scope
        self.name = name
        self.node = node
        self.tensor = tensor

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and (self.scope, self.name) == (other.scope, other.name)

    def __hash__(self) -> int:
        return hash(self.name)

    def made_by(self, *operators: str) -> bool:
        return self.node is not None and is_a(self.node, *operators)

    def inputs(self) -> list[Value]:
        return [self.scope.value(name) for name in (self.node.input if self.node else ())]

    def attribute(self, name: str, default: Any = None) -> Any:
        found = [each for each in (self.node.attribute if self.node else ()) if each.name == name]
        return onnx.helper.get_attribute_value(found[0]) if found else default

    def constant(self) -> Array | None:
        tensor = self.tensor
        if self.made_by("Constant") and self.node:
            tensor = onnx.helper.get_attribute_value(self.node.attribute[0])
            if isinstance(tensor, int | float | list):
                return np.array(tensor)
        if not isinstance(tensor, onnx.TensorProto) or tensor.external_data:
            return None
        return numpy_helper.to_array(tensor) if tensor.ByteSize() <= _MOST_CONSTANT_BYTES else None


def is_a(node: NodeProto, *operators: str) -> bool:
    return node.op_type in operators and node.domain in ("", "ai.onnx")


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def needs(node: NodeProto) -> set[str]:
    """Its inputs, and what its subgraphs take from around them."""
    names = set(node.input)
    for graph in subgraphs(node):
        used = {value.name for value in graph.output}.union(*map(needs, graph.node))
        names |= used - defined(graph)
    return names - {""}


def defined(graph: GraphProto) -> set[str]:
    named: Iterable[Any] = [*graph.input, *graph.initializer]
    return {each.name for each in named} | {name for node in graph.node for name in node.output}
