"""`jax.ffi`: handlers that are registered for xlac, or for the platform of the device that xlac runs on."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any

from jax._src import ffi
from jax._src.interpreters import mlir
from jax._src.lib import xla_client
from jax._src.lib.mlir import ir

from xlac import _native
from xlac._platform import PLATFORM

_TYPED_FFI = 1
_GPU_PLATFORMS = {"cuda": "CUDA", "hip": "ROCM"}
_registered_for_xlac: set[str] = set()


def _register(name: str, handler: Any, api_version: int) -> None:
    stages = handler if isinstance(handler, Mapping) else {"execute": handler}
    if api_version != _TYPED_FFI or stages.keys() != {"execute"}:
        raise NotImplementedError(f"xlac runs typed FFI handlers that have only an execute stage, unlike `{name}`")
    _native.call("REGISTER_HANDLER", name.encode(), _native.capsule_pointer(stages["execute"]), b"xlac", 0)


def _on_register(name: str, handler: Any, _platform: str, /, api_version: int = 0, traits: Any = 0) -> None:
    _register(name, handler, api_version)
    _registered_for_xlac.add(name)


def _adopt(name: str, backend: str) -> None:
    if backend == "cpu":
        if handler := xla_client.custom_call_targets("cpu").get(name):
            _register(name, handler, _TYPED_FFI if isinstance(handler, Mapping) else 0)
        return
    for waiting, handler, api_version, _ in xla_client._custom_callback.get(_GPU_PLATFORMS.get(backend, backend), []):
        if waiting == name:
            _register(name, handler, api_version)


def _keep_waiting(
    theirs: Any, name: str, handler: Any, platform: str, /, api_version: int = 0, traits: Any = 0
) -> None:
    """JAX keeps a GPU's handlers in a list only until its own plugin for that GPU takes them."""
    theirs(name, handler, platform, api_version, traits)
    xla_client._custom_callback.setdefault(platform, []).append((name, handler, api_version, traits))


def _adopt_for(context: mlir.LoweringRuleContext, name: str) -> None:
    backend = context.module_context.get_backend(optional=True)
    if backend is not None and name not in _registered_for_xlac:
        _adopt(name, backend.devices()[0].backend)


@contextlib.contextmanager
def adopting_handlers(context: mlir.LoweringRuleContext) -> Iterator[None]:
    """Finds handlers for the custom calls that are emitted inside."""
    block = ir.InsertionPoint.current.block
    earlier = len(block.operations)
    yield
    for operation in list(block.operations)[earlier:]:
        if operation.operation.name == "stablehlo.custom_call":
            _adopt_for(context, ir.StringAttr(operation.attributes["call_target_name"]).value)


def _lower(context: mlir.LoweringRuleContext, *operands: Any, target_name: str, **parameters: Any) -> Any:
    _adopt_for(context, target_name)
    return ffi.ffi_call_lowering(context, *operands, target_name=target_name, **parameters)


def register() -> None:
    xla_client.register_custom_call_handler(PLATFORM, _on_register)
    takers = xla_client._custom_callback_handler
    for platform in takers.keys() & _GPU_PLATFORMS.values():
        takers[platform] = functools.partial(_keep_waiting, takers[platform])
    mlir.register_lowering(ffi.ffi_call_p, _lower, platform=PLATFORM)
