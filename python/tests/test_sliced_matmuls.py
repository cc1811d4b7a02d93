"""Only the part of a matmul that is used is computed."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_like_xla, normal

ARGUMENTS = normal(4, 600, 16), normal(16, 600), np.array([599, 0, 700, -3], np.int32)
FULL_FLOPS = 2 * 4 * 600 * 600 * 16


@pytest.mark.parametrize(
    "f",
    [
        lambda x, w, at: (x @ w + w[0])[:, -1],
        lambda x, w, at: (jnp.tanh(x @ w) @ w.T)[:, ::-200],
        lambda x, w, at: (x @ w)[jnp.arange(4), at],
        lambda x, w, at: (x @ w)[at[1], :, at[3]],
        lambda x, w, at: (x @ w)[:, at][..., at[:2]],
        lambda x, w, at: (x @ w).reshape(4, -1)[:, 40:70],
        lambda x, w, at: jnp.diagonal(1 - x @ w, 2, 1, 2),
        lambda x, w, at: jnp.einsum("bik,bjk->jbi", x, x)[5:9, 1:3],
        lambda x, w, at: jnp.einsum("bik,bjk->ij", x, x)[3, 7],
    ],
)
def test_a_part_of_a_matmul(f):
    assert_like_xla(f, *ARGUMENTS, tolerance=1e-4)
    assert jax.jit(f).lower(*ARGUMENTS).compile().cost_analysis()["flops"] < FULL_FLOPS / 2


def test_weights_that_few_rows_use_are_not_copied():
    compiled = (
        jax.jit(lambda x, w, at: (x @ w)[:, at]).lower(normal(2, 512), normal(512, 2048), np.arange(1024)).compile()
    )
    assert compiled.cost_analysis()["bytes accessed"] < 1.25 * 4 * 512 * 2048
