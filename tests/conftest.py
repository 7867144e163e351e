"""Fixtures for every test that runs the real programs. See cluster/harness."""

import pytest
from harness import Lab

_labs = []


def pytest_addoption(parser):
    parser.addoption("--download", action="store_true", help="run the tests that download a model")
    parser.addoption("--image", action="store_true", help="build the container image and test it")
    parser.addoption("--long", action="store_true", help="run the long forms of the fault tests")
    parser.addoption("--soak", type=int, metavar="SECONDS", help="set the soak test's length")
    parser.addoption("--seed", type=int, default=0, help="seed the randomised tests")
    parser.addoption(
        "--transport", choices=["auto", "grpc"], default="auto", help="servers' --transport"
    )


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("download") and not config.getoption("--download"):
            item.add_marker(pytest.mark.skip(reason="downloads a model; pass --download"))
        if item.get_closest_marker("image") and not config.getoption("--image"):
            item.add_marker(pytest.mark.skip(reason="builds the image; pass --image"))
        if config.getoption("--long"):
            item.add_marker(pytest.mark.timeout(3600), append=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        for process in (process for lab in _labs for process in lab.processes):
            report.sections.append((f"log of {process}", process.log()[-4000:]))
    return report


def _open_lab(directory, config):
    with Lab(directory, config.getoption("--transport")) as lab:
        _labs.append(lab)
        yield lab
        _labs.remove(lab)


@pytest.fixture
def lab(tmp_path, pytestconfig):
    """Starts processes, and stops them after the test."""
    yield from _open_lab(tmp_path, pytestconfig)


@pytest.fixture(scope="module")
def module_lab(tmp_path_factory, pytestconfig):
    """The same, for a cluster that the tests of one file share."""
    yield from _open_lab(tmp_path_factory.mktemp("module"), pytestconfig)


@pytest.fixture(scope="session")
def long(pytestconfig):
    return pytestconfig.getoption("--long")


@pytest.fixture(scope="session")
def seed(pytestconfig):
    return pytestconfig.getoption("--seed")
