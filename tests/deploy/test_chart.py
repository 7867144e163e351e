"""The chart against a real API server, and its pods' command lines run as processes."""

import json
import shutil

import numpy as np
import pytest
import yaml
from certificates import Authority
from harness import ROOT, rowcall, run, wait_for
from hosts import Host, Network, needs, needs_namespaces, relocate

pytestmark = needs("helm")
CHART = ROOT / "deploy/helm/rowcall"
ROWS = np.arange(20, dtype=np.float32).reshape(10, 2)

PLAIN = "repository.volume.persistentVolumeClaim.claimName=models,repository.subPath=repo"
SECURE = "tls.secretName=tls,tls.requireClientCert=true,token.secretName=token,gateways.replicas=1"
S3 = "repository.s3.path=bucket/repo,repository.s3.secretName=s3"


def render(*settings):
    done = run("helm", "template", "models", CHART, "--namespace=ml", "--set", ",".join(settings))
    return [item for item in yaml.safe_load_all(done.stdout) if item]


def of_kind(objects, *kinds):
    return [item for item in objects if item["kind"] in kinds]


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


@pytest.fixture
def kubernetes(lab):
    """Runs helm or kubectl against an API server that has no nodes."""
    host, folder = Host(lab), lab.directory
    identity = Authority(folder / "ca").issue()
    (folder / "tokens.csv").write_text("token,admin,1,system:masters\n")
    host.start("etcd", f"--data-dir={folder}/etcd", "--unsafe-no-fsync")
    server = host.start(
        "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/24",
        "--disable-admission-plugins=ServiceAccount",
        f"--tls-cert-file={identity.cert}",
        f"--tls-private-key-file={identity.key}",
        f"--token-auth-file={folder}/tokens.csv",
        f"--service-account-key-file={identity.cert}",
        f"--service-account-signing-key-file={identity.key}",
        "--service-account-issuer=https://127.0.0.1",
    )
    cluster = {"server": "https://127.0.0.1:6443", "certificate-authority": "ca/ca.crt"}
    config = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": "token"}}],
        "contexts": [
            {"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "ml"}}
        ],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    env = {"KUBECONFIG": f"{folder}/kubeconfig", "HOME": str(folder)}

    def call(*argv, **options):
        return host.run(*argv, env=env, **options)

    ready = ["kubectl", "get", "--raw=/readyz"]
    server.wait_for(lambda: call(*ready, status=None).returncode == 0, "readiness")
    call("kubectl", "create", "namespace", "ml")
    call("kubectl", "label", "namespace", "ml", "pod-security.kubernetes.io/enforce=restricted")
    return call


@needs("etcd", "kube-apiserver", "kubectl")
@needs_namespaces
def test_it_installs_and_upgrades(kubernetes):
    kubernetes("helm", "install", "models", CHART, "--set", PLAIN)
    everything = f"{S3},{SECURE},antiAffinity=required,nodeSelector.pool=big,priorityClassName="
    kubernetes("helm", "install", "x" * 53, CHART, "--set", everything)

    # With no controllers, the pods that they would make are put to the API server here.
    listing = kubernetes("kubectl", "get", "statefulsets,deployments", "--output=json")
    workloads = json.loads(listing.stdout)["items"]
    assert len(workloads) == 7
    pods = []
    for workload in workloads:
        pod = {"apiVersion": "v1", "kind": "Pod", **workload["spec"]["template"]}
        name = workload["metadata"]["name"]
        pod["metadata"]["name"] = f"{name}-0"
        pod["metadata"]["labels"]["controller-revision-hash"] = f"{name}-0123456789"
        pods.append(pod)
    kubernetes("kubectl", "create", "--filename=-", stdin=yaml.safe_dump_all(pods))

    upgrade = ["helm", "upgrade", "models", CHART, "--set"]
    kubernetes(*upgrade, f"{PLAIN},{SECURE},replicas=3")
    assert "a second release" in kubernetes(*upgrade, f"{PLAIN},shards=4", status=1).stderr


@needs_namespaces
@pytest.mark.parametrize("secure", [False, True])
def test_the_pods_form_a_cluster(lab, secure):
    objects = render(PLAIN, "shards=2,mirrorBelow=0", *[SECURE] * secure)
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


@needs("rclone")
@needs_namespaces
def test_the_sidecar_follows_a_repository_in_s3(lab):
    host, folder = Host(lab), lab.directory
    keys = {"AWS_ACCESS_KEY_ID": "test-key-id", "AWS_SECRET_ACCESS_KEY": "test-secret-key"}
    (folder / "s3/bucket").mkdir(parents=True)
    s3 = host.start(
        "rclone",
        "serve",
        "s3",
        folder / "s3",
        "--addr=127.0.0.1:9000",
        "--auth-key",
        ",".join(keys.values()),
    )
    s3.wait_for(lambda: "127.0.0.1:9000" in s3.log(), "its port")

    settings = {"provider": "Rclone", "endpoint": "http://127.0.0.1:9000", "intervalSeconds": 1}
    objects = render(S3, "shards=1", *(f"repository.s3.{k}={v}" for k, v in settings.items()))
    pod = of_kind(objects, "StatefulSet")[0]["spec"]["template"]["spec"]
    (first_sync,), (_, sidecar) = pod["initContainers"], pod["containers"]
    mounts = {mount["mountPath"]: folder / mount["name"] for mount in sidecar["volumeMounts"]}
    for path in mounts.values():
        path.mkdir()
    for name, text in of_kind(objects, "ConfigMap")[0]["data"].items():
        (folder / "scripts" / name).write_text(text)
    env = {
        item["name"]: keys[item["valueFrom"]["secretKeyRef"]["key"]]
        if "valueFrom" in item
        else item["value"]
        for item in sidecar["env"]
    }
    assert "RCLONE_S3_ENV_AUTH" not in env

    source, copy = folder / "source", mounts["/data"]

    def upload(*command):
        rowcall(command[0], source, *command[1:])
        host.run(CHART / "files/sync.sh", source, ":s3:bucket/repo", env=env)

    upload("publish", *lab.table("items", ROWS))
    host.run(*relocate(first_sync["command"], mounts), env=env)
    server = lab.server("--repository", copy)
    assert (server.api.lookup("items", [3]) == ROWS[3]).all()

    syncing = host.start(*relocate(sidecar["command"], mounts), env=env)
    upload("publish", *lab.table("items", -ROWS))
    wait_for(lambda: (server.api.lookup("items", [3]) == -ROWS[3]).all(), "the new version")
    assert "refus" not in server.log()
    arrived = {path.name: path.stat().st_ctime_ns for path in (copy / "default/2").iterdir()}
    assert max(arrived, key=arrived.get) == "manifest.json"

    upload("prune", "--keep=1")
    wait_for(lambda: not list(copy.glob("default/1/*")), "the pruned version to go")

    # A source that has vanished is not copied.
    shutil.rmtree(source)
    source.mkdir()
    assert "not a repository" in host.run(CHART / "files/sync.sh", source, copy, status=1).stderr
    rowcall("verify", copy)
    syncing.stop()


@needs("rclone")
@pytest.mark.parametrize("other", ["repository", "files"])
def test_the_sync_script_overwrites_only_its_own_copy(lab, other):
    source, target = lab.directory / "source", lab.directory / "target"
    rowcall("publish", source, *lab.table("items", ROWS))
    if other == "repository":
        for _ in range(2):
            rowcall("publish", target, *lab.table("items", -ROWS))
    else:
        target.mkdir()
        (target / "notes.txt").write_text("mine")

    def contents():
        return {path: path.read_bytes() for path in target.rglob("*") if path.is_file()}

    before = contents()
    assert "other than a copy" in run(CHART / "files/sync.sh", source, target, status=1).stderr
    assert contents() == before
