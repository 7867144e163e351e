"""Checkpoints, Keras files and HDF5, as TensorFlow, Keras and h5py write them."""

import shutil

import numpy as np
import pytest
import rowcall
from numpy.testing import assert_array_equal

tf = pytest.importorskip("tensorflow")
h5py = pytest.importorskip("h5py")

ROWS = np.random.default_rng(0).normal(size=(13, 3)).astype(np.float32)


@pytest.mark.parametrize("strategy", ["mod", "div"])
def test_a_partitioned_variable_gives_the_rows_that_it_was_trained_with(tmp_path, strategy):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        parts = v1.get_variable(
            "embedding/weights", [13, 3], partitioner=v1.fixed_size_partitioner(5)
        )
        rows = v1.nn.embedding_lookup(parts, list(range(13)), partition_strategy=strategy)
        dense = tf.matmul(rows, v1.get_variable("dense/kernel", [3, 1]))
        step = v1.train.AdamOptimizer().minimize(tf.reduce_sum(dense))
        session.run(v1.global_variables_initializer())
        session.run(step)
        expected = session.run(rows)
        prefix = v1.train.Saver().save(session, str(tmp_path / "model.ckpt"), global_step=7)

    with pytest.raises(ValueError, match=r"saved in 5 parts.*--parts-strategy"):
        rowcall.read_tables(prefix)
    for path in prefix, f"{prefix}.index", tmp_path:
        [(name, found)] = rowcall.read_tables(path, parts_strategy=strategy).items()
        assert name == "embedding.weights"
        assert_array_equal(found, expected)


def test_a_copied_folder_gives_its_own_latest_checkpoint(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        table = tf.compat.v1.get_variable("embedding", initializer=ROWS)
        saver = tf.compat.v1.train.Saver()  # It records absolute paths.
        for step in 1, 2:
            session.run(table.assign(ROWS * step))
            saver.save(session, str(old / "model"), global_step=step)
        shutil.copytree(old, new)
        session.run(table.assign(-ROWS))
        saver.save(session, str(old / "model"), global_step=2)
    assert_array_equal(rowcall.read_tables(new)["embedding"], ROWS * 2)


def test_an_object_checkpoint_and_a_saved_model(tmp_path):
    module = tf.Module()
    module.item_embeddings, module.bias = tf.Variable(ROWS), tf.Variable(ROWS[0])
    prefix = tf.train.Checkpoint(model=module).write(str(tmp_path / "ckpt"))
    assert_array_equal(rowcall.read_tables(prefix)["model.item_embeddings"], ROWS)
    tf.saved_model.save(module, str(tmp_path / "saved"))
    assert list(rowcall.read_tables(tmp_path / "saved")) == ["item_embeddings"]
    (tmp_path / "ckpt.data-00000-of-00001").write_bytes(b"")
    with pytest.raises(ValueError, match="not a whole checkpoint"):
        rowcall.read_tables(prefix)


def test_keras_layers_without_variables_do_not_look_tied():
    class Fixed(tf.keras.layers.Embedding):
        def build(self, input_shape=None):
            self._embeddings = tf.random.normal((self.input_dim, self.output_dim))

    ids = tf.keras.Input((2,), dtype="int32")
    model = tf.keras.Model(ids, [Fixed(13, 3, name=name)(ids) for name in ("users", "items")])
    assert sorted(rowcall.read_tables(model)) == ["items", "users"]


def test_a_keras_release_with_a_known_flaw_is_warned_of(tmp_path, monkeypatch, recwarn):
    ids = tf.keras.Input((2,), dtype="int32")
    model = tf.keras.Model(ids, tf.keras.layers.Embedding(13, 3, name="items")(ids))
    model.save(tmp_path / "model.keras")
    for release in "3.12.0", "3.12.3", "3.12.4", "3.13.0", "3.15.0", "3.15.1", "3.16.0.dev1":
        monkeypatch.setattr("keras.__version__", release)
        assert list(rowcall.read_tables(tmp_path / "model.keras")) == ["items"]
    said = [str(w.message) for w in recwarn if "pip install --upgrade keras" in str(w.message)]
    assert [text.split()[1] for text in said] == ["3.12.0", "3.12.3", "3.13.0", "3.15.0"]


def test_a_keras_model_and_its_files(live, tmp_path, monkeypatch):
    keras = tf.keras
    items = keras.layers.Embedding(13, 3, name="items")
    tower = keras.Sequential([keras.layers.Embedding(5, 3, name="users"), keras.layers.Dense(3)])
    ids = keras.Input((2,), dtype="int32")
    model = keras.Model(ids, keras.layers.Add()([items(ids), items(ids), tower(ids)]))
    model.save(tmp_path / "model.keras")
    model.save(tmp_path / "model.h5")
    for source in model, tmp_path / "model.keras", tmp_path / "model.h5":
        assert sorted(rowcall.read_tables(source)) == ["items", "users"]
        live.publish(source)
        assert_array_equal(live.client.lookup("items", range(13)), items.get_weights()[0])

    with_code = keras.Model(ids, keras.layers.Lambda(lambda x: x)(items(ids)))
    with_code.save(tmp_path / "code.h5")
    with_code.save(tmp_path / "code.keras")
    assert_array_equal(rowcall.read_tables(tmp_path / "code.h5")["items"], items.get_weights()[0])
    with pytest.raises(ValueError, match=r"^Keras cannot load .* without running its code"):
        rowcall.read_tables(tmp_path / "code.keras")
    monkeypatch.setattr("keras.__version__", "3.9.2")
    with pytest.raises(ImportError, match="pip install --upgrade"):
        rowcall.read_tables(tmp_path / "model.keras")


@pytest.fixture(scope="module")
def trained():
    keras = tf.keras
    ids = keras.Input((2,), dtype="int32")
    rows = [keras.layers.Embedding(13, 3, name=name)(ids) for name in ("users", "items")]
    model = keras.Model(ids, keras.layers.Dense(1)(keras.layers.Flatten()(rows[0] * rows[1])))
    model.compile("adam", "mse")
    model.train_on_batch(np.ones((4, 2), np.int32), np.ones(4))
    return model


@pytest.mark.filterwarnings("error:.*left out")
@pytest.mark.parametrize("form", ["optimizer", "opt", "export", "model.weights.h5", "model.h5"])
def test_a_trained_keras_model_gives_its_tables_and_not_the_optimisers(tmp_path, trained, form):
    path = tmp_path / form
    if form == "export":
        trained.export(path, verbose=False)
    elif form.endswith(".h5"):
        (trained.save_weights if "weights" in form else trained.save)(path)
    else:
        tf.train.Checkpoint(model=trained, **{form: trained.optimizer}).write(str(path))
    tables = rowcall.read_tables(path)
    assert sorted(tables) == ["items", "users"]
    for name, rows in tables.items():
        assert_array_equal(rows, trained.get_layer(name).get_weights()[0])


@pytest.mark.parametrize("keys", [[2**40, -3, 7], ["b", "", "sku-1"]])
def test_a_hash_table_keeps_its_keys(live, tmp_path, keys):
    given = tf.constant(keys)
    table = tf.lookup.experimental.MutableHashTable(given.dtype, tf.float32, [0.0] * 3)
    table.insert(given, ROWS[:3])
    live.publish(tf.train.Checkpoint(users=table).write(str(tmp_path / "ckpt")))
    assert_array_equal(live.client.lookup("users", keys), ROWS[:3])


def test_a_dense_hash_table_loses_only_its_unused_buckets(tmp_path):
    table = tf.lookup.experimental.DenseHashTable(tf.int64, tf.float32, [0.0] * 3, -1, -2, 16)
    table.insert(tf.constant([5, 6, 7, 8], tf.int64), ROWS[:4])
    table.remove(tf.constant([6, 7], tf.int64))
    prefix = tf.train.Checkpoint(users=table).write(str(tmp_path / "ckpt"))
    with pytest.warns(UserWarning, match="left out the 14 buckets"):
        found = rowcall.read_tables(prefix)["users"]
    assert sorted(found.keys) == [5, 8]
    assert_array_equal(found.rows, ROWS[found.keys - 5])


def test_ids_beside_the_rows_are_warned_of(tmp_path):
    ids = np.arange(100, 112)
    state = tf.train.Checkpoint(embeddings=tf.Variable(ROWS), skus=tf.Variable(ids))
    with h5py.File(tmp_path / "plain.h5", "w") as file:
        file.update(embeddings=ROWS, skus=ids)
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [layers.IntegerLookup(vocabulary=ids, name="skus"), layers.Embedding(13, 3)]
    )
    model(ids)
    model.save(tmp_path / "model.h5")
    for source in state.write(str(tmp_path / "ckpt")), *tmp_path.glob("*.h5"), model:
        with pytest.warns(UserWarning, match='left out "skus.*could be the ids'):
            rowcall.read_tables(source)


def test_a_map_from_ids_to_a_few_of_the_rows_is_warned_of(tmp_path):
    skus = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    skus.insert(["a", "b"], tf.constant([1, 0], tf.int64))
    state = tf.train.Checkpoint(embeddings=tf.Variable(ROWS), skus=skus)
    with pytest.warns(UserWarning, match='left out "skus.*could be the ids'):
        assert list(rowcall.read_tables(state.write(str(tmp_path / "ckpt")))) == ["embeddings"]


def subclassed(**layers):
    class Towers(tf.keras.Model):
        def call(self, ids):
            return sum(getattr(self, name)(ids) for name in layers)

    model = Towers(name="towers")
    for name, layer in layers.items():
        setattr(model, name, layer)
    model.compile("adam", "mse")
    model.train_on_batch(np.ones(4, np.int32), np.ones((4, 3)))
    return model


def test_a_layer_that_is_filed_by_its_attribute_is_warned_of(tmp_path):
    embedding = tf.keras.layers.Embedding
    model = subclassed(users=embedding(5, 3, name="users"), films=embedding(6, 3))
    model.save_weights(path := tmp_path / "model.weights.h5")
    with pytest.warns(UserWarning, match="left out films/vars/0, which"):
        assert list(rowcall.read_tables(path)) == ["users"]
    found = rowcall.read_tables(path, tensors={"films": "films/vars/0"})
    assert_array_equal(found["films"], model.films.get_weights()[0])


def test_towers_whose_variables_share_a_name_are_numbered(tmp_path):
    users, films = (tf.keras.Sequential([tf.keras.layers.Embedding(n, 3)]) for n in (5, 6))
    model = subclassed(user_tower=users, item_tower=films)
    state = tf.train.Checkpoint(model=model, optimizer=model.optimizer)
    tables = rowcall.read_tables(state.write(str(tmp_path / "ckpt")))
    assert list(tables) == ["towers.0", "towers.1"]
    for rows, tower in zip(tables.values(), (users, films), strict=True):
        assert_array_equal(rows, tower.get_weights()[0])


def test_plain_hdf5_is_read_in_blocks(tmp_path):
    rows = np.random.default_rng(1).normal(size=(700, 4000)).astype(">f4")
    with h5py.File(tmp_path / "plain.h5", "w") as file:
        file.create_dataset("run/vectors", data=rows, chunks=(100, 500))
    assert_array_equal(rowcall.read_tables(tmp_path / "plain.h5")["run.vectors"], rows)


def test_hdf5_does_not_read_other_files(tmp_path):
    ROWS.tofile(tmp_path / "rows.bin")
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["rows"] = ROWS
    with h5py.File(tmp_path / "model.h5", "w") as file:
        file.create_dataset("stored", ROWS.shape, ROWS.dtype, external=tmp_path / "rows.bin")
        layout = h5py.VirtualLayout(ROWS.shape, ROWS.dtype)
        layout[:] = h5py.VirtualSource(tmp_path / "other.h5", "rows", ROWS.shape)
        file.create_virtual_dataset("virtual", layout)
        file["linked"] = h5py.ExternalLink(tmp_path / "other.h5", "rows")
    for name, problem in ("stored", "other files"), ("virtual", "other files"), ("linked", "no "):
        with pytest.raises(rowcall.Error, match=problem):
            rowcall.read_tables(tmp_path / "model.h5", tensors=[name])


def test_a_lora_layer_in_hdf5_is_not_taken_for_its_base(tmp_path):
    ids = tf.keras.Input((2,), dtype="int32")
    model = tf.keras.Model(ids, tf.keras.layers.Embedding(13, 3, lora_rank=2, name="items")(ids))
    model.save(tmp_path / "model.h5")
    with pytest.raises(ValueError, match='"items" has more weights than its table'):
        rowcall.read_tables(tmp_path / "model.h5")
