"""`lax.optimization_barrier`, and `jax.checkpoint`, which is built on it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

f32 = np.float32
keep = lax.optimization_barrier


def like(*shape):
    return jax.ShapeDtypeStruct(shape, f32)


def scratch(f, *arguments):
    return jax.jit(f).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


def layers_gradient(wrap):
    layer = wrap(lambda w, x: x + jax.nn.gelu(x @ w[0]) @ w[1])

    def loss(weights, x):
        for w in weights:
            x = layer(w, x)
        return jnp.square(x).mean()

    return jax.grad(loss)


def test_checkpoint_saves_memory():
    arguments = [(like(256, 2048), like(2048, 256))] * 16, like(8192, 256)
    assert scratch(layers_gradient(jax.checkpoint), *arguments) < scratch(layers_gradient(lambda f: f), *arguments) / 4


def test_checkpoint_keeps_the_gradient():
    normal = np.random.default_rng(0).standard_normal
    arguments = [(normal((8, 32), f32) / 4, normal((32, 8), f32) / 4) for _ in range(3)], normal((16, 8), f32)
    with jax.default_matmul_precision("highest"):
        got, want = (jax.jit(layers_gradient(wrap))(*arguments) for wrap in (jax.checkpoint, lambda f: f))
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-5), got, want)


def test_attention_under_checkpoint_stores_no_scores():
    attend = jax.checkpoint(jax.nn.dot_product_attention)
    gradient = jax.grad(lambda *qkv: jnp.square(attend(*qkv)).sum(), (0, 1, 2))
    # A GPU's attention needs TF32.
    with jax.default_matmul_precision("default"):
        assert scratch(gradient, *[like(1, 2048, 2, 32)] * 3) < 2048 * 2048 * 4


def test_a_barrier_rounds():
    assert jax.jit(lambda a, b: keep(a * a) - b)(f32(0.1), f32(0.1) * f32(0.1)) == 0
    assert jax.jit(lambda a, b: keep(a + b) - a)(np.float16(1), np.float16(2**-12)) == 0


def test_a_barrier_rounds_inside_a_loop():
    def f(a, b):
        return lax.fori_loop(0, 100, lambda i, total: total + (keep((a + total) * a) - b), jnp.zeros_like(a))

    a = np.full(64, 0.1, f32)
    assert_array_equal(jax.jit(f)(a, a * a), 0)


def test_a_barrier_copies_nothing():
    assert scratch(lambda x, y: sum(keep((x, y.T))), like(512, 512), like(512, 512)) == 0


@pytest.mark.parametrize("donated", [(), (0,)])
def test_an_update_behind_a_barrier_leaves_its_operand_alone(donated):
    def f(x):
        behind, scale = keep((x, x[0]))
        return behind.at[3].add(scale), x * 2, behind

    x = np.arange(1, 1001, dtype=f32)
    updated, doubled, same = jax.jit(f, donate_argnums=donated)(jnp.array(x))
    assert_array_equal(updated, x + (x == 4))
    assert_array_equal(doubled, 2 * x)
    assert_array_equal(same, x)
