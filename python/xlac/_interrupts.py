"""Lets Ctrl-C end a program that is waiting for a result."""

import atexit
import ctypes
import sys
from typing import Any

from jax._src import array, dispatch

from xlac import _native


def enable() -> None:
    names = "PyGILState_Ensure", "PyGILState_Release", "PyOS_InterruptOccurred", "PyErr_SetInterrupt"
    functions = (ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p) for name in names)
    _native.call("WATCH_INTERRUPTS", *(function.value or 0 for function in functions))

    to_numpy = array.ArrayImpl._single_device_array_to_np_array_did_copy

    def to_numpy_when_ready(x: Any) -> Any:
        try:
            return to_numpy(x)
        except RuntimeError:
            # The plugin can only end its wait with an error. Python's handler runs now, and need not raise.
            return to_numpy(x.block_until_ready())

    array.ArrayImpl._single_device_array_to_np_array_did_copy = to_numpy_when_ready  # type: ignore[assignment]
    atexit.register(_abandon_effects)


def _abandon_effects() -> None:
    """At exit, JAX waits for the programs that have effects. An interrupted process should not."""
    if isinstance(getattr(sys, "last_exc", None), KeyboardInterrupt):
        dispatch.runtime_tokens.clear()
