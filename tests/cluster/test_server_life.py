"""How rowcall-server is configured, starts, reports its health, logs and stops."""

import json
import os
import re
import shutil
import signal
import socket

import grpc
import numpy as np
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from harness import BIN, ROOT, fails, rowcall, run

ROWS = np.arange(20, dtype=np.float32).reshape(10, 2)
SERVER = BIN / "rowcall-server"
Status = health_pb2.HealthCheckResponse.ServingStatus


def health(server, service=""):
    stub = health_pb2_grpc.HealthStub(server.api.channel)
    try:
        return Status.Name(stub.Check(health_pb2.HealthCheckRequest(service=service), 60).status)
    except grpc.RpcError as error:
        return error.code().name


def await_health(server, status, service=""):
    server.wait_for(lambda: health(server, service) == status, f"health {status}")


def test_typed_flags_beat_variables_which_beat_the_config_file(lab):
    config = lab.directory / "server.conf"
    config.write_text(
        f"# Two tables.\ntable = a={lab.save('a', ROWS)}\ntable = b={lab.save('b', -ROWS)}\n"
        "max-ids = 1\nmax-reply-bytes = 1KiB\nthreads = 3\n"
    )
    env = {"ROWCALL_CONFIG": str(config), "ROWCALL_MAX_IDS": "2", "ROWCALL_THREADS": "4"}
    server = lab.server("--threads=5", env=env)
    assert (server.api.lookup("b", [1, 2]) == -ROWS[1:3]).all()
    limits = server.api.describe()
    assert (limits.max_ids, limits.max_reply_bytes) == (2, 1024)
    assert "threads: 5" in server.log()


def test_threads_follow_the_cpus_allowed(lab):
    one_cpu = ["taskset", "--cpu-list", min(os.sched_getaffinity(0))]
    assert "threads: 1," in lab.server(*lab.table("items", ROWS), prefix=one_cpu).log()


def test_every_flag_is_documented():
    flags = set(re.findall(r"--[a-z-]+", run(SERVER, "--help").stdout))
    pages = "".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    assert flags - set(re.findall(r"--[a-z-]+", pages)) <= {"--some-flag"}


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        ("", "nothing to serve"),
        ("--table a=x --shard 3/3", "0/3, 1/3 and 2/3"),
        ("--table a=x --shard 1", "INDEX/COUNT"),
        ("--table a=x --repository r", "not both"),
        ("--repository r --shard 0/2", "needs --peers"),
        ("--peers 127.0.0.1:1 --shard 0/2", "--shard needs"),
        ("--table a=x --metrics-listen 127.0.0.1:0", "a port from 1"),
        ("--table a=x --threads 0", "--threads"),
        ("--table a=x --max-request-bytes 2GiB", "under 2GiB"),
        ("--repository r --poll-interval 0s", "--poll-interval"),
    ],
)
def test_wrong_usage_exits_2(lab, flags, text):
    assert text in run(SERVER, "--listen", lab.address(), *flags.split(), status=2).stderr


@pytest.mark.parametrize("flag", ["--listen", "--metrics-listen", "--health-listen"])
def test_a_port_in_use_is_named(lab, flag):
    table = lab.table("items", ROWS)
    taken = lab.server(*table).address
    addresses = {"--listen": lab.address(), flag: taken}
    log = run(SERVER, *table, *(f"{k}={v}" for k, v in addresses.items()), status=1).stderr
    assert f"{taken}: the address is already in use" in log


def test_one_port_given_twice_fails_cleanly(lab):
    address = lab.address()
    flags = [*lab.table("items", ROWS), "--listen", address, "--metrics-listen", address]
    assert f"cannot listen on {address}" in run(SERVER, *flags, status=1).stderr


def test_a_table_beyond_the_memory_limit_is_refused(lab):
    flags = [*lab.table("items", np.zeros((1024, 256), np.float32)), "--memory-limit=600KiB"]
    log = run(SERVER, *flags, "--listen", lab.address(), status=1).stderr
    assert re.search(r"need 1(\.0)? MiB.*--memory-limit", log)
    lab.server(*flags, "--shard=0/2", "--mirror-below=0")


def test_a_slow_load_is_alive_but_not_ready_and_can_be_stopped(lab):
    # A file that is one hole. The shard is small, but the fingerprint covers every row.
    path = lab.directory / "items.npy"
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (1 << 30, 64)}
        np.lib.format.write_array_header_1_0(file, header)
        file.truncate(file.tell() + (1 << 38))
    server = lab.server(f"--table=items={path}", "--shard=0/4096", "--drain-time=0s", wait=False)
    await_health(server, "SERVING", "liveness")
    assert health(server) == health(server, "rowcall.v1.EmbeddingService") == "NOT_SERVING"
    assert health(server, "other") == "NOT_FOUND"
    with fails("UNAVAILABLE"):
        server.api.lookup("items", [0])
    assert server.stop() == 0
    assert "loaded" not in server.log()
    path.unlink()


def test_a_server_waits_for_its_repository(lab):
    server = lab.server("--repository", lab.directory / "repo", wait=False)
    await_health(server, "SERVING", "liveness")
    assert health(server) == "NOT_SERVING"
    rowcall("publish", lab.directory / "made", *lab.table("items", ROWS))
    (lab.directory / "made").rename(lab.directory / "repo")
    await_health(server, "SERVING")
    assert (server.api.lookup("items", [3]) == ROWS[3]).all()


def test_a_shard_is_ready_alone_and_a_gateway_with_the_whole_cluster(lab):
    addresses = lab.addresses(2)
    peers = ["--peers", ",".join(addresses)]
    flags = [*lab.table("items", ROWS), *peers, "--mirror-below=0"]
    gateway = lab.server(*peers, wait=False)
    first = lab.server(*flags, "--shard=0/2", address=addresses[0])
    await_health(first, "SERVING")
    gateway.await_ready(1)
    assert health(gateway) == "NOT_SERVING"

    second = lab.server(*flags, "--shard=1/2", address=addresses[1])
    await_health(gateway, "SERVING")
    second.kill()
    gateway.wait_for(lambda: any(server.problem for server in gateway.view()), "a lost shard")
    assert (gateway.api.lookup("items", [2]) == ROWS[2]).all()
    assert health(gateway) == health(first) == "SERVING"
    first.kill()
    await_health(gateway, "NOT_SERVING")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_draining_server_is_not_ready_but_answers(lab, number):
    server = lab.server(*lab.table("items", ROWS), "--drain-time=1h")
    await_health(server, "SERVING")
    watch = health_pb2_grpc.HealthStub(server.api.channel).Watch(health_pb2.HealthCheckRequest())
    server.send(signal.SIGHUP)
    assert Status.Name(next(watch).status) == "SERVING"

    server.send(number)
    assert Status.Name(next(watch).status) == "NOT_SERVING"
    assert health(server, "liveness") == "SERVING"
    assert (server.api.lookup("items", [3]) == ROWS[3]).all()

    server.send(number)
    with fails("UNAVAILABLE", "stopping"):
        next(watch)
    assert server.wait() == 0


def test_reflection_describes_the_services(lab):
    database = ProtoReflectionDescriptorDatabase(lab.server(*lab.table("items", ROWS)).api.channel)
    pool = DescriptorPool(database)
    services = {name: pool.FindServiceByName(name) for name in database.get_services()}
    assert "grpc.health.v1.Health" in services
    assert "Lookup" in services["rowcall.v1.EmbeddingService"].methods_by_name
    with pytest.raises(KeyError):
        pool.FindServiceByName("no.Such")


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="needs grpcurl")
def test_grpcurl_finds_a_method_by_reflection(lab):
    grpcurl = ["grpcurl", "-plaintext", lab.server(*lab.table("items", ROWS)).address]
    assert "rpc Lookup" in run(*grpcurl, "describe", "rowcall.v1.EmbeddingService.Lookup").stdout
    assert '"items"' in run(*grpcurl, "rowcall.v1.EmbeddingService/Describe").stdout


FORGERY = 'x"}\n2030-01-01T00:00:00.000Z error: forged\r\x1b[2K'


@pytest.mark.parametrize("form", ["text", "json"])
def test_every_message_is_one_line(lab, form):
    def messages(log):
        if form == "json":
            return [json.loads(line)["message"] for line in log.splitlines()]
        return [re.fullmatch(r"\S+Z \w+: ([ -~]*)", line)[1] for line in log.splitlines()]

    flags = ["--log-level=debug", f"--log-format={form}"]
    server = lab.server("--repository", lab.directory / FORGERY, *flags, wait=False)
    server.wait_for(lambda: "2030" in server.log(), "a word of the missing repository")
    rowcall("publish", lab.directory / "made", *lab.table("items", ROWS))
    (lab.directory / "made").rename(lab.directory / FORGERY)
    server.await_ready()
    for names in ({"table": FORGERY}, {"table": "items", "model": FORGERY}):
        with fails("NOT_FOUND"):
            server.api.lookup(ids=[0], **names)
    with socket.create_connection(("127.0.0.1", server.address.split(":")[1])) as connection:
        connection.sendall(FORGERY.encode())
    assert server.stop() == 0
    assert not any(text.startswith("forged") for text in messages(server.log()))

    failed = run(SERVER, "--listen", lab.address(), f"--table=a={FORGERY}", *flags, status=1)
    assert messages(failed.stderr)[-1].startswith("NOT_FOUND")
