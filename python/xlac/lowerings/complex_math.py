"""Complex functions, as composites that xlac computes itself.

Left alone, JAX hands over formulas in real arithmetic that take -0 for +0, and so miss one side of each branch cut.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax
from jax._src import core
from jax._src.interpreters import mlir
from jax._src.lib.mlir import ir
from jax._src.lib.mlir.dialects import chlo, func, hlo

_FUNCTIONS: dict[core.Primitive, tuple[str, Callable[[Any], Any]]] = {
    lax.atan_p: ("atan", chlo.atan),
    lax.cos_p: ("cosine", hlo.cosine),
    lax.exp_p: ("exponential", hlo.exponential),
    lax.log_p: ("log", hlo.log),
    lax.log1p_p: ("log_plus_one", hlo.log_plus_one),
    lax.sin_p: ("sine", hlo.sine),
    lax.sqrt_p: ("sqrt", hlo.sqrt),
    lax.square_p: ("square", chlo.square),
}


def _lower(primitive: core.Primitive, context: mlir.LoweringRuleContext, operand: Any, **options: Any) -> Any:
    result: Any = context.avals_out[0]
    if not jnp.issubdtype(result.dtype, jnp.complexfloating):
        return mlir._lowerings[primitive].rule(context, operand, **options)
    name, emit = _FUNCTIONS[primitive]
    # Any other compiler that gets the module uses the decomposition, which is the op itself.
    with ir.InsertionPoint(context.module_context.module.body):
        decomposition = func.FuncOp(name, ([operand.type], [operand.type]))
    decomposition.attributes["sym_visibility"] = ir.StringAttr.get("private")
    symbol: Any = context.module_context.symbol_table.insert(decomposition)
    with ir.InsertionPoint(decomposition.add_entry_block()):
        func.ReturnOp([emit(decomposition.arguments[0])])
    callee = ir.FlatSymbolRefAttr.get(ir.StringAttr(symbol).value)
    composite = hlo.CompositeOp([operand.type], [operand], name=f"xlac.{name}", decomposition=callee)  # type: ignore[call-arg]
    return [mlir.lower_with_sharding_in_types(context, composite.results[0], result)]


def register(platform: str) -> None:
    for primitive in _FUNCTIONS:
        mlir.register_lowering(primitive, functools.partial(_lower, primitive), platform=platform)
