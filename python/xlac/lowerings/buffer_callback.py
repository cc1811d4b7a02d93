"""`buffer_callback`, as a custom call that lends the device's own buffers to Python."""

import ctypes
import dataclasses
import functools
import threading
import traceback
import uuid
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax._src import buffer_callback, ffi
from jax._src.interpreters import mlir

from xlac import _dlpack, _native

_Bytes = ctypes.POINTER(ctypes.c_size_t * 2)
# Each lives as long as the lowering that it is part of.
_callbacks: weakref.WeakValueDictionary[bytes, Callable[[Any, int], None]] = weakref.WeakValueDictionary()
# The last message on each of the plugin's threads, which have no thread-local storage between calls.
_failures: dict[int, Any] = {}


def _call(key: Any, addresses: Any, stream: int, failure: Any) -> None:
    try:
        _callbacks[ctypes.string_at(*key.contents)](addresses, stream)
    except BaseException:
        text = ctypes.create_string_buffer(traceback.format_exc().encode(errors="replace"))
        _failures[threading.get_ident()] = text
        failure.contents[:] = ctypes.addressof(text), len(text.value)


_CALL = ctypes.CFUNCTYPE(None, _Bytes, ctypes.POINTER(ctypes.c_size_t), ctypes.c_size_t, _Bytes)(_call)


@functools.cache
def _register() -> None:
    _native.call("REGISTER_BUFFER_CALLBACK", ctypes.cast(_CALL, ctypes.c_void_p).value or 0)


@dataclasses.dataclass(frozen=True)
class _Execution:
    _stream: int
    stage = buffer_callback.ExecutionStage.EXECUTE

    @property
    def stream(self) -> int:
        if not self._stream:
            raise jax.errors.JaxRuntimeError("XLA FFI GPU context is not available: the CPU has no stream")
        return self._stream


@dataclasses.dataclass(frozen=True)
class _Buffer:
    """It is valid only during the callback."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    writeable: bool
    _address: int
    _device: Any

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def _elements(self) -> np.ndarray[Any, Any]:
        return _dlpack.unsigned_view(self._address, self.shape, self.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if self._device.backend != "cpu":
            raise TypeError("the buffer is in a device's memory: use DLPack or `__cuda_array_interface__`")
        array = self._elements().view(self.dtype)
        array.flags.writeable = self.writeable
        return np.asarray(array, dtype, copy=copy)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._device.backend != "cuda":
            raise AttributeError("only a buffer on an NVIDIA GPU has `__cuda_array_interface__`")
        data = self._address, not self.writeable
        return {"version": 2, "shape": self.shape, "typestr": self.dtype.str, "data": data, "strides": None}

    def __dlpack_device__(self) -> tuple[Any, int]:
        return _dlpack.location_on(self._device, is_pinned=False)

    def __dlpack__(self, *, copy: bool | None = None, **_: Any) -> Any:
        if copy:
            raise BufferError("the buffer of a callback cannot be exported as a copy")
        return _dlpack.capsule_of(self._elements(), self.dtype, self.__dlpack_device__())


def lower(
    context: mlir.LoweringRuleContext,
    *operands: Any,
    callback: Any,
    in_tree: Any,
    out_tree: Any,
    has_side_effect: bool,
    input_output_aliases: Sequence[tuple[int, int]],
    **_: Any,
) -> Any:
    client: Any = context.module_context.get_backend()
    arrays: Any = [*context.avals_in, *context.avals_out]
    count = len(operands)

    def call(addresses: Any, stream: int) -> None:
        devices = client.local_devices()
        device = next(it for it in devices if not stream or it.get_stream_for_external_ready_events() == stream)
        buffers = [
            _Buffer(x.shape, x.dtype, place >= count, addresses[place], device) for place, x in enumerate(arrays)
        ]
        arguments, options = in_tree.unflatten(buffers[:count])
        if callback(_Execution(stream), out_tree.unflatten(buffers[count:]), *arguments, **options) is not None:
            raise ValueError("the function of a `buffer_callback` fills its outputs, and must return nothing")

    _register()
    key = uuid.uuid4().hex
    _callbacks[key.encode()] = call
    context.module_context.add_keepalive(call)
    aliases = dict(input_output_aliases)
    rule = ffi.ffi_lowering("xlac.buffer_callback", has_side_effect=has_side_effect, operand_output_aliases=aliases)
    return rule(context, *operands, key=key)
