"""`buffer_callback` on the CPU, as an ordinary callback that is lent arrays to fill."""

import types
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax._src import buffer_callback
from jax._src.interpreters import mlir

from xlac.lowerings import callbacks


class _Buffer(np.ndarray[Any, Any]):
    @property
    def writeable(self) -> bool:
        return self.flags.writeable


def lower(
    context: mlir.LoweringRuleContext,
    *operands: Any,
    callback: Any,
    in_tree: Any,
    out_tree: Any,
    input_output_aliases: Sequence[tuple[int, int]],
    **_: Any,
) -> Any:
    client: Any = context.module_context.get_backend()
    if client.devices()[0].backend != "cpu":
        raise NotImplementedError("xlac runs `buffer_callback` only on the CPU: use `jax.pure_callback` or `jax.ffi`")
    results: Any = context.avals_out
    execution = types.SimpleNamespace(stage=buffer_callback.ExecutionStage.EXECUTE)

    def call(*arrays: Any) -> list[Any]:
        inputs = [np.asarray(array).view(_Buffer) for array in arrays]
        outputs = [np.zeros(result.shape, result.dtype).view(_Buffer) for result in results]
        for given, result in input_output_aliases:
            outputs[result][...] = inputs[given]
            inputs[given] = outputs[result].view()
        for buffer in inputs:
            buffer.flags.writeable = False
        arguments, options = in_tree.unflatten(inputs)
        if callback(execution, out_tree.unflatten(outputs), *arguments, **options) is not None:
            raise ValueError("the function of a `buffer_callback` fills its outputs, and must return nothing")
        return outputs

    return callbacks.emit(context, call, None, operands, context.avals_in, results)[0]
