"""The layers of rowcall.torch, held against PyTorch."""

import copy
import pickle
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import rowcall
from torch_model import IDS, KINDS, WEIGHT, Caller, Jagged, Model, collection_of

torch = pytest.importorskip("torch")
nn = torch.nn
assert_close = torch.testing.assert_close


@pytest.fixture(scope="module")
def client(live):
    live.publish({"t": WEIGHT, "wide": WEIGHT.repeat(1, 2), "narrow": WEIGHT.bfloat16()})
    return live.client


@pytest.mark.usefixtures("client")
def test_tensors_as_ids_weights_and_out(any_client):
    client = any_client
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


def test_offsets_weights_and_lengths_must_fit_the_ids(client):
    bag = rowcall.torch.EmbeddingBag(client, "t", mode="sum", include_last_offset=True)
    for offsets, weights in ([0, 1, 7], None), ([1, 8], None), ([0, 8], torch.ones(9)):
        with pytest.raises(rowcall.InvalidArgumentError, match=r"offsets|weights"):
            bag(IDS, torch.tensor(offsets), weights)
    features = SimpleNamespace(keys=lambda: ["t", "u"], values=lambda: IDS)
    features.lengths = lambda: torch.tensor([[1, 1], [2, 4]])
    assert torch.equal(collection_of(client, "t")(features)["t"], WEIGHT[IDS[:2]])
    features.lengths = lambda: torch.tensor([1, 1, 6])
    with pytest.raises(RuntimeError, match="invalid for input of size 3"):
        collection_of(client, "t")(features)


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


def test_a_weighted_mean_warns_that_it_divides_by_the_weights(client):
    with pytest.warns(UserWarning, match="for t Rowcall divides by the sum of a bag's weights"):
        mean = collection_of(client, "t", pooling="mean", is_weighted=True)
    pooled = mean(Jagged([1, 2], {"t": [2]}, torch.tensor([1.0, 3.0])))
    assert_close(pooled["t"][0], (WEIGHT[1] + 3 * WEIGHT[2]) / 4)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        collection_of(client, "t", pooling="mean")
        collection_of(client, "t", is_weighted=True)


@pytest.mark.parametrize(
    ("options", "stand_in", "count"),
    [
        ({"on_missing": "zeros"}, torch.zeros(4), 2),
        ({"on_missing": "default", "default_id": 0}, WEIGHT[0], 2),
        ({"on_missing": "skip"}, torch.zeros(4), 1),
    ],
)
def test_missing_ids(client, options, stand_in, count):
    ids, mean = torch.tensor([[3, 20]]), (WEIGHT[3:4] + stand_in) / count
    assert_close(rowcall.torch.EmbeddingBag(client, "t", **options)(ids), mean)
    collection = collection_of(client, "t", pooling="mean", **options)
    assert_close(collection(Jagged(ids[0], {"t": [2]}))["t"], mean)
    model = nn.ModuleDict({"t": nn.EmbeddingBag(20, 4)})
    rowcall.torch.swap_embeddings(model, client, **options)
    assert_close(model["t"](ids), mean)
    if count == 2:
        rows = rowcall.torch.Embedding(client, "t", **options)(ids[0])
        assert torch.equal(rows, torch.stack([WEIGHT[3], stand_in]))


def test_missing_ids_by_table(client):
    options = {"on_missing": {"t": "default", "wide": "zeros"}, "default_id": {"t": 5}}
    collection = collection_of(client, "t", "wide", "narrow", **options)
    lengths = {"t": [1], "wide": [1], "narrow": [1]}
    pooled = collection(Jagged([20, 20, 0], lengths))
    assert torch.equal(pooled["t"], WEIGHT[5:6])
    assert not pooled["wide"].any()
    with pytest.raises(IndexError, match="narrow"):
        collection(Jagged([20, 20, 20], lengths))

    model = nn.ModuleDict({"a": nn.Embedding(20, 4), "b": nn.Embedding(20, 8)})
    rowcall.torch.swap_embeddings(model, client, {"a": "t", "b": "wide"}, **options)
    assert torch.equal(model["a"](torch.tensor(20)), WEIGHT[5])
    assert not model["b"](torch.tensor(20)).any()


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"on_missing": "zero"}, "not one of error, zeros"),
        ({"on_missing": "default"}, "go together"),
        ({"default_id": 1}, "go together"),
        ({"on_missing": "default", "default_id": 20}, "default_id 20"),
        ({"on_missing": {"typo": "zeros"}}, '"typo", which is not among the tables: t'),
    ],
)
def test_wrong_options_for_missing_ids_are_refused_at_once(client, options, text):
    model = nn.ModuleDict({"t": nn.Embedding(20, 4)})
    with pytest.raises(rowcall.Error, match=text):
        rowcall.torch.swap_embeddings(model, client, **options)
    assert type(model["t"]) is nn.Embedding
    with pytest.raises(rowcall.Error, match=text):
        collection_of(client, "t", **options)


def test_an_embedding_takes_string_keys_in_a_numpy_array(live):
    live.publish({"spelled": rowcall.Keyed(["a", "b"], WEIGHT[:2])})
    layer = rowcall.torch.Embedding(live.client, "spelled")
    assert torch.equal(layer(np.array([["b", "a"]])), WEIGHT[None, [1, 0]])


def test_an_embedding_cannot_skip(client):
    with pytest.raises(ValueError, match='cannot skip one; set on_missing to "zeros"'):
        rowcall.torch.Embedding(client, "t", on_missing="skip")


def test_modules_that_the_first_release_pickled_still_run(client):
    layer, collection = rowcall.torch.Embedding(client, "t"), collection_of(client, "t")
    del layer.on_missing, layer.default_id, collection._missing, collection._row_shapes
    layer, collection = pickle.loads(pickle.dumps((layer, collection)))
    with layer.client:
        assert torch.equal(layer(IDS), WEIGHT[IDS])
        assert torch.equal(collection(Jagged([1], {"t": [1]}))["t"], WEIGHT[1:2])


@pytest.mark.parametrize("row_shape", [(1,), (8,), (1, 4)])
def test_rows_of_another_shape_are_refused(live, row_shape):
    live.publish({"changing": WEIGHT})
    models = [Caller(live.client, "changing", kind) for kind in KINDS]
    live.publish({"changing": torch.zeros(20, *row_shape)})
    for model in models:
        with pytest.raises(rowcall.FailedPreconditionError, match=r'"changing".*made for \(4,\)'):
            model(IDS.reshape(2, 4))


def test_a_collection_holds_a_table_to_its_configured_width(client):
    config = SimpleNamespace(name="wide", feature_names=[], pooling="sum", embedding_dim=4)
    with pytest.raises(ValueError, match="has 8 columns but its embedding_dim is 4"):
        rowcall.torch.EmbeddingBagCollection(client, [config])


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
    with pytest.raises(ValueError, match='"t" could be any of 2 tensors'):
        rowcall.read_tables(model, tensors=["t"])
    with pytest.raises(ValueError, match='share the table "t" but not their weights'):
        rowcall.torch.swap_embeddings(model, client)
    model["b"] = model["a"]
    assert list(rowcall.read_tables(model)) == ["t"]
    assert list(rowcall.read_tables(model, tensors=["t"])) == ["t"]
    assert set(rowcall.torch.swap_embeddings(model, client).values()) == {"t"}


def freed():
    """A weight as FSDP leaves it between steps: part of a flat tensor whose memory is gone."""
    weight = torch.zeros(21, 4)[1:]
    weight.untyped_storage().resize_(0)
    return weight


WITHOUT_MEMORY = {
    "meta": lambda: torch.empty(20, 4, device="meta"),
    "empty": lambda: torch.empty(0, 4),
    "freed": freed,
    "fake": lambda: torch._subclasses.FakeTensorMode().from_tensor(torch.empty(20, 4)),
}


@pytest.mark.parametrize("kind", WITHOUT_MEMORY)
def test_weights_without_memory_do_not_look_tied(live, kind):
    live.publish({"users": WEIGHT, "films": -WEIGHT})
    model = nn.ModuleDict({name: nn.Embedding(20, 4) for name in ("users", "films", "tied")})
    model["users"].weight = nn.Parameter(WITHOUT_MEMORY[kind]())
    model["films"].weight = model["tied"].weight = nn.Parameter(WITHOUT_MEMORY[kind]())
    tables = rowcall.torch.swap_embeddings(model, live.client)
    assert tables == {"users": "users", "films": "films", "tied": "films"}
    assert torch.equal(model["films"](IDS), -WEIGHT[IDS])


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
