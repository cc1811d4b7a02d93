"""Python callbacks, as `send` and `recv` with the host, which is the one way that PJRT gives a plugin."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.interpreters.mlir
import numpy as np
from jax._src import callback, checkify, core, debugging, dtypes, sharding_impls
from jax._src.interpreters import mlir
from jax._src.op_shardings import op_sharding_to_indices

from xlac._platform import PLATFORM


def _checked(function: Callable[..., Sequence[Any]], expected: Sequence[core.ShapedArray]) -> Callable[..., Any]:
    def call(*arguments: Any) -> tuple[Any, ...]:
        results = tuple(dtypes.canonicalize_value(np.asarray(result)) for result in function(*arguments))
        got, wanted = ([f"{value.dtype}{list(value.shape)}" for value in values] for values in (results, expected))
        if got != wanted:
            raise RuntimeError(f"the callback returned {', '.join(got)} where {', '.join(wanted)} was declared")
        return results

    return call


def _for_each_block(
    context: mlir.LoweringRuleContext, function: Callable[..., Sequence[Any]], operands: Sequence[Any]
) -> Callable[..., Sequence[Any]]:
    """The host is sent whole arrays, so it cuts them into each device's blocks itself."""
    from xlac.lowerings import inspect_sharding

    axes = context.module_context.axis_context
    if not isinstance(axes, sharding_impls.ShardingContext) or axes.num_devices == 1:
        return function
    count, shardings = axes.num_devices, [sharding_impls.replicated_hlo_sharding] * len(operands)
    for position, operand in enumerate(operands):
        inspect_sharding.ask(context, operand, functools.partial(shardings.__setitem__, position))

    def call(*arrays: Any) -> Sequence[Any]:
        indices = [op_sharding_to_indices(s, x.shape, count) for s, x in zip(shardings, arrays, strict=True)]
        for device in range(count):
            function(*(x[blocks[device]] for x, blocks in zip(arrays, indices, strict=True)))
        return ()

    return call


def emit(
    context: mlir.LoweringRuleContext,
    function: Callable[..., Sequence[Any]],
    token: Any,
    operands: Sequence[Any],
    operand_avals: Sequence[Any],
    result_avals: Sequence[Any],
    *,
    partitioned: bool = False,
    sharding: Any = None,
    **_: Any,
) -> tuple[Sequence[Any], Any, None]:
    if context.primitive is not None:
        mlir._uncacheable_primitives.add(context.primitive)  # each use needs channels of its own
    if partitioned:
        if result_avals:
            raise ValueError("a partitioned callback cannot return values")
        function = _for_each_block(context, function, operands)
    is_manual = isinstance(context.module_context.axis_context, sharding_impls.SPMDAxisContext)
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
        sharding=None if is_manual else sharding,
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
