"""The ONNX Runtime operator against real clusters, from Python and from C++."""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import rowcall
from harness import LIB, ROOT, run, wait_for
from numpy.testing import assert_allclose, assert_array_equal
from onnx_support import requests_of, save_graph, session, split

torch = pytest.importorskip("torch")
dlrm = pytest.importorskip("dlrm")

pytestmark = [
    pytest.mark.usefixtures("native"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
]
ROWS = np.arange(12, dtype=np.float32).reshape(6, 2)
HEADERS = Path(sys.prefix, "include/onnxruntime/core/session")
needs_headers = pytest.mark.skipif(not HEADERS.is_dir(), reason="needs onnxruntime-cpp")


def compile_with_runtime(*arguments):
    library = Path(sys.prefix, "lib")
    flags = "-std=c++20", "-Wall", "-Werror", f"-isystem{HEADERS}", f"-I{ROOT}"
    links = f"-L{library}", "-lonnxruntime", f"-Wl,-rpath,{library}"
    run("c++", *flags, *arguments, *links, timeout=280)


@pytest.fixture(scope="module")
def served(module_lab):
    """A DLRM, its dense graph, and three shards with its tables."""
    model, folder = dlrm.DLRM(rows=500), module_lab.directory
    model.export(folder / "dlrm.onnx")
    dense, _ = split(folder / "dlrm.onnx", folder / "repository", "--model=dlrm", "--min-size=16K")
    cluster = module_lab.cluster("--repository", folder / "repository", shards=3, metrics=True)
    return model, dense, cluster


@torch.no_grad()
def test_a_split_dlrm_scores_alike_with_one_request_and_sees_a_delta(served, module_lab):
    model, dense, cluster = served
    running, (features, ids) = session(dense, target=cluster.target), model.sample(32)

    def score():
        return running.run(None, {"dense": features.numpy(), "ids": ids.numpy()})[0]

    def calls():
        return [server.metric("rowcall_requests_total") for server in cluster.servers]

    before, first = calls(), score()
    assert_allclose(first, model(features, ids), atol=1e-6)
    wait_for(lambda: np.subtract(calls(), before).tolist() == [1, 1, 1])
    assert len(requests_of(dense)) == 1
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(lambda _: score(), range(40))), [first] * 40)

    changed = ids[:, 0].unique()
    model.tables[0].weight[changed] *= -1
    delta = {"tables.0": rowcall.Keyed(changed, model.tables[0].weight[changed])}
    rowcall.publish(module_lab.directory / "repository", delta, model="dlrm", delta=True)
    wait_for(lambda: not np.allclose(score(), first))
    assert_allclose(score(), model(features, ids), atol=1e-6)


@needs_headers
@torch.no_grad()
def test_a_cpp_program_gives_the_same_scores(served, tmp_path):
    model, dense, cluster = served
    compile_with_runtime(ROOT / "examples/onnx/score.cc", "-o", tmp_path / "score")
    features, ids = model.sample(5)
    lines = [[*a.tolist(), *b.flatten().tolist()] for a, b in zip(features, ids, strict=True)]
    command = tmp_path / "score", LIB / "librowcall_onnx.so", dense, cluster.target
    printed = run(*command, stdin="".join(" ".join(map(str, line)) + "\n" for line in lines))
    assert_allclose(np.array(printed.stdout.split(), float), model(features, ids), atol=1e-5)
    assert "id 500 " in run(*command, stdin="500 " * len(lines[0]), status=1).stderr


@needs_headers
def test_the_declared_interface_is_the_runtimes_own(tmp_path):
    header = (ROOT / "client/onnx/runtime_abi.h").read_text()
    functions = re.findall(r"Function<(\d+),[^;]*>\s+(\w+);", header)
    assert len(functions) == header.count("constexpr Function<")
    ours = re.search(r"(?s)struct Operator \{(.*?)\};", header)[1].split(";")[:-1]
    fields = [re.search(r"\(\*(\w+)\)|(\w+)$", field) for field in ours]
    theirs = """version CreateKernel GetName GetExecutionProviderType GetInputType GetInputTypeCount
        GetOutputType GetOutputTypeCount KernelCompute KernelDestroy GetInputCharacteristic
        GetOutputCharacteristic GetInputMemoryType GetVariadicInputMinArity
        GetVariadicInputHomogeneity GetVariadicOutputMinArity GetVariadicOutputHomogeneity
        CreateKernelV2 KernelComputeV2"""
    claims = [f"offsetof(OrtApi, {name}) == {place} * sizeof(void*)" for place, name in functions]
    claims += [
        f"offsetof(Operator, {field[1] or field[2]}) == offsetof(OrtCustomOp, {name})"
        for field, name in zip(fields, theirs.split(), strict=True)
    ]
    constants = {
        "kFail": "ORT_FAIL",
        "kInvalidArgument": "ORT_INVALID_ARGUMENT",
        "kRequired": "INPUT_OUTPUT_REQUIRED",
        "kVariadic": "INPUT_OUTPUT_VARIADIC",
        "kAnyType": "ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED",
        "kFloat": "ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT",
        "kInt64": "ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64",
    }
    claims += [f"int{{{one}}} == int({other})" for one, other in constants.items()]
    source = ['#include "onnxruntime_c_api.h"', '#include "client/onnx/runtime_abi.h"']
    source += ["using namespace rowcall::ort;", "int main() {}"]
    source += [f"static_assert({claim});" for claim in claims]
    (tmp_path / "layout.cc").write_text("\n".join(source))
    compile_with_runtime(tmp_path / "layout.cc", "-o", tmp_path / "layout")


def graph_of(folder, kind="float", model="default", version=0, **fields):
    """A graph that is one lookup of the table "t"."""
    query = {"table": "t", "row_shape": [2], "dtype": "float32", **fields}
    attributes = f'model = "{model}", queries = {json.dumps(json.dumps([query]))}'
    text = f"""g (int64[] ids) => ({kind}[] rows) {{
        read, rows = ai.rowcall.Lookup<{attributes}>(version, ids)
    }}"""
    return save_graph(folder / "graph.onnx", text, version=np.array(version))


def read(running, ids):
    return running.run(None, {"ids": np.array(ids)})[0].tolist()


@pytest.fixture(scope="module")
def target(module_lab):
    return module_lab.cluster(*module_lab.table("t", ROWS), shards=2).target


@pytest.mark.parametrize(
    ("graph", "settings", "ids", "text"),
    [
        ({}, {}, [6], r'"t": id 6 at position 0 is not in \[0, 6\)'),
        ({"wrap": 6}, {}, [-7], "id -7 at position 0"),
        ({"row_shape": [3]}, {}, [1], r"rows of shape \[2\] in version 1, but .* for \[3\]"),
        ({"table": "u"}, {}, [1], 'table "u" is not in model'),
        ({"model": "other"}, {}, [1], '"other"'),
        ({"version": 9}, {}, [1], "version 9"),
        ({"kind": "double"}, {}, [1], "output 1 has ONNX's element type 11, not 1"),
        ({"offsets": True}, {}, [1], "has 2 inputs and 2 outputs, but its queries need 3"),
        ({"combiner": "sum"}, {}, 1, 'table "t"'),
        ({"combiner": "avg"}, {}, [1], "not one of sum, mean"),
        ({"novel": 1}, {}, [1], '"novel", which needs a later librowcall_onnx'),
        ({"row_shape": "2"}, {}, [1], '"queries" is malformed'),
        ({}, {"on_missing": "zero"}, [1], "not one of error, zeros"),
        ({}, {"timeout": "soon"}, [1], '"soon" is not a duration'),
        ({}, {"target": ""}, [1], "rowcall.target, or set ROWCALL_TARGET"),
    ],
)
def test_a_fault_is_the_runtimes_error(target, tmp_path, graph, settings, ids, text):
    with pytest.raises(Exception, match=f"(?s)ONNXRuntimeError.*Rowcall: .*{text}"):
        read(session(graph_of(tmp_path, **graph), **{"target": target, **settings}), ids)


def test_settings_come_from_the_session_and_then_the_environment(target, tmp_path, monkeypatch):
    monkeypatch.setenv("ROWCALL_TARGET", target)
    monkeypatch.setenv("ROWCALL_ON_MISSING", "zeros")
    graph = graph_of(tmp_path)
    assert read(session(graph), [1, 6]) == [[2, 3], [0, 0]]
    assert read(session(graph, on_missing="default", default_id=2), [6]) == [[4, 5]]
    rowcall.publish(tmp_path / "repository", {"t": -ROWS})
    assert read(session(graph, repository=tmp_path / "repository"), [1]) == [[-2, -3]]
    with pytest.raises(Exception, match="id 6"):
        read(session(graph_of(tmp_path, on_missing="error")), [6])


def test_a_model_loads_before_its_cluster_and_outlasts_it(lab):
    (tokens := lab.directory / "tokens").write_text("right\n")
    address, graph = lab.address(), graph_of(lab.directory)
    running = session(graph, target=address, timeout="500ms", token_file=tokens)
    with pytest.raises(Exception, match=address):
        read(running, [1])

    def answers():
        try:
            return read(running, [1]) == [[2, 3]]
        except Exception:
            return False

    server = lab.server(*lab.table("t", ROWS), "--token-file", tokens, address=address, wait=False)
    wait_for(answers)
    with pytest.raises(Exception, match="token"):
        read(session(graph, target=address, token="wrong"), [1])
    server.pause()
    with pytest.raises(Exception, match=r"(?i)deadline|timeout"):
        read(running, [1])


def test_a_session_goes_on_in_a_forked_worker(target, tmp_path, python):
    script = """
        import os, sys, numpy, onnxruntime, rowcall

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.add_session_config_entry("rowcall.target", sys.argv[2])
        options.register_custom_ops_library(rowcall.onnx.library_path())
        session = onnxruntime.InferenceSession(sys.argv[1], options)
        for turn in range(2):
            print(*session.run(None, {"ids": numpy.array(1)}), flush=True)
            if child := os.fork():
                assert os.waitpid(child, 0)[1] == 0
                break
        os._exit(0)
    """
    assert python("-c", script, graph_of(tmp_path), target).stdout == "[2. 3.]\n" * 2
