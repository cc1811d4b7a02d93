"""Arrays on a device, and their element types."""

import functools
import importlib
import re
from typing import Any

import numpy as np

from xlac_runtime import _native

_NAMED_TYPES = {"i1": "bool", "bf16": "bfloat16", "complex<f32>": "complex64", "complex<f64>": "complex128"}
_TYPE_FAMILIES = {"i": "int", "ui": "uint", "f": "float"}


@functools.cache
def dtype_of(element: str) -> np.dtype[Any]:
    """The NumPy type of a StableHLO element type."""
    name = _NAMED_TYPES.get(element)
    if name is None:
        parts = re.fullmatch(r"(i|ui|f)(\d+)(\w*)", element)
        if parts is None:
            raise TypeError(f"NumPy has no type for a {element}")
        name = f"{_TYPE_FAMILIES[parts[1]]}{parts[2]}_{parts[3].lower()}".rstrip("_")
    if hasattr(np, name):
        return np.dtype(name)
    try:
        dtype: np.dtype[Any] = np.dtype(getattr(importlib.import_module("ml_dtypes"), name))
    except ImportError as error:
        raise TypeError(f"NumPy needs the package ml_dtypes for {name}") from error
    return dtype


def bytes_of(array: np.ndarray) -> memoryview:
    """Those of a contiguous array, whatever its type."""
    return array.reshape(-1).view(np.uint8).data


class Array:
    """An array on a model's device. It can be passed to a model, read by NumPy, or shared through DLPack."""

    def __init__(self, native: _native.Array) -> None:
        self._native = native

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._native.shape()[1])

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtype_of(self._native.shape()[0])

    def numpy(self) -> np.ndarray:
        """A copy on the host."""
        array = np.empty(self.shape, self.dtype)
        self._native.read_into(bytes_of(array))
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("reading an Array copies it: use `np.from_dlpack` to share its memory")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._native.dlpack_device()

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> object:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("an Array is shared only where it lies: `numpy()` copies it")
        return self._native.dlpack()

    def __repr__(self) -> str:
        element, shape = self._native.shape()
        return f"Array({element}{shape})"
