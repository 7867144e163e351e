"""rowcall.torch and the PyTorch importer, held against PyTorch."""

import copy
import os
from types import SimpleNamespace

import numpy as np
import pytest
import rowcall

torch = pytest.importorskip("torch")
nn = torch.nn
assert_close = torch.testing.assert_close

torch.manual_seed(0)
WEIGHT = torch.randn(20, 4)
IDS = torch.tensor([1, 19, 4, 4, 19, 3, 2, 9])


@pytest.fixture(scope="module")
def client(live):
    live.publish({"t": WEIGHT, "wide": WEIGHT.repeat(1, 2), "narrow": WEIGHT.bfloat16()})
    return live.client


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.word_embeddings = nn.Embedding(20, 4, padding_idx=0)
        self.towers = nn.ModuleList([nn.EmbeddingBag(20, 4, mode="max"), nn.Embedding(20, 4)])
        self.towers[1].weight = self.word_embeddings.weight
        self.dense = nn.Linear(4, 4)
        self.head = nn.Linear(4, 20, bias=False)
        self.head.weight = self.word_embeddings.weight

    def forward(self, ids):
        mixed = self.word_embeddings(ids).sum(1) + self.towers[0](ids) + self.towers[1](ids[:, 0])
        return self.head(self.dense(mixed))


def test_tensors_as_ids_weights_and_out(client):
    ids = IDS.reshape(2, 4).int().T
    out = torch.empty(4, 2, 4, dtype=torch.bfloat16).transpose(0, 2)
    assert client.lookup("narrow", ids, out=out) is out
    assert torch.equal(out, WEIGHT.bfloat16()[ids])
    weights = torch.ones(4, 2, dtype=torch.bfloat16, requires_grad=True)
    pooled = client.lookup("t", ids, weights=weights, combiner="sum")
    assert_close(torch.from_numpy(pooled), WEIGHT[ids].sum(1))
    assert np.array_equal(client.lookup("t", list(IDS)), WEIGHT[IDS])
    with pytest.raises(TypeError, match="not float32"):
        client.lookup("t", IDS.float())
    with pytest.raises(ValueError, match=r"ragged.*lengths="):
        client.lookup("t", torch.nested.nested_tensor([IDS, IDS[:1]], layout=torch.jagged))


def test_sparse_ids_are_not_coalesced(client):
    places = torch.tensor([[2, 0, 2], [1, 0, 1]])
    ids = torch.sparse_coo_tensor(places, [3, 0, 5], (4, 2))
    weights = torch.sparse_coo_tensor(places, [1.0, 2.0, 3.0], (4, 2))
    expected = torch.zeros(4, 4)
    expected[0], expected[2] = 2 * WEIGHT[0], WEIGHT[3] + 3 * WEIGHT[5]
    assert_close(torch.tensor(client.lookup("t", ids, weights=weights, combiner="sum")), expected)


@pytest.mark.parametrize("options", [{}, {"padding_idx": -1}, {"max_norm": 1.5, "norm_type": 1}])
def test_embedding(client, options):
    local = nn.Embedding.from_pretrained(WEIGHT.clone(), **options)
    remote = rowcall.torch.Embedding(client, "t", **options)
    for ids in IDS, IDS.reshape(2, 2, 2), IDS[0], IDS[:0]:
        assert_close(remote(ids), local(ids))
    with pytest.raises(IndexError):
        remote(torch.tensor([20]))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize(
    "options", [{}, {"padding_idx": -1}, {"max_norm": 1.0}, {"include_last_offset": True}]
)
def test_embedding_bag(client, mode, options):
    local = nn.EmbeddingBag.from_pretrained(WEIGHT.clone(), mode=mode, **options)
    remote = rowcall.torch.EmbeddingBag(client, "t", mode=mode, **options)
    offsets = torch.tensor([0, 1, 2, 2, 8])
    calls = [
        (IDS, offsets),
        (IDS.reshape(2, 4),),
        (torch.nested.nested_tensor_from_jagged(IDS, offsets),),
    ]
    if mode == "sum":
        calls += [(IDS, offsets, torch.rand(8)), (IDS.reshape(2, 4), None, torch.rand(2, 4))]
    for arguments in calls:
        assert_close(remote(*arguments), local(*arguments))
    with pytest.raises(ValueError, match="offsets"):
        remote(IDS)


def test_results_follow_the_modules_type(client):
    assert torch.equal(rowcall.torch.Embedding(client, "narrow")(IDS), WEIGHT.bfloat16()[IDS])
    assert torch.equal(rowcall.torch.Embedding(client, "t").half()(IDS), WEIGHT.half()[IDS])


def test_a_collection_makes_one_request(client, live, lab):
    gateway = lab.gateway(live.cluster, metrics=True)
    config = rowcall.torch.EmbeddingBagConfig
    collection = rowcall.torch.EmbeddingBagCollection(
        lab.enter(rowcall.Client(gateway.address, timeout=60)),
        [config("t", ["seen", "liked"]), config("wide", ["liked"], pooling="mean")],
    )
    # What TorchRec's KeyedJaggedTensor offers: two samples of each of three features.
    features = SimpleNamespace(
        keys=lambda: ["liked", "unused", "seen"],
        values=lambda: IDS,
        lengths=lambda: torch.tensor([2, 0, 1, 1, 1, 3], dtype=torch.int32),
    )
    pooled = collection(features)
    assert gateway.metric("rowcall_requests_total") == 1
    assert pooled.keys() == ["seen", "liked@t", "liked@wide"]
    assert pooled.values().shape == (2, 16)
    assert_close(pooled["seen"], torch.stack([WEIGHT[19], WEIGHT[IDS[5:]].sum(0)]))
    assert_close(
        pooled["liked@wide"], torch.stack([WEIGHT[IDS[:2]].mean(0).repeat(2), torch.zeros(8)])
    )


@torch.no_grad()
def test_a_swapped_model_gives_the_same_output_from_one_version(live):
    local, ids = Model().eval(), IDS.reshape(2, 4)
    live.publish(local)
    remote = copy.deepcopy(local)
    assert rowcall.torch.swap_embeddings(remote, live.client) == {
        "word_embeddings": "word_embeddings",
        "towers.0": "towers.0",
        "towers.1": "word_embeddings",
    }
    assert set(remote.state_dict()) == {"dense.weight", "dense.bias", "head.weight"}
    assert torch.equal(torch.compile(remote, backend="eager")(ids), local(ids))

    remote = copy.deepcopy(remote)
    remote.towers[0].register_forward_pre_hook(lambda *_: live.publish(Model()) and None)
    with live.client.snapshot():
        assert torch.equal(remote(ids), local(ids))
    assert not torch.equal(remote(ids), local(ids))


def test_a_swap_that_would_change_the_output_changes_nothing(client):
    class Scaled(nn.Embedding):
        def forward(self, ids):
            return 2 * super().forward(ids)

    model = nn.ModuleDict(
        {"t": nn.Embedding(20, 4), "wide": nn.Embedding(20, 4), "own": Scaled(20, 4)}
    )
    for layers, text in (None, "has 4 columns"), (["t", "own"], "own forward"), (["x"], "t, wide"):
        with pytest.raises(ValueError, match=text):
            rowcall.torch.swap_embeddings(model, client, layers)
        assert type(model["t"]) is nn.Embedding
    del model["wide"]
    assert rowcall.torch.swap_embeddings(model, client) == {"t": "t"}


def test_layers_share_a_table_only_if_they_are_tied(client):
    def collection():
        return nn.ModuleDict({"embedding_bags": nn.ModuleDict({"t": nn.EmbeddingBag(20, 4)})})

    model = nn.ModuleDict({"a": collection(), "b": collection()})
    with pytest.raises(ValueError, match='would be called "t"'):
        rowcall.read_tables(model)
    with pytest.raises(ValueError, match='share the table "t" but not their weights'):
        rowcall.torch.swap_embeddings(model, client)
    model["b"] = model["a"]
    assert list(rowcall.read_tables(model)) == ["t"]
    assert set(rowcall.torch.swap_embeddings(model, client).values()) == {"t"}


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_dataloader_workers_that_are_forked_after_a_lookup(client):
    layer = rowcall.torch.Embedding(client, "t")
    loader = torch.utils.data.DataLoader(
        range(20),
        batch_size=5,
        num_workers=2,
        collate_fn=lambda ids: layer(torch.tensor(ids)),
        multiprocessing_context="fork",
        timeout=90,
    )
    for _ in range(2):
        assert torch.equal(layer(IDS), WEIGHT[IDS])
        assert torch.equal(torch.cat(list(loader)), WEIGHT)


def test_a_hybrid_sparse_tensor_is_a_keyed_table(live):
    live.publish({"coo": torch.sparse_coo_tensor([[2**40, 3]], WEIGHT[:2], (2**41, 4))})
    assert np.array_equal(live.client.lookup("coo", [2**40, 3]), WEIGHT[:2])


def test_which_tensors_of_a_state_dict_are_taken(tmp_path):
    model = Model()
    assert list(rowcall.read_tables(nn.DataParallel(model))) == ["word_embeddings", "towers.0"]
    with pytest.warns(UserWarning, match=r"left out towers\.0\.weight, which"):
        assert list(rowcall.read_tables(model.state_dict())) == ["word_embeddings"]
    assert list(rowcall.read_tables(model.state_dict(), tensors={"a": "towers.0"})) == ["a"]
    with pytest.raises(rowcall.NotFoundError, match=r"dense\.bias \[4\]"):
        rowcall.read_tables(model.state_dict(), tensors=["nope"])

    plain = nn.ModuleDict(
        {"users": nn.Embedding(3, 2), "members": nn.Embedding(3, 2), "out": nn.Linear(2, 1)}
    )
    rowcall.publish(tmp_path, plain.state_dict())
    layers = sorted(path.name for path in tmp_path.glob("default/1/*.layer.json"))
    assert layers == ["members.layer.json", "users.layer.json"]


@pytest.mark.parametrize("zipped", [True, False])
def test_a_training_checkpoint(live, tmp_path, zipped):
    state = {"emb.weight": WEIGHT.bfloat16().T, "steps": torch.zeros(1)}
    checkpoint = {"epoch": 3, "model": state, "optimizer": {"emb": WEIGHT}}
    torch.save(checkpoint, tmp_path / "last.ckpt", _use_new_zipfile_serialization=zipped)
    assert list(rowcall.read_tables(tmp_path / "last.ckpt")) == ["emb"]
    live.publish(tmp_path / "last.ckpt")
    assert torch.equal(
        rowcall.torch.Embedding(live.client, "emb")(torch.arange(4)), state["emb.weight"]
    )


@pytest.mark.parametrize("zipped", [True, False])
def test_a_damaged_file_is_named(tmp_path, read_damaged, zipped):
    torch.save({"emb.weight": WEIGHT}, tmp_path / "a.pt", _use_new_zipfile_serialization=zipped)
    assert read_damaged(tmp_path / "a.pt") > 0


def test_pickled_code_is_not_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"emb.weight": WEIGHT, "extra": MakesAFolder()}, tmp_path / "model.pt")
    with pytest.raises(ValueError, match=r"torch\.save\(model\.state_dict\(\)"):
        rowcall.read_tables(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.download
@torch.no_grad()
def test_a_hugging_face_model_gives_identical_outputs(live):
    transformers = pytest.importorskip("transformers")
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = transformers.AutoModel.from_pretrained(name).eval()
    texts = ["Rows come from three shards.", "So do these."]
    batch = transformers.AutoTokenizer.from_pretrained(name)(
        texts, padding=True, return_tensors="pt"
    )
    expected = model(**batch).last_hidden_state

    live.publish(model)
    assert "embeddings.word_embeddings" in rowcall.torch.swap_embeddings(model, live.client)
    assert isinstance(model.get_input_embeddings(), rowcall.torch.Embedding)
    with live.client.snapshot():
        assert torch.equal(model(**batch).last_hidden_state, expected)
