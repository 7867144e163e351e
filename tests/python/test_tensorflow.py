"""rowcall.tensorflow and the checkpoint and Keras importers, held against TensorFlow."""

import shutil

import numpy as np
import pytest
import rowcall
from numpy.testing import assert_allclose, assert_array_equal

tf = pytest.importorskip("tensorflow")

ROWS = np.random.default_rng(0).normal(size=(13, 3)).astype(np.float32)


@pytest.fixture(scope="module")
def client(live):
    words = rowcall.Keyed(["a", b"\xff\0"], ROWS[:2])
    live.publish({"t": tf.Variable(ROWS), "narrow": tf.cast(ROWS, tf.bfloat16), "words": words})
    return live.client


@pytest.fixture(params=["eager", "graph"])
def call(request):
    def run(function, *arguments, **options):
        function = tf.function(function) if request.param == "graph" else function
        return function(*arguments, **options)

    return run


def test_embedding_lookup(client, call):
    lookup = rowcall.tensorflow.embedding_lookup
    for ids in tf.constant([[1, 12], [0, 1]]), tf.constant(3, tf.int64), [4, 5]:
        expected = tf.nn.embedding_lookup(ROWS, ids, max_norm=1)
        assert_allclose(call(lookup, client, "t", ids, max_norm=1), expected, 1e-6, strict=True)
    ragged = call(lookup, client, "t", tf.ragged.constant([[1, 2], [], [3]]))
    assert ragged.to_list() == [ROWS[1:3].tolist(), [], ROWS[3:4].tolist()]
    assert_array_equal(call(lookup, client, "words", tf.constant([b"\xff\0", b"a"])), ROWS[[1, 0]])
    assert_array_equal(call(lookup, client, "words", ["a"]), ROWS[:1])
    assert call(lookup, client, "narrow", tf.constant([1])).dtype == tf.bfloat16


@pytest.mark.parametrize("combiner", [None, "sum", "sqrtn"])
def test_embedding_lookup_sparse(client, call, combiner):
    ids = tf.ragged.constant([[1, 2, 2], [], [12]], tf.int64)
    weights = ids.with_values([0.5, 2.0, 1.0, 3.0])
    for pair in (ids, weights), (ids.to_sparse(), weights.to_sparse()), (ids.to_sparse(), None):
        options = {"combiner": combiner, "max_norm": 1.2}
        found = call(rowcall.tensorflow.embedding_lookup_sparse, client, "t", *pair, **options)
        assert_allclose(found, tf.nn.embedding_lookup_sparse(ROWS, *pair, **options), atol=1e-6)


def test_pooled_rows_have_the_tables_type(client, call):
    lookup = rowcall.tensorflow.embedding_lookup_sparse
    narrow = call(lookup, client, "narrow", tf.ragged.constant([[1]]))
    assert_array_equal(narrow, tf.cast(ROWS[1:2], tf.bfloat16), strict=True)
    words = call(lookup, client, "words", tf.ragged.constant([["a"]]))
    assert_array_equal(words, ROWS[:1], strict=True)


@pytest.mark.parametrize(
    ("options", "stand_in", "count"),
    [
        ({"on_missing": "zeros"}, np.zeros(3), 2),
        ({"on_missing": "default", "default_id": 0}, ROWS[0], 2),
        ({"on_missing": "skip"}, np.zeros(3), 1),
    ],
)
def test_missing_ids(client, call, options, stand_in, count):
    ids = tf.ragged.constant([[3, 13]])
    mean = call(rowcall.tensorflow.embedding_lookup_sparse, client, "t", ids, **options)
    assert_allclose(mean, [(ROWS[3] + stand_in) / count], atol=1e-6)
    if count == 2:
        rows = call(rowcall.tensorflow.embedding_lookup, client, "t", ids, **options)
        assert_array_equal(rows.flat_values, [ROWS[3], stand_in])
    else:
        with pytest.raises(Exception, match="cannot skip one"):
            call(rowcall.tensorflow.embedding_lookup, client, "t", ids, **options)


@pytest.mark.parametrize("row_shape", [(1,), (1, 3)])
@pytest.mark.parametrize("name", ["embedding_lookup", "embedding_lookup_sparse"])
def test_a_graph_refuses_rows_of_another_shape(live, name, row_shape):
    live.publish({"changing": ROWS})
    lookup, ids = getattr(rowcall.tensorflow, name), tf.ragged.constant([[1, 2]])
    function = tf.function(lambda ids: lookup(live.client, "changing", ids))
    function(ids)
    live.publish({"changing": np.zeros((13, *row_shape), np.float32)})
    with pytest.raises(tf.errors.OpError, match=r'"changing" now has.*made for \(3,\)'):
        function(ids)


@pytest.mark.parametrize("place", ["top", "loop", "traced before", "dataset"])
def test_saving_a_function_that_looks_up_says_why_it_cannot(client, tmp_path, place):
    def lookup(ids):
        return rowcall.tensorflow.embedding_lookup(client, "t", ids)

    def in_a_loop(read, ids):
        return tf.map_fn(read, ids, fn_output_signature=tf.float32)

    traced = tf.function(lookup).get_concrete_function(tf.TensorSpec([], tf.int32))
    body = {
        "top": lookup,
        "loop": lambda ids: in_a_loop(lookup, ids),
        "traced before": lambda ids: in_a_loop(traced, ids),
        "dataset": lambda ids: tf.data.Dataset.from_tensors(ids).map(lookup).get_single_element(),
    }[place]
    module = tf.Module()
    module.serve = tf.function(body, [tf.TensorSpec([None], tf.int32)], autograph=False)
    with pytest.raises(RuntimeError, match=r"cannot be saved.*pass them in"):
        tf.saved_model.save(module, str(tmp_path))
    assert_array_equal(module.serve([2, 1]), ROWS[[2, 1]])


def test_keras_export_tflite_and_xla_raise(client, tmp_path):
    class Remote(tf.keras.layers.Layer):
        def call(self, ids):
            return rowcall.tensorflow.embedding_lookup(client, "t", ids)

    ids = tf.keras.Input((2,), dtype="int32")
    model = tf.keras.Model(ids, Remote()(ids))
    assert_array_equal(model.predict(np.array([[2, 1]]), verbose=0), [ROWS[[2, 1]]])
    with pytest.raises(RuntimeError, match="cannot be saved"):
        model.export(tmp_path / "exported")

    ids = tf.constant([[2, 1]])
    traced = tf.function(model).get_concrete_function(ids)
    for owner in model, None:
        with pytest.raises(Exception, match=r"cannot be saved|PyFunc"):
            tf.lite.TFLiteConverter.from_concrete_functions([traced], owner).convert()
    with pytest.raises(tf.errors.InvalidArgumentError, match="PyFunc"):
        tf.function(model, jit_compile=True)(ids)


def test_a_sparse_tensor_as_a_clients_ids(client):
    ids = tf.SparseTensor([[1, 0], [1, 1]], [3, 4], [2, 2])
    assert_allclose(client.lookup("t", ids, combiner="sum"), [np.zeros(3), ROWS[3] + ROWS[4]])


def test_shapes_are_static_in_an_input_pipeline(client):
    batches = tf.data.Dataset.range(13).batch(5)
    rows = batches.map(lambda ids: rowcall.tensorflow.embedding_lookup(client, "t", ids))
    assert rows.element_spec == tf.TensorSpec([None, 3], tf.float32)
    assert_array_equal(tf.concat(list(rows), 0), ROWS)


def test_a_snapshot_reaches_into_a_function_that_was_traced_before_it(live):
    client = live.client
    live.publish({"stamp": [[1.0]]})
    inner = tf.function(lambda ids: rowcall.tensorflow.embedding_lookup(client, "stamp", ids))

    @tf.function
    def outer(ids):
        total = inner(ids)
        for _ in tf.range(2):
            total += rowcall.tensorflow.embedding_lookup(client, "stamp", ids)
        return total

    ids = tf.constant(0)
    assert outer(ids) == 3
    with client.snapshot():
        assert outer(ids) == 3
        live.publish({"stamp": [[2.0]]})
        assert outer(ids) == 3
    assert outer(ids) == 6
    with pytest.raises(RuntimeError, match="around the call"):
        tf.function(lambda: client.snapshot().__enter__(), autograph=False)()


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

    for path in tmp_path / "code.keras", tmp_path / "code.h5":
        keras.Model(ids, keras.layers.Lambda(lambda x: x)(items(ids))).save(path)
        with pytest.raises(ValueError, match="without running its code"):
            rowcall.read_tables(path)
    monkeypatch.setattr("keras.__version__", "3.9.2")  # It ignores safe_mode for .h5 files.
    with pytest.raises(ImportError, match="pip install --upgrade"):
        rowcall.read_tables(tmp_path / "model.h5")
