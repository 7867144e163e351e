"""Checks the committed cases and docs/reference/frameworks.md against the real frameworks."""

import numpy as np
import pytest
from case import COMMITTED, read_cases

tf = pytest.importorskip("tensorflow", reason="needs TensorFlow")
torch = pytest.importorskip("torch", reason="needs PyTorch")
embedding = torch.nn.functional.embedding
embedding_bag = torch.nn.functional.embedding_bag
tensor = torch.tensor

ROWS = np.array([[1, 2], [3, 4], [5, 6]], np.float32)


def coo(indices, values, shape):
    return tf.SparseTensor(indices, np.array(values), shape)


def same(got, expected):
    np.testing.assert_allclose(np.asarray(got), expected, rtol=1e-6)


def test_the_frameworks_still_give_the_committed_answers():
    import ask_pytorch
    import ask_tensorflow

    for name, framework in [("pytorch", ask_pytorch), ("tensorflow", ask_tensorflow)]:
        for case in read_cases(COMMITTED / f"{name}.jsonl"):
            (call,) = (f for f in framework.CALLS if case.call.startswith(f"{f.__doc__}, "))
            again = framework.ask(call, case.table, case.name, case.error, **case.query)
            if case.error is None:
                case.check(again.expect)


def test_bags_default_to_the_mean():
    same(tf.nn.embedding_lookup_sparse(ROWS, coo([[0, 0], [0, 1]], [1, 2], [1, 2]), None), [[4, 5]])
    same(embedding_bag(tensor([[1, 2]]), tensor(ROWS)), [[4, 5]])


def test_each_lacks_a_combiner():
    with pytest.raises(ValueError, match="combiner"):
        tf.nn.embedding_lookup_sparse(ROWS, coo([[0, 0]], [1], [1, 1]), None, "max")
    with pytest.raises(ValueError, match="mode"):
        embedding_bag(tensor([[1]]), tensor(ROWS), mode="sqrtn")
    with pytest.raises(NotImplementedError):
        embedding_bag(tensor([[1]]), tensor(ROWS), mode="mean", per_sample_weights=tensor([[2.0]]))


def test_quantised_bags_ignore_the_mode():
    packed = torch.ops.quantized.embedding_bag_byte_prepack(tensor(ROWS))
    pool = torch.ops.quantized.embedding_bag_byte_rowwise_offsets
    same(pool(packed, tensor([0, 1]), tensor([0]), mode=1), [[4, 6]])


def test_only_the_safe_call_follows_the_dense_shape():
    trailing = coo([[0, 0]], [1], [2, 1])
    same(tf.nn.embedding_lookup_sparse(ROWS, trailing, None), [[3, 4]])
    same(tf.nn.safe_embedding_lookup_sparse(ROWS, trailing), [[3, 4], [0, 0]])
    deep = coo([[0, 0, 0], [0, 1, 0]], [1, 2], [1, 2, 1])
    same(tf.nn.embedding_lookup_sparse(ROWS, deep, None), [[4, 5]])
    same(tf.nn.safe_embedding_lookup_sparse(ROWS, deep), [[[3, 4], [5, 6]]])


def test_tensorflow_needs_bags_in_order():
    with pytest.raises(tf.errors.InvalidArgumentError):
        tf.nn.embedding_lookup_sparse(ROWS, coo([[1, 0], [0, 0]], [1, 2], [2, 1]), None)


def test_the_safe_call_drops_negative_ids_and_weights_but_not_large_ids():
    cells = [[0, 0], [0, 1]]
    safe = tf.nn.safe_embedding_lookup_sparse
    same(safe(ROWS, coo(cells, [1, -1], [1, 2])), [[3, 4]])
    with pytest.raises(tf.errors.InvalidArgumentError):
        safe(ROWS, coo(cells, [1, 3], [1, 2]))
    ids, weights = coo(cells, [1, 2], [1, 2]), coo(cells, np.float32([2, -1]), [1, 2])
    same(safe(ROWS, ids, weights, "mean"), [[3, 4]])
    same(safe(ROWS, ids, weights, "sqrtn"), [[3, 4]])
    same(safe(ROWS, ids, weights, "sum"), [[1, 2]])
    same(tf.nn.embedding_lookup_sparse(ROWS, ids, weights, "mean"), [[1, 2]])


def test_some_negative_ids_wrap():
    same(tf.keras.layers.Embedding(3, 2, weights=[ROWS])(tf.constant([-1])), [[5, 6]])
    same(embedding_bag(tensor([[0, 2]]), tensor(ROWS), padding_idx=-1), [[1, 2]])


def test_pytorch_ignores_ids_after_the_last_offset():
    bags = embedding_bag(
        tensor([0, 1, 2]), tensor(ROWS), tensor([0, 1, 2]), mode="sum", include_last_offset=True
    )
    same(bags, [[1, 2], [3, 4]])


def test_pytorch_clips_the_table_itself_and_adds_to_the_norm():
    rows = tensor(ROWS)
    embedding(tensor([1]), rows, max_norm=1.0)
    same(rows[1], [0.6, 0.8])
    tiny = np.float32([[3e-7, 4e-7]])
    same(embedding(tensor([0]), tensor(tiny), max_norm=1e-7), tiny / 6)
    same(tf.nn.embedding_lookup(tiny, [0], max_norm=1e-7), tiny / 5)


def test_nan():
    rows = np.float32([[np.nan, 4], [1, 1]])
    same(embedding(tensor([0]), tensor(rows), max_norm=1.0), [[np.nan, 4]])
    same(tf.nn.embedding_lookup(rows, [0], max_norm=1.0), [[np.nan, np.nan]])
    same(embedding_bag(tensor([[0, 1], [1, 0]]), tensor(rows), mode="max"), [[np.nan, 4], [1, 4]])


def test_tensorflow_changed_its_strategy_and_does_not_check_part_sizes():
    parts = [tf.constant([0, 1]), tf.constant([2, 3])]
    same(tf.compat.v1.nn.embedding_lookup(parts, [0, 1, 2, 3]), [0, 2, 1, 3])
    same(tf.nn.embedding_lookup(parts, [0, 1, 2, 3]), [0, 1, 2, 3])
    same(tf.nn.embedding_lookup([tf.constant([0]), tf.constant([1, 2, 3])], [2, 3]), [1, 2])
