"""Follows docs/guides/pytorch-to-cluster.md, and compares what happens with what it shows.

A `python` block is saved under the name in its first line. In a `console` block, each line that
starts with "$ " is run, and must print the lines below it.
"""

import os
import re
import sys
from pathlib import Path

import pytest
from harness import BIN, ROOT, run

pytest.importorskip("torch")

GUIDE = ROOT / "docs/guides/pytorch-to-cluster.md"


def blocks_of(page):
    """The language and the text of each code block."""
    return re.findall(r"^```(\w*)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)


def commands_of(block):
    """Each command, and the output that follows it."""
    return [entry.split("\n", 1) for entry in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]]


def comparable(output):
    """Without what depends on the clock, or on how much memory the machine has."""
    output = re.sub(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d", "TIME", output)
    return re.sub(r"[\d.]+ MiB of reply", "SIZE of reply", output)


def test_the_guide(lab, monkeypatch):
    addresses = lab.addresses(3)
    page = re.sub(r"127\.0\.0\.1:740(\d)", lambda port: addresses[int(port[1])], GUIDE.read_text())
    (language, _), *blocks = blocks_of(page)
    assert language == "sh", "the first block installs what `env` provides here"
    env = {
        "PATH": os.pathsep.join([str(BIN), str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": str(ROOT / "client/python/src"),
    }
    monkeypatch.chdir(lab.directory)

    jobs = []
    for language, block in blocks:
        if language == "python":
            Path(re.match(r"# (\w+\.py)\n", block)[1]).write_text(block)
            continue
        assert language == "console"
        for command, shown in commands_of(block):
            if command.endswith(" &"):
                job = lab.start("bash", "-c", f"exec {command.removesuffix(' &')}", env=env)
                jobs.append(job)
                job.wait_for(lambda job=job: job.output().endswith("\n"), "a line of output")
                printed = job.output()
            elif command == "kill %1":
                assert jobs.pop().stop() == 0
                printed = ""
            else:
                printed = run("bash", "-c", f"exec 2>&1; {command}", env=env).stdout
            assert comparable(printed) == comparable(shown), command
    assert lab.processes, "the guide started no cluster"
    assert not jobs, "the guide left its cluster running"
