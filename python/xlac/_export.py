"""From a JAX function or a PyTorch module to a `.pjx`, in one call."""

from __future__ import annotations

import dataclasses
import inspect
import os
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from jax.tree_util import keystr

from xlac._command import run_command
from xlac._platform import PLATFORM


@dataclasses.dataclass(frozen=True)
class Dim:
    """A size from `min` to `max`, both included. Axes that are given the same `Dim` have one size."""

    name: str
    min: int
    max: int

    def __post_init__(self) -> None:
        if not self.name.isidentifier() or not 1 <= self.min <= self.max:
            raise ValueError(f"{self} needs an identifier for its name, and 1 <= min <= max")


Axes = Mapping[int, Dim]
Dynamic = Axes | Mapping[str, Axes]


def export(
    function: Callable[..., Any],
    example_args: Sequence[Any] | Mapping[str, Any],
    path: str | os.PathLike[str],
    *,
    dynamic: Dynamic | None = None,
    fixed: Sequence[Mapping[str, int]] = (),
    weights: Collection[str] = (),
    donate: Collection[str] = (),
    flags: Sequence[str] = (),
) -> None:
    """Compiles a JAX function or a `torch.nn.Module`, and writes a `.pjx` that keeps its arguments' names.

    Args:
        example_args: the arguments, by position or by name. Only their shapes and types matter, except for `weights`.
        dynamic: for each argument's name, a `Dim` for each axis that varies. Axes alone are for all inputs.
        fixed: sizes that get programs of their own, by the `Dim`s' names. Those that are left out keep their ranges.
        weights: the arguments whose values are stored in the file. A module's parameters and buffers always are.
        donate: the arguments whose memory the results may take, such as a key-value cache.
        flags: more flags for the `xlac` command, such as `["--target", "sm_90"]`.
    """
    torch = sys.modules.get("torch")
    is_module = torch is not None and isinstance(function, torch.nn.Module)
    signature = inspect.signature(function.forward if is_module else function)  # type: ignore[attr-defined]
    bound = signature.bind(**example_args) if isinstance(example_args, Mapping) else signature.bind(*example_args)
    for name in (*weights, *donate):
        _check_name(name, bound.arguments)
    axes = _axes_by_argument(dynamic or {}, [name for name in bound.arguments if name not in weights])
    arguments = dict(bound.arguments)

    def call(values: Mapping[str, Any], /) -> Any:
        given = inspect.BoundArguments(signature, dict(values))
        return function(*given.args, **given.kwargs)

    with jax.enable_x64(is_module or jax.config.values["jax_enable_x64"]):
        if is_module:
            from xlac import _torch

            call, arguments = _torch.convert(function, bound, axes)
            weights = [*weights, _torch.STATE]
        module, inputs = _trace(call, arguments, axes, donate)

    stored = {name: np.asarray(leaf, order="C") for root in weights for name, leaf in _leaves(root, arguments[root])}
    stored = {name: value.astype(inputs.pop(name).dtype, copy=False) for name, value in stored.items()}
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "module")
        source.write_bytes(module)
        command: list[str | Path] = [source, "-o", os.path.abspath(path), *_shape_flags(inputs, axes, fixed), *flags]
        if stored:
            safetensors.numpy.save_file(stored, Path(folder, "weights"))
            command += ["--weights", Path(folder, "weights")]
        run_command(*command)


def _check_name(name: str, known: Collection[str]) -> None:
    if name not in known:
        raise ValueError(f"{name!r} is not one of {', '.join(map(repr, known))}")


def _axes_by_argument(dynamic: Mapping[Any, Any], inputs: Sequence[str]) -> dict[str, Axes]:
    axes = dict.fromkeys(inputs, dynamic) if all(isinstance(key, int) for key in dynamic) else dict(dynamic)
    dims: dict[str, Dim] = {}
    for name, own in axes.items():
        _check_name(name, inputs)
        for dim in own.values():
            if not isinstance(dim, Dim):
                raise TypeError(f"a dynamic axis of {name!r} needs an `xlac.Dim`, not {dim!r}")
            if dims.setdefault(dim.name, dim) != dim:
                raise ValueError(f"{dim} and {dims[dim.name]} have one name")
    return axes


def _leaves(root: str, tree: Any) -> Iterator[tuple[str, Any]]:
    """With the names that JAX gives them."""
    return ((root + keystr(path), leaf) for path, leaf in jax.tree.leaves_with_path(tree))


def _trace(
    call: Callable[[Mapping[str, Any]], Any],
    arguments: Mapping[str, Any],
    axes: Mapping[str, Axes],
    donate: Collection[str],
) -> tuple[bytes, dict[str, Any]]:
    """The serialized export, and the type of each of its arguments by name."""
    dims = {dim.name: dim for own in axes.values() for dim in own.values()}
    bounds = [bound for name, dim in dims.items() for bound in (f"{name} >= {dim.min}", f"{name} <= {dim.max}")]
    symbols = (
        dict(zip(dims, jax.export.symbolic_shape(",".join(dims), constraints=bounds), strict=True)) if dims else {}
    )

    def abstract(name: str) -> Any:
        def leaf_type(leaf: Any) -> Any:
            ty = jax.eval_shape(lambda value: value, leaf)
            shape = list(ty.shape)
            for axis, dim in axes.get(name, {}).items():
                if not -len(shape) <= axis < len(shape):
                    raise ValueError(f"{name!r} has the shape {ty.shape}, and so no axis {axis}")
                shape[axis] = symbols[dim.name]
            return jax.ShapeDtypeStruct(shape, ty.dtype)

        return jax.tree.map(leaf_type, arguments[name])

    def main(*values: Any) -> Any:
        return call(dict(zip(arguments, values, strict=True)))

    # JAX names a module's arguments after the signature's.
    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in arguments]
    main.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    types = [abstract(name) for name in arguments]
    jitted = jax.jit(main, keep_unused=True, donate_argnums=[list(arguments).index(name) for name in donate])
    exported = jax.export.export(jitted, platforms=[PLATFORM])(*types)
    return exported.mlir_module_serialized, {
        name: leaf for root, tree in zip(arguments, types, strict=True) for name, leaf in _leaves(root, tree)
    }


def _shape_flags(inputs: Mapping[str, Any], axes: Mapping[str, Axes], fixed: Sequence[Mapping[str, int]]) -> list[str]:
    ranges = {dim.name: f"{dim.min}..{dim.max}" for own in axes.values() for dim in own.values()}
    flags = []
    for sizes in (*fixed, {}) if ranges or fixed else ():
        for name in sizes:
            _check_name(name, ranges)
        texts = {**ranges, **{name: f"{size}..{size}" for name, size in sizes.items()}}
        entries = ["x".join(texts.get(str(size), str(size)) for size in ty.shape) or "_" for ty in inputs.values()]
        flags += ["--shapes", ",".join(entries)]
    return flags
