"""TorchRec's managed-collision tables in one process: published by raw id, and swapped."""

import copy
import pickle

import numpy as np
import pytest
import rowcall
import torchrec_model as rec

torch = pytest.importorskip("torch")
nn = torch.nn
assert_close = torch.testing.assert_close

MAP = "_managed_collision_collection._managed_collision_modules.films."
WEIGHT = "_embedding_module.embedding_bags.films.weight"
KNOWN = [3, 2**63 - 2, -7, 10**12, 0, -(2**63)]
BAGS = [KNOWN[:2], [], [5, KNOWN[2], 6], KNOWN[3:], [8]]


def trained(*arguments, features=("films",), **options):
    module = rec.collision_collection(*arguments, **options)
    weights = torch.ones(len(KNOWN) * len(features)) if options.get("weighted") else None
    module(rec.jagged(weights, **{feature: [KNOWN] for feature in features}))
    return module.eval().requires_grad_(False)


def rows_of(module, ids):
    return module(rec.jagged(films=[[i] for i in ids]))[0]["films"]


@pytest.mark.filterwarnings("error:.*(left out|by slot)", "ignore:torch.distributed is")
@pytest.mark.parametrize("source", ["module", "state dict", "file", "checkpoint"])
def test_it_is_keyed_by_raw_id(live, tmp_path, source):
    module = trained()
    torch.save({"model": module.state_dict()}, tmp_path / "file")
    torch.distributed.checkpoint.save(module.state_dict(), checkpoint_id=tmp_path / "checkpoint")
    given = {"module": module, "state dict": module.state_dict()}.get(source, tmp_path / source)
    assert sorted(rowcall.read_tables(given)["films"].keys) == sorted([*KNOWN, 2**63 - 1])
    live.publish(given)
    served = live.client.lookup("films", [*KNOWN, 5], on_missing="default", default_id=2**63 - 1)
    assert np.array_equal(served, rows_of(module, [*KNOWN, 5]))


def test_a_map_in_a_plain_dict_is_warned_of(tmp_path):
    state = {name: tensor for name, tensor in trained().state_dict().items() if tensor.ndim}
    with pytest.warns(UserWarning, match=r"by slot.*rowcall\.read_tables"):
        rowcall.publish(tmp_path, state)


def test_a_full_map_that_has_evicted(live):
    module = rec.collision_collection()
    for step in range(12):
        module(rec.jagged(films=[rec.raw_ids(step)]))
    ids = sorted({i for step in range(12) for i in rec.raw_ids(step)})
    expected = rows_of(module.eval(), ids)
    live.publish(module)
    assert live.client.describe().table("films").rows == rec.SLOTS < len(ids)
    rowcall.torch.swap_embeddings(module, live.client)
    assert not module.state_dict()
    assert torch.equal(rows_of(module, ids), expected)


@pytest.mark.parametrize(("pooling", "weighted"), [("sum", False), ("sum", True), ("mean", False)])
def test_a_swapped_collection_returns_what_torchrecs_does(live, pooling, weighted):
    tables = [("films", ["seen", "liked"], pooling), ("shops", ["shop"], "sum")]
    features = "shop", "liked", "seen"
    model = nn.ModuleDict({"sparse": trained(tables, features=features, weighted=weighted)})
    model["plain"] = nn.Embedding(3, 2)
    weights = torch.rand(27) if weighted else None
    batch = rec.jagged(weights, shop=BAGS, liked=BAGS[::-1], seen=BAGS)
    expected, _ = model["sparse"](batch)
    live.publish(model)
    assert rowcall.torch.swap_embeddings(model, live.client, on_missing="zeros") == {
        "sparse._embedding_module.embedding_bags.films": "films",
        "sparse._embedding_module.embedding_bags.shops": "shops",
        "plain": "plain",
    }
    assert not model.state_dict()
    copied = pickle.loads(pickle.dumps(model["sparse"]))
    with copied.client:
        for module in model["sparse"], copied, torch.compile(model["sparse"], backend="eager"):
            pooled, remapped = module(batch)
            assert (pooled.keys(), remapped) == (expected.keys(), None)
            assert_close(pooled.values(), expected.values())
    nothing = rec.jagged(weights[:0] if weighted else None, shop=[[]], liked=[[]], seen=[[]])
    assert not model["sparse"](nothing)[0].values().any()


def test_a_collection_of_sequences(live):
    model = nn.Sequential(trained([("films", ["films"], None)]))
    expected = model(rec.jagged(films=BAGS))[0]["films"]
    live.publish(model.state_dict())
    rowcall.torch.swap_embeddings(model, live.client, ["0"])
    served = model(rec.jagged(films=BAGS))[0]["films"]
    assert torch.equal(served.values(), expected.values())
    assert torch.equal(served.lengths(), expected.lengths())


def test_the_input_hash_is_applied_and_warned_of(live):
    module = trained(input_hash_func=lambda ids, size: (ids + 11) % size)
    expected = rows_of(module, [*KNOWN, 5, 4003])
    with pytest.warns(UserWarning, match="holds ids as its input_hash_func returns them"):
        live.publish(module)
    rowcall.torch.swap_embeddings(module, live.client)
    assert torch.equal(rows_of(module, [*KNOWN, 5, 4003]), expected)


def test_remapped_ids_cannot_be_served(live):
    live.publish(module := trained(remapped=True))
    with pytest.warns(UserWarning, match="return_remapped_features .* will be None"):
        rowcall.torch.swap_embeddings(module, live.client)


def test_a_table_that_is_served_by_slot_keeps_the_models_map(live):
    model = nn.Sequential(trained())
    expected = rows_of(model, [*KNOWN, 5])
    live.publish({"films": model[0].state_dict()[WEIGHT]})
    rowcall.torch.swap_embeddings(model, live.client)
    assert torch.equal(rows_of(model, [*KNOWN, 5]), expected)


def test_a_swap_that_could_not_match_changes_nothing(live):
    tables = [("films", ["films"], "sum"), ("shops", ["shops"], "sum")]
    model = nn.Sequential(trained(tables, features=("films", "shops")))
    live.publish(model)
    with pytest.raises(ValueError, match=r"embedding_bags\.shops.*is replaced whole"):
        rowcall.torch.swap_embeddings(
            model, live.client, "0._embedding_module.embedding_bags.films"
        )

    class Doubled(type(model[0])):
        def forward(self, features):
            return 2 * super().forward(features)[0].values()

    own = copy.deepcopy(model)
    own[0].__class__ = Doubled
    with pytest.raises(ValueError, match="Doubled has a forward"):
        rowcall.torch.swap_embeddings(own, live.client)
    live.publish({"shops": rowcall.Keyed([1], torch.ones(1, rec.WIDTH))})
    with pytest.raises(rowcall.FailedPreconditionError, match=r'"shops".*no row for unknown ids'):
        rowcall.torch.swap_embeddings(model, live.client)
    live.publish({"shops": rowcall.Keyed([1], torch.ones(1, 3))})
    with pytest.raises(ValueError, match="has 3 columns but its embedding_dim is 8"):
        rowcall.torch.swap_embeddings(model, live.client)
    assert "0." + WEIGHT in model.state_dict()


def test_segments_that_a_module_only_loaded_are_ignored():
    state = rec.collision_collection().state_dict()
    state[MAP + "_output_segments_tensor"][:3] = torch.tensor([0, rec.SLOTS // 2, rec.SLOTS])
    assert len(rowcall.read_tables(state)["films"].keys) == 2
    module = rec.collision_collection()
    module.load_state_dict(state)
    assert len(rowcall.read_tables(module)["films"].keys) == 1
    module(rec.jagged(films=[range(20)]))
    assert len(rowcall.read_tables(module.state_dict())["films"].keys) == 21


def test_a_map_that_cannot_be_followed_is_warned_of():
    module = trained()
    apart = nn.ModuleDict({"map": module._managed_collision_collection})
    apart["bags"] = module._embedding_module
    other = {k.replace("_mch_", "_other_"): v for k, v in module.state_dict().items()}
    for source in apart, apart.state_dict(), other:
        with pytest.warns(UserWarning, match="read by slot, without its managed-collision map"):
            assert len(rowcall.read_tables(source)["films"]) == rec.SLOTS


@pytest.mark.parametrize(
    ("part", "change", "text"),
    [
        ("_mch_remapped_ids_mapping", lambda slots: slots + 1, "its id map has slot 24"),
        ("_mch_sorted_raw_ids", lambda ids: ids[1:], r"not int64 \[23\] and int64 \[24\]"),
        ("_mch_sorted_raw_ids", lambda ids: ids.clamp(min=3), "key 3 is at both"),
        ("_mch_sorted_raw_ids", lambda ids: ids.to("meta"), "on the meta device"),
    ],
)
def test_a_map_that_does_not_fit_its_table_is_refused(tmp_path, part, change, text):
    state = trained().state_dict()
    state[MAP + part] = change(state[MAP + part])
    with pytest.raises(ValueError, match=text):
        rowcall.publish(tmp_path, state)
