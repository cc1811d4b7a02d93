"""Long sums of equal terms, whose rounding errors all have one sign, are within 1e-5 of the exact sum."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose

TERM = np.float32(0.1)


def tenths(*shape, dtype=np.float32):
    return np.full(shape, 0.1, dtype)


def close(found, expected):
    assert_allclose(np.asarray(found), expected, rtol=1e-5)


@pytest.fixture(autouse=True)
def full_precision():
    with jax.default_matmul_precision("highest"):
        yield


@pytest.mark.parametrize(
    "shape, axes",
    [
        ((20_000_000,), (0,)),
        ((40, 300_001), (1,)),
        ((3_000_000, 3), (0,)),
        ((300_001, 70), (0,)),
        ((3, 40_001, 100), (1,)),
        ((1500, 5, 1100), (0, 2)),
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_sum(shape, axes, dtype):
    close(jnp.sum(tenths(*shape, dtype=dtype), axes), np.prod([shape[axis] for axis in axes]) / 10)


def test_sums_of_rows_and_columns_in_one_pass():
    rows, columns = jax.jit(lambda x: (x.sum(1), x.sum(0)))(tenths(400_001, 48))
    close(rows, 4.8)
    close(columns, 40_000.1)


def test_variadic_sum():
    def both(x):
        return lax.reduce((x, x * x), (np.float32(0), np.float32(0)), lambda a, b: (a[0] + b[0], a[1] + b[1]), (0,))

    close(jax.jit(both)(tenths(5_000_000)), [500_000, 50_000])


def test_spread_of_large_values():
    x = np.tile(np.float32([101_295, 101_355]), 10_000_000)
    assert_allclose(jnp.std(x), 30, rtol=1e-3)


def test_softmax():
    x = np.tile(np.float32([0, -2.3]), 4_000_000)
    close(jax.nn.softmax(x)[0], 1 / (4e6 * (1 + np.exp(np.float64(x[1])))))


def test_window():
    close(lax.reduce_window(tenths(20_100), np.float32(0), lax.add, (20_000,), (1,), "VALID"), 2000)


def test_sum_in_a_loop():
    close(jax.jit(lambda x: lax.fori_loop(0, 3, lambda _, s: jnp.sum(x + 0 * s), TERM))(tenths(60_000)), 6000)


@pytest.mark.parametrize("shape, axis", [((5_000_001,), 0), ((300_000, 16), 0), ((3, 700_000), 1)], ids=str)
@pytest.mark.parametrize("reverse", [False, True])
def test_running_sum(shape, axis, reverse):
    found = np.moveaxis(np.asarray(lax.cumsum(tenths(*shape), axis, reverse)), axis, -1)
    close(found[..., :: -1 if reverse else 1] / np.arange(1, shape[axis] + 1), 0.1)


def test_running_sum_of_narrow_floats():
    assert jnp.cumsum(jnp.ones(1 << 16, jnp.bfloat16))[-1] == 1 << 16


@pytest.mark.parametrize("m, n, k", [(8, 8, 1_000_003), (1, 50, 200_001), (70, 90, 40_001), (3, 600, 9001)])
@pytest.mark.parametrize("spec", ["km,kn->mn", "mk,nk->mn", "mk,kn->mn"])
def test_matmul(m, n, k, spec):
    x, y = (tenths(*({"m": m, "n": n, "k": k}[name] for name in names)) for names in spec[:5].split(","))
    close(jnp.einsum(spec, x, y), k / 100)


def test_matmul_of_narrow_floats():
    x = tenths(300_000, 16, dtype=np.float16)
    close(jnp.einsum("km,kn->mn", x, x, preferred_element_type=np.float32), 300_000 * float(x[0, 0]) ** 2)


def test_convolution_and_its_gradient():
    def convolve(x, w):
        return lax.conv(x, w, (1, 1), "VALID")

    close(convolve(tenths(1, 2000, 8, 8), tenths(8, 2000, 3, 3)), 180)
    x, w = tenths(16, 8, 130, 130), tenths(8, 8, 3, 3)
    close(jax.jit(jax.grad(lambda w, x, g: jnp.sum(convolve(x, w) * g)))(w, x, tenths(16, 8, 128, 128)), 2621.44)


@pytest.mark.parametrize("queries, keys", [(16, 3000), (16, 900_000), (50_000, 16)])
def test_attention_and_its_gradient(queries, keys):
    def attend(q, k, v):
        return jax.nn.softmax(q @ k.T) @ v

    # The maximum grows now and then, so that earlier sums are rescaled.
    q, k, v = tenths(queries, 8), tenths(keys, 8), tenths(keys, 8)
    k *= (np.arange(keys)[:, None] * 5 // keys).astype(np.float32) * 4
    v[keys // 2 :] *= 3
    weights = np.exp(k.sum(1, np.float64) * TERM)
    weights /= weights.sum()
    close(jax.jit(attend)(q, k, v), weights @ v[:, 0].astype(np.float64))
    gradient = jax.jit(jax.grad(lambda v, q, k, g: jnp.sum(attend(q, k, v) * g)))(v, q, k, q)
    close(gradient[:, 0], weights * queries / 10)
