"""Operations that treat the two parts of complex arrays together."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_like_xla, normal


def noise(*shape):
    return normal(*shape, dtype=np.complex64)


@pytest.mark.parametrize(
    ("subscripts", "left", "right"),
    [("mk,kn->mn", (9, 700), (700, 11)), ("akbm,nbk->bnam", (3, 5, 2, 4), (8, 2, 5)), ("m,n->mn", (8,), (9,))],
)
def test_matmul(subscripts, left, right):
    x, y = noise(*left), noise(*right)
    assert_allclose(jnp.einsum(subscripts, x, y, precision="highest"), np.einsum(subscripts, x, y), atol=3e-4)


def test_running_and_pooled_sums():
    def sums(z):
        pooled = lax.reduce_window(z, np.complex64(0), lax.add, (2, 3), (1, 2), "SAME")
        return lax.cumsum(z, 0), lax.cumsum(z, 1, reverse=True), pooled

    assert_like_xla(sums, noise(5, 3000), tolerance=1e-4)


def test_both_parts_come_from_one_of_colliding_updates():
    places, numbers = np.arange(4000) % 7, np.arange(4000, dtype=np.float32)
    got = np.asarray(jax.jit(lambda z, i, new: z.at[i].set(new))(np.zeros(7, np.complex64), places, numbers * (1 - 1j)))
    assert_array_equal(got.real % 7, np.arange(7))
    assert_array_equal(got.imag, -got.real)


def test_rows_that_collide_are_set_whole():
    z, new, rows = noise(6, 50), noise(5, 50), np.int32([4, 1, 4, 9, 4])
    got = np.asarray(jax.jit(lambda z, i, new: z.at[i].set(new))(z, rows, new))
    assert_array_equal(got[[0, 1, 2, 3, 5]], [z[0], new[1], z[2], z[3], z[5]])
    assert (got[4] == new[::2]).any(0).all()


def test_scatter_add():
    def sums(z, rows):
        return z.at[rows].add(z[:4] * 2j), z.at[:, rows].add(1j), z.at[rows, rows].add(z[0, :4]), z.at[2, 3].add(1j)

    assert_like_xla(sums, noise(6, 40), np.int32([5, 0, 5, 9]), tolerance=1e-6)
