"""The Dockerfile, built without a Docker engine on a fresh Debian 12 root."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, run
from hosts import Host, debootstrap, needs, needs_namespaces

HOUR = 3600
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"  # As in Debian's images.


def shared_ccache(folder):
    """Flags under which the image's build finds what this machine has compiled already."""
    cache = run("ccache", "--get-config", "cache_dir").stdout.strip()
    Path(cache).mkdir(parents=True, exist_ok=True)
    config = folder / "ccache.conf"
    config.write_text("cache_dir = /ccache\nbase_dir = /src\nhash_dir = false\n")
    with config.open("a") as file:
        for key in ("depend_mode", "max_size"):
            file.write(f"{key} = {run('ccache', '--get-config', key).stdout}")
    return [f"--volume={cache}:/ccache", f"--volume={config}:/etc/ccache.conf:ro"]


@pytest.mark.image
@pytest.mark.timeout(HOUR)
@needs("buildah", "debootstrap")
@needs_namespaces
def test_the_image_serves_a_lookup(lab):
    folder = lab.directory / "image"
    folder.mkdir()
    buildah = ["buildah", f"--root={folder}/store", f"--runroot={folder}/run"]
    buildah += ["--storage-driver=vfs"]
    try:
        build(buildah, folder)
        serve(buildah, lab)
    finally:
        for process in lab.processes:
            process.kill()
        shutil.rmtree(folder)


def build(buildah, folder):
    root = debootstrap(folder / "root")
    empty = run(*buildah, "from", "scratch").stdout.strip()
    run(*buildah, "add", empty, root, "/", timeout=HOUR)
    # ccache hashes the locale, so with another one it would find nothing.
    locale = [f"--env={k}={v}" for k, v in os.environ.items() if k == "LANG" or k.startswith("LC_")]
    run(*buildah, "config", f"--env=PATH={PATH}", *locale, empty)
    run(*buildah, "commit", empty, "localhost/base", timeout=HOUR)
    run(
        *buildah,
        *("bud", "--pull-never", "--isolation=chroot", "--format=docker", "--tag=rowcall"),
        *("--build-arg=BASE=localhost/base", "--build-arg=CMAKE_FLAGS=-DROWCALL_WERROR=ON"),
        *shared_ccache(folder),
        ROOT,
        timeout=HOUR,
    )


def serve(buildah, lab):
    image = json.loads(run(*buildah, "inspect", "--type=image", "rowcall").stdout)
    config = image["Docker"]["config"]
    container = run(*buildah, "from", "--pull-never", "rowcall").stdout.strip()
    table = lab.save("items", np.arange(20, dtype=np.float32).reshape(10, 2))
    inside = [*buildah, "run", "--isolation=chroot", f"--volume={table}:/items.npy:ro"]
    inside += [container, "--"]

    host = Host(lab)
    assert host.run(*inside, "id", "-u").stdout == "10001\n"
    assert not host.succeeds(*inside, "sh", "-c", "command -v c++")
    kind, check = config["Healthcheck"]["Test"]
    assert kind == "CMD-SHELL"
    assert not host.succeeds(*inside, "sh", "-c", check)

    # In a process namespace, so that nothing outlives buildah when the lab kills it.
    contained = ["unshare", "--pid", "--kill-child", "--mount-proc", *inside]
    server = host.start(*contained, *config["Entrypoint"], "--table=items=/items.npy")
    server.wait_for(lambda: host.succeeds(*inside, "sh", "-c", check), "a passed health check")
    found = host.run(*inside, "rowcall", "lookup", "items", "3,1", "--json")
    assert json.loads(found.stdout)["values"] == [6, 7, 2, 3]
    host.run(*inside, "rowcall-loadtest", "items", "--table=items=/items.npy", "--duration=1s")
