"""`jax.ffi`: handlers that are registered for xlac, or for the platform of the device that xlac runs on."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from jax._src import ffi
from jax._src.interpreters import mlir
from jax._src.lib import xla_client
from jax._src.lib.mlir import ir

from xlac import _native
from xlac._platform import PLATFORM

_TYPED_FFI = 1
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
    # JAX keeps these waiting for its own plugins.
    platform = {"cuda": "CUDA", "hip": "ROCM"}.get(backend, backend)
    for waiting, handler, api_version, _ in xla_client._custom_callback.get(platform, []):
        if waiting == name:
            _register(name, handler, api_version)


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
    mlir.register_lowering(ffi.ffi_call_p, _lower, platform=PLATFORM)
