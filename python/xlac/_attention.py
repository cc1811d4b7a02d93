"""`implementation="cudnn"`, as the plain attention that xlac compiles to its own fused kernels."""

from typing import Any

import jax
from jax._src import xla_bridge
from jax._src.cudnn.fused_attention_stablehlo import MaskType
from jax._src.interpreters import pxla
from jax._src.nn import functions

from xlac._platform import is_xlac


def enable() -> None:
    cudnn, plain = functions.cudnn_dot_product_attention, functions._dot_product_attention_xla

    def attend(
        query: jax.Array,
        key: jax.Array,
        value: jax.Array,
        bias: jax.Array | None,
        mask: jax.Array | None,
        query_lengths: jax.Array | None,
        key_lengths: jax.Array | None,
        *,
        scale: float,
        mask_type: MaskType,
        sliding_window_length: int | None,
        return_residual: bool,
    ) -> Any:
        is_causal = mask_type in (MaskType.CAUSAL, MaskType.PADDING_CAUSAL)
        window = None if sliding_window_length is None else (sliding_window_length - 1, 0)
        masking = is_causal, scale, query_lengths, key_lengths, window
        result = plain(query, key, value, bias, mask, *masking, return_residual)
        return (result[0], result[1].transpose(0, 2, 1)) if return_residual else result  # cuDNN's has heads first

    def choose(*arguments: Any, **options: Any) -> Any:
        # Tracing does not know the device. Beside XLA's CUDA back end, the default device decides.
        uses_cudnn = "cuda" in xla_bridge.backends() and not is_xlac(pxla.get_default_device().client)
        return (cudnn if uses_cudnn else attend)(*arguments, **options)

    functions.cudnn_dot_product_attention = choose
