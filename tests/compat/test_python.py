"""The Python package of one release publishes to, and calls, the servers of another."""

import sys
from pathlib import Path

from harness import Api, run


def test_publishing_and_lookups(lab, sides):
    callers, servers = sides
    repository = lab.directory / "repository"

    def python(command, *arguments):
        program = [sys.executable, Path(__file__).with_name("python_caller.py")]
        env = {"PYTHONPATH": str(callers.package)}
        imported = run(*program, command, repository, *arguments, env=env).stdout
        assert Path(imported).is_relative_to(callers.package)

    python("publish")
    tokens = lab.directory / "tokens"
    tokens.write_text("sesame\n")
    flags = ["--repository", repository, "--token-file", tokens, "--max-ids=1000"]
    flags += ["--grace-period=60s"]
    cluster = lab.cluster(*flags, shards=2, wait=False, programs=servers.programs)
    for server in cluster.servers:
        server.api = lab.enter(Api(server.address, token="sesame"))
    python("call", cluster.await_ready().addresses[0], "sesame")
