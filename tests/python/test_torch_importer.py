"""Reading tables from PyTorch's tensors, models and checkpoints."""

import os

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
