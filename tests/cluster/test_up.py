"""`rowcall up` and the lives of its servers."""

import os
import re
import signal
import socket
from pathlib import Path

import numpy as np
import pytest
from harness import BIN, Api, fails, rowcall, rowcall_json, wait_for

ROWS = np.arange(20, dtype=np.float32).reshape(10, 2)


def up(lab, *flags, env=None):
    process = lab.start(BIN / "rowcall", "up", *flags, env=env)
    process.wait_for(lambda: process.output().endswith("\n"), "the ready line")
    return process


def pids(log):
    return [int(pid) for pid in re.findall(r"started shard .*, pid (\d+)", log)]


def alive(pid):
    try:
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


def test_every_server_answers_once_it_says_ready(lab):
    addresses, metrics = lab.addresses(4), lab.ports(4)
    flags = ["--shards", 2, "--replicas=2", "--strategy", "div", "--mirror-below=0"]
    flags += ["--listen", addresses[0], "--metrics-listen", f"127.0.0.1:{metrics[0]}"]
    process = up(lab, *lab.table("t", ROWS), *flags)
    assert process.output() == f"ready {','.join(addresses)}\n"
    for address, port in zip(addresses, metrics, strict=True):
        assert (lab.enter(Api(address)).lookup("t", range(10)) == ROWS).all()
        socket.create_connection(("127.0.0.1", port)).close()

    description = rowcall_json("describe", "--target", addresses[3])
    assert description["strategy"] == "div"
    assert {s["address"]: s["shard"] for s in description["servers"]} == dict(
        zip(addresses, [0, 1, 0, 1], strict=True)
    )

    os.kill(pids(process.log())[1], signal.SIGKILL)
    process.wait_for(lambda: "killed by signal 9" in process.log(), "a note of the death")
    assert (lab.enter(Api(addresses[0])).lookup("t", range(10)) == ROWS).all()
    assert process.stop() == 0


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 0), (signal.SIGTERM, 0), (signal.SIGKILL, -9)]
)
def test_no_server_outlives_it(lab, number, status):
    process = up(lab, *lab.table("t", ROWS), "--shards", 2, "--listen", lab.addresses(2)[0])
    first, second = pids(process.log())
    os.kill(second, signal.SIGSTOP)
    process.send(number)
    assert process.wait() == status
    wait_for(lambda: not alive(first) and not alive(second), "the servers to end")


def test_it_fails_once_every_server_is_gone(lab):
    process = up(lab, *lab.table("t", ROWS), "--listen", lab.address())
    os.kill(pids(process.log())[0], signal.SIGKILL)
    assert process.wait() == 1


def test_the_environment_and_a_config_file_reach_the_servers(lab):
    address, config, token = lab.address(), lab.directory / "conf", lab.directory / "token"
    token.write_text("0123456789abcdef0123456789abcdef\n")
    config.write_text(f"listen = {address}\ntoken-file = {token}\nmax-ids = 3\n")
    up(lab, "--config", config, env={"ROWCALL_TABLE": f"t={lab.save('t', ROWS)}"})
    with fails("UNAUTHENTICATED"):
        lab.enter(Api(address)).lookup("t", [1])
    assert rowcall_json("describe", "--target", address, "--token-file", token)["max_ids"] == 3


def test_it_waits_for_the_first_publish_to_an_empty_folder(lab):
    address, repository = lab.address(), lab.directory / "repository"
    flags = ["--repository", repository, "--listen", address]
    assert "No such file" in rowcall("up", *flags, status=1).stderr
    repository.mkdir()
    process = lab.start(BIN / "rowcall", "up", *flags)
    process.wait_for(lambda: "waiting for the repository" in process.log(), "a warning")
    assert process.output() == ""
    rowcall("publish", repository, *lab.table("t", ROWS))
    process.wait_for(process.output, "the ready line")
    assert rowcall_json("lookup", "--target", address, "t", 1)["values"] == [2, 3]


def test_a_port_that_another_cluster_has(lab):
    first, second = lab.addresses(2)
    source = lab.table("t", ROWS)
    other = lab.server(*source, address=second)
    done = rowcall("up", *source, "--shards", 2, "--listen", first, status=1)
    assert f"cannot listen on {second}: Address already in use" in done.stderr
    assert done.stdout == ""
    assert (other.api.lookup("t", [1]) == ROWS[[1]]).all()


@pytest.mark.parametrize(
    ("flags", "status", "text"),
    [
        (["--table", "u=/nonexistent.npy"], 1, "/nonexistent.npy"),
        (["--no-such-flag"], 2, 'unknown flag "--no-such-flag"'),
        (["--strategy", "hash"], 2, "not one of mod, div"),
        (["--shard", "0/2"], 2, "--shard follows from --shards"),
    ],
)
def test_a_server_that_cannot_start(lab, flags, status, text):
    flags = [*lab.table("t", ROWS), "--shards", 2, "--listen", lab.addresses(2)[0], *flags]
    done = rowcall("up", *flags, status=status)
    assert text in done.stderr
    assert done.stdout == ""
    assert not any(map(alive, pids(done.stderr)))


def test_it_needs_something_to_serve(lab):
    assert "--table" in rowcall("up", "--listen", lab.address(), status=2).stderr
