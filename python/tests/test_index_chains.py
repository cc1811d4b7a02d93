"""Chains of reshapes and transposes, whose composed index doubles with each layer. These would never compile."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose


def shuffled(x, between, layers=40):
    steps = []
    for _ in range(layers):
        x = between(x.reshape(24, 32).T.ravel())
        steps.append(x)
    return steps


X = np.linspace(-1, 1, 768, dtype=np.float32)


@pytest.mark.parametrize("between", [lambda x: x, lambda x: 1.01 * x], ids=["views", "maps"])
def test_a_chain_of_shuffles(between):
    assert_allclose(jax.jit(lambda x: shuffled(x, between)[-1])(X), shuffled(X, between)[-1], rtol=1e-5)


def test_a_chain_whose_steps_are_all_kept():
    assert_allclose(np.stack(jax.jit(lambda x: shuffled(x, jnp.sin))(X)), shuffled(X, np.sin), atol=1e-5)


def test_a_chain_in_a_loop():
    looped = jax.jit(lambda x: lax.fori_loop(0, 20, lambda _, x: shuffled(x, jnp.sin)[-1], x))
    assert_allclose(looped(X), shuffled(X, np.sin, 800)[-1], atol=1e-5)


def test_a_chain_between_matmuls():
    def f(x, w, xp):
        scores = shuffled((x.reshape(24, 32) @ w).ravel(), xp.sin)[-1].reshape(24, 32)
        return shuffled(xp.exp(scores).ravel(), lambda x: x)[-1].reshape(24, 32) @ w

    w = np.eye(32, dtype=np.float32)
    with jax.default_matmul_precision("highest"):
        assert_allclose(jax.jit(f, static_argnums=2)(X, w, jnp), f(X, w, np), rtol=1e-5)
