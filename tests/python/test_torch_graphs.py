"""The layers of rowcall.torch under PyTorch's compiler, exporters and tracers."""

import copy
import io
import json

import pytest
import rowcall
from torch_model import IDS, KINDS, WEIGHT, Caller, Model

torch = pytest.importorskip("torch")
nn = torch.nn
assert_close = torch.testing.assert_close


@pytest.fixture(scope="module")
def client(live):
    live.publish({"t": WEIGHT})
    return live.client


class WithFixedIds(nn.Module):
    """Like a model that looks up positions: no input reaches the layer."""

    def __init__(self, model, ids):
        super().__init__()
        self.model, self.ids = model, ids

    def forward(self, other):
        return other + self.model(self.ids)


def make_fx(model, ids):
    from torch.fx.experimental import proxy_tensor

    return proxy_tensor.make_fx(model)(ids)


RECORDERS = {
    "trace": torch.jit.trace,
    "script": lambda model, ids: torch.jit.script(model),
    "onnx": lambda model, ids: torch.onnx.export(model, (ids,), io.BytesIO(), dynamo=False),
    "fx": lambda model, ids: torch.fx.symbolic_trace(model),
    "fx of fixed ids": lambda model, ids: torch.fx.symbolic_trace(WithFixedIds(model, ids)),
    "make_fx": make_fx,
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("recorder", RECORDERS)
def test_a_lookup_is_never_recorded_as_a_constant(client, recorder, kind):
    model, ids = Caller(client, "t", kind), IDS.reshape(2, 4)
    expected = model(ids)
    torch.compiler.reset()
    with pytest.raises(RuntimeError, match=rf"cannot record a rowcall\.torch\.{kind},"):
        RECORDERS[recorder](model, ids)
    assert torch.equal(model(ids), expected)


def saved_and_loaded(model, ids):
    torch.export.save(torch.export.export(model, (ids,)), file := io.BytesIO())
    return torch.export.load(file).module()


GRAPHS = {
    "compile": lambda model, ids: torch.compile(model, backend="aot_eager", fullgraph=True),
    "export": lambda model, ids: torch.export.export(model, (ids,), strict=False).module(),
    "strict export": lambda model, ids: torch.export.export(model, (ids,), strict=True).module(),
    "saved": saved_and_loaded,
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("graph", GRAPHS)
def test_a_graph_looks_up_on_every_call(live, graph, kind):
    torch.compiler.reset()
    live.publish({"compiled": WEIGHT})
    model, ids = Caller(live.client, "compiled", kind), IDS.reshape(2, 4)
    recorded = GRAPHS[graph](model, ids)
    with live.client.snapshot():
        first = recorded(ids)
        assert torch.equal(first, model(ids))
        live.publish({"compiled": -WEIGHT})
        assert torch.equal(recorded(19 - ids), model(19 - ids))
    assert torch.equal(recorded(ids), -first)
    with pytest.raises(IndexError, match="id 21"):
        recorded(ids + 20)


def test_inductor_does_not_freeze_the_rows_of_fixed_ids(live):
    from torch._inductor.constant_folding import constant_fold

    live.publish({"positions": WEIGHT})
    model = WithFixedIds(rowcall.torch.Embedding(live.client, "positions"), IDS)
    graph = torch.export.export(model, (torch.zeros(1),)).module()
    constant_fold(graph)
    live.publish({"positions": -WEIGHT})
    assert torch.equal(graph(torch.zeros(1)), -WEIGHT[IDS])


@torch.no_grad()
def test_a_swapped_model_is_one_graph_with_any_client(live, any_client, tmp_path, python):
    torch.compiler.reset()
    local, ids = Model().eval(), IDS.reshape(2, 4)
    live.publish(local)
    remote = copy.deepcopy(local)
    rowcall.torch.swap_embeddings(remote, any_client)
    assert torch.equal(remote(ids), local(ids))
    assert_close(torch.compile(remote, backend="aot_eager", fullgraph=True)(ids), local(ids))

    batch = ({0: torch.export.Dim("batch")},)
    torch.export.save(torch.export.export(remote, (ids,), dynamic_shapes=batch), tmp_path / "m.pt2")
    script = """
        import sys, torch, rowcall.torch
        print(torch.export.load(sys.argv[1]).module()(torch.arange(12).reshape(3, 4)).tolist())
    """
    elsewhere = torch.tensor(json.loads(python("-c", script, tmp_path / "m.pt2").stdout))
    assert_close(elsewhere, local(torch.arange(12).reshape(3, 4)))


def test_the_code_around_a_lookup_is_still_compiled(client):
    layer, graphs = rowcall.torch.Embedding(client, "t"), []

    def model(ids):  # A refusal while it is being compiled would take the wrong branch.
        try:
            rows = layer(ids)
        except RuntimeError:
            rows = torch.zeros(8, 4)
        return rows.relu()

    def record(graph, inputs):
        graphs.append(graph.code)
        return graph

    assert torch.equal(torch.compile(model, backend=record)(IDS), WEIGHT[IDS].relu())
    compiled = torch.compile(lambda ids: layer(ids).tanh(), backend=record)
    assert torch.equal(compiled(IDS), WEIGHT[IDS].tanh())
    assert "tanh" in graphs[-1]
