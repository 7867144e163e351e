"""Reading tables from PyTorch's tensors, models and checkpoints."""

import argparse
import os
import pickle

import numpy as np
import pytest
import rowcall
from torch_model import WEIGHT, Model

torch = pytest.importorskip("torch")
nn = torch.nn


def test_the_same_bytes_as_another_type_are_another_table():
    half = WEIGHT.half()
    state = {"a.weight": half, "b.weight": half.view(torch.bfloat16), "c.weight": half.detach()}
    assert list(rowcall.read_tables(state)) == ["a", "b"]


def test_a_model_on_the_meta_device_cannot_be_published(tmp_path):
    with torch.device("meta"):
        model = Model()
    with pytest.raises(ValueError, match='"word_embeddings" is on the meta device'):
        rowcall.publish(tmp_path, model)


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


@pytest.mark.parametrize(
    ("release", "warned"), [("2.6.0", True), ("2.9.1+cpu", True), ("2.10.0+cpu", False)]
)
def test_a_release_with_a_known_flaw_is_warned_of(tmp_path, monkeypatch, recwarn, release, warned):
    torch.save({"emb.weight": WEIGHT}, tmp_path / "model.pt")
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)(release))
    assert list(rowcall.read_tables(tmp_path / "model.pt")) == ["emb"]
    found = [w.filename for w in recwarn if "pip install --upgrade torch" in str(w.message)]
    assert found == [__file__] * warned


@pytest.mark.parametrize(
    "ids",
    [
        torch.arange(20) * 7,
        torch.arange(20, dtype=torch.int32).flip(0)[:, None],
        torch.arange(20, dtype=torch.int16) * 7,
        torch.arange(20.0) * 7,
        list(range(100, 120)),
        [f"word{n}" for n in range(19)],
        {f"word{n}": n for n in range(20)},
    ],
    ids=["tensor", "column", "int16", "floats", "list", "words without padding", "vocabulary"],
)
def test_ids_beside_the_rows_are_warned_of(tmp_path, ids):
    for state in {"embeddings": WEIGHT}, {"state_dict": {"embeddings": WEIGHT}}:
        torch.save(state | {"labels": ids}, tmp_path / "a.pt")
        with pytest.warns(UserWarning, match=r'left out "labels", which could be the ids.*Keyed'):
            assert torch.equal(rowcall.read_tables(tmp_path / "a.pt")["embeddings"], WEIGHT)


def test_a_buffer_is_warned_of_unless_it_cannot_be_ids(recwarn, caplog):
    model = nn.Sequential(nn.Embedding(20, 4))
    model.register_buffer("positions", torch.arange(20))
    model.register_buffer("scales", torch.rand(20))
    model.register_buffer("few", torch.tensor([5, 6]))
    rowcall.read_tables(model)
    rowcall.read_tables(model.state_dict())
    assert not recwarn.list
    assert 'values from layer "0", keys from the row numbers' in caplog.text
    assert 'values from tensor "0.weight", keys from the row numbers' in caplog.text
    model.register_buffer("item_ids", torch.arange(20) + 1)
    with pytest.warns(UserWarning, match='left out "item_ids"'):
        rowcall.read_tables(model)


def test_a_matrix_outside_any_embedding_layer_is_warned_of():
    model = nn.ModuleDict({"user_emb": nn.Embedding(3, 4), "rnn": nn.GRU(4, 4)})
    model.item_factors = nn.Parameter(WEIGHT.clone())
    for source in model, model.state_dict():
        with pytest.warns(UserWarning, match="left out item_factors, which"):
            assert list(rowcall.read_tables(source)) == ["user_emb"]
        assert torch.equal(rowcall.read_tables(source, tensors={"t": "item_factors"})["t"], WEIGHT)


def test_a_layer_may_be_named_like_an_optimiser():
    state = {"optim_emb.weight": WEIGHT, "user_emb.weight": -WEIGHT, "optim_b.emb.sum": WEIGHT + 1}
    assert list(rowcall.read_tables(state)) == ["optim_emb", "user_emb"]


def test_a_frame_beside_the_tensors_is_warned_of():
    state = {"emb": WEIGHT, "meta": pytest.importorskip("pandas").DataFrame({"sku": [7]})}
    with pytest.warns(UserWarning, match='left out "meta", a DataFrame'):
        assert list(rowcall.read_tables(state)) == ["emb"]


def test_a_checkpoints_only_tensor_is_taken_whatever_its_name():
    state = {"model": {"factors": WEIGHT}, "optimizer": {"state": {0: {"sum": WEIGHT}}}}
    assert list(rowcall.read_tables(state)) == ["factors"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*(TypedStorage|quantize_per)")
def test_a_quantised_table_is_named(tmp_path):
    quantization = torch.ao.quantization
    model = nn.ModuleDict({"films": nn.Embedding(20, 4), "out": nn.Linear(4, 1)})
    config = {nn.Embedding: quantization.float_qparams_weight_only_qconfig}
    model = quantization.quantize_dynamic(model, config)
    torch.save(model.state_dict(), tmp_path / "q.pt")
    for source in model, tmp_path / "q.pt":
        with pytest.raises(ValueError, match=r'"films\._packed_params.* is quantised.*dtype="q8"'):
            rowcall.read_tables(source)
    model["user_emb"] = nn.Embedding(3, 2)
    for source in model, model.state_dict():
        with pytest.warns(UserWarning, match="left out films"):
            assert list(rowcall.read_tables(source)) == ["user_emb"]


def test_a_weight_that_fsdp_has_flattened_is_refused():
    model = nn.Sequential(nn.Embedding(20, 4))
    model[0].weight = nn.Parameter(WEIGHT.flatten()[:40])
    with pytest.raises(ValueError, match='layer "0" does not hold its whole weight'):
        rowcall.read_tables(model)


LEGACY = {"_use_new_zipfile_serialization": False}
SOUND_FILES = {
    r"holds argparse\.Namespace": lambda p: torch.save({"c": argparse.Namespace()}, p),
    r"argparse\.Namespace": lambda p: torch.save({"c": argparse.Namespace()}, p, **LEGACY),
    r"torch\.nn\.modules\.sparse\.Embedding": lambda p: torch.save(nn.Embedding(3, 2), p),
    r"numpy\..*_reconstruct": lambda p: torch.save({"emb": np.ones(3)}, p),
    "pickle_protocol other than 2": lambda p: torch.save(WEIGHT, p, pickle_protocol=4),
    "pickle_protocol": lambda p: torch.save(WEIGHT, p, pickle_protocol=4, **LEGACY),
    "TorchScript": lambda p: torch.jit.save(torch.jit.script(nn.Embedding(3, 2)), p),
    "pickle that torch.save": lambda p: p.write_bytes(pickle.dumps({"emb": [[1.0]]})),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("text", SOUND_FILES)
def test_a_sound_file_is_not_called_damaged(tmp_path_factory, text):
    SOUND_FILES[text](path := tmp_path_factory.mktemp("sound") / "a.pt")
    with pytest.raises(ValueError, match=text) as refusal:
        rowcall.read_tables(path)
    assert "damaged" not in str(refusal.value)


def test_a_file_that_is_cut_short_is_called_damaged(tmp_path):
    torch.save({"emb": WEIGHT}, path := tmp_path / "a.pt", **LEGACY)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="is damaged or cut short"):
        rowcall.read_tables(path)
