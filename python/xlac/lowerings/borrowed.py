"""What was written for the platform of xlac's device: libraries' rules, `platform_dependent` branches and exports."""

import dataclasses
import functools
import importlib
import sys
from typing import Any

from jax._src import core, xla_bridge
from jax._src.export import _export
from jax._src.interpreters import mlir
from jax._src.lax.control_flow import conditionals

from xlac._patches import costing
from xlac._platform import JAX_PLATFORMS, PLATFORM, is_xlac

# Modules with a `lower` for primitives that few programs use, or that JAX defines only when a program imports them.
_LATE_RULES = {
    "buffer_callback": "buffer_callback",
    "mpmd_map": "mosaic",
    "pallas_call": "pallas",
    **dict.fromkeys(["spsolve", "coo_spmv", "coo_spmm", "csr_spmv", "csr_spmm"], "sparse"),
    **dict.fromkeys(["custom_partitioning", "cudnn_fusion", "fused_call"], "inlined"),
    **dict.fromkeys(["dot_product_attention_fwd_wrapper", "dot_product_attention_bwd_wrapper"], "attention"),
}


def _device_platform(client: Any = None) -> str | None:
    if client is None or not is_xlac(client):
        client = xla_bridge.backends().get(PLATFORM)
    return JAX_PLATFORMS.get(client.devices()[0].backend) if client else None


@functools.cache
def _is_part_of_jax(primitive: core.Primitive) -> bool:
    modules = [module for name, module in sys.modules.copy().items() if name.startswith("jax.")]
    return any(value is primitive for module in modules for value in [*vars(module).values()])


def rule_for(primitive: core.Primitive) -> mlir.LoweringRuleEntry | None:
    if primitive.name in _LATE_RULES and _is_part_of_jax(primitive):
        with costing(primitive.name):
            module = importlib.import_module(f"xlac.lowerings.{_LATE_RULES[primitive.name]}")
            mlir.register_lowering(primitive, module.lower, platform=PLATFORM)
        return dict.get(mlir._platform_specific_lowerings[PLATFORM], primitive)
    entry = mlir._platform_specific_lowerings.get(_device_platform() or "", {}).get(primitive)
    # JAX's special cases suit XLA's back ends, and xlac does better with the general rule.
    if entry is None or (primitive in mlir._lowerings and _is_part_of_jax(primitive)):
        return None
    return dataclasses.replace(entry, rule=functools.partial(_lower_with_handlers, entry.rule))


def _lower_with_handlers(rule: Any, context: mlir.LoweringRuleContext, *operands: Any, **parameters: Any) -> Any:
    from xlac.lowerings import ffi

    with ffi.adopting_handlers(context):
        return rule(context, *operands, **parameters)


def _with_xlac(context: mlir.LoweringRuleContext, branches: Any) -> Any:
    """Adds xlac to the branch for its device's platform, unless it has a branch of its own."""
    if any(PLATFORM in platforms for platforms in branches if platforms):
        return branches
    device = _device_platform(context.module_context.backend)
    return tuple((*platforms, PLATFORM) if platforms and device in platforms else platforms for platforms in branches)


def register_platform_dependent() -> None:
    their_index, their_cond = (mlir._lowerings[p].rule for p in (conditionals.platform_index_p, conditionals.cond_p))

    def index(context: mlir.LoweringRuleContext, *, platforms: Any) -> Any:
        return their_index(context, platforms=_with_xlac(context, platforms))

    def cond(context: mlir.LoweringRuleContext, *operands: Any, **parameters: Any) -> Any:
        if branches := parameters.get("branches_platforms"):
            parameters["branches_platforms"] = _with_xlac(context, branches)
        return their_cond(context, *operands, **parameters)

    mlir.register_lowering(conditionals.platform_index_p, index, platform=PLATFORM)
    mlir.register_lowering(conditionals.cond_p, cond, platform=PLATFORM)


def register_exports() -> None:
    theirs = mlir._lowerings[_export.call_exported_p].rule

    def call(context: mlir.LoweringRuleContext, *operands: Any, exported: _export.Exported) -> Any:
        # xlac serves the custom calls of both `cpu` and `cuda`, on any device.
        wanted = PLATFORM, _device_platform(context.module_context.backend), "cuda", "cpu"
        chosen = next((platform for platform in wanted if platform in exported.platforms), None)
        platforms = tuple(PLATFORM if platform == chosen else platform for platform in exported.platforms)
        # In a lowering for several platforms, the others still look for their own names.
        if len(context.module_context.platforms) == 1:
            exported = dataclasses.replace(exported, platforms=platforms)
        return theirs(context, *operands, exported=exported)

    mlir.register_lowering(_export.call_exported_p, call, platform=PLATFORM)
