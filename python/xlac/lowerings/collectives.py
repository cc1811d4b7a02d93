"""`psum_start` and its kin, as plain collectives. A future is its value, and xlac decides when to wait for it."""

import functools
from typing import Any

from jax._src.interpreters import mlir
from jax._src.lax import parallel

from xlac._platform import PLATFORM

_STARTS = "all_gather", "all_gather_reduced", "all_to_all", "ppermute", "psum_invariant", "reduce_scatter"
_ENDS = "all_gather", "all_to_all", "ppermute", "psum", "reduce_scatter"


def _start(theirs: Any, context: Any, *operands: Any, **parameters: Any) -> Any:
    values = [future.inner_aval for future in context.avals_out]
    return theirs(context.replace(avals_out=values), *operands, is_async=False, **parameters)


def register() -> None:
    for name in _STARTS:
        primitive = getattr(parallel, f"{name}_start_p")
        mlir.register_lowering(primitive, functools.partial(_start, mlir._lowerings[primitive].rule), platform=PLATFORM)
    for name in _ENDS:
        mlir.register_lowering(getattr(parallel, f"{name}_done_p"), lambda _, future: [future], platform=PLATFORM)
