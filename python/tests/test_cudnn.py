"""What programs ask of cuDNN once they see a GPU. xlac serves it with its own kernels, on any device."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.cudnn.fused_attention_stablehlo import MaskType, dot_product_attention, paged_attention
from jax._src.cudnn.fusion import cudnn_fusion
from jax.experimental import rnn
from numpy.testing import assert_allclose
from reference import normal, run_on
from test_explain import on_card

QUERY, KEY, VALUE = (x.astype(jnp.bfloat16) for x in (normal(2, 32, 4, 16), *normal(2, 2, 32, 2, 16)))
plain = functools.partial(jax.nn.dot_product_attention, scale=0.25)


def assert_alike(function, reference, *arrays, tolerance=3e-2):
    def with_gradients(f):
        def total(*xs):
            return sum(jnp.sin(y.astype("float32")).sum() for y in jax.tree.leaves(f(*xs)))

        return lambda *xs: (f(*xs), jax.grad(total, range(len(xs)))(*xs))

    results = run_on("xlac", with_gradients(function), *arrays), run_on("cpu", with_gradients(reference), *arrays)
    for got, want in zip(*results, strict=True):
        assert_allclose(np.float32(got), np.float32(want), atol=tolerance * abs(np.float32(want)).max())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"is_causal": True, "local_window_size": 5, "return_residual": True},
        {"is_causal": True, "query_seq_lengths": np.int32([40]), "bias": normal(1, 4, 64, 64).astype(jnp.bfloat16)},
    ],
)
def test_attention_that_asks_for_cudnn(options):
    def attend(way):
        return lambda q, k, v: jax.nn.dot_product_attention(q, k, v, implementation=way, **options)

    arrays = [x.astype(jnp.bfloat16) for x in (normal(1, 64, 4, 32), *normal(2, 1, 64, 2, 32))]
    for got, want in zip(run_on("xlac", attend("cudnn"), *arrays), run_on("cpu", attend("xla"), *arrays), strict=True):
        assert_allclose(np.float32(got), np.float32(want), atol=3e-2, rtol=1e-2)


def test_fused_attention_with_heads_first():
    lengths, bias = np.int32([32, 20]), normal(1, 4, 32, 32).astype(jnp.bfloat16)

    def fused(q, k, v):
        options = dict(scale=0.25, mask_type=MaskType.PADDING_CAUSAL, qkv_layout="BNTH", sliding_window_length=6)
        q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
        return dot_product_attention(q, k, v, bias, None, lengths, lengths, **options).swapaxes(1, 2)

    options = dict(is_causal=True, local_window_size=5, query_seq_lengths=lengths, key_value_seq_lengths=lengths)
    assert_alike(fused, functools.partial(plain, bias=bias, **options), QUERY, KEY, VALUE)


def test_packed_sequences():
    lengths, offsets = np.int32([[10, 20], [25, -1]]), np.int32([[0, 12, -1], [0, -1, -1]])
    sequences = np.array([[0] * 10 + [-1] * 2 + [1] * 20, [0] * 25 + [-1] * 7])

    def fused(*xs):
        packing = dict(q_seqlen=lengths, kv_seqlen=lengths, q_offsets=offsets, kv_offsets=offsets)
        return dot_product_attention(*xs, scale=0.25, mask_type=MaskType.CAUSAL, **packing)

    def masked(*xs):
        mask = (sequences[:, :, None] == sequences[:, None])[:, None]
        return plain(*xs, mask=mask, is_causal=True) * (sequences >= 0)[:, :, None, None]

    assert_alike(fused, masked, QUERY, KEY, VALUE)


def test_paged_attention():
    order, lengths = np.int32([5, 0, 7, 2, 1, 6, 3, 4]), np.int32([32, 13])
    table = np.argsort(order).astype("int32").reshape(2, 1, 4, 1)
    pages = (x.reshape(8, 8, 2, 16)[order] for x in (KEY, VALUE))
    got = paged_attention(QUERY, *pages, np.int32([32, 32]), lengths, table, table, scale=0.25)
    assert_allclose(np.float32(got), np.float32(plain(QUERY, KEY, VALUE, key_value_seq_lengths=lengths)), atol=3e-2)


def test_dropout_keeps_the_mean():
    got = np.float32(dot_product_attention(0 * QUERY, KEY, jnp.ones_like(VALUE), dropout_rate=0.25))
    assert abs(got.mean() - 1) < 0.02 and got.std() == pytest.approx((1 / 3 / 32) ** 0.5, rel=0.2)


@pytest.mark.parametrize("layers", [1, 3])
def test_no_scores_are_stored(layers):
    def loss(q, k, lengths):
        attend = functools.partial(plain, is_causal=True, query_seq_lengths=lengths, implementation="cudnn")
        return (jax.lax.scan(lambda q, k: (attend(q, k, k), None), q, k)[0].astype("float32") ** 2).sum()

    q, k = on_card(1, 4096, 4, 64, dtype=jnp.bfloat16), on_card(layers, 1, 4096, 2, 64, dtype=jnp.bfloat16)
    compiled = jax.jit(jax.grad(loss, (0, 1))).lower(q, k, on_card(1, dtype=jnp.int32)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 2 * 4096**2


@pytest.mark.parametrize(("layers", "bidirectional"), [(1, False), (2, True)])
def test_lstm(layers, bidirectional):
    sizes, lengths = (3, 8, layers), np.int32([6, 2, 4])
    weights = 0.3 * normal(rnn.get_num_params_in_lstm(*sizes, bidirectional))

    def reference(x, h, c, weights):
        unpacked = rnn.unpack_lstm_weights(weights, *sizes, bidirectional)
        return rnn.lstm_ref(x, h, c, *unpacked, lengths, *sizes, 0.0, bidirectional)

    def lstm(*arrays):
        return rnn.lstm(*arrays, lengths, *sizes, dropout=0.0, bidirectional=bidirectional)

    state = normal(2, layers * (1 + bidirectional), 3, 8)
    assert_alike(lstm, reference, normal(3, 6, 3), *state, weights, tolerance=1e-5)


def test_cudnn_fusion():
    x = normal(8, 8)
    assert_allclose(jax.jit(cudnn_fusion(lambda x: x @ x + 1))(x), x @ x + 1, atol=1e-5)
