"""`lax.ragged_dot_general` as a composite. Left alone, JAX multiplies every row by every group's matrix."""

import functools
from typing import Any

import jax
import numpy as np
from jax import lax
from jax._src import core, sharding_impls
from jax._src.interpreters import mlir
from jax._src.lax.lax import _ragged_dot_general_impl, ragged_dot_general_p

from xlac._platform import PLATFORM


def _as_composite(lhs: jax.Array, rhs: jax.Array, sizes: jax.Array, **parameters: Any) -> jax.Array:
    numbers = parameters["ragged_dot_dimension_numbers"]
    (lhs_contracting, rhs_contracting), _ = numbers.dot_dimension_numbers
    dimensions = {
        "lhs_contracting_dimensions": lhs_contracting,
        "rhs_contracting_dimensions": rhs_contracting,
        "lhs_ragged_dimensions": numbers.lhs_ragged_dimensions,
        "rhs_group_dimensions": numbers.rhs_group_dimensions,
    }
    attributes = {name: np.array(dims, np.int64) for name, dims in dimensions.items() if len(dims)}
    composite = lax.composite(
        lambda *operands, **_: _ragged_dot_general_impl(*operands, **parameters), "xlac.ragged_dot"
    )
    result: jax.Array = composite(
        lhs, rhs, sizes, exact=lax.Precision.HIGHEST in (parameters["precision"] or ()), **attributes
    )
    return result


def _is_partitioned(context: mlir.LoweringRuleContext) -> bool:
    """Whether the compiler will spread the operation over devices, which it can do only with the dense form."""
    axes = context.module_context.axis_context
    if isinstance(axes, sharding_impls.SPMDAxisContext):
        return axes.manual_axes != frozenset(axes.mesh.axis_names)
    return bool(getattr(axes, "num_devices", 1) > 1)


def _lower(context: mlir.LoweringRuleContext, *operands: Any, **parameters: Any) -> Any:
    avals: Any = context.avals_in
    is_plain = (
        not any(parameters["ragged_dot_dimension_numbers"].dot_dimension_numbers[1])
        and avals[2].ndim == 1
        and all(core.is_constant_shape(aval.shape) for aval in avals)
        and isinstance(parameters["precision"], tuple | None)
        and not isinstance(parameters["precision"], lax.DotAlgorithm)
        and not _is_partitioned(context)
    )
    function = functools.partial(_as_composite if is_plain else _ragged_dot_general_impl, **parameters)
    return mlir.lower_fun(function, multiple_results=False)(context, *operands)


def register() -> None:
    mlir.register_lowering(ragged_dot_general_p, _lower, platform=PLATFORM)
