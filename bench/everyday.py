"""Everyday programs, a check that the gains are general: `compare.py cpu xlac --suite everyday`."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from workloads import Case, half, integers, layer_norm, normal, suite

WORKLOADS, workload = suite()

Array = Any


def with_gradient(fn: Any) -> Any:
    """`fn` and its pullback of the last argument."""

    def both(*args: Array) -> Array:
        out, pullback = jax.vjp(fn, *args[:-1])
        return out, pullback(args[-1])

    return both


def loose(big: bool) -> float:
    return 2e-2 if big else 1e-4


@workload("fusion")
def residual_rms_norm(big: bool) -> Case:
    def fn(x: Array, skip: Array, gain: Array) -> Array:
        wide = (x + skip).astype(jnp.float32)
        return x + skip, (wide * lax.rsqrt((wide**2).mean(-1, keepdims=True) + 1e-6) * gain).astype(x.dtype)

    shape = (16384 if big else 512, 5120)
    return Case(fn, (normal(*shape, dtype=half(big)), normal(*shape, dtype=half(big)), normal(5120)), loose(big))


@workload("fusion")
def swiglu_grad(big: bool) -> Case:
    def fn(x: Array) -> Array:
        gate, up = jnp.split(x, 2, -1)
        return jax.nn.silu(gate) * up

    rows = 8192 if big else 256
    args = normal(rows, 11008, dtype=half(big)), normal(rows, 5504, dtype=half(big))
    return Case(with_gradient(fn), args, loose(big))


@workload("fusion")
def rotary(big: bool) -> Case:
    def fn(x: Array) -> Array:
        angle = jnp.arange(x.shape[1])[:, None, None] * 1e4 ** (-jnp.arange(64) / 64)
        a, b, cos, sin = x[..., ::2], x[..., 1::2], jnp.cos(angle), jnp.sin(angle)
        return jnp.stack([a * cos - b * sin, a * sin + b * cos], -1).reshape(x.shape).astype(x.dtype)

    return Case(fn, (normal(*((8, 2048, 32) if big else (1, 512, 32)), 128, dtype=half(big)),), 2e-2 if big else 1e-3)


def normalise(x: Array, axes: tuple[int, ...]) -> Array:
    return (x - x.mean(axes, keepdims=True)) * lax.rsqrt(x.var(axes, keepdims=True) + 1e-5)


@workload("fusion")
def batch_norm_grad(big: bool) -> Case:
    shape = (64 if big else 4, 56, 56, 192)
    fn = with_gradient(lambda x, gain, bias: jnp.tanh(normalise(x, (0, 1, 2)) * gain + bias))
    return Case(fn, (normal(*shape), normal(192), normal(192), normal(*shape)), 1e-3)


@workload("fusion")
def group_norm(big: bool) -> Case:
    def fn(x: Array, gain: Array) -> Array:
        groups = x.reshape(len(x), -1, 32, 10)
        return jax.nn.silu(normalise(groups, (1, 3)).reshape(x.shape) * gain)

    return Case(fn, (normal(32 if big else 2, 64, 64, 320), normal(320)), 1e-4)


@workload("fusion")
def column_softmax(big: bool) -> Case:
    return Case(lambda x: jax.nn.log_softmax(x, 1), (normal(*((32, 150, 16384) if big else (4, 150, 4096))),), 1e-5)


@workload("fusion")
def short_rows(big: bool) -> Case:
    def fn(x: Array) -> Array:
        return jax.nn.softmax(x), x.argmax(-1)

    return Case(fn, (normal(1 << (21 if big else 16), 21),), 1e-5)


@workload("fusion")
def pixel_shuffle(big: bool) -> Case:
    def fn(x: Array) -> Array:
        return x.reshape(len(x), 16, 2, 2, 135, 240).transpose(0, 4, 2, 5, 3, 1).reshape(len(x), 270, 480, 16)

    return Case(fn, (normal(32 if big else 2, 64, 135, 240, dtype=half(big)),), 0.0)


@workload("fusion")
def clipped_momentum(big: bool) -> Case:
    def fn(params: Array, velocity: Array, grads: Array) -> Array:
        scale = jnp.minimum(1, 1e3 * lax.rsqrt(sum((g**2).sum() for g in grads)))
        velocity = [0.9 * v + scale * g for v, g in zip(velocity, grads, strict=True)]
        return [p - 0.1 * v for p, v in zip(params, velocity, strict=True)], velocity

    shapes = [(1024, 1024), (1024,), (3, 3, 128, 128), (128,)] * (30 if big else 2)
    return Case(fn, tuple([normal(*shape) for shape in shapes] for _ in range(3)), 1e-4, carried=2)


@workload("fusion")
def max_pool_grad(big: bool) -> Case:
    def fn(x: Array) -> Array:
        return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")

    batch = 64 if big else 2
    return Case(with_gradient(fn), (normal(batch, 112, 112, 64), normal(batch, 56, 56, 64)), 1e-5)


@workload("fusion")
def depthwise_blur(big: bool) -> Case:
    def fn(x: Array, kernel: Array) -> Array:
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.nn.relu(lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, layout, 96))

    args = normal(64 if big else 2, 56, 56, 96, dtype=half(big)), normal(7, 7, 1, 96, dtype=half(big), scale=0.15)
    return Case(fn, args, loose(big))


@workload("fusion")
def laplacian_3d(big: bool) -> Case:
    n = 384 if big else 96
    return Case(
        lambda u: sum(jnp.roll(u, by, axis) for by in (1, -1) for axis in range(3)) - 6 * u, (normal(n, n, n),), 1e-5
    )


@workload("fusion")
def nearest_centre(big: bool) -> Case:
    def fn(points: Array, centres: Array) -> Array:
        return ((points[:, None] - centres) ** 2).sum(-1).min(1)

    return Case(fn, (normal(1 << (18 if big else 13), 32), normal(256 if big else 64, 32)), 1e-5)


@workload("fusion")
def option_prices(big: bool) -> Case:
    def price(spot: Array, strike: Array, years: Array) -> Array:
        spread = 0.3 * jnp.sqrt(years)
        d = (jnp.log(spot / strike) + 0.065 * years) / spread
        cdf = jax.scipy.stats.norm.cdf
        return spot * cdf(d) - strike * jnp.exp(-0.02 * years) * cdf(d - spread)

    return Case(price, tuple(np.exp(normal(1 << (25 if big else 19), scale=0.3)) for _ in range(3)), 1e-4)


@workload("irregular")
def message_passing(big: bool) -> Case:
    nodes, edges = (100_000, 2_000_000) if big else (4000, 40_000)

    def fn(features: Array, sources: Array, targets: Array, weights: Array) -> Array:
        return jax.ops.segment_sum(features[sources] * weights[:, None], targets, nodes)

    return Case(fn, (normal(nodes, 64), integers(nodes, edges), integers(nodes, edges), normal(edges)), 1e-5)


@workload("irregular")
def histogram(big: bool) -> Case:
    return Case(lambda x: jnp.bincount(x, length=256), (integers(256, 1 << (25 if big else 20)),), 0.0)


@workload("irregular")
def interpolate(big: bool) -> Case:
    return Case(jnp.interp, (normal(1 << (23 if big else 16)), np.linspace(-5, 5, 4096, dtype="f"), normal(4096)), 1e-4)


@workload("irregular")
def row_median(big: bool) -> Case:
    return Case(lambda x: jnp.median(x, 1), (normal(16384 if big else 256, 1001),), 1e-6)


@workload("irregular")
def nucleus_filter(big: bool) -> Case:
    def fn(logits: Array) -> Array:
        ranked = -jnp.sort(-logits)
        return jnp.where(jnp.cumsum(jax.nn.softmax(ranked), -1) < 0.9, ranked, jnp.inf).min(-1)

    return Case(fn, (normal(64 if big else 4, 32000, scale=2.0),), 1e-3)


@workload("irregular")
def expert_routing(big: bool) -> Case:
    def fn(scores: Array) -> Array:
        weights, experts = lax.top_k(scores, 2)
        chosen = jax.nn.one_hot(experts, 64, dtype=jnp.int32).sum(1)
        return jax.nn.softmax(weights), jnp.take_along_axis(jnp.cumsum(chosen, 0), experts, 1)

    return Case(fn, (normal(1 << (18 if big else 13), 64),), 1e-5)


@workload("irregular")
def linear_recurrence(big: bool) -> Case:
    def fn(gate: Array, x: Array) -> Array:
        return lax.associative_scan(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (jax.nn.sigmoid(gate), x), axis=1)[
            1
        ]

    shape = (8, 4096, 1024) if big else (1, 1024, 512)
    return Case(fn, (normal(*shape), normal(*shape)), 1e-4)


@workload("irregular")
def gaussian_noise(big: bool) -> Case:
    args = np.array([0, 5], np.uint32), normal(8192 if big else 256, 4096)
    return Case(lambda key, x: x + 0.1 * jax.random.normal(key, x.shape), args, 1e-5)


@workload("model")
def encoder(big: bool) -> Case:
    """Inference of a few bidirectional transformer layers, with a padding mask and a length of 197."""
    batch, width, heads, dtype = (64 if big else 2), 768, 12, half(big)

    def fn(layers: Array, x: Array, lengths: Array) -> Array:
        mask = (jnp.arange(197) < lengths[:, None])[:, None, None]
        for gain, qkv, project, up, down in layers:
            q, k, v = jnp.moveaxis((layer_norm(x, gain, 0) @ qkv).reshape(batch, 197, 3, heads, -1), 2, 0)
            x = x + jax.nn.dot_product_attention(q, k, v, mask=mask).reshape(x.shape) @ project
            x = x + jax.nn.gelu(layer_norm(x, gain, 0) @ up, approximate=False) @ down
        return x

    shapes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    layers = [(1 + normal(width, scale=0.1), *(normal(*s, dtype=dtype, scale=0.02) for s in shapes)) for _ in range(4)]
    return Case(fn, (layers, normal(batch, 197, width, dtype=dtype), 100 + integers(97, batch)), loose(big))


@workload("model")
def convolution_grad(big: bool) -> Case:
    def loss(kernels: Array, x: Array) -> Array:
        for kernel, stride in zip(kernels, (2, 1, 2, 1), strict=True):
            layout = ("NHWC", "HWIO", "NHWC")
            x = jnp.tanh(lax.conv_general_dilated(x, kernel, (stride, stride), "SAME", dimension_numbers=layout))
        return (x.astype(jnp.float32) ** 2).mean()

    widths = [(3, 64), (64, 64), (64, 128), (128, 128)]
    kernels = [normal(3, 3, a, b, dtype=half(big), scale=(9 * a) ** -0.5) for a, b in widths]
    return Case(
        jax.grad(loss), (kernels, normal(*((64, 128, 128) if big else (2, 64, 64)), 3, dtype=half(big))), loose(big)
    )
