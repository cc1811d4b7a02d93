"""Pallas kernels against the same computation in plain jnp: python bench/pallas_kernels.py [--small]"""

import functools
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl


def softmax(x, rows=8):
    def kernel(x, out):
        weights = jnp.exp(x[...] - x[...].max(1, keepdims=True))
        out[...] = weights / weights.sum(1, keepdims=True)

    block = pl.BlockSpec((rows, x.shape[1]), lambda i: (i, 0))
    return pl.pallas_call(
        kernel, jax.ShapeDtypeStruct(x.shape, x.dtype), grid=(pl.cdiv(len(x), rows),), in_specs=[block], out_specs=block
    )(x)


def matmul(a, b, tile=128, depth=64):
    def kernel(a, b, out):
        @pl.when(pl.program_id(2) == 0)
        def _():
            out[...] = jnp.zeros_like(out)

        out[...] += jnp.dot(a[...], b[...], preferred_element_type=jnp.float32)

    (m, k), n = a.shape, b.shape[1]
    return pl.pallas_call(
        kernel,
        jax.ShapeDtypeStruct((m, n), jnp.float32),
        grid=(m // tile, n // tile, k // depth),
        in_specs=[
            pl.BlockSpec((tile, depth), lambda i, j, k: (i, k)),
            pl.BlockSpec((depth, tile), lambda i, j, k: (k, j)),
        ],
        out_specs=pl.BlockSpec((tile, tile), lambda i, j, k: (i, j)),
    )(a, b)


def over_queries(kernel, q, k, v, rows):
    heads, length, width = q.shape
    some = pl.BlockSpec((None, rows, width), lambda h, i: (h, i, 0))
    every = pl.BlockSpec((None, length, width), lambda h, i: (h, 0, 0))
    grid = heads, length // rows
    return pl.pallas_call(
        kernel, jax.ShapeDtypeStruct(q.shape, q.dtype), grid=grid, in_specs=[some, every, every], out_specs=some
    )(q, k, v)


def scores(q, k):
    return jnp.einsum("...qd,...kd->...qk", q, k, preferred_element_type=jnp.float32) * q.shape[-1] ** -0.5


def plain_attention(q, k, v, causal=False):
    logits = scores(q, k)
    if causal:
        logits = jnp.where(jnp.tri(k.shape[-2], dtype=bool), logits, -jnp.inf)
    return jax.nn.softmax(logits).astype(v.dtype) @ v


def attention(q, k, v, rows=128):
    def kernel(q, k, v, out):
        out[...] = plain_attention(q[...], k[...], v[...])

    return over_queries(kernel, q, k, v, rows)


def flash_attention(q, k, v, causal=False, rows=128):
    def kernel(q, k, v, out):
        place = pl.program_id(1)

        def step(block, state):
            mixed, highest, total = state
            keys = pl.ds(block * rows, rows)
            logits = scores(q[...], k[keys])
            if causal:
                visible = (place * rows + jnp.arange(rows))[:, None] >= block * rows + jnp.arange(rows)
                logits = jnp.where(visible, logits, -jnp.inf)
            higher = jnp.maximum(highest, logits.max(1))
            weights, decay = jnp.exp(logits - higher[:, None]), jnp.exp(highest - higher)
            more = jnp.dot(weights.astype(v.dtype), v[keys], preferred_element_type=jnp.float32)
            return decay[:, None] * mixed + more, higher, decay * total + weights.sum(1)

        start = jnp.zeros(q.shape), jnp.full(rows, -jnp.inf), jnp.zeros(rows)
        mixed, _, total = lax.fori_loop(0, place + 1 if causal else k.shape[0] // rows, step, start)
        out[...] = (mixed / total[:, None]).astype(out.dtype)

    return over_queries(kernel, q, k, v, rows)


def cases(small):
    rng, size = np.random.default_rng(0), 256 if small else 4096

    def normal(*shape, dtype=jnp.bfloat16):
        return jnp.asarray(rng.standard_normal(shape, np.float32), dtype)

    plain_matmul = functools.partial(jnp.dot, preferred_element_type=jnp.float32)
    heads = [normal(2 if small else 32, size, 64) for _ in range(3)]
    yield "softmax", softmax, jax.nn.softmax, [normal(2 * size, size, dtype=jnp.float32)]
    yield "matmul, f32", matmul, plain_matmul, [normal(size, size, dtype=jnp.float32) for _ in range(2)]
    yield "matmul, bf16", matmul, plain_matmul, [normal(size, size) for _ in range(2)]
    yield "attention", attention, plain_attention, heads
    yield "flash attention", flash_attention, plain_attention, heads
    causal = (functools.partial(function, causal=True) for function in (flash_attention, plain_attention))
    yield "flash attention, causal", *causal, heads


def measure(function, arguments):
    """The result, and the least microseconds a call of 5 batches of 10."""
    compiled, times = jax.jit(function).lower(*arguments).compile(), []
    for _ in range(5):
        start = time.perf_counter()
        for _ in range(10):
            result = compiled(*arguments)
        result.block_until_ready()
        times.append((time.perf_counter() - start) * 1e5)
    return np.asarray(result, np.float32), min(times)


if __name__ == "__main__":
    for name, kernel, plain, arguments in cases("--small" in sys.argv):
        (got, ours), (expected, theirs) = measure(kernel, arguments), measure(plain, arguments)
        error = abs(got - expected).max() / abs(expected).max()
        print(f"{name:24} {ours:9.1f} µs, jnp {theirs:9.1f} µs, {ours / theirs:5.2f} times, error {error:.0e}")
