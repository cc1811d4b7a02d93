"""Factors are unique only up to signs, so these tests multiply them together again."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import assert_like_xla, normal


def adjoint(a):
    return a.mT.conj()


def eigh(a, triangle):
    values, vectors = jnp.linalg.eigh(a, UPLO=triangle, symmetrize_input=False)
    return values, vectors * values[..., None, :] @ adjoint(vectors)


def svd(a):
    u, s, vh = jnp.linalg.svd(a, full_matrices=False)
    full = jnp.linalg.svd(a)[0]
    return u * s[..., None, :] @ vh, jnp.linalg.svdvals(a), full @ adjoint(full)


def eig(a):
    values, vectors = jnp.linalg.eig(a)
    return a @ vectors - vectors * values[..., None, :], values.sum(-1)


def off_diagonal_noise(a):
    """Not Hermitian, so the triangle that is read matters, but with a real diagonal."""
    return jnp.where(jnp.eye(5, dtype=bool), a.real, a)


ROUTINES = {
    "cholesky": lambda a: jnp.linalg.cholesky(a @ adjoint(a) + jnp.eye(5)),
    "solve": lambda a: jnp.linalg.solve(a + 5 * jnp.eye(5), a[..., :2]),
    "lu": lambda a: (jnp.matmul(*jax.scipy.linalg.lu(a[0], permute_l=True)), jnp.linalg.det(a)),
    "qr": lambda a: (jnp.matmul(*jnp.linalg.qr(a[..., :3])), abs(jnp.linalg.qr(a, mode="r"))),
    "eigh": lambda a: (eigh(off_diagonal_noise(a), "L"), eigh(off_diagonal_noise(a), "U")),
    "svd": lambda a: (svd(a[..., :3]), svd(a[:, :2])),
    "eig": eig,
    "fft": lambda a: (jnp.fft.fft(a), jnp.fft.ifft2(a), jnp.fft.irfft(jnp.fft.rfft(a.real, 8))),
}


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("name", ROUTINES)
def test_routine(name, dtype):
    assert_like_xla(ROUTINES[name], normal(2, 5, 5, dtype=dtype), tolerance=1e-4)


# Small ones are written out, and the others are a library's.
@pytest.mark.parametrize("order", [1, 3, 6, 8, 9])
def test_factors_and_their_failures(order):
    def factors(a):
        return jax.lax.linalg.lu(a), jnp.linalg.cholesky(
            a @ a.mT + jnp.eye(order) * jnp.float32([[[1]], [[-99]], [[2]]])
        )

    a = normal(3, order, order)
    a[2, :, 0] = 0
    assert_like_xla(factors, a, tolerance=1e-4)


@pytest.mark.parametrize(("batch", "order", "sides"), [((2,), 4, 11), ((2,), 9, 3), ((), 9, 1)])
def test_every_kind_of_triangular_solve(batch, order, sides):
    def solve_all(a, b):
        names = "left_side", "lower", "transpose_a", "unit_diagonal"
        kinds = [dict(zip(names, flags, strict=True)) for flags in itertools.product([False, True], repeat=4)]
        return [jax.lax.linalg.triangular_solve(a, b if kind["left_side"] else b.mT, **kind) for kind in kinds]

    a = normal(*batch, order, order) / 4 + 2 * np.eye(order, dtype="f")
    assert_like_xla(solve_all, a, normal(*batch, order, sides), tolerance=1e-4)


def test_small_solves_in_a_loop():
    def step(state, a):
        return jnp.linalg.solve(a + 4 * jnp.eye(3), state) + jnp.linalg.cholesky(a @ a.T + jnp.eye(3))[2], state

    assert_like_xla(
        jax.vmap(lambda *inputs: jax.lax.scan(step, *inputs)), normal(5, 3), normal(5, 7, 3, 3), tolerance=1e-4
    )


@pytest.mark.parametrize("mask", [jnp.tril, jnp.triu, lambda p: jnp.tril(-p.T, -700), lambda p: jnp.triu(p, 513)])
def test_a_large_matmul_under_a_triangular_mask(mask):
    a, b = (np.random.default_rng(0).integers(-2, 3, shape).astype(np.float32) for shape in [(2100, 512), (512, 2300)])
    np.testing.assert_array_equal(jax.jit(lambda a, b: mask(a @ b))(a, b), mask(a @ b))


def test_eigenvectors_that_a_caller_drops_are_not_computed():
    eigh = jax.jit(jnp.linalg.eigh)

    def scratch_bytes(function):
        compiled = jax.jit(function, keep_unused=True).lower(jax.ShapeDtypeStruct((256, 256), np.float32)).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert scratch_bytes(lambda a: eigh(a)[0].sum()) < scratch_bytes(lambda a: eigh(a)[1].sum())
    a = np.diag(np.arange(40, dtype=np.float32))
    values, vectors = jax.jit(lambda a: (eigh(a)[0], eigh(2 * a)[1]), keep_unused=True)(a)
    np.testing.assert_allclose(values, np.arange(40), atol=1e-5)
    np.testing.assert_allclose(abs(vectors), np.eye(40), atol=1e-5)
