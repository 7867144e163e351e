"""The package in other interpreters: installed, and without its extras."""

import json
import re
import shutil
import sys
import textwrap
import zipfile

import ml_dtypes
import numpy as np
import pytest
import rowcall
from harness import BIN, ROOT, run

ROWS = np.arange(6, dtype=np.float32).reshape(3, 2)


@pytest.fixture(scope="module")
def address(live):
    live.publish({"t": ROWS, "narrow": ROWS.astype(ml_dtypes.bfloat16)})
    return live.address


def test_the_release_is_that_of_the_programs():
    assert rowcall.__version__ in run(BIN / "rowcall", "--version").stdout.split()


def test_both_wheels_are_one_distribution():
    def project(folder):
        text = (folder / "pyproject.toml").read_text()
        shared = re.search(r"(?s)\n\[project\](.*?)\[(tool|project.scripts)", text)[1]
        return re.sub(r" *#.*|readme = .*", "", shared)

    assert project(ROOT) == project(ROOT / "client/python")


def test_a_missing_extra_says_how_to_install_it(address, python, tmp_path):
    for name, start in ("a.pt", b"\x80\x02"), ("a.parquet", b"PAR1"), ("a.h5", b"\x89HDF"):
        (tmp_path / name).write_bytes(start)
    (tmp_path / "a.index").touch()
    script = """
        import sys
        absent = "torch tensorflow keras h5py pyarrow ml_dtypes google.protobuf"
        sys.modules.update(dict.fromkeys(absent.split()))
        import rowcall

        client = rowcall.Client(sys.argv[1], timeout=60)
        assert client.lookup("narrow", 1, dtype="float32").tolist() == [2, 3]
        attempts = [lambda: rowcall.torch, lambda: rowcall.tensorflow]
        attempts += [lambda: client.lookup("narrow", 1)]
        attempts += [lambda path=path: rowcall.read_tables(path) for path in sys.argv[2:]]
        for attempt in attempts:
            try:
                attempt()
            except ImportError as error:
                print(error)
    """
    output = python("-c", script, address, *sorted(tmp_path.iterdir())).stdout
    extras = re.findall(r"pip install 'rowcall\[(\w+)\]'", output)
    assert extras == ["torch", "tensorflow", "bfloat16", "keras", "tensorflow", "parquet", "torch"]


def check_reconnects(lab, python):
    """The first call after a server has come up finds it. Not every grpcio sees to that itself."""
    script = """
        import contextlib, pathlib, sys, time
        import rowcall

        client = rowcall.Client(sys.argv[1], timeout=60)
        with contextlib.suppress(rowcall.UnavailableError):
            client.describe()
        print("down", flush=True)
        while not pathlib.Path(sys.argv[2]).exists():
            time.sleep(0.02)
        client.lookup("t", 1)
    """
    address, signal = lab.address(), lab.directory / "up"
    caller = lab.start(python, "-I", "-c", textwrap.dedent(script), address, signal)
    caller.wait_for(lambda: "down" in caller.output(), "the first call")
    lab.server(*lab.table("t", ROWS), address=address)
    signal.touch()
    assert caller.wait() == 0


@pytest.mark.download
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_clean_install_looks_up_and_publishes(address, lab, tmp_path, source):
    checkout = tmp_path / "checkout"
    shutil.copytree(ROOT / "client/python", checkout / "client/python")
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    oldest = []
    if source == "wheel":
        run(python, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, checkout / "client/python")
        [requirement] = tmp_path.glob("rowcall-*-py3-none-any.whl")
        assert "rowcall/py.typed" in zipfile.ZipFile(requirement).namelist()
        if sys.version_info < (3, 12):  # The oldest releases have no wheels for later ones.
            project = (checkout / "client/python/pyproject.toml").read_text()
            [floors] = re.findall(r"^dependencies = (.*)", project, re.MULTILINE)
            oldest = [floor.replace(">=", "==") for floor in json.loads(floors)]
    else:
        git = "git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        for command in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Package"]:
            run(*git, *command)
        requirement = f"git+file://{checkout}#subdirectory=client/python"
    run(python, "-m", "pip", "install", "--no-compile", requirement, *oldest, timeout=240)
    shutil.rmtree(checkout)

    lookup = f"import rowcall; print(rowcall.Client('{address}', timeout=60).lookup('t', 1))"
    assert run(python, "-I", "-c", lookup).stdout == "[2. 3.]\n"
    publish = "import rowcall, sys; rowcall.publish(sys.argv[1], {'t': [[2.0]]})"
    run(python, "-I", "-c", publish, tmp_path / "repository")
    run(BIN / "rowcall", "verify", tmp_path / "repository")
    check_reconnects(lab, python)
    assert not (tmp_path / "venv/bin/rowcall").exists()
    shutil.rmtree(tmp_path / "venv")
