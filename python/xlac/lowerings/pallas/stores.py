"""A kernel that writes through arrays of indices, or atomically, is a GPU's, whose programs run in no order.

If it never reads its outputs, all programs work out their places and values at once, and each store is one scatter.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax._src import core
from jax._src.pallas import core as pallas
from jax._src.pallas import primitives
from jax._src.state.indexing import NDIndexer, Slice

from xlac.lowerings.pallas import dataflow
from xlac.lowerings.pallas.kernel import Body, everywhere, traced


def in_parallel(*, jaxpr: Any, grid_mapping: Any, input_output_aliases: Any, **_: Any) -> Callable[..., Any] | None:
    """The call as a function of its arrays, if it is of that kind."""
    mappings, used = [*grid_mapping.block_mappings_output], {effect.input for effect in jaxpr.effects}
    if grid_mapping.num_scratch_operands or any(jaxpr.invars[given] in used for given, _ in input_output_aliases):
        return None
    if any(isinstance(size, pallas.Element) for mapping in mappings for size in mapping.block_shape):
        return None
    outputs = jaxpr.invars[len(jaxpr.invars) - len(mappings) :]
    needed = {id(atom) for equation in jaxpr.eqns for atom in equation.invars}
    touching = [it for it in jaxpr.eqns if any(atom is ref for atom in it.invars for ref in outputs)]
    stores = [store for it in touching if needed.isdisjoint(map(id, it.outvars)) and (store := _Store.of(it))]
    if len(stores) < len(touching) or not any(store.is_unordered for store in stores):
        return None

    rest = [equation for equation in jaxpr.eqns if all(equation is not other for other in touching)]
    operands = [atom for equation in touching for atom in equation.invars[1:]]
    pure = jaxpr.replace(eqns=rest, outvars=operands, debug_info=jaxpr.debug_info.with_unknown_names())
    body, targets = Body(pure, grid_mapping), [outputs.index(equation.invars[0]) for equation in touching]

    def program(arrays: Any, point: Any) -> Any:
        unread = [jnp.zeros(mapping.block_aval.shape, mapping.block_aval.dtype) for mapping in mappings]
        values, found = iter(body.run(body.blocks(arrays, point) + unread, point)), []
        for store, target in zip(stores, targets, strict=True):
            given = [next(values) for _ in store.equation.invars[1:]]
            found += store.resolve(given, mappings[target], body.starts(mappings[target], arrays, point))
        return found

    def run(*arrays: jax.Array) -> list[jax.Array]:
        inputs = [dataflow.leaf(aval) for aval in body.inputs]
        indices = [dataflow.index(range(size), jnp.int32, axis) for axis, size in enumerate(grid_mapping.grid)]
        nodes = traced(program, [inputs, indices], len(indices))
        found = iter(everywhere(nodes, dict(zip(inputs, arrays, strict=True)), indices))
        results = [primitives.uninitialized_value(it.array_aval.shape, it.array_aval.dtype) for it in mappings]
        for given, output in input_output_aliases:
            results[output] = arrays[given]
        for store, target in zip(stores, targets, strict=True):
            whole = results[target][None]
            places = whole.at[tuple(next(found) for _ in whole.shape)]
            results[target] = getattr(places, store.method)(next(found), mode="drop", wrap_negative_indices=False)[0]
        return results

    return run


@dataclasses.dataclass
class _Store:
    equation: Any
    method: str  # of `Array.at`
    is_unordered: bool

    @classmethod
    def of(cls, equation: Any) -> "_Store | None":
        name = equation.primitive.name
        method = equation.params["atomic_type"].value if name == "atomic_rmw" else "set"
        if name not in ("swap", "masked_swap", "atomic_rmw") or method not in ("set", "add", "max", "min"):
            return None
        transforms, _, _ = _parts(equation, [atom.aval for atom in equation.invars[1:]])
        if len(transforms) > 1 or not all(isinstance(it, NDIndexer) for it in transforms):
            return None
        indices = [index for it in transforms for index in it.indices]
        has_arrays = any(_is_array(index) for index in indices)
        if has_arrays and any(isinstance(index, Slice) for index in indices):
            return None
        return cls(equation, method, has_arrays or method != "set")

    def resolve(self, operands: list[jax.Array], mapping: Any, starts: list[jax.Array]) -> list[jax.Array]:
        """For each element: 1 if it is left out and else 0, its index along each of the array's axes, and its value."""
        transforms, value, mask = _parts(self.equation, operands)
        block = mapping.block_aval.shape
        indices = transforms[0].indices if transforms else [Slice(0, size) for size in block]
        ranges = iter(jnp.ix_(*(it.start + it.stride * jnp.arange(it.size) for it in indices if isinstance(it, Slice))))
        inside = [next(ranges) if isinstance(index, Slice) else jnp.asarray(index) for index in indices]
        *inside, value, is_kept = jnp.broadcast_arrays(*inside, value, True if mask is None else mask)
        for index, size in zip(inside, block, strict=True):
            is_kept &= (index >= 0) & (index < size)
        offsets = iter(inside)
        places = [
            start + (jnp.zeros(value.shape, jnp.int32) if isinstance(size, pallas.Squeezed) else next(offsets))
            for start, size in zip(starts, mapping.block_shape, strict=True)
        ]
        return [(~is_kept).astype(jnp.int32), *places, value]


def _parts(equation: Any, operands: list[Any]) -> tuple[Any, Any, Any]:
    """The transforms, the value and the mask, from all the operands after the ref."""
    if equation.primitive.name == "swap":
        return equation.params["tree"].unflatten(operands[1:]), operands[0], None
    _, transforms, value, mask = equation.params["args_tree"].unflatten([None, *operands])
    return transforms, value, mask


def _is_array(index: Any) -> bool:
    return isinstance(index, core.ShapedArray) and index.ndim > 0
