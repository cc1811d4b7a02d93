"""Lets a forked child compile."""

import ctypes
import os

from jax._src.interpreters import mlir
from jax._src.lib.mlir import ir


def enable() -> None:
    os.register_at_fork(after_in_child=_restart_lowering_threads)


def _restart_lowering_threads() -> None:
    """In a forked child, JAX would wait for MLIR's threads, which are gone. So would destroying their pool."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(mlir.global_thread_pool))
    mlir.global_thread_pool = ir.ThreadPool()
    mlir._thread_local_context.set_local(None)  # it has the old pool
