"""Tokens, TLS and mutual TLS, on every RPC that a server has."""

import queue

import grpc
import numpy as np
import pytest
from certificates import Authority
from grpc_health.v1 import health_pb2, health_pb2_grpc
from harness import BIN, Api, fails, message, query, rowcall, rowcall_json, run, wait_for

ROWS = np.arange(20, dtype=np.float32).reshape(10, 2)
TOKEN = "s3cret-0123456789"

LOOKUP = message("LookupRequest")(queries=[query("items", [0, 1])]).SerializeToString()
LIST_SERVICES = b"\x3a\x00"
GUARDED = {
    "/rowcall.v1.EmbeddingService/Lookup": LOOKUP,
    "/rowcall.v1.EmbeddingService/Describe": b"",
    "/rowcall.v1.UsageService/Usage": b"",
    "/rowcall.v1.ShardService/Exchange": message("ExchangeRequest")(protocol=1).SerializeToString(),
    "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo": LIST_SERVICES,
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": LIST_SERVICES,
}


def outcomes(address, credentials=None, header=None):
    """The set of status codes that the guarded RPCs end with. A refusal must carry no data."""
    codes = set()
    with Api(address, credentials) as api:
        for method, request in GUARDED.items():
            metadata = [("authorization", header)] if header else []
            call = api.channel.stream_stream(method)(iter([request]), 60, metadata)
            answers = []
            try:
                answers.extend(call)
            except grpc.RpcError:
                assert not answers or call.code().name != "UNAUTHENTICATED", method
            codes.add(call.code().name)
    return codes


def is_healthy(address, credentials=None):
    with Api(address, credentials) as api:
        stub = health_pb2_grpc.HealthStub(api.channel)
        try:
            answer = stub.Check(health_pb2.HealthCheckRequest(), 60)
        except grpc.RpcError:
            return False
    return answer.status == answer.SERVING


def replace(path, content):
    """As Kubernetes updates a Secret: all at once."""
    new = path.with_suffix(".new")
    new.write_text(content)
    new.replace(path)


def secure_cluster(lab, *flags, credentials=None, token=None):
    cluster = lab.cluster(*lab.table("items", ROWS), *flags, shards=2, wait=False)
    for server in cluster.servers:
        server.api = lab.enter(Api(server.address, credentials, token))
    return cluster.await_ready()


@pytest.fixture
def tokens(lab):
    path = lab.directory / "tokens"
    path.write_text(f"\ufeff# for rankers\r\n\r\n{TOKEN}\r\n")
    return path


@pytest.fixture
def ca(lab):
    return Authority(lab.directory / "ca")


def test_the_list_of_guarded_rpcs_is_complete():
    files = [message(name).DESCRIPTOR.file for name in ("LookupRequest", "ExchangeRequest")]
    services = [service for file in files for service in file.services_by_name.values()]
    assert {f"/{s.full_name}/{m.name}" for s in services for m in s.methods} <= set(GUARDED)


def test_every_rpc_but_health_needs_the_token(lab, tokens):
    cluster = secure_cluster(lab, "--token-file", tokens, "--log-level=debug", token=TOKEN)
    address = cluster.addresses[0]
    for wrong in (None, TOKEN, "Bearer", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}0", "Bearer #"):
        assert outcomes(address, header=wrong) == {"UNAUTHENTICATED"}, wrong
    assert outcomes(address, header=f"Bearer {TOKEN}") == {"OK"}
    assert outcomes(address, header=f"bearer {TOKEN}") == {"OK"}
    wait_for(lambda: is_healthy(address))

    lookup = ["lookup", "--target", cluster.target, "items", "1"]
    assert rowcall_json(*lookup, "--token-file", tokens)["values"] == [2, 3]
    assert "requires a token" in rowcall(*lookup, status=1).stderr
    assert all(TOKEN[:-1] not in server.log() for server in cluster.servers)


def test_a_token_rotates_under_load(lab, tokens):
    cluster = secure_cluster(lab, "--token-file", tokens, token=TOKEN)
    own = lab.directory / "own"
    own.write_text(TOKEN)
    load = lab.load(cluster.target, "items", "--rate=200", "--batch=8", "--token-file", own)

    def all_answer(token, code):
        return all(outcomes(a, header=f"Bearer {token}") == {code} for a in cluster.addresses)

    replace(tokens, f"{TOKEN}\nnew\n")
    wait_for(lambda: all_answer("new", "OK"))
    replace(tokens, f"new\n{TOKEN}\n")
    replace(own, "new")
    load.advance(3)
    replace(tokens, "new\n")
    wait_for(lambda: all_answer(TOKEN, "UNAUTHENTICATED"))
    load.advance(3)
    assert load.finish()["errors"] == 0


@pytest.mark.parametrize("method", list(GUARDED)[3:])
def test_a_revoked_token_ends_an_open_stream(lab, tokens, method):
    server = secure_cluster(lab, "--token-file", tokens, token=TOKEN).servers[0]
    requests = queue.SimpleQueue()
    requests.put(GUARDED[method])
    metadata = [("authorization", f"Bearer {TOKEN}")]
    call = server.api.channel.stream_stream(method)(iter(requests.get, None), 60, metadata)
    assert next(call)
    replace(tokens, "new")
    with fails("UNAUTHENTICATED"):
        list(call)
    requests.put(None)


def test_an_emptied_token_file_opens_no_door(lab, tokens):
    server = secure_cluster(lab, "--token-file", tokens, token=TOKEN).servers[0]
    tokens.write_text("")
    wait_for(lambda: server.view() and "holds no token" in server.log())
    assert outcomes(server.address) == {"UNAUTHENTICATED"}
    assert outcomes(server.address, header=f"Bearer {TOKEN}") == {"OK"}


def test_tls_checks_the_servers_name_and_issuer(lab, ca):
    identity = ca.issue(names="DNS:rowcall")
    trust = ["--tls-ca", ca.cert, "--tls-server-name", "rowcall"]
    cluster = lab.cluster(*lab.table("items", ROWS), *identity.flags, *trust, shards=2, wait=False)
    lookup = ["lookup", "--target", cluster.addresses[0], "items", "0,1"]
    wait_for(lambda: rowcall(*lookup, *trust, status=None).returncode == 0)
    assert rowcall_json(*lookup, *trust)["values"] == [0, 1, 2, 3]

    other = Authority(lab.directory / "other")
    for wrong in ([], trust[:2], ["--tls-ca", other.cert, *trust[2:]]):
        assert "UNAVAILABLE" in rowcall(*lookup, *wrong, status=1).stderr


def test_mutual_tls_guards_every_rpc_but_health(lab, ca):
    good = ca.credentials(ca.issue("ranker"))
    flags = [*ca.issue().flags, "--tls-ca", ca.cert, "--require-client-cert"]
    cluster = secure_cluster(lab, *flags, credentials=good)
    address = cluster.addresses[0]
    stranger = Authority(lab.directory / "other").issue()

    assert (cluster.api.lookup("items", [0, 1]) == ROWS[:2]).all()
    assert outcomes(address, good) == {"OK"}
    assert outcomes(address, ca.credentials()) == {"UNAUTHENTICATED"}
    assert outcomes(address, ca.credentials(stranger)) == {"UNAVAILABLE"}
    assert outcomes(address) == {"UNAVAILABLE"}
    wait_for(lambda: is_healthy(address, ca.credentials()))


def test_a_certificate_does_not_stand_in_for_a_token(lab, ca, tokens):
    identity = ca.issue()
    good = ca.credentials(identity)
    flags = [*identity.flags, "--tls-ca", ca.cert, "--require-client-cert", "--token-file", tokens]
    address = secure_cluster(lab, *flags, credentials=good, token=TOKEN).addresses[0]
    assert outcomes(address, good) == {"UNAUTHENTICATED"}
    assert outcomes(address, ca.credentials(), f"Bearer {TOKEN}") == {"UNAUTHENTICATED"}
    assert outcomes(address, good, f"Bearer {TOKEN}") == {"OK"}


def test_the_plain_health_port_answers_nothing_else(lab, ca):
    probe = lab.address()
    flags = [*ca.issue().flags, "--tls-ca", ca.cert, "--require-client-cert"]
    lab.server(*lab.table("items", ROWS), *flags, "--health-listen", probe, wait=False)
    wait_for(lambda: is_healthy(probe))
    assert outcomes(probe) == {"UNIMPLEMENTED"}


def test_certificates_and_their_authority_rotate_without_a_restart(lab, ca):
    new_ca = Authority(lab.directory / "new")
    identity, new_identity = ca.issue(), new_ca.issue()
    old_caller = new_ca.credentials(ca.issue("old"))
    trusted = lab.directory / "trusted.crt"
    trusted.write_text(ca.cert.read_text())
    flags = [*identity.flags, "--tls-ca", trusted, "--require-client-cert"]
    first, second = secure_cluster(lab, *flags, credentials=ca.credentials(identity)).servers

    # A certificate without its key must not harm the server or its connections.
    replace(identity.cert, new_identity.cert.read_text())
    wait_for(lambda: not is_healthy(first.address, ca.credentials()))
    assert (first.api.lookup("items", [0, 1]) == ROWS[:2]).all()

    replace(identity.key, new_identity.key.read_text())
    replace(trusted, new_ca.cert.read_text())
    new_caller = new_ca.credentials(new_identity)
    wait_for(lambda: outcomes(first.address, new_caller) == {"OK"})
    assert "OK" not in outcomes(first.address, old_caller)

    # The first server must also use the new files as the second's client.
    second.kill()
    wait_for(lambda: any(server.problem for server in first.view()))
    second.start()
    first.await_ready(2)
    assert (first.api.lookup("items", [0, 1]) == ROWS[:2]).all()


def test_bad_credential_files_stop_the_server_and_are_named(lab, ca):
    one, two = ca.issue("one"), ca.issue("two")
    empty, spaced = lab.directory / "empty", lab.directory / "spaced"
    empty.touch()
    spaced.write_text("Bearer hunter2\n")
    server = [BIN / "rowcall-server", *lab.table("items", ROWS), "--listen", lab.address()]
    for flags, status, text in [
        (["--tls-cert", one.cert, "--tls-key", two.key], 1, "is not the key of certificate"),
        (["--tls-cert", one.key, "--tls-key", one.cert], 1, "holds no certificate"),
        ([*one.flags, "--tls-ca", "nowhere.crt"], 1, '"nowhere.crt": No such file'),
        (["--token-file", empty], 1, "holds no token"),
        (["--token-file", lab.directory], 1, "Is a directory"),
        (["--token-file", spaced], 1, "line 1 is not a token"),
        (["--token-file", ""], 2, "--token-file: it is empty"),
        (["--tls-cert=", "--tls-key="], 2, "--tls-cert: it is empty"),
        (["--tls-cert", one.cert], 2, "--tls-key"),
        (["--require-client-cert", "--tls-ca", ca.cert], 2, "--tls-cert"),
        ([*one.flags, "--require-client-cert"], 2, "--tls-ca"),
    ]:
        log = run(*server, *flags, status=status).stderr
        assert text in log
        assert "hunter2" not in log
