"""The API as tools that know nothing of Rowcall see it."""

import json
import shutil
import sys

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from harness import ROOT, rowcall, run

ROWS = np.arange(10, dtype=np.float32).reshape(5, 2)

GENERATED_CLIENT = """
import array, sys, grpc
from rowcall.v1.embedding_pb2 import LookupRequest, Query
from rowcall.v1.embedding_pb2_grpc import EmbeddingServiceStub

stub = EmbeddingServiceStub(grpc.insecure_channel(sys.argv[1]))
reply = stub.Lookup(LookupRequest(queries=[Query(table="t", ids=[3, 0])]))
print(array.array("f", reply.results[0].data).tolist())
"""


@pytest.fixture(scope="module")
def cluster(module_lab):
    counts = module_lab.table("counts", np.array([[2**63 - 1], [5]]), ["cat", "dog"])
    return module_lab.cluster(*module_lab.table("t", ROWS), *counts, shards=2)


def test_a_generated_stub(cluster, tmp_path):
    outputs = [f"--python_out={tmp_path}", f"--grpc_python_out={tmp_path}"]
    protos = [f"rowcall/v1/{name}.proto" for name in ("description", "embedding")]
    run(sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT / 'proto'}", *outputs, *protos)
    (tmp_path / "rowcall" / "__init__.py").touch()
    (tmp_path / "client.py").write_text(GENERATED_CLIENT)
    output = run(sys.executable, tmp_path / "client.py", cluster.addresses[1]).stdout
    assert json.loads(output) == [6, 7, 0, 1]


def test_reflection(cluster):
    database = ProtoReflectionDescriptorDatabase(cluster.api.channel)
    assert {"rowcall.v1.EmbeddingService", "grpc.health.v1.Health"} <= set(database.get_services())
    file = database.FindFileContainingSymbol("rowcall.v1.EmbeddingService")
    assert [method.name for method in file.service[0].method] == ["Lookup", "Describe"]


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")
def test_grpcurl_with_ids_typed_by_hand(cluster):
    def call(request, status=0):
        method = "rowcall.v1.EmbeddingService/Lookup"
        return run(
            "grpcurl", "-plaintext", "-d", request, cluster.addresses[0], method, status=status
        )

    reply = call("""{"readable": true, "queries": [
        {"table": "t", "ids": [3, 1]},
        {"table": "t", "ids": [3, 1], "combiner": "COMBINER_MEAN"},
        {"table": "counts", "keys": ["cat"]}]}""")
    rows, bag, counts = json.loads(reply.stdout)["results"]
    assert (rows["shape"], rows["floatValues"]) == (["2", "2"], [6, 7, 2, 3])
    assert bag["floatValues"] == [4, 5]
    assert counts["intValues"] == [str(2**63 - 1)]
    assert "OutOfRange" in call('{"queries": [{"table": "t", "ids": [5]}]}', None).stderr


def test_health_checks(cluster):
    check = health_pb2_grpc.HealthStub(cluster.api.channel).Check
    for service in ("", "liveness", "rowcall.v1.EmbeddingService"):
        reply = check(health_pb2.HealthCheckRequest(service=service))
        assert reply.status == reply.SERVING
    with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
        check(health_pb2.HealthCheckRequest(service="other"))
    assert rowcall("health", "--target", cluster.target).stdout.count("SERVING") == 2


def test_the_health_command_tells_alive_from_ready(lab):
    peer = lab.address()
    gateway = lab.server("--peers", peer, wait=False)

    def health(*flags):
        return rowcall("health", "--target", gateway.address, *flags, status=None)

    gateway.wait_for(lambda: health("--live").returncode == 0, "liveness")
    assert (health().returncode, "NOT_SERVING" in health().stderr) == (1, True)
    lab.server(*lab.table("t", ROWS), address=peer)
    gateway.wait_for(lambda: health().returncode == 0, "readiness")
    assert (gateway.api.lookup("t", [4]) == ROWS[[4]]).all()

    assert gateway.stop() == 0
    assert gateway.address in health("--live").stderr
