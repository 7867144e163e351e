"""The Linux wheel alone is the whole product, and works beside other native libraries."""

import json
import re
import shutil
import sys
import zipfile

import numpy as np
import onnx
import pytest
import rowcall
from harness import ROOT, run
from hosts import Host, debootstrap, needs, needs_namespaces
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

pytestmark = pytest.mark.timeout(3600)
ROWS = np.arange(12, dtype=np.float32).reshape(6, 2)


def test_the_manual_has_its_size_and_oldest_glibc(wheel):
    page = " ".join((ROOT / "docs/guides/python.md").read_text().split())
    size, minor = re.search(r"about (\d+) MB.*?glibc 2\.(\d+)", page).groups()
    assert re.search(rf"-py3-none-manylinux_2_{minor}_\w+\.whl$", wheel.name)
    assert wheel.stat().st_size / 1e6 == pytest.approx(int(size), rel=0.15)


@needs("debootstrap")
@needs_namespaces
def test_it_serves_real_weights_on_a_debian_that_has_only_python(wheel, lab):
    root = debootstrap(lab.directory / "root", "python3-venv")
    shutil.copytree(wheel.parent, root / "dist")
    weights = hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    shutil.copy(weights, root / "model.safetensors")
    tensor = "embeddings.word_embeddings.weight"

    host = Host(lab)
    for folder in "proc", "dev":
        host.run("mount", "--rbind", f"/{folder}", root / folder)
    inside = "chroot", root, "env", "-i", "PATH=/venv/bin:/usr/bin"
    assert not host.succeeds(*inside, "sh", "-c", "command -v cc || dpkg -l | grep -i grpc")
    host.run(*inside, "python3", "-m", "venv", "/venv")
    host.run(*inside, "pip", "install", "--no-index", "--find-links=/dist", "rowcall")

    table = f"--table=words=/model.safetensors:{tensor}"
    up = host.start(*inside, "rowcall", "up", "--shards=3", table)
    up.wait_for(lambda: "ready" in up.output(), "the line that says ready")
    target = ",".join(f"127.0.0.1:{7400 + shard}" for shard in range(3))
    flags = "words", table, "--target", target, "--duration=1s", "--json"
    report = json.loads(host.run(*inside, "rowcall-loadtest", *flags).stdout)
    assert report["verified"]
    assert (report["errors"], report["requests"] > 0) == (0, True)

    script = f"import rowcall; print(rowcall.Router({target!r}).lookup('words', 7592).tolist())"
    row = json.loads(host.run(*inside, "python", "-c", script).stdout)
    assert row == load_file(weights)[tensor][7592].tolist()
    assert up.stop() == 0


def test_pip_builds_it_from_a_git_url(checkout, pip_that_builds, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    pip_that_builds(python, "install", "--no-compile", f"git+file://{checkout}")
    np.save(tmp_path / "t.npy", ROWS)
    publish = "publish", tmp_path / "repository", f"--table=t={tmp_path}/t.npy"
    run(python.with_name("rowcall"), *publish)
    script = "import rowcall, sys; print(rowcall.Engine(sys.argv[1]).lookup('t', 1))"
    assert run(python, "-I", "-c", script, tmp_path / "repository").stdout == "[2. 3.]\n"


GRAPH = r"""
<ir_version: 8, opset_import: ["": 17, "ai.rowcall": 1]>
g (int64 version, int64[N] ids) => (float[N, 2] rows) {
    read, rows = ai.rowcall.Lookup<
        model = "default",
        queries = "[{\"table\": \"t\", \"row_shape\": [2], \"dtype\": \"float32\"}]"
    >(version, ids)
}
"""
USE_ROWCALL = """
def use_rowcall():
    import rowcall
    for client in rowcall.Router(direct), rowcall.Router(over_grpc), rowcall.Engine(repository):
        assert client.lookup("t", [1]).tolist() == [[2, 3]]
        clients.append(client)

def use_operator():
    import numpy, onnxruntime, rowcall
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("rowcall.target", over_grpc)
    options.register_custom_ops_library(rowcall.onnx.library_path())
    feeds = {"version": numpy.array(0), "ids": numpy.array([1])}
    assert onnxruntime.InferenceSession(graph, options).run(None, feeds)[0].tolist() == [[2, 3]]

import sys
direct, over_grpc, repository, graph = sys.argv[1:5]
clients = []
"""
BESIDE_FRAMEWORKS = """
if sys.argv[5] == "first":
    use_rowcall()
import torch, tensorflow, pyarrow.parquet, grpc, onnxruntime
use_rowcall()
use_operator()

import rowcall
for client in *clients, rowcall.Client(direct):
    assert rowcall.torch.Embedding(client, "t")(torch.tensor(1)).tolist() == [2, 3]
    assert rowcall.tensorflow.embedding_lookup(client, "t", [1]).numpy().tolist() == [[2, 3]]
assert pyarrow.array(client.lookup("t", 1)).to_pylist() == [2, 3]
print("done")
"""


@pytest.fixture(scope="module")
def run_with_wheel(wheel, module_lab):
    """Runs a script after USE_ROWCALL, with the wheel's files in front of an interpreter's own."""
    folder = module_lab.directory
    zipfile.ZipFile(wheel).extractall(folder / "site")
    onnx.save(onnx.parser.parse_model(GRAPH), folder / "graph.onnx")
    rowcall.publish(folder / "repository", {"t": ROWS})
    servers = [
        module_lab.server("--repository", folder / "repository", f"--transport={transport}").address
        for transport in ("auto", "grpc")
    ]
    arguments = *servers, folder / "repository", folder / "graph.onnx"

    def start(python, script, *more):
        env = {"PYTHONPATH": str(folder / "site")}
        return run(python, "-c", USE_ROWCALL + script, *arguments, *more, env=env, timeout=600)

    return start


@pytest.mark.parametrize("order", ["first", "last"])
def test_it_works_beside_the_frameworks(run_with_wheel, beside, order):
    assert run_with_wheel(beside, BESIDE_FRAMEWORKS, order).stdout == "done\n"


def test_the_oldest_runtime_that_it_supports(run_with_wheel, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path)
    packages = "onnxruntime==1.18.1", "numpy<2", "grpcio", "xxhash"
    run(tmp_path / "bin/pip", "install", "--no-compile", *packages, timeout=600)
    assert not run_with_wheel(tmp_path / "bin/python", "use_operator()").stderr
