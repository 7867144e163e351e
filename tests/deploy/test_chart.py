"""What the chart renders, and its pods' command lines run as processes."""

import json

import numpy as np
import pytest
from certificates import Authority
from chart import CHART, DISK, LOCAL_SSD, PLAIN, S3, SECURE, of_kind, render
from harness import rowcall, run
from hosts import Network, needs, needs_namespaces, relocate

pytestmark = needs("helm")
ROWS = np.arange(20, dtype=np.float32).reshape(10, 2)


def selects(selector, workload):
    return selector.items() <= workload["spec"]["template"]["metadata"]["labels"].items()


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ("shards=2", "exactly one of"),
        (f"{PLAIN},{S3}", "exactly one of"),
        (f"{PLAIN},shards=0", "shards"),
        (f"{PLAIN},replicaCount=3", "replicaCount"),
        (f"{PLAIN},tls.requireClientCert=true", "tls.secretName"),
        (f"{PLAIN},storage.tables.items=ssd", "one of 'memory', 'disk'"),
        (f"{PLAIN},{DISK},storage.className=local-ssd", "needs storage.size"),
        (f"{PLAIN},{DISK},storage.size=1Gi", "needs storage.className"),
    ],
)
def test_wrong_values_are_refused(settings, text):
    assert text in run("helm", "template", CHART, "--set", settings, status=1).stderr


def test_each_workload_has_its_own_budget_and_is_monitored():
    objects = render(PLAIN, SECURE, "metrics.podMonitor=true")
    workloads = of_kind(objects, "StatefulSet", "Deployment")
    budgets = of_kind(objects, "PodDisruptionBudget")
    assert len(workloads) == len(budgets) == 4
    for budget in budgets:
        chosen = [w for w in workloads if selects(budget["spec"]["selector"]["matchLabels"], w)]
        assert [w["metadata"]["name"] for w in chosen] == [budget["metadata"]["name"]]
    # A budget counts ready pods, so readiness must wait until DNS has named the pod everywhere.
    for shard in of_kind(objects, "StatefulSet"):
        (server,) = shard["spec"]["template"]["spec"]["containers"]
        assert server["readinessProbe"]["initialDelaySeconds"] >= 30
    (monitor,) = of_kind(objects, "PodMonitor")
    assert all(selects(monitor["spec"]["selector"]["matchLabels"], w) for w in workloads)


@pytest.mark.parametrize("tag", ["20261225", "0", "v2", '"1.10"'])
def test_numbers_in_a_values_file_keep_their_digits(tmp_path, tag):
    values = tmp_path / "values.yaml"
    values.write_text(
        f"image: {{tag: {tag}}}\n"
        "drainSeconds: 1000000\n"
        "repository: {s3: {intervalSeconds: 2000000}}\n"
    )
    (shard,) = of_kind(render(S3, "shards=1", flags=["--values", values]), "StatefulSet")
    server, sidecar = shard["spec"]["template"]["spec"]["containers"]
    assert server["image"] == "rowcall:" + tag.strip('"')
    assert "--drain-time=1000000s" in server["args"]
    assert sidecar["command"][-1] == "2000000"


def test_a_tag_that_yaml_has_rounded_is_refused(tmp_path):
    values = tmp_path / "values.yaml"
    values.write_text("image: {tag: 20261225173000123}")
    done = run("helm", "template", CHART, "--set", PLAIN, "--values", values, status=1)
    assert "put it in quotes" in done.stderr


@pytest.mark.parametrize(
    ("setting", "source"),
    [
        ("persistentVolumeClaim.claimName=m", {"claimName": "m", "readOnly": True}),
        ("csi.driver=d", {"driver": "d", "readOnly": True}),
        ("persistentVolumeClaim.readOnly=false", {"readOnly": False}),
        ("hostPath.path=/m", {"path": "/m"}),  # It has no such field, and ignores fsGroup.
    ],
)
def test_the_repositorys_volume_is_read_only_so_that_it_keeps_its_owner(setting, source):
    for shard in of_kind(render(f"repository.volume.{setting}"), "StatefulSet"):
        volume = {"name": "repository", setting.partition(".")[0]: source}
        assert volume in shard["spec"]["template"]["spec"]["volumes"]


def test_only_shards_with_tables_on_disk_get_a_volume_for_them():
    def volumes(*settings):
        return {
            workload["kind"]: volume
            for workload in of_kind(render(PLAIN, SECURE, *settings), "StatefulSet", "Deployment")
            for volume in workload["spec"]["template"]["spec"]["volumes"]
            if volume["name"] == "storage"
        }

    assert volumes() == volumes("storage=null") == volumes("storage.tables.items=memory") == {}
    assert volumes(DISK) == {"StatefulSet": {"name": "storage", "emptyDir": {}}}
    claim = volumes(LOCAL_SSD)["StatefulSet"]["ephemeral"]["volumeClaimTemplate"]["spec"]
    assert claim["storageClassName"] == "local-ssd"
    assert claim["resources"] == {"requests": {"storage": "100Gi"}}


@needs_namespaces
@pytest.mark.parametrize("secure", [False, True])
def test_the_pods_form_a_cluster(lab, secure):
    objects = render(PLAIN, "shards=2,mirrorBelow=0", *[SECURE, DISK] * secure)
    (lab.directory / "storage").mkdir()
    rowcall("publish", lab.directory / "repository/repo", *lab.table("items", ROWS))
    ca = Authority(lab.directory / "tls")
    identity = ca.issue(names="DNS:models-rowcall.ml.svc,DNS:models-rowcall-peers.ml.svc")
    (lab.directory / "token").mkdir()
    (lab.directory / "token/tokens").write_text("secret")

    network, pods = Network(lab), []
    for workload in of_kind(objects, "StatefulSet", "Deployment"):
        (container,) = workload["spec"]["template"]["spec"]["containers"]
        mounts = {
            mount["mountPath"]: lab.directory / mount["name"] / mount.get("subPath", "")
            for mount in container["volumeMounts"]
        }
        names = [
            f"{service['metadata']['name']}.ml.svc"
            for service in of_kind(objects, "Service")
            if selects(service["spec"]["selector"], workload)
        ]
        for _ in range(workload["spec"]["replicas"]):
            pods.append((network.add(*names), container, relocate(container["args"], mounts)))
    assert len(pods) == 4 + secure

    # All have their names first, which the chart ensures by delaying the readiness probe.
    processes = [host.start("rowcall-server", *arguments) for host, _, arguments in pods]
    for (host, container, _), process in zip(pods, processes, strict=True):
        for kind in ("livenessProbe", "readinessProbe"):
            probe = container[kind]["grpc"]
            argv = ["rowcall", "health", f"--target={host.address}:{probe['port']}"]
            argv += {"liveness": ["--live"], None: []}[probe.get("service")]
            process.wait_for(lambda argv=argv: network.outside.succeeds(*argv), kind)
        assert ("can read every table" in process.log()) != secure

    lookup = ["rowcall", "lookup", "--target=models-rowcall.ml.svc:7400", "items", "2,1", "--json"]
    if secure:
        lookup += ["--tls-ca", ca.cert, *identity.flags]
        assert "UNAUTHENTICATED" in network.outside.run(*lookup, status=1).stderr
        lookup += ["--token-file", lab.directory / "token/tokens"]
    assert json.loads(network.outside.run(*lookup).stdout)["values"] == [4, 5, 2, 3]
