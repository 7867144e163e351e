"""What gets installed works outside the checkout, and so do the examples."""

import re
import shutil

import numpy as np
import pytest
from harness import BIN, ROOT, rowcall, run

BUILD = BIN.parent
EXAMPLES = ROOT / "examples"
ITEMS = np.arange(24, dtype=np.float32).reshape(8, 3)
# The mean of rows 0, 1 and 5 is [6, 7, 8].
RANKING = "version 1\nitem 3 scores 212\nitem 4 scores 275\nitem 7 scores 464\n"
COMPILE_SECONDS = 280


def setting(name):
    """Its value in the build's CMake cache, or an empty string."""
    found = re.search(rf"^{name}:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)
    return found[1] if found else ""


def needs(*programs):
    absent = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(absent), reason=f"needs {', '.join(absent)}")


not_sanitized = pytest.mark.skipif(
    bool(setting("ROWCALL_SANITIZE")), reason="a sanitized build is not for installing"
)


@pytest.fixture(scope="module")
def cluster(module_lab):
    return module_lab.cluster(*module_lab.table("items", ITEMS), shards=3)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that has since been moved."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BUILD, "--prefix", folder / "old")
    return (folder / "old").rename(folder / "new")


def check_programs(lab, folder):
    """Serves a table on two shards, and reads it, with only the programs in `folder`."""
    address = lab.addresses(2)[0]
    flags = [*lab.table("items", ITEMS), "--shards", 2, "--mirror-below", 0, "--listen", address]
    up = lab.start(folder / "rowcall", "up", *flags)
    up.wait_for(lambda: "ready" in up.output(), "the line that says ready")
    assert (
        "21.0 22.0 23.0"
        in run(folder / "rowcall", "lookup", "--target", address, "items", 7).stdout
    )
    run(folder / "rowcall-loadtest", "--target", address, "items", "--duration", "200ms")
    assert up.stop() == 0


@not_sanitized
def test_only_the_public_headers_are_installed(prefix):
    installed = {path.relative_to(prefix) for path in prefix.rglob("*.h")}
    public = {path.relative_to(path.parents[2]) for path in ROOT.glob("*/include/rowcall/*.h")}
    assert installed == public


@not_sanitized
def test_the_installed_programs(lab, prefix):
    check_programs(lab, prefix / "bin")


@not_sanitized
def test_a_cmake_project_uses_the_installed_package(lab, prefix, cluster):
    for path in prefix.rglob("*.cmake"):
        assert str(ROOT) not in path.read_text()
    source = shutil.copytree(EXAMPLES / "cpp", lab.directory / "source")
    build = lab.directory / "build"
    run(
        *("cmake", "-S", source, "-B", build),
        f"-DCMAKE_PREFIX_PATH={prefix};{setting('CMAKE_PREFIX_PATH')}",
        f"-DCMAKE_CXX_COMPILER={setting('CMAKE_CXX_COMPILER')}",
    )
    run("cmake", "--build", build, timeout=COMPILE_SECONDS)

    assert run(build / "ranker", *cluster.addresses).stdout == RANKING
    assert run(build / "embedded", lab.save("items", ITEMS)).stdout == "9 10\n3 4\n12 13\n"
    assert "libgrpc" not in run("ldd", build / "embedded").stdout


@not_sanitized
def test_a_c_program_uses_the_installed_library(lab, prefix, cluster):
    program, (library,) = lab.directory / "lookup", prefix.rglob("librowcall.so")
    flags = "-std=c99", "-pedantic", "-Wall", "-Werror", f"-I{prefix}/include"
    flags += f"-L{library.parent}", "-lrowcall", f"-Wl,-rpath,{library.parent}"
    run("cc", EXAMPLES / "c/lookup.c", "-o", program, *flags)
    rowcall("publish", lab.directory / "repository", *lab.table("items", ITEMS))
    for settings in ("target", cluster.target), ("repository", lab.directory / "repository"):
        assert run(program, *settings).stdout == "9 10 11\n3 4 5\n"
    nobody = lab.address()
    assert nobody in run(program, "target", nobody, "connect_timeout", "100ms", status=1).stderr


@not_sanitized
@needs("dpkg-shlibdeps", "file")
@pytest.mark.skipif(bool(setting("CMAKE_PREFIX_PATH")), reason="not built on Debian's libraries")
def test_the_debian_packages(lab, prefix):
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", lab.directory, timeout=280)
    (package,) = lab.directory.glob("rowcall_*.deb")
    run("dpkg-deb", "--extract", package, lab.directory / "root")
    check_programs(lab, lab.directory / "root/usr/bin")

    (operator,) = (lab.directory / "root").rglob("librowcall_onnx.so")
    libraries = run("ldd", operator).stdout
    assert f"librowcall.so => {operator.parent}" in libraries
    assert "libgrpc" not in libraries

    depends = run("dpkg-deb", "--field", package, "Depends").stdout
    assert "libgrpc++" in depends
    assert "-dev" not in depends

    (development,) = lab.directory.glob("rowcall-dev_*.deb")
    run("dpkg-deb", "--extract", development, lab.directory / "root")
    packaged, installed = (
        {path.relative_to(root) for path in root.rglob("*")}
        for root in (lab.directory / "root/usr", prefix)
    )
    assert packaged == installed


@needs("go", "protoc-gen-go", "protoc-gen-go-grpc")
def test_the_go_example(lab, cluster):
    run(EXAMPLES / "go/build.sh", lab.directory, timeout=COMPILE_SECONDS)
    assert run(lab.directory / "ranker", cluster.addresses[1]).stdout == RANKING
