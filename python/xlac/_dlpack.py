"""DLPack and the CUDA array interface without copies, which JAX offers only on its own platforms."""

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Iterator
from ctypes import POINTER, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_void_p
from typing import Any

import jax
import numpy as np
from jax._src import array, dlpack
from jax._src.lib import _jax
from jax._src.typing import DLDeviceType

from xlac import _native
from xlac._platform import PLATFORM, is_xlac

_TYPE_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
# The floats that NumPy lacks.
_NAMED_TYPE_CODES = {
    "bfloat16": 4,
    "float8_e3m4": 7,
    "float8_e4m3": 8,
    "float8_e4m3b11fnuz": 9,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
}
# Device memory and pinned host memory.
_GPU_TYPES = {
    "cuda": (DLDeviceType.kDLCUDA, DLDeviceType.kDLCUDAHost),
    "hip": (DLDeviceType.kDLROCM, DLDeviceType.kDLROCMHost),
}
_ALIGNMENT = 16
_LEGACY_DEFAULT_STREAM = 1
_VERSIONED_HEADER_BYTES = 32


class _Tensor(ctypes.Structure):
    """The start of `DLTensor`."""

    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("rank", c_int32),
        ("type_code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", c_void_p),
        ("strides", c_void_p),
    )


def _tensor_in(capsule: object) -> _Tensor:
    versioned = _native.capsule_name(capsule) == b"dltensor_versioned"
    return _Tensor.from_address(_native.capsule_pointer(capsule) + (_VERSIONED_HEADER_BYTES if versioned else 0))


class _Memory:
    """What NumPy takes for an array of unsigned integers. It never reads them to make a capsule."""

    def __init__(self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        element = "<c16" if dtype.itemsize == 16 else f"<u{dtype.itemsize}"
        self.__array_interface__ = {"version": 3, "shape": shape, "typestr": element, "data": (address, False)}


def unsigned_view(address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    return np.asarray(_Memory(address, shape, dtype))


def _shared_view(x: jax.Array, stream: int) -> np.ndarray[Any, Any]:
    """It holds the array's memory, whether or not the array is later deleted or donated."""
    _native.call("BEGIN_SHARING")
    memory = _Memory(x.unsafe_buffer_pointer(), x.shape, x.dtype)
    (reference,) = _native.call("FINISH_SHARING", stream, results=[c_size_t])
    weakref.finalize(memory, _native.call, "RELEASE", reference).atexit = False
    return np.asarray(memory)


def _is_ours(x: jax.Array) -> bool:
    return all(is_xlac(device.client) for device in x.devices())


def location_on(device: Any, is_pinned: bool) -> tuple[DLDeviceType, int]:
    if device.backend == "cpu":
        return DLDeviceType.kDLCPU, 0
    if device.backend not in _GPU_TYPES:
        raise BufferError(f"DLPack has no type for the memory of {device.backend}")
    return _GPU_TYPES[device.backend][is_pinned], device.local_hardware_id


def _location(x: jax.Array) -> tuple[DLDeviceType, int]:
    (device,) = x.devices()
    return location_on(device, x.sharding.memory_kind == "pinned_host")


def _shares_memory(x: jax.Array, device: Any) -> bool:
    return device in x.devices() or (device.platform == "cpu" and _location(x)[0] == DLDeviceType.kDLCPU)


def capsule_of(view: np.ndarray[Any, Any], dtype: np.dtype[Any], location: tuple[DLDeviceType, int]) -> Any:
    code = _NAMED_TYPE_CODES.get(dtype.name, _TYPE_CODES.get(dtype.kind))
    if code is None:
        raise BufferError(f"DLPack has no type {dtype}")
    capsule = view.__dlpack__()  # NumPy frees it safely from any thread
    tensor = _tensor_in(capsule)
    (tensor.device_type, tensor.device_id), tensor.type_code = location, code
    return capsule


def _export(x: jax.Array, stream: int | None) -> Any:
    if _location(x)[0] != DLDeviceType.kDLCUDA or stream == -1:
        stream = 0  # waits on the host
    return capsule_of(_shared_view(x, _LEGACY_DEFAULT_STREAM if stream is None else stream), x.dtype, _location(x))


def enable_export() -> None:
    their_export, their_location = dlpack._to_dlpack, array.ArrayImpl.__dlpack_device__

    @functools.wraps(their_export)
    def export(x: jax.Array, stream: Any, **options: Any) -> Any:
        device = options.get("device")
        if not _is_ours(x) or not (device is None or _shares_memory(x, device)):
            return their_export(x, stream, **options)
        return _export(x.copy() if options.get("copy") else x, stream)

    @functools.wraps(their_location)
    def location(x: Any) -> Any:
        return _location(x) if _is_ours(x) else their_location(x)

    dlpack._to_dlpack = export  # type: ignore[assignment]
    array.ArrayImpl.__dlpack_device__ = location  # type: ignore[assignment]


def enable_cuda_array_interface() -> None:
    theirs = vars(array.ArrayImpl)["__cuda_array_interface__"]

    def describe(x: Any) -> Any:
        devices = x.sharding.device_set
        if len(devices) != 1 or not all(is_xlac(device.client) and device.backend == "cuda" for device in devices):
            return theirs.__get__(x)
        if x.dtype.name in _NAMED_TYPE_CODES or x.dtype.kind not in _TYPE_CODES:
            raise AttributeError(f"__cuda_array_interface__ has no type {x.dtype}")
        address = x.block_until_ready().unsafe_buffer_pointer() if x.size else 0
        return {"version": 2, "shape": x.shape, "typestr": x.dtype.str, "data": (address, True), "strides": None}

    array.ArrayImpl.__cuda_array_interface__ = property(describe)  # type: ignore[assignment, method-assign]


@contextlib.contextmanager
def _in_memory_order(capsule: object) -> Iterator[list[int]]:
    """Has the tensor list its axes by falling stride for a while, and gives that order."""
    tensor = _tensor_in(capsule)
    own = tensor.shape, tensor.strides
    shape, strides = (ctypes.cast(address, POINTER(c_int64))[: tensor.rank] if address else [] for address in own)
    # An axis of one element may have any stride.
    steps = [stride for size, stride in zip(shape, strides, strict=False) if size > 1]
    if 0 in shape or steps == sorted(steps, reverse=True):
        yield list(range(tensor.rank))
        return
    order = sorted(range(tensor.rank), key=lambda axis: -strides[axis])
    # The producer's own lists are left as they are, since they may be those of its array.
    lists = [(c_int64 * tensor.rank)(*(values[axis] for axis in order)) for values in (shape, strides)]
    tensor.shape, tensor.strides = map(ctypes.addressof, lists)
    try:
        yield order
    finally:
        tensor.shape, tensor.strides = own


def enable_import() -> None:
    """jaxlib can neither have a plugin copy a tensor, nor give it one that is not row-major."""
    their_import = _jax.dlpack_managed_tensor_to_buffer

    def import_(capsule: Any, device: Any, stream: int | None, copy: bool | None = None, *rest: Any) -> Any:
        if not is_xlac(device.client):
            return their_import(capsule, device, stream, copy, *rest)
        with _in_memory_order(capsule) as order:
            row_major = order == sorted(order)
            if copy is False and not row_major:
                raise ValueError("an array that is not row-major requires a copy on xlac, but copy=False")
            # Every call would otherwise copy the array.
            is_aligned = (_tensor_in(capsule).data or 0) % _ALIGNMENT == 0
            if copy is False and not is_aligned:
                reason = f"buffer is not aligned to {_ALIGNMENT} bytes"
                raise ValueError(f"Specified copy=False for an array which requires a copy: its {reason}")
            view = their_import(capsule, device, stream, False, *rest)
        if row_major and is_aligned and not copy:
            return view
        with jax.enable_x64():  # the caller narrows the type if it has to
            result = view.copy() if row_major else view.transpose(np.argsort(order).tolist())
        return result.block_until_ready()  # the producer may now change its array

    _jax.dlpack_managed_tensor_to_buffer = import_


def import_to(device: Any) -> None:
    """Has `from_dlpack` place the arrays that are in this device's kind of memory on xlac."""
    if device.backend == "cpu":
        dlpack._DL_DEVICE_TO_PLATFORM[DLDeviceType.kDLCPU] = PLATFORM
    elif device.backend in _GPU_TYPES:
        dlpack._DL_DEVICE_TO_PLATFORM[_GPU_TYPES[device.backend][0]] = PLATFORM
