"""`inspect_array_sharding`. On several devices JAX leaves the call to XLA's partitioner, which xlac does not have."""

import warnings
from typing import Any

import jax
import numpy as np
from jax._src import debugging, sharding_impls
from jax._src.interpreters import mlir

from xlac._platform import PLATFORM


def _lower(context: mlir.LoweringRuleContext, value: Any, *, callback: Any) -> Any:
    axes: Any = context.module_context.axis_context
    is_manual = isinstance(axes, sharding_impls.SPMDAxisContext)
    devices = axes.mesh.devices if is_manual else np.array(axes.device_assignment)
    if devices.size == 1:
        return mlir._lowerings[debugging.inspect_sharding_p].rule(context, value, callback=callback)
    array: Any = context.avals_in[0]
    mesh = array.sharding.mesh
    if mesh.empty or mesh.auto_axes:
        message = "xlac skips `inspect_array_sharding` on a mesh with `Auto` axes: return the array to see its sharding"
        warnings.warn(message, stacklevel=1)
    else:
        concrete = jax.sharding.Mesh(devices.reshape(mesh.axis_sizes), mesh.axis_names)
        callback(jax.NamedSharding(concrete, array.sharding.spec))
    return []


def register() -> None:
    mlir.register_lowering(debugging.inspect_sharding_p, _lower, platform=PLATFORM)
