"""Modules exported for `cpu` and `cuda` have those platforms' custom calls, and run here all the same."""

import re
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose
from reference import normal, run_on


def run_export(build, folder, exported, *arguments):
    (folder / "model").write_bytes(exported.mlir_module_serialized)
    np.savez(folder / "in.npz", *arguments)
    command = [build / "xlac", "run", "model", "--no-tf32", "--inputs", "in.npz", "-o", "out.npz"]
    subprocess.run(command, cwd=folder, check=True)
    results = list(np.load(folder / "out.npz").values())
    assert len(results) == len(exported.out_avals)
    return results


def residuals_of(a):
    """What is left when each factorisation is multiplied out and taken from its matrix."""
    square = a[..., :3, :3]
    hermitian = square @ square.mT.conj() + jnp.eye(3)
    factor = jnp.linalg.cholesky(hermitian)
    values, vectors = jnp.linalg.eigh(hermitian)
    residuals = [
        factor @ factor.mT.conj() - hermitian,
        vectors * values[..., None, :] @ vectors.mT.conj() - hermitian,
        hermitian @ jnp.linalg.solve(hermitian, square) - square,
        factor.mT.conj() @ jax.scipy.linalg.solve_triangular(factor, square, trans="C", lower=True) - square,
        jnp.matmul(*jnp.linalg.qr(a)) - a,
        jnp.linalg.svdvals(a) - jnp.linalg.svd(a)[1],
    ]
    for matrix in (a, a.mT):
        for algorithm in (None, lax.linalg.SvdAlgorithm.QR):
            u, s, vh = lax.linalg.svd(matrix, full_matrices=False, algorithm=algorithm)
            residuals.append(u * s[..., None, :] @ vh - matrix)
    return residuals


@pytest.mark.parametrize(("platform", "library"), [("cpu", "lapack_"), ("cuda", "cusolver_")])
def test_linear_algebra(build, tmp_path, platform, library):
    a = normal(2, 5, 3, dtype=np.complex64)
    unstable = [jax.export.DisabledSafetyCheck.custom_call("lapack_cgesvd_ffi")]
    exported = jax.export.export(jax.jit(residuals_of), platforms=[platform], disabled_checks=unstable)(a)
    assert library in exported.mlir_module()
    for number, residual in enumerate(run_export(build, tmp_path, exported, a)):
        assert_allclose(residual, 0, atol=1e-4, err_msg=f"residual {number}")


def other_routines(a):
    values, left, right = lax.linalg.eig(a)
    reflectors, scales = jnp.linalg.qr(a, mode="raw")
    bands = a[:, 0].at[:, 0].set(0), a[:, 1], a[:, 2].at[:, -1].set(0)
    results = [
        a @ right - right * values[:, None],
        left.mT.conj() @ a - values[..., None] * left.mT.conj(),
        values.prod(-1),
        *lax.linalg.qr(a, pivoting=True),
        *lax.linalg.tridiagonal(a, lower=False),
        lax.linalg.ormqr(reflectors.mT, scales, a, left=False, transpose=True),
        lax.linalg.tridiagonal_solve(*bands, a),
        lax.linalg.tridiagonal_solve(*bands, a, perturb_singular=True),
    ]
    real = a[0].real
    return [
        *results,
        lax.linalg.cholesky_update(jnp.triu(real), real[1]),
        lax.linalg.symmetric_product(real, real @ real.T, beta=2.0),
    ]


def cpu_routines(a):
    form, vectors = lax.linalg.schur(a)
    return [vectors @ form @ vectors.mT.conj(), *lax.linalg.hessenberg(a)]


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize(
    ("function", "platform"), [(other_routines, "cpu"), (other_routines, "cuda"), (cpu_routines, "cpu")]
)
def test_other_linear_algebra(build, tmp_path, function, platform, dtype):
    a = normal(2, 5, 5, dtype=dtype)
    targets = re.findall(
        r"custom_call @(\w+)", jax.jit(function).trace(a).lower(lowering_platforms=(platform,)).as_text()
    )
    unstable = [jax.export.DisabledSafetyCheck.custom_call(target) for target in targets]
    exported = jax.export.export(jax.jit(function), platforms=[platform], disabled_checks=unstable)(a)
    pairs = zip(run_export(build, tmp_path, exported, a), run_on("cpu", function, a), strict=True)
    for number, (got, want) in enumerate(pairs):
        assert_allclose(got, want, rtol=1e-4, atol=1e-4, err_msg=f"result {number}")


def sized_by_its_argument(x):
    rows = x.shape[0]
    square = x @ x.T + jnp.eye(rows)
    return [
        lax.approx_max_k(x[:, 0], rows - 1),
        lax.top_k(x.T, rows - 1),
        jnp.sort(x, 0),
        jnp.cumsum(x, 0),
        lax.associative_scan(jnp.maximum, x, axis=1),
        lax.reduce_window(x, 0.0, lax.add, (rows - 1, 2), (1, 1), "SAME"),
        jax.grad(lambda x: lax.reduce_window(x, -np.inf, lax.max, (2, 2), (2, 1), "SAME").sum())(x),
        lax.conv(x[None, None], x[None, None, :2], (2, 1), "SAME"),
        lax.scan(lambda total, row: (total + row, total), x[0], x),
        x.at[jnp.arange(rows) // 2].add(x),
        jnp.roll(x, rows - 1, 0),
        jnp.pad(x, (rows, 1))[::2],
        jnp.tile(x, (rows, 1)).mean(0),
        jax.random.uniform(jax.random.key(3), x.shape),
        jnp.fft.fft(x),
        jnp.linalg.solve(square, x),
        jnp.linalg.cholesky(square),
        jnp.linalg.eigvalsh(square),
    ]


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_shape_polymorphism(build, tmp_path, platform):
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 4", constraints=["n >= 3"]), np.float32)
    exported = jax.export.export(jax.jit(sized_by_its_argument), platforms=[platform])(spec)
    x = normal(7, 4)
    pairs = zip(run_export(build, tmp_path, exported, x), run_on("cpu", sized_by_its_argument, x), strict=True)
    for number, (got, want) in enumerate(pairs):
        assert_allclose(got, want, rtol=1e-4, atol=1e-4, err_msg=f"result {number}")
