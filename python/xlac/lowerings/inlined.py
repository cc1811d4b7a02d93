"""`custom_partitioning`, `cudnn_fusion` and `fused`: xlac partitions and fuses the function's own operations."""

from typing import Any

from jax._src import core
from jax._src.interpreters import mlir


def lower(context: mlir.LoweringRuleContext, *operands: Any, **parameters: Any) -> Any:
    function = parameters["call"] if "call" in parameters else parameters["jaxpr"]
    return mlir.lower_fun(core.jaxpr_as_fun(function), multiple_results=True)(context, *operands)
