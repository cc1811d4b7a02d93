"""The runtime's factorisations on hard matrices. Each is checked in double precision against its definition."""

import functools
import itertools
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_like_xla, normal, run_on

import xlac
from xlac.lowerings.linalg import _solve_without_pivoting

DTYPES = [np.float32, np.complex64, np.float64, np.complex128]
# One size for each way through the routines: a single panel, several, and the divide-and-conquer solvers.
CASES = [(dtype, n) for n in (9, 40) for dtype in DTYPES] + [(np.float32, 150), (np.complex128, 131), (np.float32, 2)]
each_case = pytest.mark.parametrize(("dtype", "n"), CASES)


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64():
        yield


def adjoint(a):
    return a.mT.conj()


def hard_matrices(m, n, dtype):
    """A batch of ordinary, singular, defective and badly scaled matrices."""
    a, limits, eye = normal(m, n, dtype=dtype), np.finfo(dtype), np.eye(m, n)
    grading = np.logspace(0, -12, n)
    kinds = [a, 0 * a, eye, np.ones((m, n)), a[:, :1] * a[:1], np.tril(a), np.eye(m, n, 1) + eye, np.roll(eye, 1, 0)]
    kinds += [a * grading, a * grading[::-1], a * (np.arange(n) % 3 > 0), np.sign(a.real), eye + 1e-6 * a]
    kinds += [a * (limits.max / 1e4), a * (limits.tiny * 1e9), 1 / (1 + np.add.outer(np.arange(m), np.arange(n)))]
    return np.stack(kinds).astype(dtype)


def run(function, *arguments):
    return [np.asarray(result, np.result_type(result, float)) for result in run_on("xlac", function, *arguments)]


def assert_close(got, want, like):
    """Backward stability: each matrix's error is a few roundings of its largest element for each of its rows."""
    want = np.broadcast_to(want, got.shape)
    sizes = np.abs(want).max((-2, -1), initial=0).astype(float) + np.finfo(float).tiny
    errors = np.abs(got - want).max((-2, -1), initial=0) / sizes / np.finfo(like.dtype).eps
    assert (errors <= 10 * max(*like.shape[-2:], 5)).all(), f"errors in roundings: {errors.round()}"


def assert_orthonormal(q, like):
    assert_close(adjoint(q) @ q, np.eye(q.shape[-1]), like)


def shapes(n):
    return [(n, n), (n + 5, n), (n // 3 + 1, n)]


@each_case
def test_lu(dtype, n):
    for rows, columns in shapes(n):
        a, k = hard_matrices(rows, columns, dtype), min(rows, columns)
        lu, _, order = run(lax.linalg.lu, a)
        product = (np.tril(lu, -1) + np.eye(rows, columns))[..., :k] @ np.triu(lu)[:, :k]
        assert_close(product, np.take_along_axis(a, order.astype(int)[..., None], 1), a)


@each_case
def test_qr(dtype, n):
    for shape in shapes(n):
        a = hard_matrices(*shape, dtype)
        q, r = run(lax.linalg.qr, a)
        assert_orthonormal(q, a)
        assert_close(q @ r, a, a)
        for single in a[3], a[-3], a[-2]:
            q, r = run(lax.linalg.qr, single)
            assert_orthonormal(q, a)
            assert_close(q @ r, single, a)
        q, r, order = run(functools.partial(lax.linalg.qr, pivoting=True), a)
        assert_close(q @ r, np.take_along_axis(a, order.astype(int)[:, None], 2), a)
        diagonal = abs(np.diagonal(r, 0, 1, 2))
        assert (np.diff(diagonal) <= 1e-3 * diagonal[:, :-1] + 1e-6 * diagonal[:, :1]).all()


@each_case
def test_reflectors_are_lapacks(dtype, n):
    def routines(a, c):
        reflectors, scales = jnp.linalg.qr(a, mode="raw")
        kinds = itertools.product([False, True], repeat=2)
        multiply = functools.partial(lax.linalg.ormqr, reflectors.mT, scales)
        products = [multiply(c if left else c.mT, left=left, transpose=transpose) for left, transpose in kinds]
        return reflectors, scales, products, lax.linalg.householder_product(reflectors.mT, scales)

    for batch in [(), (3,)]:
        assert_like_xla(
            routines, normal(*batch, n + 9, n, dtype=dtype), normal(*batch, n + 9, 20, dtype=dtype), tolerance=1e-4
        )


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_one_matrix_that_threads_share(dtype):
    def routines(a):
        hermitian = a @ adjoint(a) + jnp.eye(len(a))
        factors = [jax.scipy.linalg.cholesky(hermitian, lower=lower) for lower in (False, True)]
        return (
            factors,
            lax.linalg.lu(a),
            jnp.linalg.inv(hermitian),
            jnp.linalg.qr(a),
            jnp.linalg.eigvalsh(hermitian),
            jnp.linalg.svdvals(a),
        )

    assert_like_xla(routines, normal(403, 403, dtype=dtype), tolerance=1e-8)


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_reductions_are_lapacks(dtype):
    def routines(a):
        return lax.linalg.hessenberg(a), [lax.linalg.tridiagonal(a, lower=lower) for lower in (False, True)]

    assert_like_xla(routines, normal(2, 21, 21, dtype=dtype), tolerance=1e-9)


@each_case
def test_cholesky_and_its_solves(dtype, n):
    def solve(a, b):
        factors = [jax.scipy.linalg.cholesky(a, lower=lower) for lower in (False, True)]
        return [jax.scipy.linalg.cho_solve(pair, b) for pair in zip(factors, (False, True), strict=True)]

    a = normal(3, n, n, dtype=dtype)
    a = a @ adjoint(a) + n * np.eye(n, dtype=dtype)
    for width in (1, 7):
        b = normal(3, n, width, dtype=dtype)
        for x in run(solve, a, b):
            assert_close(a @ x, b, a)


# These are generated code.
GENERATED = [(np.float32, n) for n in (1, 3, 4, 8)] + [(np.float64, n) for n in (3, 4, 7)]
with_small = pytest.mark.parametrize(("dtype", "n"), CASES + GENERATED)


@with_small
def test_eigh(dtype, n):
    a = hard_matrices(n, n, dtype)
    a = a + adjoint(a)
    for batch in a, a[0], a[3], a[-3]:
        values, vectors = run(jnp.linalg.eigh, batch)
        assert (np.diff(values) >= 0).all()
        assert_orthonormal(vectors, a)
        assert_close(vectors * values[..., None, :] @ adjoint(vectors), batch, a)
        assert_close(run(jnp.linalg.eigvalsh, batch)[0][..., None, :], values[..., None, :], batch)


@with_small
def test_svd(dtype, n):
    for shape, full in zip([*shapes(n), (3 * n, n)], [True, False, False, True], strict=True):
        a, k = hard_matrices(*shape, dtype), min(shape)
        u, s, vh = run(functools.partial(jnp.linalg.svd, full_matrices=full), a)
        assert (np.diff(s) <= 0).all() and (s >= 0).all()
        assert_orthonormal(u, a)
        assert_orthonormal(adjoint(vh), a)
        assert_close(u[..., :k] * s[:, None] @ vh[:, :k], a, a)
        assert_close(run(jnp.linalg.svdvals, a)[0][:, None], s[:, None], a)


@each_case
def test_schur_and_eig(dtype, n):
    a = hard_matrices(n, n, dtype)
    form, basis = run(lax.linalg.schur, a)
    assert_orthonormal(basis, a)
    assert_close(basis @ form @ adjoint(basis), a, a)
    below = np.diagonal(form, -1, 1, 2) != 0
    assert not np.tril(form, -2).any() and not (below if np.iscomplexobj(a) else below[:, 1:] & below[:, :-1]).any()

    values, left, right = run(lax.linalg.eig, a)
    assert_allclose(np.linalg.norm([left, right], axis=2), 1, rtol=1e-5)
    # Balancing, as in LAPACK, gives up a small residual of a graded matrix for accurate eigenvalues.
    plain = ~np.isin(np.arange(len(a)), [8, 9])
    for residual in a @ right - right * values[:, None], adjoint(left) @ a - values[..., None] * adjoint(left):
        assert_close((a + residual)[plain], a[plain], a)
    assert_array_equal(np.sort(values[5]), np.sort(np.diagonal(a[5])))
    if not np.iscomplexobj(a):
        assert_array_equal(np.sort(values), np.sort(values.conj()))


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_values_without_vectors_keep_the_small_ones_of_a_diagonal(dtype):
    diagonal = np.array([0, 0, *(-0.01) ** np.arange(15)], np.float32)
    a = np.diag(diagonal).astype(dtype)
    slack = 0 if jax.devices()[0].backend == "cpu" else 1e-7
    assert_allclose(run(jnp.linalg.eigvalsh, a)[0], np.sort(diagonal), rtol=1e-5, atol=slack)
    assert_allclose(run(jnp.linalg.svdvals, a)[0], np.sort(abs(diagonal))[::-1], rtol=1e-5, atol=slack)


def test_eigenvalues_of_a_badly_scaled_matrix():
    a, scales = normal(12, 12), np.logspace(-8, 8, 12, dtype=np.float32)
    a = a + a.T
    (values,) = run(jnp.linalg.eigvals, a * scales / scales[:, None])
    assert_allclose(np.sort(values), np.linalg.eigvalsh(a), atol=1e-4)


@pytest.mark.parametrize("n", [3, 7, 12, 40])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_matrix_that_is_not_finite_spoils_no_other(n, bad):
    def routines(a):
        spectra = [
            jnp.linalg.eigvalsh(a),
            jnp.linalg.svd(a)[1],
            abs(jnp.linalg.eigvals(a)).sort(),
            lax.linalg.schur(a)[0],
        ]
        return [
            *spectra,
            jnp.linalg.qr(a)[1],
            lax.linalg.qr(a, pivoting=True)[1],
            jnp.linalg.cholesky(a),
            jnp.linalg.inv(a),
        ]

    a = normal(3, n, n)
    a = a @ a.mT + np.eye(n, dtype="f")
    spoilt = a.copy()
    spoilt[1, 1:, 1:] = bad
    for got, want in zip(run(routines, spoilt), run(routines, a), strict=True):
        assert_allclose(got[::2], want[::2], rtol=1e-5, atol=1e-5)
        assert np.isnan(got[1]).any()


@pytest.mark.parametrize("shape", [(0, 0), (0, 4, 4), (2, 0, 3), (2, 3, 0), (1, 1)], ids=str)
def test_empty_and_tiny_matrices(shape):
    def routines(a):
        square = [jnp.linalg.eigh, jnp.linalg.eig, jnp.linalg.inv, jnp.linalg.cholesky, lax.linalg.schur]
        general = [jnp.linalg.svd, lax.linalg.qr, lax.linalg.lu, functools.partial(lax.linalg.qr, pivoting=True)]
        return [routine(a) for routine in general + square * (shape[-1] == shape[-2])]

    assert_like_xla(routines, np.full(shape, 4, np.float32), tolerance=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize("n", [1, 2, 30])
@pytest.mark.parametrize(("perturb", "shift"), [(False, 0), (True, 0), (False, 9)])
def test_tridiagonal_solve_pivots(dtype, n, perturb, shift):
    (lower, diagonal, upper), b = normal(3, 2, n, dtype=dtype), normal(2, n, 3, dtype=dtype)
    diagonal[:, :-1] = lower[:, 0] = upper[:, -1] = 0
    diagonal += shift
    (x,) = run(functools.partial(lax.linalg.tridiagonal_solve, perturb_singular=perturb), lower, diagonal, upper, b)
    for i in range(2):
        want = scipy.linalg.solve_banded((1, 1), [np.roll(upper[i], 1), diagonal[i], np.roll(lower[i], -1)], b[i])
        assert_allclose(x[i], want, rtol=1e-4, atol=1e-5 * abs(want).max())


@pytest.mark.parametrize("shape", [(1000, 1), (3, 67, 2), (2, 1, 3)])
def test_cyclic_reduction_solves_dominant_systems(shape):
    lower, upper = (np.tanh(normal(*shape[:-1], dtype=np.float64)) for _ in range(2))
    arguments = lower, 2 + 0 * lower, upper, normal(*shape, dtype=np.float64)
    (got,) = run(_solve_without_pivoting, *arguments)
    assert_allclose(got, run(lax.linalg.tridiagonal_solve, *arguments)[0], atol=1e-12)


@pytest.mark.skipif(os.environ.get("XLAC_DEVICE") != "cuda", reason="only a GPU has another method at this size")
@pytest.mark.parametrize(("dtype", "shape"), [(np.float32, (300, 270)), (np.complex64, (260, 290))])
def test_large_svd(dtype, shape):
    for number, a in enumerate(hard_matrices(*shape, dtype)):
        u, s, vh = run(functools.partial(jnp.linalg.svd, full_matrices=number % 2 == 0), a)
        assert_orthonormal(u, a)
        assert_orthonormal(adjoint(vh), a)
        assert_close(u[:, : len(s)] * s @ vh[: len(s)], a, a)
        assert_close(run(jnp.linalg.svdvals, a)[0][None], s[None], a)


def test_every_routine_can_be_saved(tmp_path):
    def routines(a):
        results = lax.linalg.eig(a), lax.linalg.schur(a), lax.linalg.hessenberg(a), lax.linalg.tridiagonal(a)
        return jax.tree.leaves([results, lax.linalg.qr(a, pivoting=True)])

    a = normal(6, 6)
    compiled = jax.jit(routines).lower(a).compile()
    xlac.save(compiled, tmp_path / "model.pjx")
    for got, want in zip(xlac.load(tmp_path / "model.pjx")(a), compiled(a), strict=True):
        assert_array_equal(got, want)
