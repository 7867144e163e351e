"""The script that copies a repository to and from S3, with the real rclone."""

import os
import shutil

import numpy as np
import pytest
from chart import CHART, S3, of_kind, render
from harness import ROOT, rowcall, run, wait_for
from hosts import Host, needs, needs_namespaces, relocate

pytestmark = needs("busybox", "rclone")
SYNC = CHART / "files/sync.sh"
ROWS = np.arange(20, dtype=np.float32).reshape(10, 2)


def contents(folder):
    files = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
    return {name: path.read_bytes() for name, path in files.items() if "/." not in f"/{name}"}


def flip_last_byte(path):
    before, data = path.stat(), path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace_all_versions(lab, folder, times=1):
    for _ in range(times):
        rowcall("publish", folder, *lab.table("items", 2 * ROWS))
    rowcall("prune", folder, "--keep=1")


def read_only(folder):
    """Put before a command, it lets not even root write to the folder."""
    script = 'mount --bind -o ro "$0" "$0" && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", script, folder]


@pytest.fixture
def copies(lab):
    """Two copies of a repository with one version, and a third that stands for the bucket."""
    first, second, bucket = (lab.directory / name for name in ("first", "second", "bucket"))
    rowcall("publish", first, *lab.table("items", ROWS))
    run(SYNC, first, bucket)
    return first, shutil.copytree(first, second), bucket


@pytest.fixture
def history(lab):
    """Two copies of a repository with every kind of version, table and file."""
    fixture = ROOT / "tests/cluster/fixtures/format-1"
    source, target = shutil.copytree(fixture, lab.directory / "source"), lab.directory / "target"
    run(SYNC, source, target)
    return source, target


@pytest.fixture
def in_image(lab):
    """Put before a command, it leaves only the programs of rclone's image on the PATH."""
    folder = lab.directory / "bin"
    folder.mkdir()
    run("busybox", "--install", "-s", folder)
    (folder / "rclone").symlink_to(shutil.which("rclone"))
    return ["env", f"PATH={folder}"]


@needs("helm")
@needs_namespaces
def test_the_sidecar_follows_a_repository_in_s3(lab, in_image):
    host, folder = Host(lab), lab.directory
    keys = {"AWS_ACCESS_KEY_ID": "test-key-id", "AWS_SECRET_ACCESS_KEY": "test-secret-key"}
    (folder / "s3/bucket").mkdir(parents=True)
    s3 = host.start(
        "rclone",
        "serve",
        "s3",
        folder / "s3",
        "-vv",
        "--addr=127.0.0.1:9000",
        "--auth-key",
        ",".join(keys.values()),
    )
    s3.wait_for(lambda: "127.0.0.1:9000" in s3.log(), "its port")

    settings = {"provider": "Rclone", "endpoint": "http://127.0.0.1:9000", "intervalSeconds": 1}
    objects = render(S3, "shards=1", *(f"repository.s3.{k}={v}" for k, v in settings.items()))
    pod = of_kind(objects, "StatefulSet")[0]["spec"]["template"]["spec"]
    (first_sync,), (_, sidecar) = pod["initContainers"], pod["containers"]
    mounts = {mount["mountPath"]: folder / mount["name"] for mount in sidecar["volumeMounts"]}
    for path in mounts.values():
        path.mkdir()
    for name, text in of_kind(objects, "ConfigMap")[0]["data"].items():
        (folder / "scripts" / name).write_text(text)
    env = {
        item["name"]: keys[item["valueFrom"]["secretKeyRef"]["key"]]
        if "valueFrom" in item
        else item["value"]
        for item in sidecar["env"]
    }
    assert "RCLONE_S3_ENV_AUTH" not in env

    source, copy = folder / "source", mounts["/data"]

    def upload(*command):
        rowcall(command[0], source, *command[1:])
        host.run(SYNC, source, ":s3:bucket/repo", env=env)

    upload("publish", *lab.table("items", ROWS))
    host.run(*in_image, *relocate(first_sync["command"], mounts), env=env)
    server = lab.server("--repository", copy)
    assert (server.api.lookup("items", [3]) == ROWS[3]).all()

    syncing = host.start(*in_image, *relocate(sidecar["command"], mounts), env=env)
    upload("publish", *lab.table("items", -ROWS))
    wait_for(lambda: (server.api.lookup("items", [3]) == -ROWS[3]).all(), "the new version")
    assert "refus" not in server.log()
    arrived = {path.name: path.stat().st_ctime_ns for path in (copy / "default/2").iterdir()}
    assert max(arrived, key=arrived.get) == "manifest.json"

    upload("prune", "--keep=1")
    wait_for(lambda: not (copy / "default/1").exists(), "the pruned version to go")

    # A file that is written again with the same size reaches the running sidecar.
    part = source / "default/2/items.0.safetensors"
    rowcall("verify", copy)
    flip_last_byte(part)
    # Unlike S3, this server lists a file with the time that its uploader gave.
    os.utime(part, (0, part.stat().st_mtime + 60))
    host.run(SYNC, source, ":s3:bucket/repo", env=env)
    wait_for(lambda: (copy / part.relative_to(source)).read_bytes() == part.read_bytes(), "it")
    assert list(folder.glob("s3/bucket/repo/.replaced/*/default/2/items.0.safetensors"))
    assert not (folder / "s3/bucket/repo/default/1/manifest.json").exists()

    # A folder that starts as a download may prune what it has downloaded.
    second = folder / "second"
    host.run(SYNC, ":s3:bucket/repo", second, env=env)
    replace_all_versions(lab, second)
    host.run(SYNC, second, ":s3:bucket/repo", env=env)
    assert contents(folder / "s3/bucket/repo") == contents(second)
    wait_for(lambda: not (copy / "default/2").exists(), "the sidecar to follow")
    assert "CREATE BUCKET" not in s3.log()

    # A source that has vanished is not copied.
    shutil.rmtree(source)
    source.mkdir()
    assert "not a repository" in host.run(SYNC, source, copy, status=1).stderr
    assert (copy / "default/3/manifest.json").exists()
    syncing.stop()


@pytest.mark.parametrize("other", ["repository", "files"])
def test_the_sync_script_overwrites_only_its_own_copy(lab, other):
    source, target = lab.directory / "source", lab.directory / "target"
    rowcall("publish", source, *lab.table("items", ROWS))
    if other == "repository":
        for _ in range(2):
            rowcall("publish", target, *lab.table("items", -ROWS))
    else:
        target.mkdir()
        (target / "notes.txt").write_text("mine")

    before = contents(target)
    assert "other than a copy" in run(SYNC, source, target, status=1).stderr
    assert contents(target) == before


def test_two_copies_can_publish_different_models(lab, copies):
    first, second, bucket = copies
    for copy in (first, second):
        rowcall("publish", copy, "--model", copy.name, *lab.table("items", ROWS))
    for copy in (first, second, first):
        run(SYNC, copy, bucket)
    assert contents(bucket) == contents(first) | contents(second)


def test_an_outdated_copy_neither_deletes_nor_brings_back(lab, copies):
    first, second, bucket = copies
    rowcall("publish", first, *lab.table("items", -ROWS))
    rowcall("prune", first, "--keep=1")
    run(SYNC, first, bucket)
    assert "a later version of default" in run(SYNC, second, bucket).stderr
    assert contents(bucket) == contents(first)


@pytest.mark.parametrize("command", ["publish", "drop"])
def test_two_versions_with_one_number_are_not_mixed(lab, copies, command):
    first, second, bucket = copies
    rowcall("publish", first, *lab.table("items", -ROWS))
    run(SYNC, first, bucket)
    rowcall(command, second, *(lab.table("items", 2 * ROWS) if command == "publish" else []))
    rowcall("prune", second, "--keep=1")
    rowcall("publish", second, "--model=other", *lab.table("items", ROWS))
    assert "differ on version 2 of default" in run(SYNC, second, bucket, status=1).stderr
    assert contents(bucket / "default") == contents(first / "default")
    assert contents(bucket / "other") == contents(second / "other")


@pytest.mark.parametrize("kind", ["full", "delta", "drop", "unfinished"])
def test_another_copys_version_is_not_taken_for_a_pruned_one(lab, copies, in_image, kind):
    first, second, bucket = copies
    np.save(lab.directory / "ids.npy", np.arange(10))
    delta = ["--delta", f"--keys=items={lab.directory}/ids.npy"] if kind == "delta" else []
    if kind == "drop":
        rowcall("drop", first)
    else:
        rowcall("publish", first, *delta, *lab.table("items", -ROWS))
    run(SYNC, first, bucket)
    if kind == "unfinished":
        (bucket / "default/2/manifest.json").unlink()
    theirs = contents(bucket / "default/2")

    replace_all_versions(lab, second, times=2)
    for _ in range(2):
        warning = run(*in_image, "sh", SYNC, second, bucket).stderr
        assert contents(bucket / "default/2") == theirs
        assert "keeps default/2, which" in warning
    assert not (bucket / "default/1/manifest.json").exists()
    assert (bucket / "default/1").exists() == (kind == "delta")
    rowcall("verify", bucket)

    # The warning's advice works.
    third = lab.directory / "third"
    run(SYNC, bucket, third)
    rowcall("prune", third, "--keep=1")
    run(SYNC, third, bucket)
    assert contents(bucket) == contents(second)


def test_a_version_is_known_by_its_checksum_and_not_its_number(lab, copies):
    first, second, bucket = copies
    replace_all_versions(lab, second)
    run(SYNC, second, lab.directory / "backup")
    rowcall("publish", first, *lab.table("items", -ROWS))
    run(SYNC, first, bucket)
    replace_all_versions(lab, second)
    run(SYNC, second, bucket)
    assert contents(bucket / "default/2") == contents(first / "default/2")


def test_a_download_keeps_a_version_that_was_never_uploaded(lab, copies):
    first, second, bucket = copies
    rowcall("publish", first, *lab.table("items", -ROWS))
    ours = contents(first / "default/2")
    replace_all_versions(lab, second, times=2)
    run(SYNC, second, bucket)
    # Neither a backup nor the upload of another model shows that the bucket has had it.
    run(SYNC, first, lab.directory / "backup")
    rowcall("publish", first, "--model=other", *lab.table("items", ROWS))
    run(SYNC, first, bucket)
    run(SYNC, bucket, first)
    assert contents(first / "default/2") == ours


def test_a_folder_that_has_moved_frees_each_of_its_buckets(lab, copies):
    source, _, bucket = copies
    backup = lab.directory / "backup"
    run(SYNC, source, backup)
    source = source.rename(lab.directory / "moved")
    for _ in range(2):
        replace_all_versions(lab, source)
        for target in (bucket, backup):
            run(SYNC, source, target)
            assert contents(target) == contents(source)


@needs_namespaces
def test_a_mirror_of_a_read_only_source_is_freed(lab, in_image):
    source, mirror = lab.directory / "source", lab.directory / "mirror"
    sizes = []
    for _ in range(3):
        replace_all_versions(lab, source)
        run(*read_only(source), *in_image, "sh", SYNC, source, mirror)
        assert contents(mirror) == contents(source)
        (record,) = mirror.glob(".synced/*")
        sizes.append(record.stat().st_size)
    assert sizes[1] == sizes[2]


def test_what_a_failed_run_copied_is_freed(lab, copies):
    source, _, target = copies
    rowcall("publish", source, *lab.table("items", -ROWS))
    obstacle = target / "default/2/manifest.json"
    obstacle.mkdir(parents=True)
    assert run(SYNC, source, target, status=None).returncode != 0
    assert contents(target / "default/2")
    obstacle.rmdir()
    replace_all_versions(lab, source)
    run(SYNC, source, target)
    assert contents(target) == contents(source)


@pytest.mark.parametrize("tools", ["host", "image"])
def test_what_is_pruned_is_deleted(lab, history, in_image, tools):
    source, target = history
    sync = [*in_image, "sh", SYNC] if tools == "image" else [SYNC]
    # Metadata that looks like the fields which the script reads.
    metadata = ["--metadata=kind=delta", '--metadata=x=\\"}{"version":1,"name":"y"}']
    publish = ["publish", *metadata, *lab.table("items", ROWS)]
    for command in (publish, ["compact"], ["drop"], publish):
        before = contents(source)
        rowcall(command[0], source, *command[1:])
        rowcall("prune", source, "--keep=1")
        assert before.keys() - contents(source).keys()
        assert "lacks" not in run(*sync, source, target).stderr
        assert contents(target) == contents(source)


@pytest.mark.parametrize(
    "lost",
    [
        "default/1/*.safetensors",  # Later versions need them.
        "default/[1-7]/*",
        "default/8/*",
        "*/*/manifest.json",  # As after a copy that was cut short.
        "*/*/*",
    ],
)
def test_what_is_lost_is_not_deleted(history, lost):
    source, target = history
    rowcall("prune", source, "--keep=1")
    kept = contents(source)
    for path in source.glob(lost):
        path.unlink()
    assert contents(source) != kept
    run(SYNC, source, target)
    assert contents(target).items() >= kept.items()


def test_a_version_that_only_deltas_follow_is_not_deleted(lab, copies):
    source, _, target = copies
    np.save(lab.directory / "ids.npy", np.arange(10))
    keys = f"--keys=items={lab.directory}/ids.npy"
    rowcall("publish", source, "--delta", *lab.table("items", -ROWS), keys)
    whole = contents(source)
    (source / "default/1/manifest.json").unlink()
    assert "lacks default/1/manifest.json" in run(SYNC, source, target).stderr
    assert contents(target) == whole


def test_damaged_files_are_repaired(copies):
    source, _, target = copies
    for path in (target / "default/1").iterdir():
        flip_last_byte(path)
    run(SYNC, source, target)
    assert contents(target) == contents(source)
    rowcall("verify", target)


@pytest.mark.parametrize("name", ["items.0.safetensors", "manifest.json"])
def test_a_damaged_source_does_not_destroy_the_sound_file(copies, name):
    source, _, target = copies
    sound = (target / "default/1" / name).read_bytes()
    flip_last_byte(source / "default/1" / name)
    warning = run(SYNC, source, target).stderr
    assert "differed" not in run(SYNC, source, target).stderr
    (kept,) = target.glob(f".replaced/*/default/1/{name}")
    assert kept.read_bytes() == sound
    assert f"default/1/{name}" in warning
    assert str(kept.parents[2]) in warning


def test_a_later_version_that_lacks_a_file_does_not_replace_a_complete_one(lab, copies):
    source, _, target = copies
    complete = contents(target)
    rowcall("publish", source, *lab.table("items", -ROWS))
    shutil.rmtree(source / "default/1")
    (source / "default/2/items.0.safetensors").unlink()
    run(SYNC, source, target)
    assert contents(target).items() >= complete.items()


def test_an_emptied_manifest_is_not_copied_and_holds_up_no_later_version(lab, copies):
    source, _, target = copies
    rowcall("publish", source, *lab.table("items", -ROWS))
    whole = contents(source)
    (source / "default/1/manifest.json").write_text("")
    run(SYNC, source, target)
    assert contents(target) == whole


@pytest.mark.parametrize("linked", ["first", "bucket"])
def test_a_models_folder_can_be_a_link(lab, copies, linked):
    source, _, target = copies
    link, volume = lab.directory / linked / "default", lab.directory / "volume"
    link.symlink_to(link.rename(volume))
    rowcall("publish", source, *lab.table("items", -ROWS))
    rowcall("prune", source, "--keep=1")
    run(SYNC, source, target)
    assert link.is_symlink()
    expected = contents(source / "default")
    assert contents(target / "default") == expected

    if linked == "first":  # Its volume is not mounted.
        shutil.rmtree(volume)
        run(SYNC, source, target, status=None)
        assert contents(target / "default") == expected
