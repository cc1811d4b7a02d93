"""A reduction is reordered only as far as its combiner allows."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal

f32 = np.float32


@pytest.mark.parametrize("name", ["argmax", "argmin"])
@pytest.mark.parametrize("dtype", [f32, jnp.bfloat16])
@pytest.mark.parametrize("shape, axis", [((4, 1000), 1), ((1000, 40), 0), ((300_000,), 0), ((50, 5), 1)], ids=str)
def test_arg_reductions_give_the_first_nan(name, dtype, shape, axis):
    x = np.random.default_rng(0).choice(f32([1, 2, np.inf, -np.inf, np.nan]), shape, p=[0.5, 0.45, 0.02, 0.02, 0.01])
    assert_array_equal(getattr(jnp, name)(x.astype(dtype), axis), getattr(np, name)(x, axis))


COMBINERS = {
    "first_not_zero": lambda xp, a, b: xp.where(a != 0, a, b),
    "last_not_zero": lambda xp, a, b: xp.where(b != 0, b, a),
    "sum_of_squares": lambda xp, a, b: a + b * b,
    "horner": lambda xp, a, b: 3 * a + b,
}


@pytest.mark.parametrize("name", COMBINERS)
@pytest.mark.parametrize("length", [7, 33, 3001])
def test_a_reduction_is_a_left_fold(name, length):
    random = np.random.default_rng(0)
    x = (random.integers(-9, 9, (length, 5)) * (random.random((length, 5)) < 0.3)).astype(np.int32)
    expected = functools.reduce(functools.partial(COMBINERS[name], np), x, np.zeros(5, np.int32))
    combine = functools.partial(COMBINERS[name], jnp)
    assert_array_equal(lax.reduce(x, np.int32(0), combine, [0]), expected)
    assert_array_equal(lax.reduce(x.T.copy(), np.int32(0), combine, [1]), expected)


@pytest.mark.parametrize("name", COMBINERS)
@pytest.mark.parametrize("padding", [(39, 0), (0, 39)])
def test_a_running_window_is_a_left_fold(name, padding):
    x = (np.arange(40, dtype=np.int32) % 7) * (np.arange(40, dtype=np.int32) % 3)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, padding), 40)
    expected = functools.reduce(functools.partial(COMBINERS[name], np), windows.T, np.zeros(40, np.int32))
    combine = functools.partial(COMBINERS[name], jnp)
    assert_array_equal(lax.reduce_window(x, np.int32(0), combine, [40], [1], [padding]), expected)


def test_an_initial_value_counts_once():
    z = np.full(1000, 1j, np.complex64)
    assert lax.reduce(z, np.complex64(2), lambda a, b: a * b, [0]) == 2


def test_the_gradient_of_a_wide_pooling_goes_to_the_first_maximum():
    gradient = jax.grad(lambda x: lax.reduce_window(x, -np.inf, lax.max, (9, 9), (9, 9), "VALID").sum())
    expected = np.zeros((18, 18), f32)
    expected[::9, ::9] = 1
    assert_array_equal(gradient(np.ones((18, 18), f32)), expected)
