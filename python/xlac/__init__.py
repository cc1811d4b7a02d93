"""The xlac platform for JAX. Set `JAX_PLATFORMS=xlac` to use it; this module has the extras."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xlac._explain import explain
    from xlac._pjx import load, save

__all__ = ["explain", "load", "save"]


def __getattr__(name: str) -> Any:
    # JAX takes half a second to import, and the `xlac` command does not need it.
    if name in __all__:
        from xlac import _explain, _pjx

        return getattr(_explain if name == "explain" else _pjx, name)
    raise AttributeError(f"module 'xlac' has no attribute {name!r}")
