"""Cumulative operations take linear time. At this length a quadratic one has 10^11 terms, and would not finish."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

LONG = 500_000
RANDOM = np.random.default_rng(0)


def both_ways(function, ufunc, x):
    got = jax.jit(lambda x: (function(x), function(x, reverse=True)))(x)
    return got, (ufunc.accumulate(x), ufunc.accumulate(x[::-1])[::-1])


def test_complex_product():
    assert_array_equal(
        *both_ways(lax.cumprod, np.multiply, np.complex64([1, 1j, -1, -1j])[RANDOM.integers(4, size=LONG)])
    )


@pytest.mark.parametrize("function, ufunc", [(lax.cummax, np.maximum), (lax.cummin, np.minimum), (lax.cumsum, np.add)])
@pytest.mark.parametrize("dtype", [np.complex64, np.int32])
def test_extremes_and_sums(function, ufunc, dtype):
    parts = RANDOM.integers(-9, 10, (2, LONG))
    x = (parts[0] + 1j * parts[1] if dtype == np.complex64 else parts[0]).astype(dtype)
    assert_array_equal(*both_ways(function, ufunc, x))


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float8_e4m3fn, jnp.float8_e5m2, jnp.uint8])
def test_narrow_types(dtype):
    x = np.ones(LONG, np.float32)
    x[[1000, 300_000]] = 2
    got = jax.jit(lambda x: (lax.cumprod(x), lax.cummax(x), lax.cummin(x)))(x.astype(dtype))
    assert_array_equal(np.float32(got), [ufunc.accumulate(x) for ufunc in (np.multiply, np.maximum, np.minimum)])


def test_log_sum_exp():
    x = RANDOM.standard_normal(LONG, np.float32)
    assert_allclose(jax.jit(lax.cumlogsumexp)(x), np.logaddexp.accumulate(np.float64(x)), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("extra, end", [(0, 0), (1, -1), (1, 0), (0, -2)], ids=str)
@pytest.mark.parametrize("reverse", [False, True])
def test_any_initial_value_fills_the_padding(extra, end, reverse):
    x, init = RANDOM.integers(-9, 10, (3, 37), np.int32), np.int32(2)
    padding = (36 + extra, end)[:: -1 if reverse else 1]

    def windows(x, init):
        running = ((1, 37), (1, 1), [(0, 0), padding])
        return [
            lax.reduce_window(x, np.int32(0), lax.add, *running),
            lax.reduce_window(x, init, lambda a, b: a + b, *running),
            lax.reduce_window(x, init, lambda a, b: jnp.maximum(a, b) + 0 * a, *running),
        ]

    def placed(fill):
        padded = np.pad(x, [(0, 0), np.maximum(padding, 0)], constant_values=fill)
        cropped = padded[:, max(-padding[0], 0) : padded.shape[1] + min(padding[1], 0)]
        return np.lib.stride_tricks.sliding_window_view(cropped, 37, axis=1)

    expected = [placed(0).sum(-1), placed(init).sum(-1) + init, placed(init).max(-1, initial=init)]
    assert_array_equal(jax.jit(windows)(x, init), expected)


def test_an_initial_value_that_is_data():
    x = RANDOM.integers(-9, 10, LONG, np.int32)
    running = jax.jit(lambda x, init: lax.reduce_window(x, init, lambda a, b: a + b, (LONG,), (1,), [(LONG - 1, 0)]))
    assert_array_equal(running(x, np.int32(0)), np.cumsum(x))


@pytest.mark.parametrize("shape", [(3, 50), (40, 1100), (2000, 12), (1, 30_000)])
@pytest.mark.parametrize("axis", [0, 1])
def test_maps_before_and_after_a_scan(shape, axis):
    def function(x, xp):
        doubled = 2 * x + 1
        sums = xp.cumsum(doubled, axis)
        return doubled, sums - doubled, sums.T * 3, xp.cumsum(sums % 7, axis) + sums[::-1]

    x = RANDOM.integers(-9, 10, shape, np.int32)
    for got, want in zip(jax.jit(lambda x: function(x, jnp))(x), function(x, np), strict=True):
        assert_array_equal(got, want)
