"""`xlac explain` for a Python function, with measured times."""

import dataclasses
import html
import linecache
import re
import time
import uuid
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from xlac import _native
from xlac._platform import PLATFORM

# After the first, which warms up, calls are repeated this often or for this long.
_MOST_CALLS, _MOST_SECONDS = 10, 0.3
_LINE = re.compile(r'loc\("([^"]+)":(\d+)')


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation:
    """It prints as text, and shows as a page in a notebook."""

    text: str
    html: str

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles apart from the notebook's.
        style = "width: 100%; height: 40em; border: 0"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self.html)}"></iframe>'


def explain(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Explanation:
    """Where the time of this call goes on xlac, by scope and by line, and what to change.

    The call is made a few times to measure it, on copies of any donated arguments. If the function has effects, such as
    printing, or an argument is a `jax.ShapeDtypeStruct`, nothing is run and the times are estimates.
    """
    jitted: Any = function if isinstance(function, jax.stages.Wrapped) else jax.jit(function)
    key, dynamic = uuid.uuid4().hex, _without_static(jitted, arguments, keywords)
    is_abstract = any(isinstance(leaf, jax.ShapeDtypeStruct) for leaf in jax.tree.leaves(dynamic))
    try:
        with jax.default_device(jax.local_devices(backend=PLATFORM)[0]):
            traced = jitted.trace(*arguments, **keywords)
            lowered, seconds = traced.lower(), 0.0
            recorded = lowered.compile({"xlac_explain": key})
            if not is_abstract and not traced.jaxpr.effects:
                seconds = _fastest_call(lowered.compile(), dynamic)
                _fastest_call(recorded, dynamic)
        report = _native.call_for_bytes("EXPLAIN", key.encode(), int(seconds * 1e9), _source_lines(lowered))
    finally:
        _native.call("FORGET", key.encode())
    return Explanation(*report.decode().split("\0", 1))


def _without_static(jitted: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """The arguments and keywords as the compiled function takes them."""
    options = getattr(jitted, "_jit_info", None)
    numbers, names = (options.static_argnums, options.static_argnames) if options else ((), ())
    kept = (x for number, x in enumerate(arguments) if number not in numbers and number - len(arguments) not in numbers)
    return tuple(kept), {name: x for name, x in keywords.items() if name not in names}


def _fastest_call(compiled: Any, dynamic: Any) -> float:
    leaves, tree = jax.tree.flatten(dynamic)
    donated = [info.donated for info in jax.tree.leaves(compiled.args_info)]
    times: list[float] = []
    while len(times) <= _MOST_CALLS and sum(times[1:]) < _MOST_SECONDS:
        copies = [jnp.copy(leaf) if is_donated else leaf for leaf, is_donated in zip(leaves, donated, strict=True)]
        arguments, keywords = jax.tree.unflatten(tree, jax.block_until_ready(copies))
        start = time.perf_counter()
        jax.block_until_ready(compiled(*arguments, **keywords))
        times.append(time.perf_counter() - start)
    return min(times)


def _source_lines(lowered: Any) -> bytes:
    """Only Python knows the lines of a notebook's cells."""
    module = lowered.compiler_ir().operation.get_asm(enable_debug_info=True, large_elements_limit=0)
    lines = {(file, number, linecache.getline(file, int(number)).strip()) for file, number in _LINE.findall(module)}
    return "\0".join(field for line in lines if line[2] for field in line).encode(errors="replace")
