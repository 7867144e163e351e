"""Every release opens format 1, and writes what docs/reference/repository-format.md says.

fixtures/format-1 was written by release 0.1.0 with write_history(). It must never be rewritten.
"""

import json
import shutil

import numpy as np
import pytest
import xxhash
from harness import ROOT, query, rowcall, rowcall_json
from safetensors.numpy import load_file

FIXTURE = ROOT / "tests" / "cluster" / "fixtures" / "format-1"

# Every row is its value plus STEPS, which q8 and q4 both hold exactly.
STEPS = np.array([0, 85, 170, 255], np.float32)
FIRST = {
    "dense": {i: i for i in range(7)},
    "keyed": {-1: 10, 5: 11, 2**40: 12},
    "words": {"cat": 20, "ice cream": 21, "café": 22},
}
SECOND = {**FIRST, "half": {0: 30, 1: 31}}
THIRD = {**SECOND, "bytes": {0: 40, 1: 41}}
FOURTH = {**THIRD, "nibbles": {0: 50, 1: 51}}
CHANGED = {
    **FOURTH,
    "dense": {**FIRST["dense"], 2: 60, 7: 61},
    "keyed": {-1: 62, 2**40: 12, 9: 63},
    "words": {"ice cream": 21, "café": 22, "dog": 64},
}
LAST = {**CHANGED, "dense": {**CHANGED["dense"], 8: 70}}
HISTORY = [FIRST, SECOND, THIRD, FOURTH, CHANGED, CHANGED, LAST, CHANGED]
KINDS = [*["full"] * 4, "delta", "compaction", "delta", "rollback"]


def rows_of(table):
    return np.array(list(table.values()), np.float32)[:, None] + STEPS


def write_history(lab, repository):
    def flags(name, table, keyed=True):
        keys = list(table) if name == "words" else np.array(list(table))
        return lab.table(name, rows_of(table), keys if keyed else None)

    def publish(*arguments):
        rowcall("publish", repository, *arguments)

    tables = [flag for name in FIRST for flag in flags(name, FIRST[name], name != "dense")]
    publish(*tables, "--shards", 2, "--strategy", "div", "--metadata", "note=première")
    for name, dtype in [("half", "float16"), ("bytes", "q8"), ("nibbles", "q4")]:
        publish(*flags(name, FOURTH[name], keyed=False), "--dtype", dtype)
    (lab.directory / "gone.txt").write_text("cat\n")
    publish(
        "--delta",
        *flags("dense", {2: 60, 7: 61}),
        *flags("keyed", {-1: 62, 9: 63}),
        *flags("words", {"dog": 64}),
        *("--delete", f"keyed={lab.save('gone', np.array([5]))}"),
        *("--delete", f"words={lab.directory / 'gone.txt'}"),
    )
    rowcall("compact", repository)
    publish("--delta", *flags("dense", {8: 70}))
    rowcall("rollback", repository, 5)
    publish("--model", "retired", *flags("half", SECOND["half"], keyed=False))
    rowcall("drop", repository, "--model", "retired")
    rowcall("prune", repository, "--model", "retired", "--keep", 1)


def check_served(api, version, expected):
    for name, table in expected.items():
        absent = ["cat", "dog"] if name == "words" else [5, 7, 8, 9]
        keys = [*table, *(key for key in absent if key not in table)]
        reply = api.request(query(name, keys, on_missing="zeros"))
        assert reply.version == version
        assert np.array_equal(reply.values[0][: len(table)], rows_of(table)), (version, name)
        assert reply.missing[0] == list(range(len(table), len(keys)))


def test_the_fixture_is_listed_and_verified():
    listing = rowcall_json("versions", FIXTURE)
    assert [entry["kind"] for entry in listing["versions"]] == KINDS
    assert listing["versions"][0]["metadata"] == {"note": "première"}
    assert listing["dropped"] == ["retired"]
    rowcall("verify", FIXTURE)


@pytest.mark.parametrize(("shards", "strategy"), [(1, "mod"), (2, "div"), (3, "mod")])
def test_every_version_of_the_fixture_is_served(lab, shards, strategy):
    repository = shutil.copytree(FIXTURE, lab.directory / "repository")
    cluster = lab.cluster("--repository", repository, shards=shards, strategy=strategy)
    check_served(cluster.api, len(HISTORY), HISTORY[-1])
    wait = ["--wait", "--target", cluster.target]
    for version, expected in enumerate(HISTORY, 1):
        number = rowcall_json("rollback", repository, version, *wait)["version"]
        check_served(cluster.api, number, expected)


def test_the_fixture_can_be_built_on(lab):
    repository = shutil.copytree(FIXTURE, lab.directory / "repository")
    delta = {"café": 80, "cat": 81}
    table = lab.table("words", rows_of(delta), list(delta))
    assert rowcall_json("publish", repository, "--delta", *table)["tables"][0]["rows"] == 4
    rowcall("compact", repository)
    rowcall("prune", repository, "--keep", 1)
    expected = {**CHANGED, "words": {**CHANGED["words"], **delta}}
    check_served(lab.server("--repository", repository).api, 10, expected)


# A second reader, which knows only the format's page and the safetensors library.


def read_sealed(path):
    data = path.read_bytes()
    assert data[:31] == b'{"checksum":"%s",' % xxhash.xxh3_64_hexdigest(data[31:]).encode()
    return json.loads(data)


def hash_lines(lines):
    return xxhash.xxh3_128_hexdigest("".join(f"{line}\n" for line in lines).encode())


def hash_key(key):
    if isinstance(key, str):
        return xxhash.xxh3_64_intdigest(key.encode())
    x = key % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def locate(entry, folder):
    return (folder.with_name(str(entry["version"])) if "version" in entry else folder) / entry[
        "name"
    ]


def read_part(part, folder):
    """Its keys, if it has any, and its rows."""
    path = locate(part, folder)
    data, block = path.read_bytes(), int(part["block_size"])
    blocks = [data[i : i + block] for i in range(0, int(part["size"]), block)]
    assert "".join(map(xxhash.xxh3_64_hexdigest, blocks)) == part["checksums"]
    tensors = load_file(path)
    assert tensors.keys() == part["tensors"].keys()
    for name, extent in part["tensors"].items():
        assert (
            data[int(extent["offset"]) :][: int(extent.get("size", 0))] == tensors[name].tobytes()
        )
    keys = tensors["keys"].tolist() if "keys" in tensors else None
    if "key_ends" in tensors:
        pieces = np.split(tensors["key_text"], tensors["key_ends"])[:-1]
        keys = [piece.tobytes().decode() for piece in pieces]
    if "key_hashes" in tensors:
        assert tensors["key_hashes"].view(np.uint64).tolist() == sorted(map(hash_key, keys))
    return keys, tensors.get("rows")


def read_table(table, link, folder):
    path = locate(link, folder)
    layer = read_sealed(path)
    assert layer["checksum"] == link["checksum"]
    rows = read_table(table, layer["parent"], path.parent) if "parent" in layer else {}
    parts = layer.get("parts", [])
    for index, part in enumerate(parts):
        keys, values = read_part(part, path.parent)
        if keys is None:
            base, count = np.arange(int(table["base_rows"])), len(parts)
            split = np.array_split(base, count)[index]
            keys = (split if layer["strategy"] == "div" else base[index::count]).tolist()
            keys += range(len(base) + index, int(link["rows"]), count)
        elif "parent" not in layer:
            assert all((hash_key(key) >> 32) * len(parts) >> 32 == index for key in keys)
        rows.update(zip(keys, values, strict=True))
    if "deleted" in layer:
        parts = [*parts, layer["deleted"]]
        for key in read_part(layer["deleted"], path.parent)[0]:
            rows.pop(key, None)

    lines = [layer.get("parent", {}).get("content_id", ""), table.get("quantization", "")]
    lines += [layer.get("strategy", ""), *(part["checksums"] for part in parts)]
    assert link["content_id"] == layer.get("replaces", {}).get("content_id", hash_lines(lines))
    assert int(link["rows"]) == len(rows)
    return rows


def unpack(row, quantization):
    if quantization == "q8":
        scale, bias = row[-8:].view(np.float32)
        return row[:-8] * scale + bias
    if quantization == "q4":
        scale, bias = row[-4:].view(np.float16)
        return np.stack([row[:-4] & 15, row[:-4] >> 4], axis=1).ravel() * scale + bias
    return row


def test_other_tools_can_read_what_this_release_writes(lab):
    repository = lab.directory / "repository"
    write_history(lab, repository)
    for version, expected in enumerate(HISTORY, 1):
        folder = repository / "default" / str(version)
        manifest = read_sealed(folder / "manifest.json")
        assert [table["name"] for table in manifest["tables"]] == sorted(expected)
        lines = []
        for table in manifest["tables"]:
            rows, wanted = read_table(table, table["layer"], folder), expected[table["name"]]
            assert rows.keys() == wanted.keys()
            found = [unpack(rows[key], table.get("quantization")) for key in wanted]
            assert np.array_equal(found, rows_of(wanted))
            lines += [table["name"], table["layer"]["content_id"]]
        assert manifest["content_id"] == hash_lines(lines)

    part = repository / "default" / "5" / "words.0.safetensors"
    assert rowcall_json("lookup", "--table", f"w={part}:rows", "w", '["dog"]')["values"][0] == 64
