"""The checks of a new version, which `rowcall publish` and the package must make alike."""

import json
import re
import warnings

import numpy as np
import pytest
import rowcall
from harness import rowcall as command
from harness import rowcall_json
from rowcall import Keyed

ROWS = np.random.default_rng(0).normal(0, 0.1, (2000, 8)).astype(np.float32)
IDS = np.arange(2000) * 7 + 100_000
WORDS = [f"word{i}" for i in range(2000)]


def changed(rows, where, value):
    rows = rows.copy()
    rows[where] = value
    return rows


class Command:
    """Each publisher returns the findings' messages, and whether it refused."""

    def __init__(self, lab):
        self.lab = lab
        self.repository = lab.directory / "by-command"

    def publish(self, tables, delete=None, dtype=None, waive=(), **switches):
        flags = [f"--{name.replace('_', '-')}" for name in switches]
        for name, table in tables.items():
            parts = (table.rows, table.keys) if isinstance(table, Keyed) else (table,)
            flags += self.lab.table(name, *parts)
        for name, keys in (delete or {}).items():
            flags += ["--delete", f"{name}={self.lab.save('deleted', keys)}"]
        flags += [f"--waive={waiver}" for waiver in waive] + [f"--dtype={dtype}"] * bool(dtype)
        done = command("publish", self.repository, *flags, "--json", status=None)
        messages = [finding["message"] for finding in json.loads(done.stdout)["findings"]]
        assert all(message in done.stderr for message in messages)
        return messages, done.returncode != 0


class Package:
    def __init__(self, lab):
        self.repository = lab.directory / "by-package"

    def publish(self, tables, **options):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                rowcall.publish(self.repository, tables, **options)
            except rowcall.FailedPreconditionError as error:
                return re.findall(r"^  (.*)", str(error), re.MULTILINE), True
        assert {warning.filename for warning in caught} <= {__file__}
        return [str(warning.message) for warning in caught], False


@pytest.fixture(params=[Command, Package])
def publisher(request, lab):
    return request.param(lab)


def files(folder):
    return {path: path.stat().st_size for path in folder.rglob("*") if path.is_file()}


# The table before and after, and the patterns that the findings end with.
BAD_TABLES = {
    "half NaN": (
        ROWS,
        changed(ROWS, np.s_[1000:, 3], np.nan),
        ["not-finite: there is a NaN or an infinity in 1000 of 2000 rows; look at row 1000"],
    ),
    "one infinity": (
        Keyed(WORDS, ROWS),
        Keyed(WORDS, changed(ROWS, (1999, 7), -np.inf)),
        ["not-finite: .* in 1 of 2000 rows; look at key .word1999."],
    ),
    "half the rows": (
        ROWS,
        ROWS[:1000],
        ["rows-lost: it has 1000 rows, but had 2000; .* row 1000"],
    ),
    "half the keys": (
        Keyed(IDS, ROWS),
        Keyed(IDS[:1000], ROWS[:1000]),
        ["rows-lost: it has 1000 rows, but had 2000; look at key 1(07|08|09|1.)..."],
    ),
    "empty": (ROWS, ROWS[:0], ["empty: it has 0 rows, but had 2000; look at row 0"]),
    "narrower": (ROWS, ROWS[:, :6], [r"width: .* shape \[6\], but had \[8\]; look at row 0"]),
    "keys left out": (
        Keyed(IDS, ROWS),
        ROWS,
        ["key-type: it is read by row number, but was read by integer key; look at key 100..."],
    ),
    "other keys": (
        Keyed(WORDS, ROWS),
        Keyed([word.upper() for word in WORDS], ROWS),
        ["key-overlap: about 0% of its keys are those that it had; look at key .WORD\\d."],
    ),
    "zeros": (
        ROWS,
        changed(ROWS, np.s_[100:], 0),
        ["zeros: about 95% of 2000 rows are all zeros; look at row 100"],
    ),
    "one rank's rows zero": (ROWS, changed(ROWS, np.s_[::2], 0), ["zeros: about 50% .* row 0"]),
    "grown": (ROWS, ROWS * 10, [r"norms: the median .* is 2.69, but was 0.269; look at row \d+"]),
    "shrunk": (ROWS, ROWS / 10, [r"norms: the median norm of its rows is 0.0269, .* row \d+"]),
    "one row blown up": (
        ROWS,
        changed(ROWS, (1234, 0), -1e6),
        [r"norms: its largest value has the size 1e\+06, but had 0.\d+; look at row 1234"],
    ),
}


def assert_findings(messages, patterns):
    assert len(messages) == len(patterns), messages
    for message, pattern in zip(messages, patterns, strict=True):
        assert re.fullmatch(f'table "t" fails the check {pattern}', message)


@pytest.mark.parametrize("case", BAD_TABLES)
def test_a_bad_table_is_refused_waived_or_warned_of(publisher, case):
    before, after, patterns = BAD_TABLES[case]
    assert publisher.publish({"t": before}, check=True) == ([], False)
    stored = files(publisher.repository)

    messages, refused = publisher.publish({"t": after}, check=True)
    assert refused
    assert_findings(messages, patterns)
    assert publisher.publish({"t": after}, dry_run=True) == (messages, False)
    assert publisher.publish({"t": after}, dry_run=True, check=True) == (messages, True)
    name = patterns[0].partition(":")[0]
    assert publisher.publish({"t": after}, check=True, waive=[f"other={name}"])[1]
    for waiver in name, f"t={name}":
        assert publisher.publish({"t": after}, dry_run=True, waive=[waiver]) == ([], False)
    assert files(publisher.repository) == stored

    assert publisher.publish({"t": after}) == (messages, False)
    assert (
        rowcall_json("describe", "--repository", publisher.repository)["models"][0]["version"] == 2
    )


BAD_DELTAS = {
    "NaN": (
        {"t": Keyed(IDS[5:8], changed(ROWS[:3], (1, 0), np.nan))},
        None,
        ["not-finite: .* in 1 of 3 rows; look at key 100042"],
    ),
    "blown up": ({"t": Keyed(IDS[:1], ROWS[:1] * 100)}, None, ["norms: its largest .* key 100000"]),
    "zeros": ({"t": Keyed(IDS[:50], ROWS[:50] * 0)}, None, ["zeros: about 100% of 50 .* 100000"]),
    "mostly zeros": (
        {"t": Keyed(IDS[:980], changed(ROWS[:980], np.s_[:860], 0))},
        None,
        ["zeros: about 88% of 980 .* 100000"],
    ),
    "half deleted": ({}, {"t": IDS[1000:]}, ["rows-lost: it has 1000 rows, .* key 107000"]),
    "all deleted": ({}, {"t": IDS}, ["empty: it has 0 rows, but had 2000; look at key 100000"]),
    "all keys replaced": (
        {"t": Keyed(IDS + 1, ROWS)},
        {"t": IDS},
        ["key-overlap: about 0% .* key 100000"],
    ),
}


@pytest.mark.parametrize("case", BAD_DELTAS)
def test_a_bad_delta_is_refused(publisher, case):
    tables, delete, patterns = BAD_DELTAS[case]
    publisher.publish({"t": Keyed(IDS, ROWS)})
    stored = files(publisher.repository)
    messages, refused = publisher.publish(tables, delta=True, delete=delete, check=True)
    assert refused
    assert_findings(messages, patterns)
    assert publisher.publish(tables, delta=True, delete=delete, dry_run=True) == (messages, False)
    assert files(publisher.repository) == stored


def test_ordinary_changes_pass(publisher):
    random = np.random.default_rng(1)
    steps = [
        ({"t": Keyed(IDS, changed(ROWS, 0, 0))}, {}),
        ({"t": Keyed(IDS[300:], random.normal(0, 0.25, (1700, 8)))}, {"dtype": "float16"}),
        ({"t": Keyed(np.arange(50_000) * 7 + 100_000, np.tile(ROWS, (25, 1)))}, {"dtype": "q8"}),
        ({"t": Keyed(IDS[:3], ROWS[:3] * 0)}, {"delta": True}),
        ({"t": Keyed(IDS[:100] + 1, ROWS[:100] / 100)}, {"delta": True}),
        ({}, {"delta": True, "delete": {"t": IDS}}),
        ({"t2": ROWS, "cat_1": ROWS.astype(np.int8) + 1}, {}),
        ({"cat_2": ROWS[:, 0], "cat_10": ROWS.reshape(-1, 2, 4)}, {}),
        ({"cat_1_0": ROWS, "tower_a": ROWS, "odd": Keyed(np.arange(2000) * 2 + 1, ROWS)}, {}),
        ({"tower_b": ROWS, "odd": Keyed(np.arange(4096), np.tile(ROWS, (3, 1))[:4096])}, {}),
    ]
    for tables, options in steps:
        assert publisher.publish(tables, check=True, **options) == ([], False)


def test_a_delta_moves_the_estimates_by_its_share_of_the_rows(publisher):
    def publish(rows, ids=None):
        if ids is None:
            return publisher.publish({"t": rows}, check=True)[0]
        return publisher.publish({"t": Keyed(np.array(ids), rows)}, delta=True, check=True)[0]

    sparse = changed(ROWS, np.s_[600:], 0)
    assert not publish(sparse)
    assert not publish(ROWS[:1] / 1000, [0])
    assert_findings(publish(sparse / 1000), ["norms: the median.*"])
    assert not publish(ROWS[600:], range(600, 2000))
    assert_findings(publish(sparse), ["zeros: about 70%.*"])


@pytest.mark.parametrize("name", ["item", "Items", "itmes", "items_", "itens"])
def test_a_mistyped_name(publisher, name):
    publisher.publish({"items": ROWS, "users": ROWS})
    expected = (
        f'table "{name}" fails the check similar-name: it is new, and table "items" carries over '
        "unchanged"
    )
    assert publisher.publish({name: ROWS}, check=True) == ([expected], True)
    assert publisher.publish({name: ROWS, "items": ROWS}, check=True) == ([], False)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "q8", "q4"])
def test_both_publishers_store_the_same_scale_and_read_each_others(lab, dtype):
    rows = np.random.default_rng(2).normal(size=(30_000, 8)).astype(np.float32)
    rows[::4] = 0
    rows[777, 3] = -40
    publishers = Command(lab), Package(lab)
    scales = []
    for publisher in publishers:
        publisher.publish({"t": rows}, dtype=dtype)
        manifest = json.loads((publisher.repository / "default/1/manifest.json").read_text())
        scales.append(manifest["tables"][0]["scale"])
    assert scales[0] == pytest.approx(scales[1], rel=1e-6)
    assert scales[0] == pytest.approx(
        {"least_median": 2.71, "most_median": 2.71, "largest": 40, "zero_share": 0.25}, rel=0.04
    )

    first, second = publishers
    first.repository, second.repository = second.repository, first.repository
    for publisher in publishers:
        publisher.publish({"t": Keyed(np.array([1]), rows[1:2])}, delta=True)
        command("compact", publisher.repository)
        assert_findings(publisher.publish({"t": rows * 8}, dtype=dtype)[0], ["norms: the median.*"])


def test_a_first_version_is_checked_and_a_dry_run_creates_nothing(publisher):
    messages, _ = publisher.publish({"t": ROWS * 0, "u": ROWS[:0]}, dry_run=True)
    assert [re.search(r"check (\S+):", message)[1] for message in messages] == ["zeros", "empty"]
    assert not publisher.repository.exists()


def test_a_damaged_table_can_be_published_again(publisher):
    publisher.publish({"t": Keyed(WORDS, ROWS)})
    (publisher.repository / "default/1/t.0.safetensors").write_bytes(b"")
    assert publisher.publish({"t": Keyed(WORDS, ROWS)}, check=True) == ([], False)


def test_a_key_cannot_disturb_a_terminal(publisher):
    key = "\x1b[2J\u202egnp\x9b"
    (message,), _ = publisher.publish({"t": Keyed([key, "b"], changed(ROWS[:2], 0, np.nan))})
    assert message.isascii()
    assert message.isprintable()


def test_an_unknown_waiver_lists_the_checks(lab):
    with pytest.raises(rowcall.InvalidArgumentError, match=r'"nan" is not a check; .*not-finite'):
        rowcall.publish(lab.directory, {"t": ROWS}, waive=["t=nan"])
    done = command("publish", lab.directory, *lab.table("t", ROWS), "--waive=t=nan", status=2)
    assert re.search(r'"nan" is not a check; .*not-finite', done.stderr)
