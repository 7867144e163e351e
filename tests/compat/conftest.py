"""Pairs today's programs with those of earlier releases, which `.ci/run compat` builds."""

from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import BIN, ROOT


@dataclass(frozen=True)
class Release:
    programs: Path
    package: Path  # The folder from which Python imports it.


def pytest_addoption(parser):
    parser.addoption(
        "--release",
        action="append",
        default=[],
        type=Path,
        metavar="FOLDER",
        help="the sources of an earlier release, with its programs in build/bin; repeatable",
    )


def pytest_generate_tests(metafunc):
    folders = [folder.resolve() for folder in metafunc.config.getoption("--release")]
    if not folders:
        raise pytest.UsageError("these tests need --release=FOLDER; run `.ci/run compat`")
    releases = [Release(f / "build/bin", f / "client/python/src") for f in folders]
    metafunc.parametrize("old", releases, ids=[f.name for f in folders])


@pytest.fixture
def today():
    return Release(BIN, ROOT / "client/python/src")


@pytest.fixture(params=["old-callers", "old-servers"])
def sides(request, old, today):
    """The releases of the callers and of the servers. One of the two is today's."""
    return (old, today) if request.param == "old-callers" else (today, old)
