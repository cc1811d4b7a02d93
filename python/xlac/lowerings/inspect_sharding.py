"""`inspect_array_sharding`, and other questions that only the partitioner can answer."""

import ctypes
import uuid
import weakref
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax._src import debugging, sharding_impls
from jax._src.interpreters import mlir
from jax._src.lib import xla_client

from xlac import _native
from xlac._platform import PLATFORM

_Bytes = ctypes.POINTER(ctypes.c_size_t * 2)
# Each lives as long as the lowering that asked.
_receivers: weakref.WeakValueDictionary[bytes, Callable[[Any], None]] = weakref.WeakValueDictionary()


def _deliver(key: Any, serialized: Any) -> None:
    if receive := _receivers.get(ctypes.string_at(*key.contents)):
        sharding = xla_client.OpSharding()
        sharding.ParseFromString(ctypes.string_at(*serialized.contents))
        receive(xla_client.HloSharding.from_proto(sharding))


_DELIVER = ctypes.CFUNCTYPE(None, _Bytes, _Bytes)(_deliver)


def ask(context: mlir.LoweringRuleContext, value: Any, receive: Callable[[Any], None]) -> None:
    """Has `receive` called with the `HloSharding` of `value`, when a program of several devices is compiled."""
    key = uuid.uuid4().hex
    _receivers[key.encode()] = receive
    context.module_context.add_keepalive(receive)
    mlir.custom_call(
        "xlac.report_sharding", result_types=[], operands=[value], backend_config=key, has_side_effect=True
    )


def _lower(context: mlir.LoweringRuleContext, value: Any, *, callback: Any) -> Any:
    axes: Any = context.module_context.axis_context
    is_manual = isinstance(axes, sharding_impls.SPMDAxisContext)
    devices = axes.mesh.devices if is_manual else np.array(axes.device_assignment)
    if devices.size == 1:
        return mlir._lowerings[debugging.inspect_sharding_p].rule(context, value, callback=callback)
    array: Any = context.avals_in[0]
    abstract = axes.mesh if is_manual else axes.abstract_mesh or array.sharding.mesh

    def receive(sharding: Any) -> None:
        if abstract.empty:
            callback(sharding_impls.GSPMDSharding(tuple(devices.flat), sharding))
        else:
            mesh = jax.sharding.Mesh(devices.reshape(abstract.axis_sizes), abstract.axis_names)
            callback(jax.NamedSharding(mesh, sharding_impls.parse_flatten_op_sharding(sharding, mesh)[0]))

    ask(context, value, receive)
    return []


def register() -> None:
    _native.call("WATCH_SHARDINGS", ctypes.cast(_DELIVER, ctypes.c_void_p).value or 0)
    mlir.register_lowering(debugging.inspect_sharding_p, _lower, platform=PLATFORM)
