"""DeltaTracker in one process. test_torch_sharded.py has it on several."""

import json

import numpy as np
import pytest
import rowcall
import torchrec_model as rec
from harness import rowcall as cli
from harness import wait_for

torch = pytest.importorskip("torch")
nn = torch.nn

pytestmark = pytest.mark.filterwarnings("error:.*since this tracker")


@pytest.fixture
def model():
    return nn.ModuleDict({"users": nn.Embedding(50, 4), "films": nn.EmbeddingBag(30, 6)})


def step(model, optimizer, *users):
    optimizer.zero_grad()
    model["users"](torch.tensor(users)).sum().backward()
    optimizer.step()


def nudge(model, *users):
    step(model, torch.optim.SGD(model.parameters(), lr=0.5), *users)


def written(repository, version):
    """The version's kind, and how many rows it wrote to each table."""
    folder = repository / "default" / str(version)
    layers = {p.name.split(".")[0]: json.loads(p.read_text()) for p in folder.glob("*.layer.json")}
    rows = {t: sum(part["rows"] for part in layer.get("parts", [])) for t, layer in layers.items()}
    return json.loads((folder / "manifest.json").read_text())["kind"], rows


def assert_served(live, version, model):
    wait_for(lambda: live.client.describe().models["default"].version >= version)
    for name, layer in model.items():
        assert live.client.describe().table(name).rows == len(layer.weight)
        served = live.client.lookup(name, np.arange(len(layer.weight)))
        assert np.array_equal(served, layer.weight.detach())


@pytest.mark.parametrize(
    ("kind", "options", "changed"),
    [("SGD", {}, 1), ("Adam", {}, 3), ("SGD", {"weight_decay": 0.1}, 50)],
)
def test_it_publishes_exactly_the_rows_that_moved(live, model, kind, options, changed):
    optimizer = getattr(torch.optim, kind)(model.parameters(), lr=0.1, **options)
    tracker = rowcall.torch.DeltaTracker(model)
    step(model, optimizer, 1, 2)
    tracker.publish(live.repository)
    step(model, optimizer, 49)
    version = tracker.publish(live.repository, metadata={"step": 2})
    assert written(live.repository, version) == ("delta", {"users": changed})
    assert_served(live, version, model)
    assert live.client.describe().models["default"].metadata["step"] == "2"
    assert tracker.publish(live.repository) == version


@pytest.mark.parametrize(
    "options",
    [{}, {"shards": 4}, {"shards": 4, "strategy": "div"}, {"dtype": "q8"}, {"dtype": "bfloat16"}],
    ids=str,
)
@pytest.mark.parametrize("compacted", [False, True])
def test_a_new_tracker_continues_from_the_repository(tmp_path, model, options, compacted):
    rowcall.publish(tmp_path, model, **options)
    grown = torch.cat([model["users"].weight.detach(), torch.randn(7, 4)])
    grown[3] = 9
    model["users"] = nn.Embedding.from_pretrained(grown, freeze=False)
    assert rowcall.torch.DeltaTracker(model).publish(tmp_path) == 2
    assert written(tmp_path, 2) == ("delta", {"users": 8})
    if compacted:
        cli("compact", tmp_path)
    nudge(model, 5, 55)
    version = rowcall.torch.DeltaTracker(model).publish(tmp_path)
    assert written(tmp_path, version) == ("delta", {"users": 2})


def test_whole_tables_are_published_when_a_delta_cannot_do(tmp_path, model):
    tracker = rowcall.torch.DeltaTracker(model)

    def kind(**options):
        nudge(model, 0)
        return written(tmp_path, tracker.publish(tmp_path, **options))[0]

    assert [kind(shards=2), kind(shards=2), kind(full=True)] == ["full", "delta", "full"]
    assert [kind(dtype="float16"), kind(dtype="float16"), kind()] == ["full", "delta", "delta"]
    for films in nn.Embedding(29, 6), nn.Embedding(29, 5):
        model["films"] = films
        assert [kind(), kind()] == ["full", "delta"]
    rowcall.publish(tmp_path, {"films": rowcall.Keyed(range(29), model["films"].weight)})
    with pytest.warns(UserWarning, match="films had been changed"):
        assert kind() == "full"
    chosen = rowcall.torch.DeltaTracker(model, tensors={"people": "users"})
    assert written(tmp_path, chosen.publish(tmp_path)) == ("full", {"people": 50})


def test_a_failed_publish_loses_no_change(live, model):
    tracker = rowcall.torch.DeltaTracker(model)
    tracker.publish(live.repository)
    nudge(model, 1)
    with pytest.raises(ValueError, match="the metadata has"):
        tracker.publish(live.repository, metadata={"long": "x" * 2**17})
    nudge(model, 2)
    version = tracker.publish(live.repository)
    assert written(live.repository, version) == ("delta", {"users": 2})
    assert_served(live, version, model)


def test_versions_from_others_are_noticed(live, model):
    tracker = rowcall.torch.DeltaTracker(model)
    first = tracker.publish(live.repository)
    nudge(model, 1)
    tracker.publish(live.repository)
    cli("compact", live.repository)
    live.publish({"unrelated": [[1.0]]})
    nudge(model, 2)
    last = tracker.publish(live.repository)
    assert written(live.repository, last) == ("delta", {"users": 1})

    live.publish({"films": rowcall.Keyed([4], torch.ones(1, 6))}, delta=True)
    with pytest.raises(rowcall.FailedPreconditionError, match="not the expected base"):
        tracker.publish(live.repository, base=last)
    with pytest.warns(UserWarning, match="films had been changed since this tracker"):
        version = tracker.publish(live.repository)
    assert written(live.repository, version) == ("delta", {"films": 1})
    assert_served(live, version, model)

    cli("rollback", live.repository, first)
    with pytest.warns(UserWarning, match="had been changed since this tracker"):
        assert_served(live, tracker.publish(live.repository), model)


def test_a_version_that_slips_in_during_a_publish_fails_it(tmp_path, model, monkeypatch):
    tracker = rowcall.torch.DeltaTracker(model)
    tracker.publish(tmp_path)
    nudge(model, 1)

    def publish_second(*arguments, **options):
        rowcall.publish(tmp_path, {"users": torch.zeros(50, 4)})
        return rowcall.publish(*arguments, **options)

    monkeypatch.setattr(rowcall._torch.tracker, "publish", publish_second)
    with pytest.raises(rowcall.FailedPreconditionError, match="newest version is 2"):
        tracker.publish(tmp_path)


@pytest.mark.parametrize("restarts", [False, True])
def test_evictions(start_live, restarts):
    live, model = start_live(), rec.Ranker()
    optimizer, tracker = rec.adam(model), rowcall.torch.DeltaTracker(model)
    seen = set()
    for steps in [0, 1], range(2, 10), [0], [10, 11]:  # The first ids leave, and then come back.
        rec.train(model, optimizer, steps)
        seen.update(i for number in steps for i in rec.raw_ids(number))
        version = (rowcall.torch.DeltaTracker(model) if restarts else tracker).publish(
            live.repository
        )
        assert written(live.repository, version)[0] == ("full" if version == 2 else "delta")
        wait_for(lambda v=version: live.client.describe().models["default"].version == v)
        assert live.client.describe().table("films").rows == min(len(seen) + 1, rec.SLOTS)
        served = rec.served_ranker(live.client, model.head.state_dict())
        torch.testing.assert_close(rec.score(served), rec.score(model))
