"""What data pipelines export is served with the right row for each key, or refused with a way out.
The programs say what they read, and what they left out."""

import gzip
import json
import re
import struct

import numpy as np
import pytest
from harness import rowcall
from safetensors.numpy import save_file

ROWS = np.float32([[0.5, -1.25], [2.5, 0.75], [-3.5, 4.125]])
WORDS = ["cat", "dog", "eel"]
IDS = [17, 4, 230]


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def check_rows(keys, *source, rows=ROWS):
    """Looks the keys up, and returns the log."""
    done = rowcall("lookup", *source, "t", json.dumps(keys), "--json")
    assert json.loads(done.stdout)["values"] == rows.ravel().tolist()
    return done.stderr


def refusal(*source):
    return rowcall("describe", *source, status=1).stderr.splitlines()[-1]


def with_keys(lab, name, content, choice=""):
    path = write(lab.directory / name, content)
    return [*lab.table("t", ROWS), "--keys", f"t={path}{choice}"]


ID_MAPS = [
    ("map.csv", "item_id,index\n230,2\n17,0\n4,1\n", IDS),
    ("map.csv", "itemIdx,sku\n3,eel\n1,cat\n2,dog\n", WORDS),
    ("map.csv", ",item_id,item_idx\n0,4,1\n1,17,0\n2,230,2\n", IDS),
    ("map.csv", "item_id,index\n0,2\n1,0\n2,1\n", [1, 2, 0]),
    ("map.csv", ",0\neel,2\ncat,0\ndog,1\n", WORDS),
    ("map.csv", "item_id,raw_id\n1,4\n0,17\n2,230\n", IDS),
    ("map.csv", "token,token_id\ndog,1\neel,2\ncat,0\n", WORDS),
    ("map.csv", "id,sku\n0,cat\n1,dog\n2,eel\n", WORDS),
    ("map.tsv.gz", gzip.compress(b"id\tlabel\n1\tdog\n0\tcat\n2\teel\n"), WORDS),
    ("map.tsv", "0\tcat\n1\tdog\n2\teel\n", WORDS),
    ("map.tsv", "2\t230\n0\t17\n1\t4\n", IDS),
    ("map.txt", "org_id remap_id\ndog 1\ncat 0\neel 2\n", WORDS),
    ("map.txt", "org_id remap_id freebase_id\n4 1 m.a\n17 0 m.b\n230 2 m.c\n", IDS),
    ("map.txt", "eel,2\ncat,0\ndog,1\n", WORDS),
    ("map.txt", "1: dog\n0: cat\n2: eel\n", WORDS),
    ("map.txt", "3\neel\t2\ncat\t0\ndog\t1\n", WORDS),
    ("map.txt", "3\n17\n4\n230\n", IDS),
    ("000000_0", "4\x011\n17\x010\n230\x012\n", IDS),
    ("map.json", json.dumps({"eel": 2, "cat": 0, "dog": 1}, indent=1), WORDS),
    ("map", json.dumps({230: 2, 17: 0, 4: 1}), IDS),
    ("map.json", json.dumps({1: "dog", 0: "cat", 2: "eel"}), WORDS),
    ("map.json", json.dumps({1: 2, 2: 0, 3: 1}), [2, 3, 1]),
    ("map.json", json.dumps(IDS), IDS),
    # These only look like maps.
    ("items.csv", "item_id,title\n0,Up\n1,Jaws\n2,Big\n", [0, 1, 2]),
    ("items.csv", "id,popularity\n0,90\n1,7\n2,8\n", [0, 1, 2]),
    ("items.csv", "item_id,original_title\n0,Up\n1,Jaws\n2,Big\n", [0, 1, 2]),
    ("items.csv", "sku,new_users\ncat,3\ndog,9\neel,4\n", WORDS),
    ("items.csv", "sku,cluster\ncat,0\ndog,1\neel,0\n", WORDS),
    ("items.csv", "index,item_id\n0,17\n5,4\n6,230\n", IDS),
    ("items.csv", "movieId,title\n3,Up\n1,Jaws\n2,Big\n", [3, 1, 2]),
    ("vocab.tsv", "cat\t90\ndog\t7\neel\t8\n", WORDS),
    ("vocab.txt", "item 2\nitem 0\nitem 1\n", ["item 2", "item 0", "item 1"]),
    ("vocab.txt", '{\n"\n[PAD]\n', ["{", '"', "[PAD]"]),
    ("vocab.txt", "1:red\n1:blue\n2:big\n", ["1:red", "1:blue", "2:big"]),
    ("ids.txt", "2\n0\n1\n", [2, 0, 1]),
]


@pytest.mark.parametrize(("name", "content", "keys"), ID_MAPS)
def test_an_id_map_gives_each_key_its_row(lab, name, content, keys):
    check_rows(keys, *with_keys(lab, name, content))


def test_a_member_of_a_json_file(lab):
    content = json.dumps({"x": [{"vocab": 1}], "model": {"vocab": {"dog": 1, "cat": 0, "eel": 2}}})
    assert "FILE:MEMBER" in refusal(*with_keys(lab, "tokenizer.json", content))
    assert 'no member "vocab"' in refusal(*with_keys(lab, "tokenizer.json", content, ":vocab"))
    check_rows(WORDS, *with_keys(lab, "tokenizer.json", content, ":model.vocab"))


def test_a_large_json_map_is_streamed(lab):
    order = np.random.default_rng(0).permutation(600_000)
    rows = np.arange(len(order), dtype=np.float32)[:, None]
    content = json.dumps({f"k{row}": row for row in order.tolist()}, indent=0)
    source = [*lab.table("t", rows), "--keys", f"t={write(lab.directory / 'map.json', content)}"]
    check_rows(["k599999", "k7"], *source, rows=rows[[599_999, 7]])


@pytest.mark.parametrize(
    ("content", "readings"),
    [
        ("sku,code\neel,2\ncat,0\ndog,1\n", [WORDS, ["eel", "cat", "dog"]]),
        (",sku\n2,eel\n0,cat\n1,dog\n", [WORDS, ["eel", "cat", "dog"]]),
        ("eel,3\ncat,1\ndog,2\n", [WORDS, ["eel", "cat", "dog"]]),
        ("sku,code\neel,3\ncat,1\ndog,2\n", [WORDS, ["eel", "cat", "dog"]]),
        ("index,item,code\n0,eel,2\n1,cat,0\n2,dog,1\n", [WORDS, ["eel", "cat", "dog"]]),
        ("item_id,title\n2,eel\n0,cat\n1,dog\n", [[2, 0, 1], WORDS]),
        ("item_id,index\n17,0\n4,7\n230,2\n", [IDS]),
        ("item_id\ncat\ndog\n", [["item_id", "cat", "dog"]]),
    ],
)
def test_each_way_out_of_a_doubtful_map_works(lab, content, readings):
    choices = re.findall(r"FILE(:\S+)", refusal(*with_keys(lab, "map.csv", content)))
    for choice, keys in zip(choices, readings, strict=True):
        check_rows(keys, *with_keys(lab, "map.csv", content, choice))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("ids.txt", "item_id\ncat\ndog\n", '"item_id" looks like a header'),
        ("map.tsv", "cat\t1\ndog\t2\n", "run from 1 to 2"),
        ("map.tsv", "cat\t3\ndog\t0\neel\t1\n", "does not have each of 0 to 2"),
        ("map.csv", "sku,index\ncat,0\ndog,2\neel,0\n", "does not have each of 0 to 2"),
        ("map.csv", "sku,index\ncat,2\ndog,\neel,0\n", "does not have each of 0 to 2"),
        ("map.csv", "sku,row\ncat,2E+00\ndog,0E+00\neel,1E+00\n", "looks like row numbers"),
        ("map.csv", "sku,item_idx\ncat,2\ndog,0\neel,2\n", "does not have each of 0 to 2"),
        ("map.tsv", "cat\t2\ndog\t0\neel\t2\n", "does not have each of 0 to 2"),
        ("map.txt", "New York 2\nRome 0\nOslo 1\n", "line 2 has 2 cells"),
        ("map.json", '{"cat": 0, "dog": 2, "eel": 0}', '"cat" and "eel" both have the row'),
        ("map.json", '{"cat": 0, "dog": 1, "eel": 5}', "run from 0 to 5"),
        ("map.json", '{"cat": 1, "dog": 2}', "2 keys for 3 rows"),
        ("map.json", '{"0": 1, "1": 2, "2": 0}', "both its names and its values"),
        ("map.json", '{"cat": 0, "dog": 1, "eel": 2', "not valid JSON"),
    ],
)
def test_a_broken_map_is_refused(lab, name, content, cause):
    assert cause in refusal(*with_keys(lab, name, content))


@pytest.mark.parametrize(
    ("content", "taken", "other"),
    [
        ("sku,index\neel,2\ncat,0\ndog,1\n", WORDS, [WORDS, ["eel", "cat", "dog"]]),
        ("sku,rank\ncat,3\ndog,1\neel,2\n", WORDS, [WORDS, ["dog", "eel", "cat"]]),
        ("cat 1\ndog 2\neel 3\n", WORDS, [["cat 1", "dog 2", "eel 3"]]),
    ],
)
def test_a_doubtful_reading_warns_of_ways_to_settle_it(lab, content, taken, other):
    name = "map.csv" if "," in content else "map.txt"
    choices = re.findall(r"FILE(:[\w@-]+)", check_rows(taken, *with_keys(lab, name, content)))
    for choice, keys in zip(choices[:2], other, strict=False):
        assert "warning" not in check_rows(keys, *with_keys(lab, name, content, choice))
    assert len(choices) >= len(other)


def test_a_map_that_numpy_saved_as_floats(lab):
    content = "".join(f"{key:.18e} {row:.18e}\n" for key, row in [(230, 2), (17, 0), (4, 1)])
    check_rows(IDS, *with_keys(lab, "map.txt", content, ":1@2"), "--key-type", "t=integer")


def lines(form, keys, between=","):
    vectors = (between.join(map(str, row)) for row in ROWS.tolist())
    return "".join(form.format(*pair) + "\n" for pair in zip(keys, vectors, strict=True))


TABLES = {
    "hive": (lines("{}\x01{}", IDS, "\x02"), IDS),
    "hive-joined": (lines("{}\x01{}", WORDS), WORDS),
    "colon": (lines("{}:{}", IDS, " "), IDS),
    "colon-in-key": (lines("user:{} {}", IDS, " "), [f"user:{i}" for i in IDS]),
    "colon-and-words": (lines("{}:{}", WORDS, " "), WORDS),
    "versions": (lines("{}:3.9,{}", WORDS), [f"{w}:3.9" for w in WORDS]),
    "arxiv": (lines("arxiv:2301.{},{}", IDS), [f"arxiv:2301.{i}" for i in IDS]),
    "semicolons": ("id,features\n" + lines("{},{}", IDS, ";"), IDS),
    "r": ('"V1" "V2"\n' + lines('"{} x" {}', WORDS, " "), [f"{w} x" for w in WORDS]),
    "cleora": ("3 2\n" + lines("{} 12 {}", IDS, " "), IDS),
    "spark": (lines("({},{})", IDS), IDS),
    "scala": (lines("[{},WrappedArray({})]", IDS, ", "), IDS),
    "pyspark": (lines("({}, array('d', [{}]))", IDS, ", "), IDS),
    "pyspark-words": (lines("('{},', DenseVector([{}]))", WORDS), [f"{w}," for w in WORDS]),
    "tokens": (lines("[{}],[{}]", WORDS), [f"[{w}]" for w in WORDS]),
    "tuples": (lines("({1})", IDS, ", "), [0, 1, 2]),
    "tensorflow": ("id,v\n" + lines('{},"tf.Tensor([{}], shape=(2,))"', IDS, " "), IDS),
    "joined": (lines("id,x,y\n{},{}", IDS), IDS),
    "json": (json.dumps(dict(zip(WORDS, ROWS.tolist(), strict=True))), WORDS),
}


@pytest.mark.parametrize("kind", TABLES)
def test_tables_in_text(tmp_path, kind):
    content, keys = TABLES[kind]
    check_rows(keys, "--table", f"t={write(tmp_path / 'part-00000', content)}")


def test_dense_tables_that_only_a_name_tells(tmp_path):
    path = write(tmp_path / "t.json", json.dumps(ROWS.tolist()))
    check_rows([0, 1, 2], "--table", f"t={path}")

    content = b"".join(struct.pack("<i", 2) + row.tobytes() for row in ROWS)
    check_rows([0, 1, 2], "--table", f"t={write(tmp_path / 't.fvecs', content)}")
    assert "truncated" in refusal("--table", f"t={write(tmp_path / 't.fvecs', content[:-1])}")
    ragged = content + struct.pack("<3i", 1, 0, 0)
    assert "row 3 has 1 values" in refusal("--table", f"t={write(tmp_path / 't.fvecs', ragged)}")

    path = write(tmp_path / "t.bin", b"1 2\na \n  ? \n\n?")
    check_rows(["a"], "--table", f"t={path}", rows=np.frombuffer(b"\n  ? \n\n?", "<f4"))


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (",article,v\n0,17,[0.5 -1.25]\n1,4,[2.5 0.75]\n2,230,[-3.5 4.125]\n", ["article"]),
        (",article,x,y\n0,17,0.5,-1.25\n1,4,2.5,0.75\n2,230,-3.5,4.125\n", ["article"]),
        (lines("[{},{}]", IDS), ["1"]),
        (lines("{:.18e} {}", IDS, " "), ["1", "--key-type", "t=integer"]),
    ],
)
def test_ids_that_only_a_flag_settles(tmp_path, content, flags):
    source = ["--table", f"t={write(tmp_path / 't.txt', content)}"]
    assert "--key-column t=" in refusal(*source)
    check_rows(IDS, *source, "--key-column", f"t={flags[0]}", *flags[1:])


def test_ids_that_were_written_as_floats(tmp_path):
    def source(ids, *flags):
        path = write(tmp_path / "t.csv", "id,x,y\n" + lines("{},{}", ids))
        return ["--table", f"t={path}", *flags]

    integer = ["--key-type", "t=integer"]
    assert " ".join(integer) in refusal(*source(["17.0", "4.0", "230.0"]))
    assert "warning" not in check_rows(IDS, *source(["17.0", "4", "2.30E+02"], *integer))
    assert "float32" in check_rows([1, 2, 2**25], *source([1, 2, f"{2**25}.0"], *integer))
    for spoiled in ["4.5", "1.2E+7", f"{2**53}.0"]:
        assert "line 3" in refusal(*source([17, spoiled, 230], *integer))
    path = write(tmp_path / "t.csv", "id;x;y\n12.000;0,5;1,5\n")
    assert "thousands" in refusal("--table", f"t={path}", *integer)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('id,v\n7,"(8,[0,3],[0.5,1.5])"\n', "line 2: .* sparse"),
        ("(7,0.5,1.5)\n(8,NA,2.5)\n(9,0.5,1.5)\n", 'line 2: .*"NA" is not a number'),
        ("0,1\n0.5,1.5\n0,1\n2.5,3.5\n", "line 3 repeats the header"),
        ('{"a": [1, 2],\n"b": [3]}', "line 2: row 1 has 1 values"),
        ('{"a": [1, null]}', 'row 0 has "null" in place of a number'),
        ("7\x010.5\x021.5\n\\N\x012.5\x023.5\n", "line 2: .*NULL"),
        (
            "id,0,1\n7,0.5,1.5\nid,1,0\n8,2.5,3.5\n",
            "line 3 is a header with the columns in another",
        ),
    ],
)
def test_text_that_is_no_table(tmp_path, content, cause):
    assert re.search(cause, refusal("--table", f"t={write(tmp_path / 't', content)}"))


def test_a_folder_of_parts(tmp_path):
    header = "id,f0,f1\n"
    cat, dog, eel = lines("{},{}", IDS).splitlines(keepends=True)
    folder = tmp_path / "factors"
    for name, content in {
        "part-10.csv.gz": gzip.compress((header + dog + eel).encode()),
        "part-2.csv": header + cat,
        "part-1.csv": header,
        "part-0.csv": "",
        "_SUCCESS": "{}",
        ".part-2.csv.crc": b"crc\0",
    }.items():
        write(folder / name, content)
    source = ["--table", f"t={folder}"]
    log = check_rows(IDS, *source)
    assert "the first is 17" in log
    assert "warning" not in log

    write(folder / "part-3.csv", "id,f1,f0\n9,0.5,1.5\n")
    assert 'part-3.csv": line 1' in refusal(*source)
    assert "its header is not that of" in refusal(*source, "--header-lines", "t=1")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a": "0.5,1.5\n", "b": "2.5,3.5\n"}, "no keys"),
        ({"a": "7,1.5\n", "_temporary/0": "x"}, "has not finished"),
        ({"day=1/a": "7,1.5\n"}, '"day=1" is a folder'),
        ({"_SUCCESS": ""}, "no data"),
        ({"a": "7,1.5\n", "_delta_log/0.json": "{}"}, "Delta Lake"),
        ({".metadata": b"\x80\4", "__0_0.distcp": "PK\3\4"}, "distributed checkpoint; CONVERT"),
        ({"day=1/000000_0": "PAR1\x15PAR1"}, "Parquet file; CONVERT"),
        ({"part-0.json": '{"id": 1, "v": [0.5]}\n'}, "JSON Lines; CONVERT"),
        ({"itemFactors/a": "x", "userFactors/a": "x"}, "userFactors; CONVERT"),
    ],
)
def test_other_folders(tmp_path, files, cause):
    folder = tmp_path / "out"
    folder.mkdir()
    for name, content in files.items():
        write(folder / name, content)
    command = f'convert it with `python -m rowcall convert "{folder}" OUT.safetensors`'
    assert cause.replace("CONVERT", command) in refusal("--table", f"t={folder}")


@pytest.mark.parametrize(
    ("content", "name", "converts"),
    [
        (b"ARROW1\0\0", "Feather", True),
        (b"\x89HDF\r\n\x1a\n", "an HDF5 file", True),
        (b'{"id": 1, "v": [0.5]}\n{"id": 2, "v": [1.5]}\n', "JSON Lines", True),
        (b"ORC\n\0\0", "ORC", False),
        (b"Obj\x01\x04", "Avro", False),
        (b"BZh51AY&SY", "bzip2", False),
    ],
)
def test_other_formats_are_called_by_name(tmp_path, content, name, converts):
    path = write(tmp_path / "t", content)
    message = refusal("--table", f"t={path}")
    assert name in message
    assert (f'`python -m rowcall convert "{path}" OUT.safetensors`' in message) == converts


def test_a_word_is_not_the_mark_of_a_format(tmp_path):
    keys = ["ORCA", "dog", "eel"]
    check_rows(keys, "--table", f"t={write(tmp_path / 't', lines('{} {}', keys, ' '))}")


def test_keys_in_parquet(lab):
    message = refusal(*with_keys(lab, "ids.parquet", "PAR1\x15PAR1", ":sku"))
    path = lab.directory / "ids.parquet"
    assert f'`python -m rowcall convert "{path}" OUT.txt --key-column "sku"`' in message


@pytest.mark.parametrize("suffix", ["npz", "safetensors"])
def test_tensors_beside_the_table(tmp_path, suffix):
    path = tmp_path / f"model.{suffix}"
    tensors = {f"a.{i}.bias": np.zeros(3, np.float32) for i in range(30)}
    tensors |= {"w": ROWS, "a.0.w": ROWS[:2], "sku": np.int32(IDS), "steps": np.int64([1, 2])}
    np.savez(path, **tensors) if suffix == "npz" else save_file(tensors, path)
    assert 'from "w" [3, 2], "a.0.w" [2, 2], "a.0.bias" [3]' in refusal("--table", f"t={path}")

    source = ["--table", f"t={path}:w"]
    assert re.findall(r'ignoring tensor "(.*)"', check_rows([0, 1, 2], *source)) == ["sku"]
    assert "warning" not in check_rows(IDS, *source, "--keys", f"t={path}:sku")


def test_columns_that_could_be_ids(lab):
    path = write(lab.directory / "t.csv", "id,sku,x,y\n" + lines("{0},s{0},{1}", IDS))
    warning = 'ignoring column "sku", which could be ids'
    assert warning in check_rows(IDS, "--table", f"t={path}:x..y")
    assert warning in check_rows(IDS, *with_keys(lab, "k.csv", "id,sku\n17,a\n4,b\n230,c\n"))
    path = write(lab.directory / "t.json", '{"x": [0.5, 1.5], "id": [17, 4]}')
    assert "could name a column" in rowcall("describe", "--table", f"t={path}").stderr
    write(path, json.dumps({"index": IDS, "data": ROWS.tolist()}))
    assert 'ignoring the lists "index"' in check_rows([0, 1, 2], "--table", f"t={path}:data")
    source = ["--table", f"t={path}:data", "--keys", f"t={path}:index"]
    assert "warning" not in check_rows(IDS, *source)
    write(path, "[[17, 0.5], [4, 2.5]]")
    assert "could be an id" in rowcall("describe", "--table", f"t={path}").stderr
    assert "could be a header" in check_rows(
        ["name", "a", "b"], *with_keys(lab, "k", "name\na\nb\n")
    )


def test_each_import_says_what_it_read(lab):
    source = with_keys(lab, "map.csv", "sku,row\ndog,1\ncat,0\neel,2\n", ":sku@row")
    table = write(lab.directory / "u.csv", "id,x,y\n" + lines("{},{}", IDS))
    source += ["--table", f"u={table}"]
    expected = [
        f'table "t": 3 rows of shape [2] from "{lab.directory}/t.npy"; string keys from column '
        f'"sku" of "{lab.directory}/map.csv", with row numbers in column "row", from 0; '
        'the first is "cat"',
        f'table "u": 3 rows of shape [2] from column "x" to column "y" of "{table}"; '
        'integer keys from column "id"; the first is 17',
    ]
    done = rowcall("publish", lab.directory / "repository", *source, "--json")
    assert json.loads(done.stdout)["version"] == 1
    assert done.stderr.splitlines()[:2] == [f"info: {line}" for line in expected]
    log = lab.server(*source).log()
    assert all(line in log for line in expected)


def test_a_long_read_shows_progress(tmp_path):
    path = tmp_path / "t.vec.gz"
    block = gzip.compress(b"a" + b" " * (1 << 20) + b"0.5\n")
    path.write_bytes(block * 130)
    log = rowcall("publish", tmp_path / "repository", "--table", f"t={path}").stderr
    assert f'reading "{path}": 128.0 MiB of 130.0 MiB' in log
