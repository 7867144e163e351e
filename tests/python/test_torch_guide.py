"""Follows docs/guides/torchrec.md, as test_guide.py does its page."""

import os
import re
import sys
from pathlib import Path

import pytest
from harness import BIN, ROOT, run
from test_guide import blocks_of, commands_of

pytest.importorskip("torchrec")


def test_the_torchrec_guide(lab, monkeypatch):
    addresses = lab.addresses(3)
    page = (ROOT / "docs/guides/torchrec.md").read_text()
    page = re.sub(r"127\.0\.0\.1:740(\d)", lambda port: addresses[int(port[1])], page)
    env = {
        "PATH": os.pathsep.join([str(BIN), str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": str(ROOT / "client/python/src"),
        "GLOO_SOCKET_IFNAME": "lo",
        "PET_MASTER_PORT": lab.address().rpartition(":")[2],
    }
    monkeypatch.chdir(lab.directory)
    cluster = None
    for language, block in blocks_of(page):
        if language == "python":
            Path(re.match(r"# (\w+\.py)\n", block)[1]).write_text(block)
            continue
        for command, shown in commands_of(block):
            if command.endswith(" &"):
                cluster = lab.start("bash", "-c", f"exec {command.removesuffix(' &')}", env=env)
                cluster.wait_for(lambda job=cluster, line=shown: job.output() == line, shown)
            elif command == "kill %1":
                assert cluster.stop() == 0
            else:  # The logs are left on stderr, so that a failure shows them.
                done = run("bash", "-c", re.sub(r" 2>\S+", "", command), env=env, timeout=240)
                assert done.stdout == shown, done.stderr
    assert not cluster.running
