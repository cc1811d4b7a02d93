"""Has libraries take xlac for the kind of device that it runs on. Programs are still lowered for `xlac`."""

from typing import Any

from jax._src import callback, debugging, xla_bridge
from jax._src.export import _export
from jax._src.interpreters import mlir
from jax._src.lib import xla_client

from xlac._platform import JAX_PLATFORMS, PLATFORM, is_xlac


def assume(backend: str, xla_platforms: set[str]) -> None:
    if backend not in JAX_PLATFORMS:
        return
    kind = "cpu" if backend == "cpu" else "gpu"
    names = {kind, JAX_PLATFORMS[backend]} - xla_platforms
    # Everything is looked up before anything is replaced, since half of this would be worse than none.
    replacements = [
        (xla_bridge, "canonicalize_platform", _answering_to(names)),
        (xla_client.Client, "platform", _platform_of_clients(kind)),
        (xla_client.Device, "platform", _platform_of_devices(kind)),
        (mlir, "xb", _BridgeForLowering()),
        (mlir.ModuleContext, "get_backend", _backend_of_lowerings()),
        (_export, "default_export_platform", lambda: PLATFORM),
    ]
    if "cpu" in names:
        replacements += [(callback, "xb", _BridgeForCallbacks()), (debugging, "xla_bridge", _BridgeForCallbacks())]
    for owner, name, _ in replacements:
        getattr(owner, name)
    for owner, name, value in replacements:
        setattr(owner, name, value)
    # JAX's persistent cache serves any cpu or gpu that does not decline, and its keys know nothing of xlac's settings.
    xla_client.Client.supports_executable_serialization = property(lambda client: not is_xlac(client))


def _answering_to(names: set[str]) -> Any:
    theirs = xla_bridge.canonicalize_platform
    return lambda platform: PLATFORM if platform in names and PLATFORM in xla_bridge.backends() else theirs(platform)


def _platform_of_clients(kind: str) -> property:
    theirs = vars(xla_client.Client)["platform"]
    return property(lambda client: kind if is_xlac(client) else theirs.__get__(client))


def _platform_of_devices(kind: str) -> property:
    theirs = vars(xla_client.Device)["platform"]
    return property(lambda device: kind if is_xlac(device.client) else theirs.__get__(device))


def _backend_of_lowerings() -> Any:
    """JAX checks a lowering's client by the name that it shows, which no longer says whose it is."""
    theirs = mlir.ModuleContext.get_backend

    def get_backend(context: mlir.ModuleContext, optional: bool = False) -> Any:
        client: Any = context.backend
        if client is not None and tuple(context.platforms) == (client._raw_platform,):
            return client
        return theirs(context, optional)

    return get_backend


class _Bridge:
    """`xla_bridge`, as one of JAX's modules is to see it."""

    def __getattr__(self, name: str) -> Any:
        return getattr(xla_bridge, name)


class _BridgeForLowering(_Bridge):
    """An export for `cuda` or `cpu` must be lowered by that platform's own rules, so that XLA can run it."""

    def canonicalize_platform(self, platform: str) -> str:
        return platform if platform in JAX_PLATFORMS.values() else xla_bridge.canonicalize_platform(platform)


class _BridgeForCallbacks(_Bridge):
    """With XLA's CPU. A callback that computed on xlac would wait for the program that called it."""

    def local_devices(self, backend: str) -> Any:
        return xla_bridge.backends()[backend].local_devices()
