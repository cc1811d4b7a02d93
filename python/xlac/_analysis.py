"""What a program will cost, before it is compiled."""

from typing import Any

from jax._src import xla_bridge
from jax._src.interpreters import pxla
from jax._src.lib import _jax

from xlac._platform import is_xlac


def enable_cost_analysis() -> None:
    """The counts are those of the module as JAX wrote it, so jaxlib's own analysis serves any platform."""
    theirs = pxla.MeshComputation.cost_analysis

    def cost_analysis(computation: Any) -> Any:
        if not is_xlac(computation.compile_args["backend"]):
            return theirs(computation)
        return _jax.hlo_module_cost_analysis(xla_bridge.backends()["cpu"], computation.hlo().as_hlo_module())

    pxla.MeshComputation.cost_analysis = cost_analysis  # type: ignore[method-assign, assignment]
