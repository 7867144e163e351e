"""Builds the Linux wheel, for `.ci/run wheel`."""

import shutil
import sys
import tempfile

import pytest
from harness import ROOT, run


def pytest_addoption(parser):
    parser.addoption(
        "--beside",
        action="append",
        default=[],
        metavar="PYTHON",
        help="an interpreter with PyTorch, TensorFlow, PyArrow and ONNX Runtime; repeatable",
    )


def pytest_generate_tests(metafunc):
    if "beside" in metafunc.fixturenames:
        metafunc.parametrize("beside", metafunc.config.getoption("--beside"))


@pytest.fixture(scope="session")
def checkout(tmp_path_factory):
    """A git repository of the files as they are now."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in run("git", "-C", ROOT, "ls-files", "-z").stdout.split("\0")[:-1]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    git = "git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for command in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Sources"]:
        run(*git, *command)
    return folder


@pytest.fixture(scope="session")
def pip_that_builds():
    """With these settings, ccache has the objects of the usual build."""
    env = {
        "CMAKE_ARGS": "-DROWCALL_WERROR=ON",
        "CXX": "c++",
        "SKBUILD_BUILD_DIR": "build",
        "CCACHE_BASEDIR": tempfile.gettempdir(),
    }
    return lambda python, *argv: run(python, "-m", "pip", *argv, env=env, timeout=3000)


@pytest.fixture(scope="session")
def wheel(checkout, pip_that_builds, tmp_path_factory):
    """Its folder also has the wheels that it needs."""
    folder = tmp_path_factory.mktemp("dist")
    pip_that_builds(sys.executable, "wheel", checkout, "-w", folder)
    (path,) = folder.glob("rowcall-*.whl")
    return path
