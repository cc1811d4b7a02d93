"""Pieces of applications from many fields: `compare.py cpu xlac --suite applications`."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from workloads import Case, half, integers, normal, suite

WORKLOADS, workload = suite()

Array = Any
CHANNELS_LAST = ("NHWC", "HWIO", "NHWC")


def loose(big: bool) -> float:
    """Room for bf16 and TF32."""
    return 2e-2 if big else 1e-3


def mean_square(x: Array) -> Array:
    return (x.astype(jnp.float32) ** 2).mean()


def convolve(x: Array, kernel: Array, stride: int = 1) -> Array:
    groups = x.shape[-1] // kernel.shape[2]
    return lax.conv_general_dilated(x, kernel, (stride, stride), "SAME", None, None, CHANNELS_LAST, groups)


@workload("vision")
def inverted_residual_grad(big: bool) -> Case:
    def loss(kernels: Array, x: Array) -> Array:
        widen, same, halving, narrow = kernels
        x = jax.nn.silu(convolve(jax.nn.silu(x @ widen), same))
        return mean_square(jax.nn.silu(convolve(x, halving, 2)) @ narrow)

    shapes = [(24, 144), (3, 3, 1, 144), (5, 5, 1, 144), (144, 32)]
    kernels = [normal(*shape, dtype=half(big), scale=0.25) for shape in shapes]
    return Case(jax.grad(loss), (kernels, normal(64 if big else 2, 56, 56, 24, dtype=half(big))), loose(big))


@workload("vision")
def unet_level(big: bool) -> Case:
    def fn(kernels: Array, x: Array) -> Array:
        skip = jax.nn.relu(convolve(x, kernels[0]))
        low = lax.reduce_window(skip, np.array(0, x.dtype), lax.add, (1, 2, 2, 1), (1, 2, 2, 1), "VALID") / 4
        low = jax.nn.relu(convolve(low, kernels[1])).repeat(2, 1).repeat(2, 2)
        return convolve(jnp.concatenate([skip, low], -1), kernels[2])

    kernels = [normal(3, 3, a, b, dtype=half(big), scale=0.05) for a, b in [(32, 64), (64, 128), (192, 64)]]
    return Case(fn, (kernels, normal(*((16, 256, 256) if big else (1, 64, 64)), 32, dtype=half(big))), loose(big))


@workload("vision")
def edge_strength(big: bool) -> Case:
    def fn(x: Array) -> Array:
        bell, sobel = np.array([1, 4, 6, 4, 1], "f") / 16, np.outer([1, 2, 1], [-1, 0, 1]).astype("f")
        x = lax.conv(x[:, None], np.outer(bell, bell)[None, None], (1, 1), "SAME")
        slopes = lax.conv(x, np.stack([sobel, sobel.T])[:, None], (1, 1), "SAME")
        return jnp.hypot(slopes[:, 0], slopes[:, 1])

    return Case(fn, (normal(*((16, 1080, 1920) if big else (1, 540, 960))),), loose(big))


@workload("vision")
def augment(big: bool) -> Case:
    def one(image: Array, corner: Array, flip: Array) -> Array:
        crop = lax.dynamic_slice(image, (corner[0], corner[1], 0), (224, 224, 3))
        crop = jnp.where(flip, crop[:, ::-1], crop) / 255
        return ((crop - np.float32([0.48, 0.45, 0.4])) / np.float32([0.23, 0.22, 0.22])).transpose(2, 0, 1)

    n = 256 if big else 8
    return Case(
        jax.vmap(one), (integers(256, n, 256, 256, 3).astype(np.uint8), integers(32, n, 2), normal(n) > 0), 1e-5
    )


@workload("vision")
def warp(big: bool) -> Case:
    def one(image: Array, flow: Array) -> Array:
        places = jnp.indices(image.shape[:2]) + flow
        sample = jax.vmap(lambda plane: jax.scipy.ndimage.map_coordinates(plane, list(places), 1), 2, 2)
        return sample(image)

    n = 32 if big else 1
    return Case(jax.vmap(one), (normal(n, 384, 512, 8), normal(n, 2, 384, 512, scale=2.0)), 1e-4)


@workload("vision")
def resize(big: bool) -> Case:
    n = 64 if big else 2
    return Case(lambda x: jax.image.resize(x, (n, 224, 224, 3), "bilinear"), (normal(n, 480, 640, 3),), loose(big))


@workload("vision")
def shifted_windows(big: bool) -> Case:
    def fn(x: Array, qkv: Array, bias: Array) -> Array:
        n = len(x)
        windows = jnp.roll(x, (-3, -3), (1, 2)).reshape(n, 8, 7, 8, 7, 96).swapaxes(2, 3).reshape(-1, 49, 96)
        q, k, v = (windows @ qkv).reshape(-1, 49, 3, 3, 32).transpose(2, 0, 3, 1, 4)
        mixed = jax.nn.softmax(q @ k.swapaxes(2, 3) / 32**0.5 + bias) @ v
        mixed = mixed.swapaxes(1, 2).reshape(n, 8, 8, 7, 7, 96).swapaxes(2, 3).reshape(x.shape)
        return x + jnp.roll(mixed, (3, 3), (1, 2))

    shapes = [((128 if big else 2, 56, 56, 96), 1.0), ((96, 288), 0.1), ((3, 49, 49), 1.0)]
    return Case(fn, tuple(normal(*shape, dtype=half(big), scale=scale) for shape, scale in shapes), loose(big))


@workload("vision")
def radiance_field(big: bool) -> Case:
    def fn(weights: Array, origins: Array, directions: Array) -> Array:
        points = origins[:, None] + jnp.linspace(0, 1, 64)[:, None] * directions[:, None]
        angles = (points[..., None] * 2.0 ** np.arange(4)).reshape(len(points), 64, 12)
        x = jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], -1)
        for weight in weights[:-1]:
            x = jax.nn.relu(x @ weight)
        x = x @ weights[-1]
        clear = jnp.exp(-jax.nn.softplus(x[..., 3]) / 16)
        return (((1 - clear) * jnp.cumprod(clear, 1))[..., None] * jax.nn.sigmoid(x[..., :3])).sum(1)

    rays, weights = 16384 if big else 256, [normal(a, b, scale=a**-0.5) for a, b in [(24, 64), (64, 64), (64, 4)]]
    return Case(fn, (weights, normal(rays, 3), normal(rays, 3)), loose(big))


@workload("language")
def causal_convolution(big: bool) -> Case:
    def fn(x: Array, kernel: Array) -> Array:
        layout = ("NWC", "WIO", "NWC")
        return jax.nn.silu(lax.conv_general_dilated(x, kernel, (1,), [(3, 0)], None, None, layout, x.shape[-1]))

    shape = (8, 4096, 2048) if big else (1, 1024, 1024)
    return Case(fn, (normal(*shape, dtype=half(big)), normal(4, 1, shape[-1], dtype=half(big))), loose(big))


@workload("language")
def selective_scan(big: bool) -> Case:
    def fn(x: Array, step: Array, into: Array, out_of: Array, decay: Array) -> Array:
        def one(state: Array, inputs: Array) -> Array:
            x, step, into, out_of = inputs
            state = jnp.exp(-step[..., None] * decay**2) * state + (step * x)[..., None] * into[:, None]
            return state, (state * out_of[:, None]).sum(-1)

        return lax.scan(one, jnp.zeros((*x.shape[1:], 16)), (x, jax.nn.softplus(step), into, out_of))[1]

    t, n, d = (1024, 8, 1536) if big else (128, 2, 256)
    return Case(fn, (normal(t, n, d), normal(t, n, d), normal(t, n, 16), normal(t, n, 16), normal(d, 16)), 1e-4)


@workload("language")
def gru_grad(big: bool) -> Case:
    def loss(weights: Array, xs: Array) -> Array:
        def one(h: Array, x: Array) -> Array:
            (a, b, c), (d, e, f) = jnp.split(x @ weights[0], 3, -1), jnp.split(h @ weights[1], 3, -1)
            keep = jax.nn.sigmoid(a + d)
            h = keep * h + (1 - keep) * jnp.tanh(c + jax.nn.sigmoid(b + e) * f)
            return h, h

        return mean_square(lax.scan(one, jnp.zeros(xs.shape[1:]), xs)[1])

    t, n, d = (128, 64, 512) if big else (32, 16, 128)
    return Case(jax.grad(loss), ([normal(d, 3 * d, scale=d**-0.5) for _ in range(2)], normal(t, n, d)), loose(big))


@workload("language")
def expert_layer(big: bool) -> Case:
    tokens, width = (16384, 1024) if big else (512, 128)
    room = tokens // 8

    def fn(x: Array, scores: Array, up: Array, down: Array) -> Array:
        expert = scores.argmax(-1)
        slot = jnp.take_along_axis(jnp.cumsum(jax.nn.one_hot(expert, 16, dtype=int), 0), expert[:, None], 1)[:, 0] - 1
        dealt = jnp.zeros((16, room, width), x.dtype).at[expert, slot].set(x, mode="drop")
        answers = jax.nn.gelu(dealt @ up) @ down
        return x + answers[expert, slot] * jax.nn.softmax(scores).max(-1, keepdims=True).astype(x.dtype)

    weights = [normal(16, width, width, dtype=half(big), scale=width**-0.5) for _ in range(2)]
    return Case(fn, (normal(tokens, width, dtype=half(big)), normal(tokens, 16), *weights), loose(big))


@workload("language")
def paged_attention(big: bool) -> Case:
    def fn(q: Array, keys: Array, values: Array, pages: Array, lengths: Array) -> Array:
        k, v = (pool[pages].reshape(len(q), -1, 8, 128) for pool in (keys, values))
        scores = jnp.einsum("bhgd,bkhd->bhgk", q, k, preferred_element_type=jnp.float32) / 128**0.5
        scores = jnp.where(jnp.arange(k.shape[1]) < lengths[:, None, None, None], scores, -jnp.inf)
        return jnp.einsum("bhgk,bkhd->bhgd", jax.nn.softmax(scores).astype(q.dtype), v)

    n, pool = (32, 4096) if big else (2, 64)
    q, pools = normal(n, 8, 4, 128, dtype=half(big)), [normal(pool, 16, 8, 128, dtype=half(big)) for _ in range(2)]
    return Case(fn, (q, *pools, integers(pool, n, pool // n), 400 + integers(100, n) + big * 1500), loose(big))


@workload("language")
def block_quantize(big: bool) -> Case:
    def fn(x: Array) -> Array:
        blocks = x.reshape(len(x), -1, 32).astype(jnp.float32)
        scale = 2 ** jnp.ceil(jnp.log2(jnp.abs(blocks).max(-1, keepdims=True) / 127.3))
        return jnp.round(blocks / scale).astype(jnp.int8), scale

    return Case(fn, (normal(16384 if big else 256, 8192, dtype=half(big)),), 2e-2)


@workload("language")
def sample_tokens(big: bool) -> Case:
    def fn(key: Array, logits: Array, seen: Array) -> Array:
        logits = logits.at[jnp.arange(len(seen))[:, None], seen].add(-0.5)
        return jax.random.categorical(key, logits / 0.8)

    n = 256 if big else 8
    return Case(fn, (np.array([0, 9], np.uint32), normal(n, 100_003), integers(100_003, n, 512)), 1e-2)


@workload("language")
def viterbi(big: bool) -> Case:
    def one(moves: Array, emissions: Array) -> Array:
        def forward(best: Array, emission: Array) -> Array:
            paths = best[:, None] + moves
            return paths.max(0) + emission, paths.argmax(0)

        best, pointers = lax.scan(forward, emissions[0], emissions[1:])
        return lax.scan(lambda state, row: (row[state], state), best.argmax(), pointers, reverse=True)[1]

    return Case(jax.vmap(one, (None, 0)), (normal(48, 48), normal(*((256, 512) if big else (16, 128)), 48)), 0.0)


@workload("language")
def spectrogram(big: bool) -> Case:
    def fn(sound: Array, bands: Array) -> Array:
        frames = sound[:, np.arange(0, sound.shape[1] - 512, 160)[:, None] + np.arange(512)]
        return jnp.log(jnp.abs(jnp.fft.rfft(frames * jnp.hanning(512))) ** 2 @ bands**2)

    return Case(fn, (normal(64 if big else 2, 160_000), normal(257, 80)), loose(big))


@workload("data")
def embedding_bags(big: bool) -> Case:
    def fn(table: Array, ids: Array) -> Array:
        bags = table[ids].sum(2)
        return (bags @ bags.swapaxes(1, 2))[:, *np.triu_indices(26, 1)]

    rows, n = (1_000_000, 8192) if big else (50_000, 256)
    return Case(fn, (normal(rows, 64), integers(rows, n, 26, 8)), loose(big))


@workload("data")
def k_means(big: bool) -> Case:
    def fn(points: Array, centres: Array) -> Array:
        def one(_: Array, centres: Array) -> Array:
            nearest = ((points[:, None] - centres) ** 2).sum(-1).argmin(1)
            counts = jnp.bincount(nearest, length=len(centres))
            return jax.ops.segment_sum(points, nearest, len(centres)) / jnp.maximum(counts, 1)[:, None]

        return lax.fori_loop(0, 5, one, centres)

    return Case(fn, (normal(1 << (18 if big else 13), 8), normal(64, 8)), 1e-2)


@workload("data")
def nearest_neighbours(big: bool) -> Case:
    def fn(queries: Array, items: Array) -> Array:
        queries, items = (x / jnp.linalg.norm(x, axis=1, keepdims=True) for x in (queries, items))
        return lax.top_k(queries @ items.T, 10)[0]

    return Case(fn, (normal(1024 if big else 64, 128), normal(100_000 if big else 10_000, 128)), loose(big))


@workload("data")
def page_rank(big: bool) -> Case:
    nodes, edges = (1 << 20, 1 << 24) if big else (1 << 14, 1 << 17)

    def fn(sources: Array, targets: Array) -> Array:
        share = 0.85 / jnp.maximum(jnp.bincount(sources, length=nodes), 1)

        def one(_: Array, rank: Array) -> Array:
            return 0.15 + jax.ops.segment_sum((rank * share)[sources], targets, nodes, indices_are_sorted=True)

        return lax.fori_loop(0, 10, one, jnp.ones(nodes))

    return Case(fn, (integers(nodes, edges), np.sort(integers(nodes, edges))), 1e-4)


@workload("data")
def distinct_values(big: bool) -> Case:
    args = (integers(100_000, 1 << (24 if big else 18)),)
    return Case(lambda x: jnp.unique(x, return_counts=True, size=100_000), args, 0.0)


@workload("data")
def rolling_statistics(big: bool) -> Case:
    def fn(prices: Array) -> Array:
        total = jnp.cumsum(prices, 0)
        peak = lax.reduce_window(prices, -jnp.inf, lax.max, (30, 1), (1, 1), "VALID")
        return total[30:] - total[:-30], peak, (lax.cummax(total, 0) - total).max(0)

    return Case(fn, (normal(*((65536, 500) if big else (4096, 200))),), 1e-3)


@workload("data")
def sinkhorn(big: bool) -> Case:
    def fn(cost: Array) -> Array:
        def one(_: Array, g: Array) -> Array:
            f = -jax.nn.logsumexp(g - cost, 1)
            return -jax.nn.logsumexp(f[:, None] - cost, 0)

        return lax.fori_loop(0, 30, one, jnp.zeros(len(cost)))

    n = 4096 if big else 384
    return Case(fn, (normal(n, n, scale=4.0),), 1e-3)


@workload("data")
def per_example_gradients(big: bool) -> Case:
    def loss(weights: Array, x: Array, y: Array) -> Array:
        return mean_square(jnp.tanh(x @ weights[0]) @ weights[1] - y)

    def fn(weights: Array, x: Array, y: Array) -> Array:
        grads = jax.vmap(jax.grad(loss), (None, 0, 0))(weights, x, y)
        scale = jnp.minimum(1, lax.rsqrt(sum((g**2).sum((1, 2)) for g in grads)))
        return [(g * scale[:, None, None]).mean(0) for g in grads]

    n = 1024 if big else 32
    return Case(
        fn, ([normal(784, 256, scale=0.03), normal(256, 10, scale=0.1)], normal(n, 784), normal(n, 10)), loose(big)
    )


@workload("science")
def lattice_boltzmann(big: bool) -> Case:
    moves = np.array([(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)])
    weights = np.float32([16, 4, 4, 4, 4, 1, 1, 1, 1])[:, None, None] / 36
    across, down = moves.T.astype("f")[..., None, None]

    def one(_: Array, f: Array) -> Array:
        density = f.sum(0)
        u, v = (f * across).sum(0) / density, (f * down).sum(0) / density
        along = 3 * (across * u + down * v)
        f += 1.2 * (weights * density * (1 + along + along**2 / 2 - 1.5 * (u * u + v * v)) - f)
        return jnp.stack([jnp.roll(plane, move, (0, 1)) for plane, move in zip(f, moves, strict=True)])

    n = 2048 if big else 256
    return Case(lambda f: lax.fori_loop(0, 20, one, f), (weights * (1 + normal(9, n, n, scale=0.02)),), 1e-4)


@workload("science")
def neighbour_forces(big: bool) -> Case:
    def energy(places: Array, neighbours: Array) -> Array:
        sixth = (1 + ((places[:, None] - places[neighbours]) ** 2).sum(-1)) ** -3
        return (sixth * sixth - sixth).sum()

    n = 1 << (18 if big else 12)
    return Case(jax.grad(energy), (normal(n, 3), (np.arange(n, dtype="i")[:, None] + integers(999, n, 48)) % n), 1e-4)


@workload("science")
def deposit_charge(big: bool) -> Case:
    def fn(places: Array) -> Array:
        cell, part = jnp.divmod(places * 60 + 256, 1)
        grid, (i, j) = jnp.zeros((512, 512)), cell.astype(int).T
        for di, dj in np.ndindex(2, 2):
            grid = grid.at[i + di, j + dj].add(jnp.abs(1 - di - part[:, 0]) * jnp.abs(1 - dj - part[:, 1]))
        return grid

    return Case(fn, (normal(1 << (23 if big else 17), 2),), 1e-4)


@workload("science")
def mandelbrot(big: bool) -> Case:
    def escape(c: Array) -> Array:
        def inside(state: Array) -> Array:
            return (jnp.abs(state[0]) < 2) & (state[1] < 100)

        return lax.while_loop(inside, lambda state: (state[0] ** 2 + c, state[1] + 1), (c, 0))[1]

    n = 1 << (22 if big else 15)
    return Case(jax.vmap(escape), ((normal(n, scale=0.7) + 1j * normal(n, scale=0.7)).astype(np.complex64),), 1e-2)


@workload("science")
def skinning(big: bool) -> Case:
    def fn(bones: Array, chosen: Array, weights: Array, points: Array) -> Array:
        blended = (bones[chosen] * jax.nn.softmax(weights)[..., None, None]).sum(1)
        moved = (blended[..., :3] * points[:, None]).sum(-1) + blended[..., 3]
        return jnp.cross(moved, points) / jnp.linalg.norm(moved, axis=1, keepdims=True)

    n = 1 << (22 if big else 16)
    return Case(fn, (normal(200, 3, 4), integers(200, n, 4), normal(n, 4), normal(n, 3)), 1e-4)


@workload("science")
def gaussian_process(big: bool) -> Case:
    def likelihood(scales: Array, x: Array, y: Array) -> Array:
        covariance = jnp.exp(-(((x[:, None] - x) * scales) ** 2).sum(-1)) + jnp.eye(len(x))
        factor = jnp.linalg.cholesky(covariance)
        return y @ jax.scipy.linalg.cho_solve((factor, True), y) / 2 + jnp.log(jnp.diag(factor)).sum()

    n = 4096 if big else 384
    return Case(jax.grad(likelihood), (np.full(6, 0.5, "f"), normal(n, 6), normal(n)), loose(big))


@workload("science")
def small_solves(big: bool) -> Case:
    n = 1 << (17 if big else 12)
    return Case(jnp.linalg.solve, (normal(n, 6, 6) + 8 * np.eye(6, dtype="f"), normal(n, 6, 1)), 1e-4)


@workload("science")
def physics_informed(big: bool) -> Case:
    def loss(weights: Array, points: Array) -> Array:
        def u(x: Array) -> Array:
            for weight in weights[:-1]:
                x = jnp.tanh(x @ weight)
            return (x @ weights[-1])[0]

        return mean_square(jax.vmap(lambda x: jnp.trace(jax.hessian(u)(x)) - jnp.sin(x).prod())(points))

    weights = [normal(a, b, scale=a**-0.5) for a, b in [(2, 64), (64, 64), (64, 64), (64, 1)]]
    return Case(jax.grad(loss), (weights, normal(65536 if big else 1024, 2)), loose(big))


@workload("science")
def cart_poles(big: bool) -> Case:
    def one(weights: Array, state: Array) -> Array:
        def step(state: Array, _: Array) -> Array:
            _, speed, angle, spin = state
            push = jnp.tanh(jnp.tanh(state @ weights[0]) @ weights[1])
            change = jnp.stack([speed, push - speed, spin, -jnp.sin(angle) - push * jnp.cos(angle) - spin])
            return state + 0.02 * change, jnp.cos(angle)

        return lax.scan(step, state, length=200)[1].sum()

    args = [normal(4, 32, scale=0.3), normal(32, scale=0.2)], normal(16384 if big else 256, 4)
    return Case(jax.vmap(one, (None, 0)), args, loose(big))
