"""The primitives of `jax.experimental.sparse` that JAX leaves to cuSPARSE and cuSOLVER."""

from typing import Any

import jax
import jax.numpy as jnp
import scipy.sparse  # type: ignore[import-untyped]
from jax._src.interpreters import mlir

from xlac.lowerings import callbacks


def _solve(data: Any, indices: Any, row_starts: Any, b: Any) -> tuple[Any]:
    matrix = scipy.sparse.csr_matrix((data, indices, row_starts), shape=(b.size, b.size), copy=True)
    return (scipy.sparse.linalg.spsolve(matrix, b).astype(b.dtype),)


def _coo_product(data: Any, rows: Any, columns: Any, x: Any, *, transpose: bool, shape: tuple[int, int]) -> jax.Array:
    if transpose:
        rows, columns, shape = columns, rows, shape[::-1]
    return jax.ops.segment_sum(jnp.expand_dims(data, range(1, x.ndim)) * x[columns], rows, shape[0])


def _csr_product(data: Any, columns: Any, row_starts: Any, x: Any, **options: Any) -> jax.Array:
    rows = jnp.searchsorted(row_starts[1:], jnp.arange(len(data)), side="right")
    return _coo_product(data, rows, columns, x, **options)


def lower(context: mlir.LoweringRuleContext, *operands: Any, **options: Any) -> Any:
    name = str(context.primitive)
    if name == "spsolve":  # by SciPy on the host, which is also how JAX does it on the CPU
        return callbacks.emit(context, _solve, None, operands, context.avals_in, context.avals_out)[0]
    product = _coo_product if name.startswith("coo") else _csr_product
    return mlir.lower_fun(product, multiple_results=False)(context, *operands, **options)
