"""A kernel as a pure function of the call's arrays and of one point of the grid."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax._src import state
from jax._src.pallas import core as pallas
from jax._src.pallas import hlo_interpreter, primitives

from xlac.lowerings.pallas import batchable, dataflow
from xlac.lowerings.pallas.reading import read
from xlac.lowerings.pallas.tiling import block_sizes


def is_plain(jaxpr: Any, grid_mapping: Any) -> bool:
    """Whether the grid and the blocks have fixed sizes, and programs write nothing but outputs and scratch memory."""
    grid, mappings = grid_mapping.grid, grid_mapping.block_mappings
    private = jaxpr.invars[grid_mapping.num_index_operands + grid_mapping.num_inputs :]
    kinds = pallas.Blocked | pallas.Squeezed | pallas.Element
    return (
        not grid_mapping.local_grid_env
        and all(isinstance(size, int) and size > 0 for size in grid)
        and all(isinstance(size, int) and size > 0 for mapping in mappings for size in mapping.array_aval.shape)
        and all(isinstance(size, kinds) for mapping in mappings for size in mapping.block_shape)
        and not any(jax.dtypes.issubdtype(ref.aval.dtype, jax.dtypes.extended) for ref in jaxpr.invars)
        and all(_is_private(effect, private) for effect in jaxpr.effects)
    )


def _is_private(effect: Any, private: Sequence[Any]) -> bool:
    writes = isinstance(effect, state.WriteEffect | state.AccumEffect)
    return isinstance(effect, state.ReadEffect) or (writes and effect.input in private)


class Body:
    """`inputs` has the types of the call's arrays, and `scratch` those of the kernel's own memory."""

    def __init__(self, jaxpr: Any, grid_mapping: Any) -> None:
        self._grid, self._prefetched = grid_mapping.grid, grid_mapping.num_index_operands
        self._visible = [axis for axis in range(len(self._grid)) if axis not in grid_mapping.vmapped_dims]
        self._mappings = grid_mapping.block_mappings[: grid_mapping.num_inputs]
        self._jaxpr, _, self.scratch = hlo_interpreter.kernel_to_hlo_jaxpr(jaxpr, (), grid_mapping)
        self.inputs = [ref.aval.inner_aval for ref in jaxpr.invars[: self._prefetched]]
        self.inputs += [mapping.array_aval for mapping in self._mappings]

    def blocks(self, arrays: Any, point: Any) -> list[jax.Array]:
        """What the kernel sees of each input."""
        mapped = zip(arrays[self._prefetched :], self._mappings, strict=True)
        return [*arrays[: self._prefetched], *(self.block(x, mapping, arrays, point) for x, mapping in mapped)]

    def run(self, blocks: Sequence[jax.Array], point: Any) -> list[jax.Array]:
        """Given what each of its refs holds, the jaxpr's results and then what the refs hold afterwards."""
        with pallas.grid_env(tuple(pallas.GridAxis(point[axis], self._grid[axis]) for axis in self._visible)):
            return batchable.evaluate(self._jaxpr, *blocks)

    def starts(self, mapping: Any, arrays: Any, point: Any) -> list[jax.Array]:
        return [jnp.int32(it) for it in mapping.compute_start_indices_interpret(point, *arrays[: self._prefetched])]

    def block(self, array: jax.Array, mapping: Any, arrays: Any, point: Any) -> jax.Array:
        starts, sizes = self.starts(mapping, arrays, point), block_sizes(mapping)
        margins = [(*(it.padding if isinstance(it, pallas.Element) else (0, 0)), 0) for it in mapping.block_shape]
        if any(map(any, margins)):
            array = lax.pad(array, primitives.uninitialized_value((), array.dtype), margins)
        array = hlo_interpreter._pad_to_block_dimension(array, sizes)
        return lax.dynamic_slice(array, starts, sizes, allow_negative_indices=False).reshape(mapping.block_aval.shape)


def traced(function: Callable[..., Any], leaves: list[list[dataflow.Node]], level: int) -> list[dataflow.Node]:
    types = [[jax.ShapeDtypeStruct(it.aval.shape, it.aval.dtype) for it in group] for group in leaves]
    return read(jax.make_jaxpr(function)(*types), [it for group in leaves for it in group], level)


def everywhere(nodes: list[dataflow.Node], given: dict[dataflow.Node, Any], indices: list[dataflow.Node]) -> Any:
    """The nodes' values, with a leading dimension for each index."""

    def program(*place: jax.Array) -> Any:
        return dataflow.evaluate(nodes, given | dict(zip(indices, place, strict=True)))

    # One `vmap` for each axis, so that a block is not repeated along the axes that it does not depend on.
    programs = program
    for index in reversed(indices):
        programs = jax.vmap(programs, [0 if other is index else None for other in indices])
    return programs(*map(dataflow.arange, indices))
