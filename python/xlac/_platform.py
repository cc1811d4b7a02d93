"""Tells xlac's clients and devices from XLA's, which `.platform` does not when xlac is the default."""

from typing import Any

import jax

PLATFORM = "xlac"
# JAX's names for the platforms of xlac's back ends.
JAX_PLATFORMS = {"cpu": "cpu", "cuda": "cuda", "hip": "rocm"}


def chosen_platforms() -> list[str]:
    return str(jax.config.values["jax_platforms"] or "").split(",")


def is_xlac(client: Any) -> bool:
    return bool(client._raw_platform == PLATFORM)
