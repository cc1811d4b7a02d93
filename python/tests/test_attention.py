"""Attention as people write it, and its gradient as JAX writes it, is right and keeps no matrix of scores."""

import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import run_on

LENGTH = 1000


def scores(q, k):
    k = jnp.repeat(k, q.shape[2] // k.shape[2], axis=2)
    return jnp.einsum("bqhd,bkhd->bhqk", q, k, preferred_element_type=jnp.float32) * q.shape[-1] ** -0.5


def mix(weights, v):
    return jnp.einsum("bhqk,bkhd->bqhd", weights.astype(v.dtype), jnp.repeat(v, weights.shape[1] // v.shape[2], axis=2))


def distance():
    return jnp.arange(LENGTH)[:, None] - jnp.arange(LENGTH)


def soft_cap(q, k, v):
    return mix(jax.nn.softmax(5 * jnp.tanh(scores(q, k) / 5)), v)


def window_with_an_empty_row(q, k, v):
    return mix(jax.nn.softmax(jnp.where((distance() > 0) & (distance() < 300), scores(q, k), -1e30)), v)


def additive_mask_and_late_division(q, k, v):
    biased = scores(q, k) - 0.01 * distance() + jnp.where(distance() >= 0, 0, -jnp.inf)
    weights = jnp.exp(biased - jax.lax.stop_gradient(biased.max(-1, keepdims=True)))
    return mix(weights, v) / weights.sum(-1).transpose(0, 2, 1)[..., None]


def softmax_where(q, k, v):
    return mix(jax.nn.softmax(scores(q, k), where=distance() > 1), v)


def dropped_weights(q, k, v):
    return mix(jnp.where(distance() % 3 > 0, jax.nn.softmax(scores(q, k)) * 1.5, 0), v)


def from_jax(q, k, v):
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


def from_flax(q, k, v):
    k, v = (jnp.repeat(x, 2, axis=2) for x in (k, v))
    return flax.linen.dot_product_attention(q, k, v, mask=distance() >= 0)


@pytest.mark.parametrize(
    ("function", "width", "dtype"),
    [
        (soft_cap, 40, jnp.bfloat16),
        (window_with_an_empty_row, 128, jnp.bfloat16),
        (additive_mask_and_late_division, 32, jnp.bfloat16),
        (softmax_where, 64, jnp.bfloat16),
        (dropped_weights, 16, jnp.bfloat16),
        (from_jax, 64, jnp.bfloat16),
        (from_flax, 24, np.float32),
        (window_with_an_empty_row, 128, np.float32),
    ],
)
def test_attention_and_its_gradient(function, width, dtype):
    def with_gradient(q, k, v):
        out, pullback = jax.vjp(function, q, k, v)
        return out, pullback(q.astype(out.dtype))

    random = np.random.default_rng(0)
    arguments = [random.normal(size=(1, LENGTH, heads, width)).astype(dtype) for heads in (4, 2, 2)]
    expected = run_on("cpu", with_gradient, *(argument.astype(np.float32) for argument in arguments))
    with jax.default_matmul_precision("default"):
        results = run_on("xlac", with_gradient, *arguments)
        scratch = jax.jit(with_gradient).lower(*arguments).compile().memory_analysis().temp_size_in_bytes
    for got, want in zip(results, expected, strict=True):
        assert np.linalg.norm(got.astype(np.float32) - want) < 0.01 * np.linalg.norm(want)
    assert scratch < 4 * LENGTH**2 * np.float32().itemsize


def test_a_saturated_softmax_passes_no_gradient():
    def attend(q, v):
        weights = jax.nn.softmax(scores(q, q)).astype(v.dtype)
        return jnp.einsum("bhqk,bkhd->bqhd", weights, v, preferred_element_type=jnp.float32).astype(v.dtype)

    q, v, cotangent = np.random.default_rng(0).normal(size=(3, 1, 64, 2, 64)).astype(jnp.bfloat16)
    (gradient,) = run_on("xlac", lambda q, v, g: jax.vjp(attend, q, v)[1](g)[0], 4 * q, v, cotangent)
    assert abs(np.float32(gradient)).max() < 1e-3


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float32])
def test_the_gradient_of_a_bias_that_layers_share(dtype):
    def loss(bias, q, k, v):
        for _ in range(2):
            q = jax.nn.dot_product_attention(q, k, v, bias=bias, is_causal=True)
        return jnp.square(q.astype(jnp.float32)).sum()

    random, gradient = np.random.default_rng(0), jax.grad(loss, (0, 1, 2, 3))
    arguments = [random.normal(size=shape).astype(dtype) for shape in [(1, 4, 72, 72), *[(3, 72, 4, 32)] * 3]]
    expected = run_on("cpu", gradient, *(argument.astype(np.float32) for argument in arguments))
    with jax.default_matmul_precision("default"):
        results = run_on("xlac", gradient, *arguments)
        assert "attention_gradient" in jax.jit(gradient).lower(*arguments).compile().as_text()
    for got, want in zip(results, expected, strict=True):
        assert np.linalg.norm(got.astype(np.float32) - want) < 0.02 * np.linalg.norm(want)


def test_which_results_a_masked_nan_reaches():
    # With fewer queries a GPU splits the keys, and skips none.
    keep = jnp.arange(400) < 50 + jnp.arange(160)[:, None] % 32
    q, k, v = np.random.default_rng(0).standard_normal((3, 400, 8), np.float32).astype(jnp.bfloat16)

    def attend(q, k, v, added=False):
        s = jnp.einsum("qd,kd->qk", q, k, preferred_element_type=jnp.float32)
        s = s + jnp.where(keep, 0, -jnp.inf) if added else jnp.where(keep, s, -1e30)
        return jax.nn.softmax(s).astype(v.dtype) @ v

    def first_row_is_spoilt(f, position):
        spoilt = k.copy()
        spoilt[position] = np.nan
        with jax.default_matmul_precision("default"):  # on a GPU the fused gradient needs TF32
            return bool(jnp.isnan(jax.jit(f)(q[:160], spoilt, v)[0]).any())

    gradient = jax.grad(lambda *operands: attend(*operands).astype(jnp.float32).sum())
    assert not first_row_is_spoilt(attend, 52)
    assert first_row_is_spoilt(lambda *operands: attend(*operands, added=True), 52)
    assert not first_row_is_spoilt(lambda *operands: attend(*operands, added=True), 399)
    assert first_row_is_spoilt(gradient, 52)
    assert not first_row_is_spoilt(gradient, 399)
