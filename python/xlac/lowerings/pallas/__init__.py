"""`pallas_call`, as array operations that xlac fuses like any others.

`grid` makes array dimensions of the grid's independent axes. `loops` does the same for an axis or a `fori_loop` that
only accumulates, so a blocked matmul becomes one matmul, and with `softmax` a flash attention becomes plain attention.
`stores` makes scatters of indexed and atomic writes.
"""

from typing import Any

from jax._src.interpreters import mlir

from xlac.lowerings.pallas import grid, kernel, stores


def lower(context: mlir.LoweringRuleContext, *operands: Any, interpret: Any, **parameters: Any) -> Any:
    if not interpret and "mosaic_gpu" in type(parameters["compiler_params"]).__module__:
        raise NotImplementedError("JAX runs a Mosaic GPU kernel through `plgpu.kernel`, and not `pallas_call`")
    is_plain = not interpret and kernel.is_plain(parameters["jaxpr"], parameters["grid_mapping"])
    if is_plain and (run := stores.in_parallel(**parameters) or grid.in_parallel(**parameters)):
        return mlir.lower_fun(run)(context, *operands)
    theirs = mlir._lowerings[context.primitive].rule  # type: ignore[index]
    return theirs(context, *operands, interpret=interpret or True, **parameters)
