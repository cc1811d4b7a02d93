"""`custom_partitioning`: xlac partitions the function's own operations."""

from typing import Any

from jax._src import core, custom_partitioning
from jax._src.interpreters import mlir

from xlac._platform import PLATFORM


def _lower(context: mlir.LoweringRuleContext, *operands: Any, call: Any, **_: Any) -> Any:
    return mlir.lower_fun(core.jaxpr_as_fun(call), multiple_results=True)(context, *operands)


def register() -> None:
    mlir.register_lowering(custom_partitioning.custom_partitioning_p, _lower, platform=PLATFORM)
