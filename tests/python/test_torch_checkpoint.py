"""Distributed checkpoints that one process wrote. test_torch_sharded.py has those of several."""

import argparse
import os
import pickle
import shutil

import numpy as np
import pytest
import rowcall
from torch_model import WEIGHT

torch = pytest.importorskip("torch")
dcp = pytest.importorskip("torch.distributed.checkpoint")

pytestmark = pytest.mark.filterwarnings(
    "ignore:(torch.distributed is|Detected an existing|TypedStorage)", "error:.*left out"
)


@pytest.fixture
def save(tmp_path):
    def save(state, **options):
        dcp.save(state, storage_writer=dcp.FileSystemWriter(tmp_path / "checkpoint", **options))
        return tmp_path / "checkpoint"

    return save


def rewrite_metadata(folder, change):
    metadata = pickle.loads((folder / ".metadata").read_bytes())
    change(metadata)
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))


def save_in_boxes(save, boxes, shape=WEIGHT.shape):
    """PyTorch writes each (top, bottom, left, right) of WEIGHT, and they are then made chunks."""
    folder = save({str(n): WEIGHT[b[0] : b[1], b[2] : b[3]] for n, b in enumerate(boxes)})

    def join(metadata):
        parts, places = metadata.state_dict_metadata, metadata.storage_data
        corners = [torch.Size([top, left]) for top, _, left, _ in boxes]
        chunks = [dcp.ChunkStorageMetadata(at, parts[str(n)].size) for n, at in enumerate(corners)]
        whole = dcp.TensorStorageMetadata(parts["0"].properties, torch.Size(shape), chunks)
        metadata.state_dict_metadata = {"emb": whole}
        metadata.storage_data = {
            dcp.metadata.MetadataIndex("emb", corners[int(index.fqn)]): place
            for index, place in places.items()
        }

    rewrite_metadata(folder, join)
    return folder


def test_the_models_tables_are_taken_by_any_path_to_it(save, caplog):
    model = torch.nn.ModuleDict({"emb": torch.nn.Embedding(9, 4), "out": torch.nn.Linear(4, 9)})
    optimizer = torch.optim.Adam(model.parameters())
    from torch.distributed.checkpoint.state_dict import get_state_dict

    weights, moments = get_state_dict(model, optimizer)
    for state in (
        {"model": weights, "optim": moments, "args": argparse.Namespace(), "step": torch.tensor(3)},
        {"app": {"model": weights, "optim": moments}},
        {**weights, "adam": moments},
    ):
        folder = save(state)
        for path in folder, folder / ".metadata", folder / "__0_0.distcp":
            tables = rowcall.read_tables(path)
            assert list(tables) == ["emb"]
            assert np.array_equal(tables["emb"], weights["emb.weight"])
    assert 'values from tensor "emb.weight", keys from the row numbers' in caplog.text
    chosen = rowcall.read_tables(folder, tensors={"m": "adam.state.emb.weight.exp_avg", "o": "out"})
    assert [table.shape for table in chosen.values()] == [(9, 4)] * 2
    assert list(rowcall.read_tables(save({"model.emb.weight": WEIGHT}))) == ["model.emb"]


@pytest.mark.parametrize("flatten", [False, True])
def test_an_optimiser_is_known_by_its_param_groups(save, flatten):
    from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict

    model = torch.nn.ParameterDict({"item_embeddings": WEIGHT.clone()})
    options = StateDictOptions(flatten_optimizer_state_dict=flatten)
    weights, moments = get_state_dict(model, torch.optim.Adam(model.parameters()), options=options)
    state = {"net": weights, "adam": moments}
    for source in state, save(state):
        assert list(rowcall.read_tables(source)) == ["net.item_embeddings"]
    assert list(rowcall.read_tables(save(weights | moments))) == ["item_embeddings"]


def test_what_is_left_out_is_warned_of(save):
    model = {"emb.weight": WEIGHT}
    for name, other in {
        "ids": torch.arange(20) * 3,
        "item_ids": torch.arange(20.0) * 3,
        "skus": np.arange(20) * 3,
        "titles": np.array([f"w{n}" for n in range(20)]),
        "words": [f"w{n}" for n in range(20)],
        "vocabulary": {f"w{n}": n for n in range(20)},
        "spare_embedding": -WEIGHT,
    }.items():
        with pytest.warns(UserWarning, match=f'left out "?{name}'):
            assert list(rowcall.read_tables(save({"model": model, name: other}))) == ["emb"]


def test_types_strides_and_shapes(save, live):
    large = torch.randn(3, 400_000)
    tensors = {
        "transposed": large.T,
        "permuted": large.reshape(3, 100, 4000).permute(2, 0, 1),
        "half": WEIGHT.half(),
        "bfloat": WEIGHT.bfloat16(),
        "counts": torch.arange(6),
        "flags": WEIGHT > 0,
        "empty": WEIGHT[:0],
    }
    folder = save(tensors, single_file_per_rank=False)
    live.publish(rowcall.read_tables(folder, tensors=list(tensors), lazy=True), shards=2)
    for name, tensor in tensors.items():
        options = {"dtype": "float32"} if tensor.is_floating_point() else {}
        served = live.client.lookup(name, np.arange(len(tensor)), **options)
        assert np.array_equal(served, tensor.float())
    with pytest.raises(ValueError, match=r'"emb".*dtype float8_e5m2 is not one of'):
        rowcall.read_tables(save({"emb": WEIGHT.to(torch.float8_e5m2)}))


def test_chunks_in_any_arrangement(save):
    boxes = [(13, 20, 0, 3), (0, 7, 1, 4), (7, 13, 1, 3), (0, 13, 0, 1), (7, 20, 3, 4)]
    assert np.array_equal(rowcall.read_tables(save_in_boxes(save, boxes))["emb"], WEIGHT)


@pytest.mark.parametrize(
    ("boxes", "shape", "text"),
    [
        ([(0, 9, 0, 4), (10, 20, 0, 4)], (20, 4), r"has a gap: .* at \[9, 0\]"),
        ([(0, 20, 0, 3)], (20, 4), r"has a gap: .* at \[0, 3\]"),
        ([(0, 11, 0, 4), (10, 19, 0, 4)], (20, 4), r"overlap, at \[0, 0\] and \[10, 0\]"),
        ([(0, 20, 0, 4)], (19, 4), "lies outside"),
    ],
)
def test_chunks_that_do_not_make_the_tensor(save, boxes, shape, text):
    with pytest.raises(ValueError, match=f'tensor "emb" of .*{text}'):
        rowcall.read_tables(save_in_boxes(save, boxes, shape))


def test_files_that_are_missing_short_or_from_another_save(save):
    folder = save({"emb": WEIGHT})
    data, metadata = folder / "__0_0.distcp", folder / ".metadata"
    first = metadata.read_bytes()
    save({"emb": WEIGHT.reshape(4, 20)})
    metadata.write_bytes(first)
    with pytest.raises(ValueError, match="may be from different saves"):
        rowcall.read_tables(folder)
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"__0_0\.distcp, which has only"):
        rowcall.read_tables(folder)
    data.rename(folder / "aside")
    with pytest.raises(ValueError, match=r"__0_0\.distcp, which is missing"):
        rowcall.read_tables(folder)
    (folder / "aside").rename(data)
    metadata.unlink()
    with pytest.raises(ValueError, match=r"distributed checkpoint without its \.metadata"):
        rowcall.read_tables(folder)


def test_a_checkpoint_that_is_saved_again_while_it_is_read(save, tmp_path):
    folder = save({"emb": WEIGHT})
    os.utime(folder / "__0_0.distcp", (1, 1))
    tables = rowcall.read_tables(folder, lazy=True)
    save({"emb": -WEIGHT})
    with pytest.raises(rowcall.DataLossError, match="changed while it was being read"):
        rowcall.publish(tmp_path / "repository", tables)


@pytest.mark.parametrize("absolute", [False, True])
def test_a_path_that_leaves_the_folder(save, tmp_path, absolute):
    folder = save({"emb": WEIGHT})
    outside = shutil.copy(folder / "__0_0.distcp", tmp_path / "outside")

    def redirect(metadata):
        for place in metadata.storage_data.values():
            place.relative_path = str(outside) if absolute else "../outside"

    rewrite_metadata(folder, redirect)
    with pytest.raises(ValueError, match="outside the checkpoint's folder"):
        rowcall.read_tables(folder)


def test_pickled_code_is_not_run(save, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    folder = save({"emb": WEIGHT, "extra": MakesAFolder()})
    rewrite_metadata(folder, lambda m: setattr(m, "planner_data", argparse.Namespace(a=1)))
    assert list(rowcall.read_tables(folder)) == ["emb"]
    rewrite_metadata(folder, lambda m: setattr(m, "planner_data", MakesAFolder()))
    with pytest.raises(ValueError, match=r"asks to call posix\.mkdir"):
        rowcall.read_tables(folder)
    assert not (tmp_path / "ran").exists()


def test_other_encodings_are_named(save):
    from torch.distributed.checkpoint._extension import StreamTransformExtension

    class Unchanged(StreamTransformExtension):
        registry_name = staticmethod(lambda: "stream.unchanged")
        from_descriptor = get_descriptor = lambda *_: "stream.unchanged/1"
        transform_to = transform_from = lambda _, stream: stream

    with pytest.raises(ValueError, match=r"saved through the extension stream\.unchanged"):
        rowcall.read_tables(save({"emb": WEIGHT}, _extensions=[Unchanged()]))
    safetensors = dcp.filesystem.SerializationFormat.SAFETENSORS
    with pytest.raises(ValueError, match=r"saved with SerializationFormat\.SAFETENSORS"):
        rowcall.read_tables(save({"emb": WEIGHT}, serialization_format=safetensors))


@pytest.mark.parametrize("name", [".metadata", "__0_0.distcp"])
def test_a_changed_byte_is_never_another_librarys_error(save, name):
    path = save({"model": {"emb": WEIGHT}}) / name
    sound, refusals = path.read_bytes(), 0
    for at in range(len(sound)):
        path.write_bytes(sound[:at] + bytes([sound[at] ^ 0x41]) + sound[at + 1 :])
        try:
            assert [table.shape for table in rowcall.read_tables(path).values()] == [(20, 4)]
        except rowcall.InvalidArgumentError:
            refusals += 1
    assert refusals > 100


def test_memory_does_not_grow_with_a_chunk_and_pytorch_is_not_needed(save, python, tmp_path):
    script = """
        import re, runpy, sys
        sys.modules["torch"] = None
        import rowcall
        rowcall.publish(sys.argv[2], sys.argv[1], shards=3)
        sys.argv[1:] = "convert", sys.argv[1], sys.argv[2] + "/out.safetensors"
        try:
            runpy.run_module("rowcall", run_name="__main__")
        finally:
            print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
    """
    peaks = []
    for rows in 2**15, 2**18:  # 32 and 256 MiB
        folder = save({"emb": torch.ones(rows, 256)})
        printed = python("-c", script, folder, tmp_path / "repository").stdout
        assert f"emb: float32 [{rows}, 256]" in printed
        peaks.append(int(printed.split()[-1]) / 1024)
    assert peaks[1] - peaks[0] < 30
