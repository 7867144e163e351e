"""Follows the guides, and compares what happens with what they show.

A `python` block is saved under the name in its first line. In a `console` block, each line that
starts with "$ " is run, and must print the lines below it.
"""

import os
import re
import sys
from pathlib import Path

import pytest
from harness import BIN, LIB, ROOT, run

pytest.importorskip("torch")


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


@pytest.mark.parametrize("guide", ["pytorch-to-cluster", "onnx"])
def test_the_guide(lab, monkeypatch, guide):
    addresses, page = lab.addresses(3), (ROOT / f"docs/guides/{guide}.md").read_text()
    page = re.sub(r"127\.0\.0\.1:740(\d)", lambda port: addresses[int(port[1])], page)
    (language, _), *blocks = blocks_of(page)
    assert language == "sh", "the first block installs what `env` provides here"
    env = {
        "PATH": os.pathsep.join([str(BIN), str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": str(ROOT / "client/python/src"),
        "LD_LIBRARY_PATH": str(LIB),
    }
    monkeypatch.chdir(lab.directory)
    Path("examples").symlink_to(ROOT / "examples")

    jobs = []
    for language, block in blocks:
        if language == "python":
            Path(re.match(r"# (\w+\.py)\n", block)[1]).write_text(block)
        if language != "console":
            continue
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
