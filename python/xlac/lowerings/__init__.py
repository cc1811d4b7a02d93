"""The lowerings that JAX has only for its own platforms."""

from collections.abc import Callable
from typing import Any

from jax._src.interpreters import mlir

from xlac._patches import costing
from xlac._platform import PLATFORM


class _Rules(dict[Any, Any]):
    """JAX's table of the rules for xlac. It is filled when it is first read, and borrows the rules that it lacks."""

    def __init__(self, fill: Callable[[], None]) -> None:
        self._fill = fill

    def get(self, primitive: Any, default: Any = None) -> Any:
        self._fill()
        entry = super().get(primitive)
        with costing("lowering rules that were written for other platforms"):
            from xlac.lowerings import borrowed

            entry = entry or borrowed.rule_for(primitive)
        return entry or default

    def __contains__(self, primitive: object) -> bool:
        return self.get(primitive) is not None

    def __missing__(self, primitive: Any) -> Any:
        return self.get(primitive)


def register(on_first_use: Callable[[], None]) -> None:
    mlir._platform_specific_lowerings[PLATFORM] = _Rules(on_first_use)


def enable_donation() -> None:
    mlir._platforms_with_donation.append(PLATFORM)
