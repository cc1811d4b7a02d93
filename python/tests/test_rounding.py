"""Where products are rounded, and how wide the sums of a scatter are kept."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

f32 = np.float32

DIFFERENCES = {
    "squares": lambda a, b: jnp.sqrt(a * a - b * b),
    "negated": lambda a, b: a * a + -(b * b),
    "negative_factor": lambda a, b: a * a + b * -b,
    "scaled": lambda a, b: 0.1 * a - 0.1 * b,
    "used_twice": lambda a, b: jnp.minimum(jnp.abs(a * a - b * b), a * a),
    "broadcast": lambda a, b: jnp.diagonal(a * a - (b * b)[:, None]),
    "cross": lambda a, b: jnp.cross(a.reshape(-1, 3), b.reshape(-1, 3)),
    "conjugate": lambda a, b: ((a + 1j * a[::-1]) * (b - 1j * b[::-1])).imag,
}


@pytest.mark.parametrize("name", DIFFERENCES)
def test_equal_products_cancel(name):
    x = np.random.default_rng(0).standard_normal(999, f32)
    assert_array_equal(jax.jit(DIFFERENCES[name])(x, x.copy()), 0)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
@pytest.mark.parametrize("rows, count", [(32, 32 * 8192), (3000, 32 * 4096), (1_000_000, 32 * 4096)])
def test_scatter_add_of_narrow_floats(dtype, rows, count):
    add = jax.jit(lambda table, i, u: table.at[i].add(u))
    total = add(np.zeros((rows, 12), dtype), np.arange(count) % 32, np.ones((count, 12), dtype))
    assert_array_equal(np.asarray(total[:32], f32), count / 32)
    assert not total[32:].any()


def test_the_gradient_of_a_common_token():
    gradient = jax.jit(jax.grad(lambda table, tokens: table[tokens].astype(f32).sum()))
    assert_array_equal(np.asarray(gradient(jnp.ones((5000, 16), jnp.bfloat16), np.full(4096, 7))[7], f32), 4096)


def test_a_small_narrow_update_costs_its_own_size():
    update = jax.jit(lambda table, i, u: table.at[i].add(u), donate_argnums=0)
    shapes = [((1 << 20, 16), jnp.bfloat16), ((64,), np.int32), ((64, 16), jnp.bfloat16)]
    compiled = update.lower(*(jax.ShapeDtypeStruct(*shape) for shape in shapes)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 1 << 20


@pytest.mark.parametrize("segments", [1, 1000])
def test_long_segment_sums(segments):
    count = 20_000_000
    totals = jax.jit(lambda x: jax.ops.segment_sum(x, jnp.arange(count) % segments, segments))(np.full(count, 0.1, f32))
    assert_allclose(totals, count / segments / 10, rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16])
def test_scatter_add_of_narrow_integers_wraps(dtype):
    rows, updates = np.arange(100_000) % 3, (np.arange(100_000) % 100).astype(dtype)
    expected = np.ones(3, dtype)
    np.add.at(expected, rows, updates)
    assert_array_equal(jnp.ones(3, dtype).at[rows].add(updates), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_lgamma_is_accurate_near_its_zeros(dtype):
    x = np.array([0.99, 1, 1.01, 1.99, 2, 2.01, 1e-3, 40, -0.3, -7.5, -3, -0.0, np.finfo(dtype).min, np.nan], dtype)
    want = scipy.special.gammaln(np.float64(x))
    assert_allclose(jax.jit(jax.lax.lgamma)(x), want, rtol=6 * np.finfo(dtype).eps)
