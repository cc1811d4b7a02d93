"""What JAX's attention asks of cuDNN while it is traced. `lowerings/attention.py` computes it."""

import functools
import types
from typing import Any

from jax._src import dispatch
from jax._src.cudnn import fused_attention_stablehlo as fused

from xlac._platform import is_tracing_for_xla

# The first that has all that xlac offers.
_VERSION = 91300


def enable() -> None:
    """xlac needs no cuDNN, and has none of its limits on sizes."""
    their_limits = fused.check_is_flash_attention
    their_versions: Any = fused.cuda_versions

    def version() -> Any:
        return their_versions.cudnn_get_version() if is_tracing_for_xla() else _VERSION

    @functools.wraps(their_limits)
    def check_limits(*arguments: Any, **options: Any) -> None:
        if is_tracing_for_xla():
            their_limits(*arguments, **options)

    fused.cuda_versions = types.SimpleNamespace(cudnn_get_version=version)  # type: ignore[assignment]
    fused.check_is_flash_attention = check_limits
    # Outside `jit`, these would bind other primitives, whose operands are in cuDNN's own form.
    for primitive in fused._dot_product_attention_fwd_p_wrapper, fused._dot_product_attention_bwd_p_wrapper:
        dispatch.simple_impl(primitive)
