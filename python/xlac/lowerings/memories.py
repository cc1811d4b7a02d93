"""`device_put` to another kind of memory inside `jit`, which JAX drops on platforms that it does not know."""

from jax._src import dispatch
from jax._src.interpreters import mlir

from xlac._platform import PLATFORM


def register() -> None:
    rule = mlir._platform_specific_lowerings["cuda"][dispatch.device_put_p].rule
    mlir.register_lowering(dispatch.device_put_p, rule, platform=PLATFORM)
