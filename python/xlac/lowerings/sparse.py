"""`spsolve`, by SciPy on the host, which is also how JAX does it on the CPU."""

from typing import Any

import scipy.sparse  # type: ignore[import-untyped]
from jax._src.interpreters import mlir

from xlac.lowerings import callbacks


def _solve(data: Any, indices: Any, row_starts: Any, b: Any) -> tuple[Any]:
    matrix = scipy.sparse.csr_matrix((data, indices, row_starts), shape=(b.size, b.size), copy=True)
    return (scipy.sparse.linalg.spsolve(matrix, b).astype(b.dtype),)


def lower(context: mlir.LoweringRuleContext, *operands: Any, **_: Any) -> Any:
    return callbacks.emit(context, _solve, None, operands, context.avals_in, context.avals_out)[0]
