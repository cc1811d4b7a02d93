"""`xlac explain` for a Python function."""

import dataclasses
import html
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from xlac._command import run_command
from xlac._platform import PLATFORM


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation:
    """It prints as text, and shows as a page in a notebook."""

    text: str
    html: str

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and scripts apart from the notebook's.
        style = "width: 100%; height: 40em; border: 0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(self.html)}"></iframe>'


def explain(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Explanation:
    """The kernels that this call would run on xlac's device, with their estimated times. Nothing is run."""
    jitted: Any = function if isinstance(function, jax.stages.Wrapped) else jax.jit(function)
    device = jax.local_devices(backend=PLATFORM)[0]
    with jax.default_device(device):
        traced = jitted.trace(*arguments, **keywords)
        module = traced.lower(lowering_platforms=(PLATFORM,)).as_text(debug_info=True)
    target = ["--target", "cpu"] if device.backend == "cpu" else []  # the command prefers this machine's GPU
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "module.mlir")
        path.write_text(module, encoding="utf-8")
        text, page = (run_command("explain", path, *target, *form) for form in ([], ["--html"]))
    return Explanation(text, page)
