"""JAX functions, each exported once for ranges of sizes, against XLA at several of those sizes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose
from reference import device_of

import xlac

KERNEL = np.random.default_rng(0).normal(size=(3, 4, 2)).astype("f")


def convolve(x, stride, padding, **dilations):
    return lax.conv_general_dilated(x, KERNEL, [stride], padding, dimension_numbers=("NWC", "WIO", "NWC"), **dilations)


def recur(x):
    return lax.scan(lambda state, row: (jnp.tanh(state + row),) * 2, x[:, 0], x.swapaxes(0, 1))


# Each takes `f32[batch, length, 4]`.
FUNCTIONS = {
    "statistics": lambda x: (x.var(1), x.argmax(1), x.argmin(0), jnp.prod(x, 1), (x > -3).all(1), x.min((0, 1))),
    "softmax": lambda x: (jax.nn.softmax(x, 1), jax.nn.log_softmax(x, 0), jax.nn.logsumexp(x)),
    "cumulative": lambda x: (jnp.cumsum(x, 1), lax.cummax(x, 1, reverse=True), lax.cumprod(x, 0)),
    "order": lambda x: (jnp.argsort(x, 1), lax.top_k(x, 2), lax.top_k(x.swapaxes(1, 2), 3)),
    "convolution": lambda x: (convolve(x, 1, "SAME"), convolve(x, 2, "SAME"), convolve(x, 2, "VALID")),
    "dilation": lambda x: convolve(x, 1, [(2, 1)], lhs_dilation=[2], rhs_dilation=[2]),
    "pooling": lambda x: lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 1), (1, 2, 1), "SAME"),
    "movement": lambda x: (jnp.roll(x, 2, 1), jnp.tile(x, (2, 1, 1))[::-1], x[:, 1::2], jnp.tril(x[..., 0]), x.ravel()),
    "updates": lambda x: (x.at[:, -1].set(0), x.at[:, 1:].add(x[:, :-1]), x.at[0, jnp.array([1, 7, 99])].mul(2)),
    "indexing": lambda x: (jnp.take_along_axis(x, x.argsort(1), 1), jnp.take(x, jnp.array([0, 8]), 1, mode="clip")),
    "loop": recur,
    "gradient": jax.grad(lambda x: (recur(x)[1] ** 2).mean() + convolve(x, 1, "SAME").max()),
    "random": lambda x: x + jax.random.normal(jax.random.key(0), x.shape),
    "batched": lambda x: (jnp.fft.rfft(x), lax.linalg.triangular_solve(x[..., None] + 9 * jnp.eye(4), x[..., None, :])),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_agrees_with_xla(name, tmp_path):
    function, path = FUNCTIONS[name], tmp_path / "m.pjx"
    dynamic = {0: xlac.Dim("batch", 1, 3), 1: xlac.Dim("length", 3, 12)}
    xlac.export(function, [np.ones((1, 3, 4), "f")], path, dynamic=dynamic, flags=["--buckets", "1", "--no-tf32"])
    loaded = xlac.load(path)
    for shape in [(1, 3), (2, 8)]:
        x = np.random.default_rng(1).normal(size=(*shape, 4)).astype("f")
        expected = jax.jit(function)(jax.device_put(x, device_of("cpu")))
        for result, wanted in zip(loaded(x), jax.tree.leaves(expected), strict=True):
            assert_allclose(np.asarray(result), np.asarray(wanted), rtol=1e-5, atol=1e-5, strict=True)
