"""Tells xlac's clients and devices from XLA's, which `.platform` does not when xlac is the default."""

from typing import Any

import jax
from jax._src import xla_bridge
from jax._src.interpreters import pxla

PLATFORM = "xlac"
# JAX's names for the platforms of xlac's back ends.
JAX_PLATFORMS = {"cpu": "cpu", "cuda": "cuda", "hip": "rocm"}


def chosen_platforms() -> list[str]:
    return str(jax.config.values["jax_platforms"] or "").split(",")


def is_xlac(client: Any) -> bool:
    return bool(client._raw_platform == PLATFORM)


def is_tracing_for_xla() -> bool:
    """Tracing does not know the device. Beside XLA's CUDA back end, the default device decides."""
    return "cuda" in xla_bridge.backends() and not is_xlac(pxla.get_default_device().client)
