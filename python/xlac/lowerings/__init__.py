"""The lowerings that JAX has only for its own platforms."""

from jax._src.interpreters import mlir

from xlac.lowerings import callbacks, complex_math, ffi, linalg

PLATFORM = "xlac"


def register() -> None:
    mlir._platforms_with_donation.append(PLATFORM)
    for module in (callbacks, complex_math, ffi, linalg):
        module.register(PLATFORM)
