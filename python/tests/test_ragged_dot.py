"""Grouped matmuls are right, and a row meets only its own group's matrix."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from reference import assert_like_xla, normal


def whole(*shape, dtype=np.float32):
    return normal(*shape).round().astype(dtype)


def with_gradients(x, w, sizes):
    y, pullback = jax.vjp(lambda x, w: lax.ragged_dot(x, w, sizes), x, w)
    return y, *pullback(jnp.sign(y))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("k", "n", "sizes"), [(72, 40, [3, 0, 131, 9]), (5, 1, [150]), (16, 33, [0, 1] * 40)])
def test_both_gradients(dtype, k, n, sizes):
    x, w = whole(150, k, dtype=dtype), whole(len(sizes), k, n, dtype=dtype)
    assert_like_xla(with_gradients, x, w, np.array(sizes, np.int32), tolerance=1e-6)


def test_the_general_form():
    numbers = lax.RaggedDotDimensionNumbers((([2, 0], [0, 3]), ([], [])), [1], [2])
    arguments = whole(4, 30, 6), whole(6, 5, 3, 4, 2), np.array([7, 0, 20], np.int32)
    assert_like_xla(lambda *operands: lax.ragged_dot_general(*operands, numbers), *arguments, tolerance=1e-6)


def test_batches():
    arguments = whole(2, 30, 8), whole(2, 3, 8, 16), np.array([[7, 0, 20], [1, 2, 3]], np.int32)
    assert_like_xla(jax.vmap(lax.ragged_dot), *arguments, tolerance=1e-6)


def test_scratch_memory_does_not_grow_with_rows_times_groups():
    x, w = jax.ShapeDtypeStruct((8192, 64), jnp.bfloat16), jax.ShapeDtypeStruct((64, 64, 64), jnp.bfloat16)
    compiled = jax.jit(with_gradients).lower(x, w, np.zeros(64, np.int32)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 20 * x.size * 2
