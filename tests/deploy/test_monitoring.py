"""The alert rules under promtool, and the dashboard against a real Prometheus."""

import json
import math
import re
import urllib.parse
import urllib.request

import numpy as np
import pytest
import yaml
from harness import ROOT, fails, rowcall, run
from hosts import needs

MONITORING = ROOT / "deploy/monitoring"
ALERT_TESTS = ROOT / "tests/deploy/alerts_test.yml"
RULES = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"][0]["rules"]


@needs("promtool")
def test_alerts_fire_when_they_should():
    run("promtool", "check", "config", MONITORING / "prometheus.yml")
    run("promtool", "test", "rules", ALERT_TESTS)


@needs("promtool")
@pytest.mark.parametrize(
    "label", ["app_kubernetes_io_instance", "namespace", "kubernetes_namespace"]
)
def test_a_healthy_release_hides_no_alert_of_another_in_its_job(tmp_path, label):
    """Runs the same cases with "good" and "bad" in one job, and told apart only by `label`."""
    suite = yaml.load(ALERT_TESTS.read_text(), yaml.BaseLoader)  # "0x60" is no number.
    suite["rule_files"] = [str(MONITORING / "alerts.yml")]
    for case in suite["tests"]:
        for series in case["input_series"]:
            series["series"] = series["series"].replace("job=", f'job="pods", {label}=')
        for check in case["alert_rule_test"]:
            for alert in check["exp_alerts"]:
                alert["exp_labels"] |= {"job": "pods", label: "bad"}
                texts = alert["exp_annotations"]
                texts["summary"] = texts["summary"].replace("of bad", "of pods/bad")
    (tmp_path / "test.yml").write_text(yaml.safe_dump(suite))
    run("promtool", "test", "rules", tmp_path / "test.yml")


def test_every_alert_is_tested_and_explained():
    for path in ("tests/deploy/alerts_test.yml", "docs/guides/operations.md"):
        named = set(re.findall(r"Rowcall[A-Z]\w+", (ROOT / path).read_text()))
        assert named == {rule["alert"] for rule in RULES}


@needs("prometheus")
def test_every_dashboard_query_has_data(lab):
    repository = lab.directory / "repo"
    rows = np.ones((100, 1024), np.float32)  # Too wide for the cache, so reads go on.
    rowcall("publish", repository, *lab.table("items", rows))
    cluster = lab.cluster("--repository", repository, *lab.on_disk(cache=0), shards=2, metrics=True)
    labels = {"namespace": "ml", "app_kubernetes_io_instance": "ranker"}
    targets = [
        {"targets": [server.metrics_address for server in cluster.servers], "labels": labels}
    ]
    config = lab.directory / "prometheus.yml"
    scrape = {"job_name": "models", "scrape_interval": "500ms", "static_configs": targets}
    config.write_text(yaml.safe_dump({"scrape_configs": [scrape]}))
    address = lab.address()
    prometheus = lab.start(
        "prometheus",
        f"--config.file={config}",
        f"--storage.tsdb.path={lab.directory}/tsdb",
        f"--web.listen-address={address}",
    )
    prometheus.wait_for(lambda: "ready to receive web requests" in prometheus.log(), "readiness")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(expression):
        url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        with opener.open(url) as response:
            return json.load(response)["data"]["result"]

    def ask_with_traffic(expression):
        cluster.api.lookup("items", [0, 1, 100], on_missing="zeros")
        with fails("OUT_OF_RANGE"):
            cluster.api.lookup("items", [100])
        return [s for s in ask(expression) if math.isfinite(float(s["value"][1]))]

    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    queries = [target for panel in dashboard["panels"] for target in panel.get("targets", [])]
    assert queries
    chosen = {"$job": "models", "$namespace": "ml", "$release": "ranker", "$__rate_interval": "1m"}

    def fill(expression, values=chosen):
        return re.sub(r"\$\w+", lambda variable: values[variable[0]], expression)

    for query in queries:
        expression = fill(query["expr"])
        samples = prometheus.wait_for(lambda e=expression: ask_with_traffic(e), expression)
        assert set(re.findall(r"{{(\w+)}}", query["legendFormat"])) <= set(samples[0]["metric"])
        for variable in ("$job", "$namespace", "$release"):
            assert not ask(fill(query["expr"], chosen | {variable: "another"}))

    for variable in dashboard["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        offered = {sample["metric"][label] for sample in ask(fill(series))}
        assert offered == {chosen[f"${variable['name']}"]}

    # The same series, and an alert's own expression, tell of a real loss.
    shard_down = next(rule["expr"] for rule in RULES if rule["alert"] == "RowcallShardDown")
    prometheus.wait_for(lambda: not ask(shard_down), "a whole cluster")
    cluster.server(shard=1).kill()
    (alert,) = prometheus.wait_for(lambda: ask(shard_down), "the alert")
    assert alert["metric"] == {"job": "models", "shard": "1", **labels}
