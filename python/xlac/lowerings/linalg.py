"""Factorisations, as the custom calls that xlac's runtime serves."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax._src import ffi
from jax._src.interpreters import mlir
from jax._src.lax import linalg

from xlac._platform import PLATFORM

# A tridiagonal system is split until it is this short, or until there is a system for each of so many threads.
_SHORT_SYSTEM = 16
_BUSY_THREADS = 1 << 14


def _custom_call(name: str, context: mlir.LoweringRuleContext, *operands: Any, **attributes: bool) -> Any:
    return ffi.ffi_lowering(name)(context, *operands, **attributes)


def _refuse_subset(subset: tuple[int, int] | None, context: mlir.LoweringRuleContext) -> None:
    operand: Any = context.avals_in[0]
    if subset not in (None, (0, min(operand.shape[-2:]))):
        raise NotImplementedError("xlac does not support subset_by_index")


def _eigh(context: mlir.LoweringRuleContext, operand: Any, *, lower: bool, subset_by_index: Any, **_: Any) -> Any:
    _refuse_subset(subset_by_index, context)
    if not lower:
        adjoint = mlir.lower_fun(lambda a: jnp.conj(a).mT, multiple_results=False)
        (operand,) = adjoint(context.replace(avals_out=context.avals_in), operand)
    return _custom_call("xlac.eigh", context, operand)


def _svd(
    context: mlir.LoweringRuleContext, operand: Any, *, full_matrices: bool, compute_uv: bool, **options: Any
) -> Any:
    _refuse_subset(options.get("subset_by_index"), context)
    matrix: Any = context.avals_in[0]
    if 0 in matrix.shape[-2:]:
        return mlir.lower_fun(linalg._empty_svd)(context, operand, full_matrices=full_matrices, compute_uv=compute_uv)
    return _custom_call("xlac.svd", context, operand)


def _eig(context: mlir.LoweringRuleContext, operand: Any, *, compute_left_eigenvectors: bool, **_: Any) -> Any:
    return _custom_call("xlac.eig", context, operand, left=compute_left_eigenvectors)


def _schur(context: mlir.LoweringRuleContext, operand: Any, *, sort_eig_vals: bool, **_: Any) -> Any:
    if sort_eig_vals:
        raise NotImplementedError("xlac does not sort the eigenvalues of a Schur form")
    return _custom_call("xlac.schur", context, operand)


def _pivoted_qr(context: mlir.LoweringRuleContext, *operands: Any, **_: Any) -> Any:
    return _custom_call("xlac.geqp3", context, *operands)


def _tridiagonal_solve(context: mlir.LoweringRuleContext, *operands: Any, perturb_singular: bool) -> Any:
    if perturb_singular:
        return _custom_call("xlac.perturbed_gtsv", context, *operands)
    backend = context.module_context.get_backend(optional=True)
    on_cpu = backend is None or backend.devices()[0].backend == "cpu"
    solve = _solve_with_pivoting if on_cpu else _solve_with_pivoting_if_needed
    return mlir.lower_fun(solve, multiple_results=False)(context, *operands)


def _solve_with_pivoting_if_needed(lower: jax.Array, diagonal: jax.Array, upper: jax.Array, b: jax.Array) -> Any:
    """Diagonally dominant systems need no pivots, and can then be split among a GPU's threads."""
    if b.size == 0:
        return b
    is_dominant = (abs(diagonal) >= abs(_without(lower, 0)) + abs(_without(upper, -1))).all()
    return jax.lax.cond(is_dominant, _solve_without_pivoting, _solve_with_pivoting, lower, diagonal, upper, b)


def _without(band: jax.Array, corner: int) -> jax.Array:
    """The element of a band that lies outside the matrix counts as zero."""
    return jnp.where(jax.lax.broadcasted_iota("int32", band.shape, band.ndim - 1) == corner % band.shape[-1], 0, band)


def _solve_without_pivoting(lower: jax.Array, diagonal: jax.Array, upper: jax.Array, b: jax.Array) -> Any:
    """Each step of parallel cyclic reduction splits a system into two interleaved ones. Thomas's algorithm ends it."""
    *batch, n, width = b.shape

    def shifted(x: jax.Array, before: int, after: int) -> jax.Array:
        return jax.lax.pad(x, x.dtype.type(0), [*[(0, 0, 0)] * len(batch), (before, after, 0), (0, 0, 0)])

    below, above, x = (
        part / diagonal[..., None] for part in (_without(lower, 0)[..., None], _without(upper, -1)[..., None], b)
    )
    stride = 1
    while (
        not jax.export.is_symbolic_dim(b.size) and n > _SHORT_SYSTEM * stride and b.size // n * stride < _BUSY_THREADS
    ):
        earlier, later = ([shifted(part, by, -by) for part in (below, above, x)] for by in (stride, -stride))
        pivot = 1 - below * earlier[1] - above * later[0]
        x = (x - below * earlier[2] - above * later[2]) / pivot
        below, above, stride = -below * earlier[0] / pivot, -above * later[1] / pivot, 2 * stride

    length = -(-n // stride)
    rows = [
        jnp.moveaxis(shifted(part, 0, length * stride - n).reshape(*batch, length, stride, -1), -3, 0)
        for part in (below, above, x)
    ]
    return jnp.moveaxis(_thomas(*rows), 0, -3).reshape(*batch, length * stride, width)[..., :n, :]


def _thomas(below: jax.Array, above: jax.Array, b: jax.Array) -> Any:
    """Solves along the first axis. The diagonal is all ones."""

    def eliminate(previous: Any, row: Any) -> Any:
        pivot = 1 - row[0] * previous[0]
        reduced = row[1] / pivot, (row[2] - row[0] * previous[1]) / pivot
        return reduced, reduced

    def substitute(known: Any, row: Any) -> Any:
        x = row[1] - row[0] * known
        return x, x

    _, triangle = jax.lax.scan(eliminate, (jnp.zeros_like(above[0]), jnp.zeros_like(b[0])), (below, above, b))
    return jax.lax.scan(substitute, jnp.zeros_like(b[0]), triangle, reverse=True)[1]


def _solve_with_pivoting(lower: jax.Array, diagonal: jax.Array, upper: jax.Array, b: jax.Array) -> jax.Array:
    """Gaussian elimination with partial pivoting, as two scans. JAX's own fallback does not pivot."""
    if b.size == 0:
        return b
    bands = (band[..., None] for band in (lower, diagonal, upper.at[..., -1].set(0)))
    rows = [jnp.moveaxis(array, -2, 0) for array in (*bands, b)]

    def eliminate(pending: Any, row: Any) -> Any:
        pending = (pending[0], pending[1], jnp.zeros_like(pending[1]), pending[2])
        swap = abs(row[0]) > abs(pending[0])
        pivot, *top = (jnp.where(swap, new, old) for new, old in zip(row, pending, strict=True))
        factor, *bottom = (jnp.where(swap, old, new) for new, old in zip(row, pending, strict=True))
        top = [value / pivot for value in top]
        return [below - factor * above for below, above in zip(bottom, top, strict=True)], top

    def substitute(known: Any, row: Any) -> Any:
        x = row[2] - row[1] * known[1] - row[0] * known[0]
        return (x, known[0]), x

    last, triangle = jax.lax.scan(eliminate, [row[0] for row in rows[1:]], [row[1:] for row in rows])
    end = last[2] / last[0]
    _, x = jax.lax.scan(substitute, (end, jnp.zeros_like(end)), triangle, reverse=True)
    return jnp.moveaxis(jnp.concatenate([x, end[None]]), 0, -2)


def register() -> None:
    rules: dict[Any, Any] = {
        linalg.eig_p: _eig,
        linalg.eigh_p: _eigh,
        linalg.geqp3_p: _pivoted_qr,
        linalg.hessenberg_p: functools.partial(_custom_call, "xlac.hessenberg"),
        linalg.lu_p: functools.partial(_custom_call, "LuDecomposition"),
        linalg.ormqr_p: functools.partial(_custom_call, "xlac.ormqr"),
        linalg.schur_p: _schur,
        linalg.svd_p: _svd,
        linalg.tridiagonal_p: functools.partial(_custom_call, "xlac.tridiagonal"),
        linalg.tridiagonal_solve_p: _tridiagonal_solve,
    }
    for primitive, rule in rules.items():
        mlir.register_lowering(primitive, rule, platform=PLATFORM)
