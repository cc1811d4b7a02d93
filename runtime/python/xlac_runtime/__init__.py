"""Runs `.pjx` files, with NumPy alone. A `.pjx` holds native code: load only what you would trust as a program."""

from xlac_runtime._array import Array
from xlac_runtime._model import Input, Model, Session

__all__ = ["Array", "Input", "Model", "Session"]
