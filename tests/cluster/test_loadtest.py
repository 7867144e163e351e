"""rowcall-loadtest against real clusters."""

import json
import shutil
import signal
from html.parser import HTMLParser

import numpy as np
import pytest
from harness import BIN, rowcall, run

ROWS = np.random.default_rng(0).normal(size=(300, 6)).astype(np.float32)
KEYS = np.random.default_rng(1).integers(-(2**63), 2**63, len(ROWS))
WORDS = [f"word {i}" for i in range(len(ROWS))]


def loadtest(*flags, status=0):
    return run(BIN / "rowcall-loadtest", *flags, status=status)


def report(target, *flags, status=0):
    """A short run's JSON. However slow the machine, each caller finishes a request."""
    brief = [
        "--duration",
        "200ms",
        "--warmup",
        "0s",
        "--connect-timeout",
        "60s",
        "--timeout",
        "60s",
    ]
    return json.loads(loadtest("--target", target, "--json", *brief, *flags, status=status).stdout)


@pytest.fixture(scope="module")
def source(module_lab):
    return [
        *module_lab.table("items", ROWS),
        *module_lab.table("halves", ROWS.astype(np.float16).reshape(-1, 2, 3)),
        *module_lab.table("users", ROWS, KEYS),
        *module_lab.table("words", ROWS, WORDS),
    ]


@pytest.fixture(scope="module")
def cluster(module_lab, source):
    return module_lab.cluster(*source, shards=3)


def test_a_closed_loop_accounts_for_every_request(cluster, source):
    result = report(cluster.target, "items", "--batch", 90, *source)
    assert result["api"] == "router"
    assert result["requests"] == result["verified"] == result["versions"]["1"] > 0
    assert result["errors"] == result["wrong"] == 0
    assert result["rows_per_second"] == pytest.approx(90 * result["requests_per_second"], 1e-3)
    latency = result["latency_us"]
    assert 0 < latency["p50"] <= latency["p99"] <= latency["p999"] <= latency["max"]
    assert [shard["ids"] > 0 for shard in result["shards"]] == [True] * 3


def test_a_fixed_rate_sends_what_is_due_and_no_more(lab, cluster, source):
    load = lab.load(cluster.target, "items", "--rate", 50, *source)
    load.advance()
    load.send(signal.SIGINT)
    assert load.wait() == 0
    result = json.loads(load.output())
    assert result["interrupted"]
    assert 0 < result["verified"] == result["requests"] <= 50 * result["seconds"] + 2


@pytest.mark.parametrize(
    "flags",
    [
        "users --zipf 1.05 --missing 0.2 --on-missing zeros",
        "words --bag 0-9 --combiner mean --missing 0.3 --on-missing skip",
        "items --bag 0-5 --combiner sqrtn --weighted --max-norm 1 --empty-bag-id 7",
        "items --bag 4 --combiner max --max-rows 3 --padding-id 1",
        "items --missing 0.5 --on-missing default --default-id 2 --dtype bfloat16",
        "halves --columns 1:3",
        "halves --bag 30 --max-norm 2 --norm-type 1 --dtype float16",
        "users --score cosine --columns 0:4",
        "words --bag 3 --api public",
    ],
)
def test_every_kind_of_query_is_verified(cluster, source, flags):
    result = report(cluster.target, *flags.split(), *source)
    assert result["verified"] == result["requests"] > 0
    assert (result["missing_ids"] > 0) == ("--missing" in flags)


@pytest.mark.parametrize("flags", ["", "--rate 100", "--bag 8", "--score dot", "--api public"])
def test_one_wrong_value_is_caught(lab, cluster, flags):
    other = ROWS.copy()
    other[17, 4] += 0.001
    flags = ["items", "--batch", 4096, *flags.split(), *lab.table("items", other)]
    result = report(cluster.target, *flags, status=1)
    assert result["wrong"] > 0
    assert not result["passed"]
    assert ("bag " if "--bag" in flags else "id 17 at position") in result["failures"][0]


def test_created_rows_are_verified_by_their_seed(lab):
    path = lab.directory / "made.npy"
    rowcall("create", path, "--rows", 500, "--dim", 5, "--init", "normal", "--seed", 9)
    server = lab.server("--table", f"made={path}")
    flags = ["--verify-init", "normal", "--verify-seed"]
    assert report(server.address, *flags, 9)["verified"] > 0
    assert report(server.address, *flags, 8, status=1)["verified"] == 0


def test_each_reply_is_verified_against_its_own_version(lab):
    repository = lab.directory / "repository"
    rowcall("publish", repository, *lab.table("items", ROWS), "--dtype", "q8")
    cluster = lab.cluster("--repository", repository, shards=2)
    load = lab.load(cluster.target, "--repository", repository, "--rate", 100, "--batch", 64)
    load.advance()
    wait = ["--wait", "--target", cluster.target]
    rowcall("publish", repository, *lab.table("items", -ROWS), "--dtype", "q4", *wait)
    load.advance(2)
    result = load.finish()
    assert list(result["versions"]) == ["1", "2"]
    assert result["verified"] == result["requests"]


def test_keys_are_drawn_from_what_the_deltas_have_left(lab):
    repository = lab.directory / "repository"
    rowcall("publish", repository, *lab.table("users", ROWS, KEYS))
    delete = ["--delete", f"users={lab.save('gone', KEYS[:100])}"]
    rowcall("publish", repository, "--delta", *lab.table("users", -ROWS[:50], KEYS[-50:]), *delete)
    result = report(lab.server("--repository", repository).address, "--repository", repository)
    assert result["verified"] == result["requests"] > 0


def test_one_server_or_a_gateway_stands_for_the_cluster(lab, cluster, source):
    for target in (cluster.addresses[1], lab.gateway(cluster).address):
        flags = ["--target", target, "items", "--connect-timeout=60s", "--duration=100ms", *source]
        done = loadtest(*flags, "--warmup=0s")
        assert "using the public API" in done.stderr
        assert "on 3 shards through the public API" in done.stdout


def test_errors_are_counted_by_code_and_fail_the_run_unless_allowed(cluster):
    flags = ["items", "--missing", 0.5]
    result = report(cluster.target, *flags, status=1)
    assert result["errors"] == result["errors_by_code"]["OUT_OF_RANGE"]["count"] > 0
    assert 'table "items"' in result["errors_by_code"]["OUT_OF_RANGE"]["message"]
    assert report(cluster.target, *flags, "--max-error-rate", 1)["passed"]


def test_thresholds_set_the_exit_status(cluster):
    assert report(cluster.target, "items", "--max-p99", "1h")["passed"]
    assert "--max-p99" in report(cluster.target, "items", "--max-p99=1us", status=1)["failures"][0]


def test_a_sweep_that_no_rate_satisfies_fails(cluster):
    result = report(cluster.target, "items", "--sweep", "1us", status=1)
    rates = [step["rate"] for step in result["sweep"]["steps"]]
    assert len(rates) > 1
    assert rates == sorted(rates)
    assert result["sweep"]["best_rate"] == 0


@pytest.mark.parametrize("name", ["rm1", "rm2", "dlrm-v2"])
def test_a_standard_workload_runs_on_the_tables_that_it_creates(lab, name):
    tables = loadtest("--workload", name, "--create", lab.directory / name, "--max-rows", 200)
    server = lab.server(*tables.stdout.splitlines())
    result = report(server.address, "--workload", name, "--batch", 2, "--verify")
    ids = {"rm1": 8 * 80, "rm2": 32 * 120, "dlrm-v2": 214}[name]
    assert result["verified"] > 0
    assert result["shards"][0]["ids"] == 2 * ids * result["shards"][0]["calls"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("browser", [None, "chromium"])
def test_the_page_shows_a_replayed_log_making_a_shard_hot(lab, cluster, source, browser):
    if browser and not shutil.which(browser):
        pytest.skip(f"{browser} is not on PATH")
    name = "<img src=x onerror=alert(1)> & co"
    (lab.directory / "log.csv").write_text("time,item\n" + "5,1\n6,4\n7,7\n" * 200)
    workload = lab.directory / "workload.json"
    queries = [{"table": "items", "replay": "log.csv:item", "bag": 100}]
    workload.write_text(json.dumps({"name": name, "queries": queries}))
    path = lab.directory / "report.html"

    result = report(cluster.target, "--workload", workload, "--html", path, *source)
    assert [shard["hot"] for shard in result["shards"]] == [False, True, False]

    html = path.read_text()
    if browser:
        flags = ["--headless", "--no-sandbox", f"--user-data-dir={lab.directory / 'profile'}"]
        offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        html = run(browser, *flags, *offline, "--dump-dom", path.as_uri()).stdout
    page = Page(html)
    assert name in page.text
    assert "shard 1 is hot" in page.text
    assert page.tags.count("svg") == 4
    assert not {"script", "img", "link"} & set(page.tags)
    assert not {"src", "href", "onerror"} & page.attributes


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("", 2, 'give a TABLE: one of "halves", "items"'),
        ("things", 1, 'no table "things"'),
        ("items --model other", 1, 'no model "other"'),
        ("users", 1, "--keys NAME=FILE"),
        ("items --rate 5 --concurrency 2", 2, "not both"),
        ("items --combiner mean", 2, "needs bags"),
        ("items --bag 9-3", 2, "--bag"),
        ("items --duration 0s", 2, "--duration"),
        ("items --batch 5000000", 1, "lower --batch"),
        ("items --columns 0:7", 1, "columns"),
        ("items --html /nowhere/report.html", 1, "cannot write"),
        ("--workload rm3", 1, "dlrm-v2, rm1, rm2"),
    ],
)
def test_a_run_that_cannot_work_says_why_before_it_starts(cluster, flags, status, message):
    done = loadtest("--target", cluster.target, *flags.split(), status=status)
    assert message in done.stderr
    assert "measuring" not in done.stderr
