"""Many rows that are too short for a vector, so that vectors run across them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_like_xla, normal


@pytest.mark.parametrize("length", [3, 4, 7, 8, 9])
def test_rows_that_share_work(length):
    assert_like_xla(lambda x: (jax.nn.softmax(x), jax.nn.standardize(x)), normal(2, 301, length), tolerance=1e-4)


@pytest.mark.parametrize("dtype", [np.int8, jnp.bfloat16, np.float32])
@pytest.mark.parametrize("length", [2, 3, 4])
def test_rows_that_lie_apart(length, dtype):
    def moved(x, y):
        return x.T, x.argmin(0), y[:, 1 : 3 * length : 3]

    assert_like_xla(moved, (4 * normal(length, 1003)).astype(dtype), (20 * normal(517, 12)).astype(dtype), tolerance=0)
