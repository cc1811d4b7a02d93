"""Joins JAX's just-in-time compilation and the `xlac` command through `.pjx` files."""

import json
import os
import re
from typing import Any

import jax
import jax.numpy as jnp

from xlac import _native
from xlac._platform import PLATFORM, is_xlac

_MAGIC = b"\x89PJX"
_NAMED_TYPES = {"i1": "bool", "bf16": "bfloat16", "complex<f32>": "complex64", "complex<f64>": "complex128"}
_TYPE_FAMILIES = {"i": "int", "ui": "uint", "f": "float"}


def save(compiled: jax.stages.Compiled, path: str | os.PathLike[str]) -> None:
    """Writes what `jax.jit(f).lower(...).compile()` gave on the xlac platform as a `.pjx`.

    Its parameters are the flattened arguments, less those that `f` ignores, unless `jit` had `keep_unused=True`.
    """
    executable: Any = compiled.runtime_executable()
    if not is_xlac(executable.client):
        raise ValueError(f"the function was compiled for {executable.client.platform} by XLA, not for {PLATFORM}")
    _native.call("SAVE", os.fsencode(path), _without_header(executable.client.serialize_executable(executable)))


def _without_header(serialized: bytes) -> bytes:
    """JAX puts a length-delimited message of its own before a plugin's bytes."""
    if serialized.startswith(_MAGIC):
        return serialized
    digits = next(index for index, byte in enumerate(serialized) if byte < 0x80) + 1
    size = sum((byte & 0x7F) << (7 * index) for index, byte in enumerate(serialized[:digits]))
    return serialized[digits + size :]


def load(path: str | os.PathLike[str], device: jax.Device | None = None) -> jax.stages.Compiled:
    """Loads a `.pjx` as a function from its parameters to a tuple of its outputs. Nothing is compiled.

    Arguments that were marked for donation when it was compiled are donated.
    """
    program = json.loads(_native.call_for_bytes("INSPECT", os.fsencode(path)))
    if program["devices"] != {"replicas": 1, "partitions": 1}:
        raise ValueError("the program is for several devices: use `jax.experimental.serialize_executable` for those")
    signature = program["signature"]
    sharding = jax.sharding.make_single_device_sharding(device or jax.local_devices(backend=PLATFORM)[0])
    parameters, outputs = (
        [jax.ShapeDtypeStruct(value["shape"], _dtype(value["type"]), sharding=sharding) for value in signature[side]]
        for side in ("parameters", "outputs")
    )

    def stand_in(*_: jax.Array) -> tuple[jax.Array, ...]:
        return tuple(jnp.zeros(output.shape, output.dtype) for output in outputs)

    donated = sorted({alias["parameter"] for alias in signature["aliases"]})
    jitted = jax.jit(stand_in, keep_unused=True, donate_argnums=donated, out_shardings=sharding)
    return jitted.lower(*parameters).compile({"xlac_load": os.path.abspath(path)})


def _dtype(name: str) -> Any:
    """The NumPy type of a StableHLO element type."""
    if name in _NAMED_TYPES:
        dtype = jnp.dtype(_NAMED_TYPES[name])
    elif parts := re.fullmatch(r"(i|ui|f)(\d+)(\w*)", name):
        family, bits, variant = parts.groups()
        dtype = jnp.dtype(f"{_TYPE_FAMILIES[family]}{bits}_{variant.lower()}".rstrip("_"))
    else:
        raise ValueError(f"JAX cannot pass a {name} to a loaded program")
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise ValueError(f"the program uses {dtype}, which needs `jax_enable_x64`")
    return dtype
