"""The xlac platform for JAX. Set `JAX_PLATFORMS=xlac` to use it; this module has the extras."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xlac._explain import explain
    from xlac._export import Dim, export
    from xlac._pjx import load, save

__all__ = ["Dim", "explain", "export", "load", "save"]

_MODULES = {"Dim": "_export", "explain": "_explain", "export": "_export", "load": "_pjx", "save": "_pjx"}


def __getattr__(name: str) -> Any:
    # JAX takes half a second to import, and the `xlac` command does not need it.
    if name in _MODULES:
        return getattr(importlib.import_module(f"xlac.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'xlac' has no attribute {name!r}")
