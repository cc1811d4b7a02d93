"""Python callbacks, as `send` and `recv` with the host, which is the one way that PJRT gives a plugin."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.interpreters.mlir
import numpy as np
from jax._src import callback, checkify, core, debugging, dtypes
from jax._src.interpreters import mlir

from xlac._platform import PLATFORM


def _checked(function: Callable[..., Sequence[Any]], expected: Sequence[core.ShapedArray]) -> Callable[..., Any]:
    def call(*arguments: Any) -> tuple[Any, ...]:
        results = tuple(dtypes.canonicalize_value(np.asarray(result)) for result in function(*arguments))
        got, wanted = ([f"{value.dtype}{list(value.shape)}" for value in values] for values in (results, expected))
        if got != wanted:
            raise RuntimeError(f"the callback returned {', '.join(got)} where {', '.join(wanted)} was declared")
        return results

    return call


def emit(
    context: mlir.LoweringRuleContext,
    function: Callable[..., Sequence[Any]],
    token: Any,
    operands: Sequence[Any],
    operand_avals: Sequence[Any],
    result_avals: Sequence[Any],
    **_: Any,
) -> tuple[Sequence[Any], Any, None]:
    if context.primitive is not None:
        mlir._uncacheable_primitives.add(context.primitive)  # each use needs channels of its own
    results, token = callback._emit_tpu_python_callback(
        context.module_context.get_backend(),
        context,
        _checked(function, result_avals),
        token,
        operands,
        operand_avals,
        [callback._aval_to_xla_shape(aval) for aval in operand_avals],
        result_avals,
        [callback._aval_to_xla_shape(aval) for aval in result_avals],
        returns_token=False,  # a send returns only after the callback has, so no dummy result is needed
    )
    return results, token, None


def register() -> None:
    theirs = callback.emit_python_callback

    @functools.wraps(theirs)
    def emit_python_callback(ctx: mlir.LoweringRuleContext, callback: Any, *args: Any, **kwargs: Any) -> Any:
        ours = tuple(ctx.module_context.platforms) == (PLATFORM,)
        return (emit if ours else theirs)(ctx, callback, *args, **kwargs)

    callback.emit_python_callback = jax.interpreters.mlir.emit_python_callback = emit_python_callback
    for primitive in (debugging.debug_callback_p, debugging.debug_print_p, checkify.check_p):
        rule = mlir._platform_specific_lowerings["cpu"][primitive].rule
        mlir.register_lowering(primitive, rule, platform=PLATFORM)
