"""What the Compose files render, run as processes."""

import json
import re
import stat

import pytest
import yaml
from harness import ROOT, run, wait_for
from hosts import Network, needs, needs_namespaces, relocate

pytestmark = needs("docker-compose")
FILES = [ROOT / "deploy/compose" / name for name in ("compose.yaml", "compose.production.yaml")]


def render(files, repository=""):
    flags = [f"--file={file}" for file in files]
    done = run("docker-compose", *flags, "config", "--format=json", env={"REPOSITORY": repository})
    return json.loads(done.stdout)["services"]


def image_defaults():
    dockerfile = (ROOT / "Dockerfile").read_text()
    entrypoint = json.loads(re.search(r"^ENTRYPOINT (.*)", dockerfile, re.MULTILINE)[1])
    return entrypoint, dict(re.findall(r"^ENV (\w+)=(.*)", dockerfile, re.MULTILINE))


@needs_namespaces
@pytest.mark.parametrize("replicas", [1, 2])
def test_the_containers_form_a_cluster(lab, replicas):
    services = render(FILES[:replicas])
    entrypoint, variables = image_defaults()
    network = Network(lab)
    volume = lab.directory / "sample"

    def command(service):
        mounts = {mount["target"]: volume for mount in service.get("volumes", [])}
        argv = (service.get("entrypoint") or entrypoint) + (service.get("command") or [])
        return relocate(argv, {**mounts, "/tmp": lab.directory})

    volume.mkdir()
    for _ in range(2):  # It runs at every `up`.
        network.outside.run(*command(services["sample"]))
    assert [path.name for path in volume.glob("default/[0-9]*")] == ["1"]

    hosts = []
    for name, service in services.items():
        if service["image"] == "rowcall" and name != "sample":
            for _ in range(service.get("deploy", {}).get("replicas", 1)):
                hosts.append(network.add(name))
                hosts[-1].start(*command(service), env={**variables, **service["environment"]})
    assert len(hosts) == 3 * replicas + 1
    for host in hosts:
        wait_for(lambda h=host: h.succeeds("rowcall", "health", "--target=127.0.0.1:7400"))

    target = f"--target=gateway:{services['gateway']['ports'][0]['target']}"
    source = f"--table=items={lab.directory}/items.npy"
    lookup = ["rowcall", "lookup", "items", "0,1,2,99999", "--json"]
    assert (
        network.outside.run(*lookup, target).stdout == network.outside.run(*lookup, source).stdout
    )

    def ready_servers():
        view = json.loads(network.outside.run("rowcall", "describe", target, "--json").stdout)
        return sum(server["ready"] for server in view["servers"])

    wait_for(lambda: ready_servers() == 3 * replicas, "the gateway to find every replica")


def test_a_users_repository_is_only_read(tmp_path):
    for name, service in render(FILES, str(tmp_path)).items():
        mounts = [m for m in service.get("volumes", []) if m["source"] == str(tmp_path)]
        assert [m["read_only"] for m in mounts] == [True] * name.startswith("shard")


def test_monitoring_has_its_files_and_finds_every_server():
    services = render(FILES)
    for service in services.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        for mount in service.get("volumes", []):
            if mount["type"] == "bind":
                assert stat.S_ISREG((ROOT / mount["source"]).stat().st_mode)

    config = yaml.safe_load((ROOT / "deploy/monitoring/prometheus.yml").read_text())
    (found,) = config["scrape_configs"][0]["dns_sd_configs"]
    exporters = {
        name: listen
        for name, service in services.items()
        if (listen := service.get("environment", {}).get("ROWCALL_METRICS_LISTEN"))
    }
    assert exporters == dict.fromkeys(found["names"], f"0.0.0.0:{found['port']}")
