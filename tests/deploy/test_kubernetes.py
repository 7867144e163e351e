"""The chart against Kubernetes' API server and controllers. No pod runs: the tests say which are
ready, as a kubelet would."""

import json
import re

import pytest
from certificates import Authority
from chart import CHART, DISK, LOCAL_SSD, PLAIN, S3, SECURE
from harness import ROOT, run, wait_for
from hosts import Host, needs, needs_namespaces

pytestmark = [
    needs("etcd", "git", "helm", "kube-apiserver", "kube-controller-manager", "kubectl"),
    needs_namespaces,
]
POLICY = ROOT / "deploy/helm/keep-last-replica.yaml"
RELEASE_0_1 = re.findall(r"(?m)^0\.1 +(\w+)", (ROOT / ".ci/releases.txt").read_text())[0]


@pytest.fixture(scope="module")
def kubernetes(module_lab):
    """Runs helm or kubectl against a control plane that has no nodes."""
    host, folder = Host(module_lab), module_lab.directory
    identity = Authority(folder / "ca").issue()
    (folder / "tokens.csv").write_text(
        "token,admin,1,system:masters\nmanager,system:kube-controller-manager,2\n"
    )
    host.start("etcd", f"--data-dir={folder}/etcd", "--unsafe-no-fsync")
    server = host.start(
        "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/24",
        "--authorization-mode=RBAC",
        "--disable-admission-plugins=ServiceAccount",
        f"--tls-cert-file={identity.cert}",
        f"--tls-private-key-file={identity.key}",
        f"--token-auth-file={folder}/tokens.csv",
        f"--service-account-key-file={identity.cert}",
        f"--service-account-signing-key-file={identity.key}",
        "--service-account-issuer=https://127.0.0.1",
    )
    cluster = {"server": "https://127.0.0.1:6443", "certificate-authority": "ca/ca.crt"}
    for name, token in {"kubeconfig": "token", "manager": "manager"}.items():
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [
                {"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "ml"}}
            ],
            "current-context": "test",
        }
        (folder / name).write_text(json.dumps(config))
    env = {"KUBECONFIG": f"{folder}/kubeconfig", "HOME": str(folder)}

    def call(*argv, **options):
        return host.run(*argv, env=env, **options)

    ready = ["kubectl", "get", "--raw=/readyz"]
    server.wait_for(lambda: call(*ready, status=None).returncode == 0, "readiness")
    host.start(
        "kube-controller-manager",
        f"--kubeconfig={folder}/manager",
        "--controllers=statefulset,deployment,replicaset,disruption",
        "--use-service-account-credentials",
        "--leader-elect=false",
        "--secure-port=0",
    )
    call("kubectl", "create", "namespace", "ml")
    call("kubectl", "label", "namespace", "ml", "pod-security.kubernetes.io/enforce=restricted")
    return call


class Shard:
    """A release with one shard, whose pods are told apart by their image's tag."""

    def __init__(self, kubernetes, release):
        self._call = kubernetes
        self._release = release
        self.name = f"{release}-rowcall-shard-0"

    def deploy(self, tag, *settings, chart=CHART, **options):
        values = ",".join([PLAIN, "shards=1", f"image.tag={tag}", *settings])
        argv = ["helm", "upgrade", "--install", self._release, chart, "--set", values]
        return self._call(*argv, **options)

    def pods(self):
        """Such as "b a+": replica 0 has the tag b and is loading, and replica 1 is ready."""
        selector = f"--selector=app.kubernetes.io/instance={self._release}"
        words = []
        for pod in get(self._call, "pods", selector)["items"]:
            ready = any(c["status"] == "True" for c in pod["status"].get("conditions", []))
            words.append(pod["spec"]["containers"][0]["image"].partition(":")[2] + "+" * ready)
        return " ".join(words)

    def expect(self, pods):
        """Waits for these pods, once the controller has acted on the newest settings."""

        def seen():
            item = get(self._call, "statefulset", self.name)
            return item["status"].get("observedGeneration") == item["metadata"]["generation"]

        wait_for(seen, "the controller")
        wait_for(lambda: self.pods() == pods, f"the pods {pods}")

    def set_ready(self, *replicas):
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        names = [f"{self.name}-{replica}" for replica in replicas]
        patch = json.dumps({"status": status})
        self._call("kubectl", "patch", "pod", *names, "--subresource=status", "--patch", patch)

    def reach_the_last_replica(self, first_chart=CHART):
        """Installs a, and upgrades to b until only replica 1 is ready."""
        self.deploy("a", chart=first_chart)
        self.expect("a a")  # At a cold start, neither waits for the other.
        self.set_ready(0, 1)
        self.deploy("b")
        self.expect("a+ b")
        self.set_ready(1)
        self.expect("b b+")


def get(kubernetes, *what):
    return json.loads(kubernetes("kubectl", "get", *what, "--output=json").stdout)


@pytest.fixture(scope="module")
def released_chart(tmp_path_factory):
    if run("git", "-C", ROOT, "cat-file", "-e", RELEASE_0_1, status=None).returncode != 0:
        pytest.skip("needs the git history")
    folder = tmp_path_factory.mktemp("released")
    tree = f"{RELEASE_0_1}:{CHART.relative_to(ROOT)}"
    run("git", "-C", ROOT, "archive", f"--output={folder}/chart.tgz", "--prefix=rowcall/", tree)
    return folder / "chart.tgz"


def test_it_installs_and_upgrades(kubernetes):
    kubernetes("helm", "install", "models", CHART, "--set", PLAIN)
    everything = f"{S3},{SECURE},{LOCAL_SSD},antiAffinity=required,nodeSelector.pool=big"
    everything += ",priorityClassName="
    kubernetes("helm", "install", "x" * 53, CHART, "--set", everything)
    selector = f"--selector=app.kubernetes.io/instance in (models, {'x' * 53})"
    wait_for(lambda: len(get(kubernetes, "pods", selector)["items"]) == 6 + 7, "every pod")

    upgrade = ["helm", "upgrade", "models", CHART, "--set"]
    kubernetes(*upgrade, f"{PLAIN},{SECURE},{DISK},replicas=3")
    assert "a second release" in kubernetes(*upgrade, f"{PLAIN},shards=4", status=1).stderr


def test_an_upgrade_that_would_stop_the_only_ready_replica_is_refused(kubernetes, released_chart):
    shard = Shard(kubernetes, "twice")
    shard.reach_the_last_replica(released_chart)
    for change in (["c"], ["b", "replicas=1"]):
        assert f"{shard.name}-1" in shard.deploy(*change, status=1).stderr
    shard.deploy("b", "metrics.podMonitorLabels.restarts=nothing")
    shard.expect("b b+")

    # If replica 0 will never be ready, a further replica is replaced first.
    shard.deploy("c", "replicas=3")
    shard.expect("b b+ c")
    assert f"{shard.name}-1" in shard.deploy("c", "replicas=2", status=1).stderr
    shard.set_ready(2)
    shard.expect("b c c+")


def test_an_upgrade_that_never_gets_ready_can_be_replaced_or_rolled_back(kubernetes):
    shard = Shard(kubernetes, "broken")
    shard.deploy("a")
    shard.expect("a a")
    shard.set_ready(0, 1)
    for tag in "bc":
        shard.deploy(tag)
        shard.expect(f"a+ {tag}")
    kubernetes("helm", "rollback", "broken", 1)
    shard.expect("a+ a")

    # One replica can only be restarted.
    shard.deploy("d", "replicas=1")
    shard.expect("d")


def test_the_policy_makes_a_rollback_wait_for_a_second_replica(kubernetes, released_chart, request):
    kubernetes("kubectl", "apply", "--filename", POLICY)
    request.addfinalizer(lambda: kubernetes("kubectl", "delete", "--filename", POLICY))
    shard = Shard(kubernetes, "policy")
    shard.reach_the_last_replica(released_chart)

    def refusals():
        selector = f"--field-selector=involvedObject.name={shard.name},reason=FailedDelete"
        return [event["message"] for event in get(kubernetes, "events", selector)["items"]]

    kubernetes("helm", "rollback", "policy", 1)
    wait_for(lambda: refusals() or shard.pods() != "b b+", "the controller to try")
    assert shard.pods() == "b b+"
    assert "only ready replica" in refusals()[0]

    # The way out if replica 0 will never be ready. The rollback then goes on by itself.
    kubernetes("kubectl", "delete", "pod", f"{shard.name}-0")
    shard.expect("a b+")
    shard.set_ready(0)
    shard.expect("a+ a")

    # It holds up neither a shard of one replica nor a shutdown.
    shard.deploy("c", "replicas=1")
    shard.expect("c")
    shard.set_ready(0)
    kubernetes("kubectl", "scale", "statefulset", shard.name, "--replicas=0")
    shard.expect("")
