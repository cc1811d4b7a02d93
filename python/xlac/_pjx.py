"""Joins JAX's just-in-time compilation and the `xlac` command through `.pjx` files."""

import itertools
import json
import os
import re
import uuid
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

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
    serialized = _without_header(executable.client.serialize_executable(executable))
    constants = _hoisted_constants(compiled)
    spans = np.array([(array.ctypes.data, array.nbytes) for array in constants], np.uintp)
    _native.call("SAVE", os.fsencode(path), serialized, spans.ctypes.data, len(constants))


def _hoisted_constants(compiled: Any) -> list[np.ndarray[Any, Any]]:
    """JAX may pass the arrays that a function closes over as its first arguments."""
    if not (hoisted := compiled._params.const_args):
        return []
    arrays = (jax.random.key_data(x) if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else x for x in hoisted)
    types = compiled._executable.in_avals
    return [
        np.asarray(x, None if jnp.issubdtype(ty.dtype, jax.dtypes.prng_key) else ty.dtype, order="C")
        for x, ty in zip(arrays, types, strict=False)
    ]


def _without_header(serialized: bytes) -> bytes:
    """JAX puts a length-delimited message of its own before a plugin's bytes."""
    if serialized.startswith(_MAGIC):
        return serialized
    digits = next(index for index, byte in enumerate(serialized) if byte < 0x80) + 1
    size = sum((byte & 0x7F) << (7 * index) for index, byte in enumerate(serialized[:digits]))
    return serialized[digits + size :]


def load(path: str | os.PathLike[str], device: jax.Device | None = None) -> Callable[..., tuple[jax.Array, ...]]:
    """Loads a `.pjx` as a function from its parameters to a tuple of its outputs. Nothing is compiled.

    It takes all the shapes that the file was compiled for. With only one, it is a `jax.stages.Compiled`. Arguments
    that were marked for donation when it was compiled are donated.
    """
    loaded = _Loaded(path, device or jax.local_devices(backend=PLATFORM)[0])
    parameters = loaded.signatures[0]["parameters"]
    if len(loaded.signatures) > 1 or any("min_shape" in parameter for parameter in parameters):
        return loaded
    return loaded.stand_in(tuple((parameter["type"], 0, *parameter["shape"]) for parameter in parameters))


class _Loaded:
    """JAX calls only what it has compiled, so each set of shapes gets a stand-in. All run the one loaded program."""

    def __init__(self, path: str | os.PathLike[str], device: jax.Device) -> None:
        self._key = uuid.uuid4().hex
        program = json.loads(_native.call_for_bytes("OPEN", self._key.encode(), os.fsencode(path)))
        weakref.finalize(self, _native.call, "CLOSE", self._key.encode())
        if program["devices"] != {"replicas": 1, "partitions": 1}:
            raise ValueError(
                "the program is for several devices: use `jax.experimental.serialize_executable` for those"
            )
        self.signatures = [specialisation["signature"] for specialisation in program["specialisations"]]
        self._sharding = jax.sharding.make_single_device_sharding(device)
        self._elements = {_dtype(value["type"]): value["type"] for value in self.signatures[0]["parameters"]}
        self._sizes = {
            position
            for signature in self.signatures
            for position, parameter in enumerate(signature["parameters"])
            if "value_range" in parameter
        }
        self._stand_ins: dict[Any, jax.stages.Compiled] = {}

    def __call__(self, *arguments: Any) -> tuple[jax.Array, ...]:
        def describe(position: int, argument: Any) -> tuple[Any, ...]:
            ty = jax.typeof(argument)
            value = int(argument) if position in self._sizes and not ty.shape else 0
            return (self._elements.get(ty.dtype, ty.dtype), value, *ty.shape)

        types = tuple(itertools.starmap(describe, enumerate(arguments)))
        if types not in self._stand_ins:
            self._stand_ins[types] = self.stand_in(types)
        results: tuple[jax.Array, ...] = self._stand_ins[types](*arguments)
        return results

    def stand_in(self, types: Sequence[Sequence[Any]]) -> jax.stages.Compiled:
        """`types` has each argument's element type, its value if that is a size, and its dimensions."""
        signature, text = self.signatures[0], "".join(" ".join(map(str, ty)) + "\n" for ty in types)
        dtypes = [_dtype(output["type"]) for output in signature["outputs"]]
        shapes = _native.call_for_bytes("OUTPUT_SHAPES", self._key.encode(), text.encode()).splitlines()

        def stand_in(*_: jax.Array) -> tuple[jax.Array, ...]:
            return tuple(
                jnp.zeros([*map(int, shape.split())], dtype) for shape, dtype in zip(shapes, dtypes, strict=True)
            )

        parameters = [jax.ShapeDtypeStruct(ty[2:], _dtype(ty[0]), sharding=self._sharding) for ty in types]
        donated = sorted({alias["parameter"] for alias in signature["aliases"]})
        jitted = jax.jit(stand_in, keep_unused=True, donate_argnums=donated, out_shardings=self._sharding)
        return jitted.lower(*parameters).compile({"xlac_load": self._key, "xlac_arguments": text})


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
