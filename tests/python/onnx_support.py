"""Making, splitting and running ONNX graphs, for the tests that need ONNX Runtime."""

import io
import json
import sys
from unittest import mock

import pytest
import rowcall
from rowcall.__main__ import _main

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def split(source, repository, *flags, status=0):
    """Runs the command in this process, to save time. Returns the graph and the report."""
    dense, printed = source.with_suffix(".dense.onnx"), io.StringIO()
    argv = ["rowcall", "split", *map(str, (source, repository, dense, "--min-size", 512, *flags))]
    with mock.patch.multiple(sys, argv=argv, stdout=printed, stderr=printed):
        assert _main() == status, printed.getvalue()
    return dense, printed.getvalue()


def session(path, **settings):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    for name, value in settings.items():
        options.add_session_config_entry(f"rowcall.{name}", str(value))
    options.register_custom_ops_library(rowcall.onnx.library_path())
    return onnxruntime.InferenceSession(path, options)


def requests_of(path):
    """The queries of each of a graph's lookup nodes."""
    nodes = onnx.load(path, load_external_data=False).graph.node
    return [
        json.loads(onnx.helper.get_node_attr_value(node, "queries"))
        for node in nodes
        if node.domain == "ai.rowcall"
    ]


def save_graph(path, text, **initializers):
    """`text` is in ONNX's own syntax. An initializer is an array or a TensorProto."""
    header = '<ir_version: 8, opset_import: ["": 17, "ai.rowcall": 1]>\n'
    model = onnx.parser.parse_model(header + text)
    for name, value in initializers.items():
        is_tensor = isinstance(value, onnx.TensorProto)
        model.graph.initializer.append(value if is_tensor else onnx.numpy_helper.from_array(value))
        model.graph.initializer[-1].name = name
    onnx.save(model, path)
    return path
