"""Further attention and matrix products: `compare.py cuda xlac --big --suite variants`."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from workloads import Case, attention_inputs, causal_attention, half, integers, normal, suite

WORKLOADS, workload = suite()


def scaled_scores(pattern: str, q: Any, k: Any) -> Any:
    return jnp.einsum(pattern, q, k, preferred_element_type=jnp.float32) * q.shape[-1] ** -0.5


@workload("model")
def attention_soft_cap(big: bool) -> Case:
    def fn(q: Any, k: Any, v: Any) -> Any:
        scores = 50 * jnp.tanh(scaled_scores("bqhd,bkhd->bhqk", q, k) / 50)
        scores = jnp.where(jnp.tri(q.shape[1], dtype=bool), scores, -1e30)
        return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores).astype(q.dtype), v)

    return Case(fn, attention_inputs(big, 3), 2e-2 if big else 1e-4)


@workload("model")
def attention_window(big: bool) -> Case:
    """Grouped heads, a sliding window, and a length that is no multiple of a tile."""
    batch, length, groups, width, window = (4, 3000, 4, 128, 1024) if big else (1, 500, 2, 64, 128)

    def fn(q: Any, k: Any, v: Any) -> Any:
        back = jnp.arange(length)[:, None] - jnp.arange(length)
        scores = jnp.where((back >= 0) & (back < window), scaled_scores("bqgrd,bkgd->bgrqk", q, k), -1e30)
        return jnp.einsum("bgrqk,bkgd->bqgrd", jax.nn.softmax(scores).astype(q.dtype), v)

    shapes = [(batch, length, groups, 4, width)] + [(batch, length, groups, width)] * 2
    return Case(fn, tuple(normal(*shape, dtype=half(big)) for shape in shapes), 2e-2 if big else 1e-4)


@workload("model")
def attention_long(big: bool) -> Case:
    shape = (1, 32768, 1, 128) if big else (1, 4096, 1, 64)
    return Case(causal_attention, tuple(normal(*shape, dtype=half(big)) for _ in "qkv"), 2e-2 if big else 1e-4)


@workload("model")
def attention_f32_grad(big: bool) -> Case:
    def fn(q: Any, k: Any, v: Any, upstream: Any) -> Any:
        return jax.vjp(causal_attention, q, k, v)[1](upstream)

    shape = (4, 2048, 16, 64) if big else (1, 512, 8, 64)
    return Case(fn, tuple(normal(*shape) for _ in range(4)), 1e-2 if big else 1e-4)


def quantized_matmul(rows: int, n: int, dtype: Any) -> Case:
    weights, scale = (integers(255, n, n) - 127).astype(np.int8), ((1 + normal(n, scale=0.1)) / n).astype(dtype)
    args = normal(rows, n, dtype=dtype), weights, scale
    return Case(lambda x, w, s: x @ (w.astype(x.dtype) * s), args, 1e-4 if dtype == np.float32 else 1e-2)


@workload("model")
def matmul_int8_weights(big: bool) -> Case:
    n = 4096 if big else 1024
    return quantized_matmul(n, n, half(big))


@workload("model")
def matmul_int8_small_batch(big: bool) -> Case:
    return quantized_matmul(16, 8192 if big else 1024, half(big))


@workload("model")
def matmul_plain(big: bool) -> Case:
    """The library's rate at the size of `matmul_int8_weights`."""
    n, dtype = (4096 if big else 1024), half(big)
    return Case(jnp.matmul, (normal(n, n, dtype=dtype), normal(n, n, dtype=dtype)), 1e-2 if big else 1e-4)
