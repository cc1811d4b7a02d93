"""Makes `xlac` a JAX platform."""

import ctypes
import os
from typing import Any

import jax
from jax._src import xla_bridge
from jax._src.interpreters import mlir
from jax._src.lib.mlir import ir

from xlac import _dlpack, _interrupts, _native, lowerings

PLATFORM = lowerings.PLATFORM


def initialize() -> None:
    if PLATFORM in xla_bridge._backend_factories:
        return
    xla_bridge._nonexperimental_plugins.add(PLATFORM)
    # A priority below the CPU's leaves the default platform as it was.
    xla_bridge.register_plugin(PLATFORM, priority=-1, library_path=_native.plugin_file(), factory=_create_client)
    xla_bridge._backend_factories[PLATFORM].fail_quietly = True
    platforms = _chosen_platforms()
    if PLATFORM in platforms and "cpu" not in platforms:
        jax.config.update("jax_platforms", ",".join([*platforms, "cpu"]))  # JAX runs Python callbacks on its CPU
    lowerings.register()
    _dlpack.enable_export()
    _dlpack.enable_import()


def _chosen_platforms() -> list[str]:
    return str(jax.config.values["jax_platforms"] or "").split(",")


def _create_client() -> Any:
    options: dict[str, Any] = {"library_path": _native.library_path()}
    # `jax.distributed.initialize` sets this when it gives each process of a machine its own cards.
    if (cards := jax.config.values["jax_cuda_visible_devices"]) != "all":
        options["visible_devices"] = [int(card) for card in cards.split(",")]
    client = xla_bridge.make_pjrt_c_api_client(PLATFORM, options)
    _interrupts.enable()
    os.register_at_fork(after_in_child=_restart_lowering_threads)
    if _chosen_platforms()[0] == PLATFORM:
        _dlpack.import_to(client.local_devices()[0])
    return client


def _restart_lowering_threads() -> None:
    """In a forked child, JAX would wait for MLIR's threads, which are gone. So would destroying their pool."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(mlir.global_thread_pool))
    mlir.global_thread_pool = ir.ThreadPool()
    mlir._thread_local_context.set_local(None)  # it has the old pool
