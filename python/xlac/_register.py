"""Makes `xlac` a JAX platform."""

import ctypes
import functools
import os
import re
from collections.abc import Iterator
from typing import Any

import jax
from jax._src import xla_bridge

from xlac import _native, _patches
from xlac._platform import PLATFORM, chosen_platforms


def initialize() -> None:
    if PLATFORM in xla_bridge._backend_factories:
        return
    device = _device_asked_for()
    if device:
        jax.config.update("jax_platforms", PLATFORM)
    xla_bridge._nonexperimental_plugins.add(PLATFORM)
    # A priority below the CPU's leaves the default platform as it was.
    factory = functools.partial(_create_client, device)
    xla_bridge.register_plugin(PLATFORM, priority=-1, library_path=_native.plugin_file(), factory=factory)
    xla_bridge._backend_factories[PLATFORM].fail_quietly = True
    with _patches.costing("lowering for xlac"):
        from xlac import lowerings

        lowerings.register(on_first_use=_patches.apply)


def _device_asked_for() -> str | None:
    """Under `JAX_PLATFORMS=xlac`, a program that sets its own platform, as NumPyro's do, picks xlac's device."""
    if os.environ.get("JAX_PLATFORMS") != PLATFORM:
        return None
    return {"cpu": "cpu", "cuda": "cuda", "gpu": "cuda"}.get(",".join(chosen_platforms()))


def _create_client(device: str | None) -> Any:
    options: dict[str, Any] = {"library_path": _native.library_path()}
    if device:
        options["device"] = device
    # `jax.distributed.initialize` sets this when it gives each process of a machine its own cards.
    if (cards := jax.config.values["jax_cuda_visible_devices"]) != "all":
        options["visible_devices"] = [int(card) for card in cards.split(",")]
    if "XLAC_CPU_DEVICES" not in os.environ and (count := _requested_cpu_devices()):
        options["cpu_devices"] = count
    client = xla_bridge.make_pjrt_c_api_client(PLATFORM, options)
    if client.local_devices()[0].backend == "cpu":
        # NumPy's view of an array does not keep the client, and jaxlib reads it when the view dies, perhaps at exit.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(client))
    platforms = chosen_platforms()
    if PLATFORM in platforms:
        _patches.apply()
    else:
        xla_bridge._alias_to_platforms[PLATFORM] = _PatchWhenNamed([PLATFORM])
    if platforms[0] == PLATFORM:
        _patches.apply_as_default(client, xla_platforms={*platforms})
    if PLATFORM in platforms and "cpu" not in platforms:
        with _patches.costing("Python callbacks"):
            xla_bridge._backends["cpu"] = xla_bridge._init_backend("cpu")  # JAX runs them on its own CPU platform
    return client


def _requested_cpu_devices() -> int | None:
    if (count := jax.config.values["jax_num_cpu_devices"]) > 0:
        return int(count)
    flags = re.findall(r"--xla_force_host_platform_device_count=[\"']?(\d+)", os.environ.get("XLA_FLAGS", ""))
    return int(flags[-1]) if flags else None


class _PatchWhenNamed(list[str]):
    """Without `JAX_PLATFORMS`, JAX starts every plugin, wanted or not. It reads this when a program names xlac."""

    def __iter__(self) -> Iterator[str]:
        _patches.apply()
        return super().__iter__()
