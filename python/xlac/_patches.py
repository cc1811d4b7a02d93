"""Changes to JAX's private modules. Each is made by itself, so that a rename in JAX costs one feature."""

import contextlib
import importlib
import logging
import threading
from collections.abc import Iterator
from typing import Any

import jax

# What each patch gives, and the function that makes it.
_WHEN_USED = {
    "buffer donation": "lowerings:enable_donation",
    "Python callbacks": "lowerings.callbacks:register",
    "the branch cuts of complex functions": "lowerings.complex_math:register",
    "jax.ffi": "lowerings.ffi:register",
    "inspect_array_sharding": "lowerings.inspect_sharding:register",
    "offloading to the host's memory": "lowerings.memories:register",
    "asynchronous collectives": "lowerings.collectives:register",
    "linear algebra": "lowerings.linalg:register",
    "lax.ragged_dot": "lowerings.ragged_dot:register",
    "lax.platform_dependent": "lowerings.borrowed:register_platform_dependent",
    "calling exports for other platforms": "lowerings.borrowed:register_exports",
    'implementation="cudnn"': "_cudnn:enable",
    "jax.experimental.rnn": "_lstm:enable",
    "Lowered.cost_analysis": "_analysis:enable_cost_analysis",
    "DLPack export": "_dlpack:enable_export",
    "DLPack import": "_dlpack:enable_import",
    "__cuda_array_interface__": "_dlpack:enable_cuda_array_interface",
    "Ctrl-C during a wait": "_interrupts:enable",
    "compiling in a forked child": "_fork:enable",
}
_lock = threading.RLock()
_is_applied = False


@contextlib.contextmanager
def costing(feature: str) -> Iterator[None]:
    """A failure inside is reported as the loss of this feature."""
    try:
        yield
    except Exception as error:
        message = "xlac could not set up %s with JAX %s (%s: %s). Other features are not affected."
        logging.getLogger("xlac").warning(message, feature, jax.__version__, type(error).__name__, error)


def _patch(feature: str, function: str, *arguments: Any) -> None:
    module, name = function.split(":")
    with costing(feature):
        getattr(importlib.import_module(f"xlac.{module}"), name)(*arguments)


def apply() -> None:
    """What any use of xlac needs. Other platforms behave as before."""
    global _is_applied
    with _lock:
        if not _is_applied:
            _is_applied = True  # at once, since registering a rule leads back here
            for feature, function in _WHEN_USED.items():
                _patch(feature, function)


def apply_as_default(client: Any, xla_platforms: set[str]) -> None:
    """What xlac needs as the first of `JAX_PLATFORMS`. The other platforms in that list keep their names."""
    device = client.local_devices()[0]
    _patch("from_dlpack", "_dlpack:import_to", device)
    _patch("appearing as a cpu or gpu", "_identity:assume", device.backend, xla_platforms)
