"""Complex functions and `lgamma`, as composites that xlac computes itself.

Left alone, JAX hands over formulas in real arithmetic that take -0 for +0, and so miss one side of each branch cut.
Its `lgamma` takes ten divisions, and loses digits near 1 and 2.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax._src import core
from jax._src.interpreters import mlir
from jax._src.lib.mlir import ir
from jax._src.lib.mlir.dialects import chlo, func, hlo

from xlac._platform import PLATFORM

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
# JAX makes composites of these itself.
_COMPOSITES = (lax.acos_p, lax.acosh_p, lax.asin_p, lax.asinh_p, lax.atanh_p)
# All are symmetric under conjugation, and these under negation too.
_ODD = (lax.asin_p, lax.asinh_p, lax.atan_p, lax.atanh_p, lax.sin_p)


def _lower(primitive: core.Primitive, context: mlir.LoweringRuleContext, operand: Any, **options: Any) -> Any:
    result: Any = context.avals_out[0]
    default = functools.partial(mlir._lowerings[primitive].rule, context, **options)
    if not jnp.issubdtype(result.dtype, jnp.complexfloating):
        return default(operand)
    if not core.is_constant_shape(result.shape):
        # JAX cannot refine the shapes of a composite. By symmetry, its formula is needed only where the zeros are +0.
        reflect = mlir.lower_fun(functools.partial(_reflect, primitive in _ODD), multiple_results=False)
        (reflected,) = reflect(context.replace(avals_in=[result, result]), operand, operand)
        (value,) = default(reflected)
        return reflect(context.replace(avals_in=[result, result], tokens_out=None), value, operand)
    if primitive not in _FUNCTIONS:
        return default(operand)
    return [mlir.lower_with_sharding_in_types(context, _composite(*_FUNCTIONS[primitive], context, operand), result)]


def _lower_lgamma(context: mlir.LoweringRuleContext, operand: Any) -> Any:
    result: Any = context.avals_out[0]
    if not core.is_constant_shape(result.shape):
        return mlir._lowerings[lax.lgamma_p].rule(context, operand)
    return [mlir.lower_with_sharding_in_types(context, _composite("lgamma", chlo.lgamma, context, operand), result)]


def _reflect(is_odd: bool, z: jax.Array, signs: jax.Array) -> jax.Array:
    real = jnp.where(jnp.signbit(signs.real), -z.real, z.real) if is_odd else z.real
    return lax.complex(real, jnp.where(jnp.signbit(signs.imag), -z.imag, z.imag))


def _composite(name: str, emit: Callable[[Any], Any], context: mlir.LoweringRuleContext, operand: Any) -> Any:
    """Any other compiler that gets the module uses the decomposition, which is the op itself."""
    with ir.InsertionPoint(context.module_context.module.body):
        decomposition = func.FuncOp(name, ([operand.type], [operand.type]))
    decomposition.attributes["sym_visibility"] = ir.StringAttr.get("private")
    symbol: Any = context.module_context.symbol_table.insert(decomposition)
    with ir.InsertionPoint(decomposition.add_entry_block()):
        func.ReturnOp([emit(decomposition.arguments[0])])
    callee = ir.FlatSymbolRefAttr.get(ir.StringAttr(symbol).value)
    composite = hlo.CompositeOp([operand.type], [operand], name=f"xlac.{name}", decomposition=callee)  # type: ignore[call-arg]
    return composite.results[0]


def register() -> None:
    mlir.register_lowering(lax.lgamma_p, _lower_lgamma, platform=PLATFORM)
    for primitive in (*_FUNCTIONS, *_COMPOSITES):
        mlir.register_lowering(primitive, functools.partial(_lower, primitive), platform=PLATFORM)
