"""Pallas kernels. Those whose programs are independent must not become a loop over the grid."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from numpy.testing import assert_allclose
from reference import normal


def like(*shape):
    return jax.ShapeDtypeStruct(shape, np.float32)


def check(function, arguments, expected, loops):
    lowered = jax.jit(function).lower(*arguments)
    assert lowered.as_text().count("stablehlo.while") == loops
    assert_allclose(lowered.compile()(*arguments), expected, rtol=1e-4, atol=1e-4)


def softmax(x):
    def kernel(x, out):
        weights = jnp.exp(x[...] - x[...].max(1, keepdims=True))
        out[...] = weights / weights.sum(1, keepdims=True)

    rows = pl.BlockSpec((8, x.shape[1]), lambda i: (i, 0))
    return pl.pallas_call(kernel, like(*x.shape), grid=(pl.cdiv(len(x), 8),), in_specs=[rows], out_specs=rows)(x)


@pytest.mark.parametrize("rows", [64, 61])
def test_softmax(rows):
    x = normal(rows, 32)
    check(softmax, [x], jax.nn.softmax(x), loops=0)


def test_under_vmap():
    x = normal(3, 16, 32)
    check(jax.vmap(softmax), [x], jax.nn.softmax(x), loops=0)


def test_a_matmul_revisits_its_output():
    def kernel(a, b, out):
        @pl.when(pl.program_id(2) == 0)
        def _():
            out[...] = jnp.zeros_like(out)

        out[...] += a[...] @ b[...]

    inputs = [pl.BlockSpec((16, 8), lambda j, i, k: (i, k)), pl.BlockSpec((8, 32), lambda j, i, k: (k, j))]
    output = pl.BlockSpec((16, 32), lambda j, i, k: (i, j))
    a, b = normal(48, 40), normal(40, 64)
    check(pl.pallas_call(kernel, like(48, 64), grid=(2, 3, 5), in_specs=inputs, out_specs=output), [a, b], a @ b, 1)


def test_causal_attention_with_a_loop_of_its_own():
    def kernel(q, k, v, out):
        rows = pl.program_id(1) * 8 + jnp.arange(8)[:, None]

        def step(block, sums):
            keys = pl.ds(block * 8, 8)
            weights = jnp.where(rows >= block * 8 + jnp.arange(8), jnp.exp(q[...] @ k[keys].T / 4), 0)
            return sums[0] + weights @ v[keys], sums[1] + weights.sum(1, keepdims=True)

        mixed, total = lax.fori_loop(0, pl.program_id(1) + 1, step, (jnp.zeros((8, 16)), jnp.zeros((8, 1))))
        out[...] = mixed / total

    some, all_ = (
        pl.BlockSpec((None, 8, 16), lambda h, i: (h, i, 0)),
        pl.BlockSpec((None, 32, 16), lambda h, i: (h, 0, 0)),
    )
    call = pl.pallas_call(kernel, like(2, 32, 16), grid=(2, 4), in_specs=[some, all_, all_], out_specs=some)
    arrays = normal(3, 2, 32, 16)
    check(call, arrays, jax.nn.dot_product_attention(*arrays[:, :, :, None], is_causal=True)[:, :, 0], loops=1)


def test_programs_that_share_an_output_run_in_order():
    def kernel(x, out):
        i = pl.program_id(0)
        out[i] = x[i] + jnp.where(i > 0, out[jnp.maximum(i - 1, 0)], 0)

    x = normal(6, 4)
    check(pl.pallas_call(kernel, like(6, 4), grid=(6,)), [x], x.cumsum(0), loops=1)


def test_forward_derivatives():
    def kernel(x, out):
        out[...] = jnp.sin(x[...])

    rows = pl.BlockSpec((2, 4), lambda i: (i, 0))
    call, x = pl.pallas_call(kernel, like(6, 4), grid=(3,), in_specs=[rows], out_specs=rows), normal(6, 4)
    check(lambda x: jax.jvp(call, (x,), (x,))[1], [x], x * np.cos(x), loops=0)
