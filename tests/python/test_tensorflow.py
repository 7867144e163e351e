"""rowcall.tensorflow, held against TensorFlow."""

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


@pytest.mark.usefixtures("client")
def test_any_client_will_do(any_client, call):
    ids = tf.ragged.constant([[1, 2], [3]])
    rows = call(rowcall.tensorflow.embedding_lookup, any_client, "t", ids)
    assert_array_equal(rows.flat_values, ROWS[1:4])
    pooled = call(rowcall.tensorflow.embedding_lookup_sparse, any_client, "t", ids)
    assert_allclose(pooled, [ROWS[1:3].mean(0), ROWS[3]], atol=1e-6)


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
