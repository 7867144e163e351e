"""`python -m rowcall split`: a split model must answer as the whole one does."""

import re
import shutil

import numpy as np
import pytest
import rowcall
from numpy.testing import assert_allclose, assert_array_equal
from onnx_support import onnx, requests_of, save_graph, session, split

torch = pytest.importorskip("torch")
nn = torch.nn

pytestmark = [
    pytest.mark.usefixtures("native"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
]
TABLE = np.random.default_rng(0).normal(size=(50, 8)).astype(np.float32)


class Ranker(nn.Module):
    """Every way of reading a table that an exporter writes differently."""

    def __init__(self):
        super().__init__()
        self.users, self.items = nn.Embedding(50, 8), nn.Embedding(50, 8)
        self.sums = nn.EmbeddingBag(50, 8, mode="sum")
        self.means = nn.EmbeddingBag(50, 8, mode="mean")
        self.maxima = nn.EmbeddingBag(50, 8, mode="max")
        self.closed = nn.EmbeddingBag(50, 8, mode="sum", include_last_offset=True)
        self.small = nn.Embedding(3, 8)

    def forward(self, user, ids, offsets, ends, weights):
        parts = [
            self.users(user),
            self.items(user) * self.items((user * 7 + 1) % 50),
            self.sums(ids, offsets),
            self.sums(ids, offsets, weights),
            self.means(ids, offsets),
            self.maxima(ids, offsets),
            self.means(torch.stack([user, 49 - user], dim=1)),
            self.closed(ids, ends),
            self.small(user % 3),
        ]
        return torch.stack(parts, dim=1)


def batch_of(lengths):
    ends = torch.tensor([0, *lengths]).cumsum(0)
    count = int(ends[-1])
    user, ids = torch.randint(50, (len(lengths),)), torch.randint(50, (count,))
    weights = torch.rand(count)
    return {"user": user, "ids": ids, "offsets": ends[:-1], "ends": ends, "weights": weights}


def feed(batch):
    return {name: tensor.numpy() for name, tensor in batch.items()}


def reverse_what_loops_carry(path):
    """Python's hash seed decides the order in which dynamo's loops carry their two values."""
    model = onnx.load(path)
    for node in filter(lambda node: node.op_type == "Loop", model.graph.node):
        body = node.attribute[0].g
        for values in node.input, node.output, body.input, body.output:
            values.append(values.pop(-2))
    onnx.save(model, path)


@pytest.mark.parametrize("exporter", ["dynamo", "dynamo reversed", "older", "older at opset 12"])
@torch.no_grad()
def test_both_exporters_models_become_one_request(tmp_path, exporter):
    model, example = Ranker().eval(), batch_of([2, 1, 4])
    if "dynamo" in exporter:
        options = {"dynamic_shapes": {name: {0: torch.export.Dim.AUTO} for name in example}}
    else:
        options = {"dynamic_axes": {name: {0: name} for name in example}, "dynamo": False}
        options["opset_version"] = 12 if "12" in exporter else None
    source = tmp_path / "ranker.onnx"
    torch.onnx.export(model, (*example.values(),), source, input_names=[*example], **options)
    if "reversed" in exporter:
        reverse_what_loops_carry(source)

    dense, report = split(source, tmp_path / "repository")
    [request] = requests_of(dense)
    assert sorted((q["table"], q.get("combiner", ""), "weights" in q) for q in request) == [
        ("closed", "sum", False),
        ("items", "", False),
        ("items", "", False),
        ("maxima", "max", False),
        ("means", "mean", False),
        ("means", "mean", False),
        ("sums", "sum", False),
        ("sums", "sum", True),
        ("users", "", False),
    ]
    assert '"small.weight" stays in the graph: it is smaller than --min-size' in report
    assert "items: float32 [50, 8], read as rows (2 times)" in report
    assert not any(node.op_type == "Loop" for node in onnx.load(dense).graph.node)

    served = session(dense, repository=tmp_path / "repository")
    for lengths in [2, 1, 4], [5], [0, 3, 0, 0, 1, 0], [1] * 40:
        batch = batch_of(lengths)
        assert_allclose(served.run(None, feed(batch))[0], model(**batch), atol=1e-5)


def check_same(tmp_path, text, inputs, **initializers):
    """Splits a graph and compares the two. Returns the requests and the report."""
    source = save_graph(tmp_path / "model.onnx", text, **initializers)
    dense, report = split(source, tmp_path / "repository")
    served = session(dense, repository=tmp_path / "repository")
    whole = session(source).run(None, inputs)
    for found, wanted in zip(served.run(None, inputs), whole, strict=True):
        assert_array_equal(found, wanted, strict=True)
    return requests_of(dense), report


@pytest.mark.parametrize("ids", [[[0, -1], [-50, 49]], 7, np.zeros((0, 3))], ids=str)
@pytest.mark.parametrize("dtype", ["float16", "float64", "int8"])
def test_a_gather_keeps_its_shapes_types_and_negative_ids(tmp_path, ids, dtype):
    ids, kind = np.array(ids, np.int32), {"float64": "double"}.get(dtype, dtype)
    text = f"""g (int32[] ids) => ({kind}[] rows, int64[] shape) {{
        same = Identity(t)
        rows = Gather(same, ids)
        shape = Shape(t)
    }}"""
    table = (np.tile(TABLE, 2) * 9).astype(dtype).reshape(50, 2, 8)
    requests, _ = check_same(tmp_path, text, {"ids": ids}, t=table)
    assert len(requests) == 1


def test_ids_from_another_table_take_a_second_request_of_the_same_version(tmp_path):
    text = """g (int64[N] ids) => (float[] rows, float[] direct) {
        related = Gather(neighbours, ids)
        rows = Gather(t, related)
        direct = Gather(t, ids)
    }"""
    neighbours = np.arange(100).reshape(50, 2) % 50
    requests, _ = check_same(tmp_path, text, {"ids": np.arange(9)}, t=TABLE, neighbours=neighbours)
    assert [sorted(q["table"] for q in request) for request in requests] == [
        ["neighbours", "t"],
        ["t"],
    ]
    nodes = onnx.load(tmp_path / "model.dense.onnx").graph.node
    first, second = (node for node in nodes if node.domain)
    assert second.input[0] == first.output[0]


def test_what_cannot_move_stays_and_is_reported(tmp_path):
    text = """g (int64[N] ids, bool flag)
    => (float[] a, float[] b, float[] c, float[] d, float[] e) {
        a = Gather(moves, ids)
        rows = Gather(tied, ids)
        turned = Transpose(tied)
        b = MatMul(rows, turned)
        c = Gather<axis = 1>(by_column, ids)
        d = Gather(flat, ids)
        e = If(flag) <
            then_branch = yes () => (float[] picked) { picked = Gather(inner, ids) },
            else_branch = no () => (float[] other) { other = Identity(a) }
        >
    }"""
    tables = dict.fromkeys(["moves", "tied", "by_column", "inner"], TABLE)
    inputs = {"ids": np.arange(4), "flag": np.array(True)}
    [request], report = check_same(tmp_path, text, inputs, flat=TABLE.ravel(), **tables)
    assert [query["table"] for query in request] == ["moves"]
    assert [line for line in report.splitlines() if " stays " in line] == [
        '"by_column" stays in the graph: a node of type Gather uses it',
        '"flat" stays in the graph: it has only one axis',
        '"inner" stays in the graph: a node of type If uses it',
        '"tied" stays in the graph: a node of type Transpose uses it',
    ]


GATHER = "g (int64[N] ids) => (float[] out) { rows = Gather(t, ids)\n out = Mul(rows, scale) }"


def test_a_dense_graph_never_reads_another_trainings_tables(tmp_path):
    def train(number, *flags, status=0):
        path = tmp_path / str(number) / "ranker.onnx"
        path.parent.mkdir(exist_ok=True)
        save_graph(path, GATHER, t=TABLE + number, scale=np.float32(max(number, 2))[...])
        return split(path, tmp_path / "repository", *flags, status=status)

    graphs = [train(number)[0] for number in (1, 2)]
    for number, dense in enumerate(graphs, 1):
        [found] = session(dense, repository=tmp_path / "repository").run(None, {"ids": [3]})
        assert_array_equal(found, 2 * (TABLE[3:4] + number))

    assert 'version 1 of model "named"' in train(1, "--model=named")[1]
    rowcall.publish(tmp_path / "repository", {"t": TABLE}, model="named")
    assert 'version 3 of model "named"' in train(2, "--model=named")[1]
    dense, report = train(3, "--model=named", status=1)
    assert "was not split from this dense graph" in report
    assert list(dense.parent.iterdir()) == [dense.with_name("ranker.onnx")]


def test_a_table_in_a_constant_node_moves_too(tmp_path):
    values = ", ".join(map(str, range(400)))
    text = f"""g (int64[N] ids) => (float[] rows) {{
        t = Constant<value = float[50, 8] {{{values}}}>()
        rows = Gather(t, ids)
    }}"""
    assert len(check_same(tmp_path, text, {"ids": np.arange(3)})[0]) == 1


@pytest.mark.parametrize(("asked", "outputs"), [("wanted", ""), ("newest", ", int64 read")])
def test_a_graph_that_wires_its_own_versions_is_refused(tmp_path, asked, outputs):
    text = f"""g (int64[N] ids, int64 wanted) => (float[] rows{outputs}) {{
        read, rows = ai.rowcall.Lookup<model = "m", queries = "[{{}}]">({asked}, ids)
    }}"""
    source = save_graph(tmp_path / "model.onnx", text, newest=np.array(0))
    assert "before you wire its versions" in split(source, tmp_path / "repository", status=1)[1]


def external(location, shape, offset=0):
    tensor = onnx.TensorProto(dims=shape, data_type=onnx.TensorProto.FLOAT)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in ("location", location), ("offset", offset):
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def test_a_table_above_2_gib_in_external_data_is_never_in_memory(tmp_path, python):
    shape = 2**21 + 8, 256
    rows = np.memmap(tmp_path / "weights", np.float32, "w+", offset=4096, shape=shape)
    rows[-1] = np.arange(256)
    rows.flush()
    tensors = {"t": external("weights", shape, 4096), "scale": np.float32(2)[...]}
    source = save_graph(tmp_path / "large.onnx", GATHER, **tensors)
    script = """
        import resource, runpy
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        runpy.run_module("rowcall", run_name="__main__")
    """
    python("-c", script, "split", source, tmp_path / "repository", tmp_path / "dense.onnx")
    assert (tmp_path / "dense.onnx").stat().st_size < 4096
    served = session(tmp_path / "dense.onnx", repository=tmp_path / "repository")
    assert_array_equal(served.run(None, {"ids": [-1]})[0], [2 * np.arange(256)])
    del served
    for path in tmp_path.rglob("*.safetensors"):
        path.unlink()


@pytest.mark.parametrize(
    ("table", "text"),
    [
        (external("absent", [50, 8]), "absent; copy that beside the model"),
        (external("short", [50, 8]), "short is cut short"),
        (external("../short", [50, 8]), "outside the model's folder"),
        (TABLE[:2], "has no table that can move\n.*smaller than --min-size"),
    ],
    ids=["absent", "short", "outside", "small"],
)
def test_a_model_that_cannot_be_split_changes_nothing(tmp_path, table, text):
    (tmp_path / "short").write_bytes(bytes(100))
    source = save_graph(tmp_path / "model.onnx", GATHER, t=table, scale=np.float32(2)[...])
    _, report = split(source, tmp_path / "repository", status=1)
    assert re.search(text, report)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "short"]


@pytest.mark.parametrize("content", [b"", b"not a model\n", "cut"])
def test_a_file_that_is_no_model_is_named(tmp_path, content):
    source = save_graph(tmp_path / "model.onnx", GATHER, t=TABLE, scale=np.float32(2)[...])
    source.write_bytes(source.read_bytes()[:-99] if content == "cut" else content)
    assert f"{source} is not an ONNX model" in split(source, tmp_path / "repository", status=1)[1]


@torch.no_grad()
def test_a_swapped_model_exports_to_the_operator_with_no_table_in_the_process(tmp_path):
    local, example = Ranker().eval(), batch_of([2, 1, 4])
    rowcall.publish(tmp_path / "repository", local, model="ranker")
    with torch.device("meta"):
        remote = Ranker().eval()
    with rowcall.Engine(tmp_path / "repository") as engine:
        rowcall.torch.swap_embeddings(remote, engine)
        shapes = {name: {0: torch.export.Dim.AUTO} for name in example}
        exported = tmp_path / "exported.onnx"
        torch.onnx.export(remote, (*example.values(),), exported, dynamic_shapes=shapes)

    nodes = [node for node in onnx.load(exported).graph.node if node.domain]
    assert {node.input[0] for node in nodes[1:]} == {nodes[0].output[0]}
    joined, report = split(exported, tmp_path / "repository")
    assert "makes 1 request an inference" in report
    for path in exported, joined:
        batch = batch_of([0, 3, 0, 1, 2])
        [found] = session(path, repository=tmp_path / "repository").run(None, feed(batch))
        assert_allclose(found, local(**batch), atol=1e-5)


def test_an_export_keeps_a_layers_options_and_refuses_float_ids(tmp_path):
    rowcall.publish(tmp_path / "repository", {"t": TABLE})
    with rowcall.Engine(tmp_path / "repository") as engine:
        options = {"max_norm": np.float32(1.5), "norm_type": float("inf")}
        layer, ids = rowcall.torch.Embedding(engine, "t", **options).eval(), torch.arange(50)
        torch.onnx.export(layer, (ids,), tmp_path / "layer.onnx", input_names=["ids"])
        served = session(tmp_path / "layer.onnx", repository=tmp_path / "repository")
        assert_array_equal(served.run(None, {"ids": ids.numpy()})[0], layer(ids))
        with pytest.raises(Exception, match="ids must be integers"):
            torch.onnx.export(layer, (ids.float(),), tmp_path / "layer.onnx")


@pytest.mark.download
def test_a_real_model_from_another_exporter(tmp_path):
    hub = pytest.importorskip("huggingface_hub")
    source = tmp_path / "minilm.onnx"
    shutil.copy(hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), source)
    dense, report = split(source, tmp_path / "repository", "--min-size=1MiB")
    assert "embeddings.word_embeddings: float32 [30522, 384]" in report
    ids = np.array([[101, 7592, 2088, 102]])
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    [found] = session(dense, repository=tmp_path / "repository").run(None, inputs)
    assert_allclose(found, session(source).run(None, inputs)[0], atol=1e-5)
