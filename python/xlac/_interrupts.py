"""Lets Ctrl-C end a program that is waiting for a result."""

import atexit
import ctypes
import sys
from typing import Any

from jax._src import array, dispatch
from jax.errors import JaxRuntimeError

from xlac import _native


def enable() -> None:
    names = "PyGILState_Ensure", "PyGILState_Release", "PyOS_InterruptOccurred", "PyErr_SetInterrupt"
    functions = (ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p) for name in names)
    _native.call("WATCH_INTERRUPTS", *(function.value or 0 for function in functions))

    to_numpy = vars(array.ArrayImpl)["_value"].__get__

    def to_numpy_when_ready(x: Any) -> Any:
        try:
            return to_numpy(x)
        except JaxRuntimeError:
            # The plugin can only end its wait with an error. Python's handler runs now, and need not raise.
            return to_numpy(x.block_until_ready())

    array.ArrayImpl._value = property(to_numpy_when_ready)  # type: ignore[method-assign]
    atexit.register(_abandon_effects)


def _abandon_effects() -> None:
    """At exit, JAX waits for the programs that have effects. An interrupted process should not."""
    if isinstance(getattr(sys, "last_exc", None), KeyboardInterrupt):
        dispatch.runtime_tokens.clear()
