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
    kind = _kind(backend)
    names = {kind, JAX_PLATFORMS[backend]} - xla_platforms
    # Everything is looked up before anything is replaced, since half of this would be worse than none.
    replacements: list[tuple[Any, str, Any]] = [
        (xla_bridge, "_backends", _Backends(names)),
        (xla_client.Client, "platform", _platform_of_clients()),
        (xla_client.Device, "platform", _platform_of_devices()),
        (mlir.ModuleContext, "get_backend", _backend_of_lowerings()),
        (_export, "default_export_platform", lambda: PLATFORM),
    ]
    if JAX_PLATFORMS[backend] in names:
        replacements += [(xla_client.Device, "__str__", _text_of_devices(JAX_PLATFORMS[backend]))]
    if backend == "cpu":
        replacements += [(xla_client.Device, "device_kind", _kind_of_cpus())]
    if "gpu" in names:
        own = JAX_PLATFORMS[backend] if JAX_PLATFORMS[backend] in names else PLATFORM
        replacements += [(xla_bridge, "canonicalize_platform", _naming_gpus(own))]
    if "cpu" in names:
        replacements += [(callback, "xb", _BridgeForCallbacks()), (debugging, "xla_bridge", _BridgeForCallbacks())]
    for owner, name, _ in replacements:
        getattr(owner, name)
    for owner, name, value in replacements:
        setattr(owner, name, value)
    # JAX's persistent cache serves any cpu or gpu that does not decline, and its keys know nothing of xlac's settings.
    xla_client.Client.supports_executable_serialization = property(lambda client: not is_xlac(client))


class _Backends(dict[str, Any]):
    """JAX's table of clients, in which `get_backend` finds xlac under other names too.

    A function could not be patched instead, since the first call of `get_backend` is what starts xlac.
    """

    def __init__(self, names: set[str]) -> None:
        super().__init__(xla_bridge._backends)
        self._names = names

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(PLATFORM if name in self._names else name, default)


def _naming_gpus(name: str) -> Any:
    """JAX knows that a `gpu` is `cuda` only if its own back end for that has started."""
    theirs = xla_bridge.canonicalize_platform
    return lambda platform: name if platform == "gpu" else theirs(platform)


def _kind(backend: str) -> str:
    return "cpu" if backend == "cpu" else "gpu"


def _platform_of_clients() -> property:
    theirs = vars(xla_client.Client)["platform"]
    return property(lambda client: _kind(client.devices()[0].backend) if is_xlac(client) else theirs.__get__(client))


def _platform_of_devices() -> property:
    theirs = vars(xla_client.Device)["platform"]
    return property(lambda device: _kind(device.backend) if is_xlac(device.client) else theirs.__get__(device))


def _text_of_devices(platform: str) -> Any:
    """Orbax writes this into a checkpoint, and finds the device by it."""
    theirs = xla_client.Device.__str__
    return lambda device: f"{platform}:{device.id}" if is_xlac(device.client) else theirs(device)


def _kind_of_cpus() -> property:
    """JAX's arrays of strings and `colocated_python` know a CPU by a kind that names no model."""
    theirs = vars(xla_client.Device)["device_kind"]
    return property(lambda device: "cpu" if is_xlac(device.client) else theirs.__get__(device))


def _backend_of_lowerings() -> Any:
    """JAX checks a lowering's client by the name that it shows, which no longer says whose it is."""
    theirs = mlir.ModuleContext.get_backend

    def get_backend(context: mlir.ModuleContext, optional: bool = False) -> Any:
        client: Any = context.backend
        if client is not None and tuple(context.platforms) == (client._raw_platform,):
            return client
        return theirs(context, optional)

    return get_backend


class _BridgeForCallbacks:
    """`xla_bridge` with XLA's CPU. A callback that computed on xlac would wait for the program that called it."""

    def __getattr__(self, name: str) -> Any:
        return getattr(xla_bridge, name)

    def local_devices(self, backend: str) -> Any:
        return xla_bridge.backends()[backend].local_devices()
