"""Mosaic GPU kernels. JAX's CUDA plugin compiles them, and xlac launches them on its own stream."""

import ctypes
import functools
import importlib
import importlib.util
from typing import Any

from jax._src.interpreters import mlir
from jax._src.pallas import mpmd

from xlac import _native


@functools.cache
def _borrow_compiler() -> None:
    for name in ("jax_plugins.xla_cuda13", "jax_plugins.xla_cuda12"):
        if importlib.util.find_spec(name):
            library = ctypes.CDLL(importlib.import_module(name)._get_library_path())
            _native.call("REGISTER_MOSAIC", ctypes.cast(library.MosaicGpuCompile, ctypes.c_void_p).value or 0)
            return
    raise NotImplementedError("xlac runs Mosaic GPU kernels through JAX's CUDA plugin: `pip install jax[cuda13]`")


def lower(context: mlir.LoweringRuleContext, *operands: Any, **parameters: Any) -> Any:
    """The rule for `plgpu.kernel`, and for other maps over cores."""
    if parameters["interpret"] or "mosaic_gpu" not in type(parameters["meshes"][0]).__module__:
        return mpmd._mpmd_map_fallback_lowering(context, *operands, **parameters)
    client: Any = context.module_context.get_backend(optional=True)
    if client is not None and client.devices()[0].backend != "cuda":
        raise NotImplementedError("a Mosaic GPU kernel needs an NVIDIA GPU and JAX's CUDA plugin, or `interpret`")
    _borrow_compiler()
    return mpmd._mpmd_map_mgpu_lowering(context, *operands, **parameters)
