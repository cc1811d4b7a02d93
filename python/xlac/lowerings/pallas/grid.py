"""A kernel's grid runs in order, so in general it is a loop. But along the axes that choose each output's block,
programs cannot see each other's work, and those axes become array dimensions.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax._src import core, state
from jax._src.pallas import core as pallas
from jax._src.pallas import hlo_interpreter, primitives

from xlac.lowerings.pallas import dataflow
from xlac.lowerings.pallas.reading import read


def in_parallel(*, jaxpr: Any, grid_mapping: Any, input_output_aliases: Any, **_: Any) -> Callable[..., Any] | None:
    """The call as a function of its arrays, unless its programs may depend on each other."""
    parallel = _parallel_axes(jaxpr, grid_mapping)
    if parallel is None:
        return None
    program = _Program(jaxpr, grid_mapping, parallel, {output: given for given, output in input_output_aliases})
    return None if program.shares_scratch() else program.run_all


def _block_sizes(mapping: Any) -> tuple[int, ...]:
    return tuple(pallas._get_block_shape(mapping.block_shape))


def _tiling(mapping: Any, grid: Sequence[int]) -> list[int | None] | None:
    """The grid axis that counts the blocks along each dimension, None for a single block, if the map is so plain."""
    index_map = mapping.index_map_jaxpr
    axes: list[int | None] = []
    for index, size, block in zip(index_map.outvars, mapping.array_aval.shape, _block_sizes(mapping), strict=True):
        count = -(-size // block)
        if isinstance(index, core.Literal):
            if index.val != 0 or count != 1:
                return None
            axes.append(None)
        elif index in index_map.invars and grid[axis := index_map.invars.index(index)] == count and axis not in axes:
            axes.append(axis if count > 1 else None)
        else:
            return None
    return axes


def _parallel_axes(jaxpr: Any, grid_mapping: Any) -> list[int] | None:
    """The axes along which every output has a block for each program, if programs write nothing else but scratch."""
    grid, mappings = grid_mapping.grid, grid_mapping.block_mappings
    private = jaxpr.invars[grid_mapping.num_inputs :]
    if (
        grid_mapping.num_index_operands
        or grid_mapping.local_grid_env
        or not all(isinstance(size, int) and size > 0 for size in grid)
        or not all(isinstance(size, int) and size > 0 for mapping in mappings for size in mapping.array_aval.shape)
        or not all(isinstance(size, pallas.Blocked | pallas.Squeezed) for m in mappings for size in m.block_shape)
        or any(jax.dtypes.issubdtype(ref.aval.dtype, jax.dtypes.extended) for ref in jaxpr.invars)
        or not all(_is_private(effect, private) for effect in jaxpr.effects)
    ):
        return None
    tilings = [_tiling(mapping, grid) for mapping in grid_mapping.block_mappings_output]
    used = {frozenset(tiling or ()) - {None} for tiling in tilings}
    if len(used) != 1 or None in tilings:
        return None
    return sorted(axis for axis in used.pop() if axis is not None)


def _is_private(effect: Any, private: Sequence[Any]) -> bool:
    writes = isinstance(effect, state.WriteEffect | state.AccumEffect)
    return isinstance(effect, state.ReadEffect) or (writes and effect.input in private)


class _Program:
    """All that is done for one place along the parallel axes: a step for each place along the others."""

    def __init__(self, jaxpr: Any, grid_mapping: Any, parallel: list[int], aliases: dict[int, int]) -> None:
        self._mapping, self._parallel, self._aliases = grid_mapping, parallel, aliases
        self._inputs = grid_mapping.block_mappings[: grid_mapping.num_inputs]
        self._outputs = list(grid_mapping.block_mappings_output)
        self._serial = [axis for axis, size in enumerate(grid_mapping.grid) if axis not in parallel and size > 1]
        self._steps = math.prod(grid_mapping.grid[axis] for axis in self._serial)
        self._kernel, self._constants, self._scratch = hlo_interpreter.kernel_to_hlo_jaxpr(jaxpr, (), grid_mapping)

    def _point(self, place: Sequence[jax.Array], number: Any) -> list[jax.Array]:
        grid, indices = self._mapping.grid, dict(zip(self._parallel, place, strict=True))
        for axis in self._serial[:0:-1]:
            number, indices[axis] = lax.div(number, np.int32(grid[axis])), lax.rem(number, np.int32(grid[axis]))
        indices |= dict.fromkeys(self._serial[:1], number)
        return [indices.get(axis, jnp.int32(0)) for axis in range(len(grid))]

    def _step(self, arrays: Any, place: Any, number: Any, written: list[jax.Array]) -> list[jax.Array]:
        """`written` has the outputs' blocks, and then the scratch memory."""
        grid, point = self._mapping.grid, self._point(place, jnp.int32(number))
        visible = [axis for axis in range(len(grid)) if axis not in self._mapping.vmapped_dims]
        with pallas.grid_env(tuple(pallas.GridAxis(point[axis], grid[axis]) for axis in visible)):
            blocks = [_block(x, mapping, point) for x, mapping in zip(arrays, self._inputs, strict=True)]
            return list(core.eval_jaxpr(self._kernel, self._constants, *blocks, *written)[-len(written) :])

    def _fresh(self, arrays: Any, place: Any, output: int) -> jax.Array:
        mapping = self._outputs[output]
        if output in self._aliases:
            return _block(arrays[self._aliases[output]], mapping, self._point(place, jnp.int32(0)))
        block: jax.Array = primitives.uninitialized_value(mapping.block_aval.shape, mapping.block_aval.dtype)
        return block

    def _graph(self, steps: int) -> tuple[list[list[dataflow.Node]], list[dataflow.Node]]:
        """The leaves for the arrays, the place and the scratch memory, and what is written after so many steps."""

        def run(arrays: Any, place: Any, scratch: Any) -> Any:
            fresh = [self._fresh(arrays, place, output) for output in range(len(self._outputs))] + scratch
            step = functools.partial(self._step, arrays, place)
            return step(0, fresh) if steps == 1 else lax.fori_loop(np.int32(0), np.int32(steps), step, fresh)

        sizes = [self._mapping.grid[axis] for axis in self._parallel]
        leaves = [
            [dataflow.leaf(mapping.array_aval) for mapping in self._inputs],
            [dataflow.index(range(size), jnp.int32, level) for level, size in enumerate(sizes)],
            [dataflow.leaf(aval) for aval in self._scratch],
        ]
        types = [[jax.ShapeDtypeStruct(it.aval.shape, it.aval.dtype) for it in group] for group in leaves]
        return leaves, read(jax.make_jaxpr(run)(*types), [it for group in leaves for it in group], len(sizes))

    def shares_scratch(self) -> bool:
        """Whether a program may use what an earlier one left in scratch memory."""
        if not self._scratch or not self._parallel:
            return False
        (*_, scratch), written = self._graph(1)
        seen = written if self._steps > 1 else written[: len(self._outputs)]
        return any(node.leaves & {*scratch} for node in seen)

    def run_all(self, *arrays: jax.Array) -> list[jax.Array]:
        (inputs, indices, scratch), written = self._graph(self._steps)
        given = dict(zip(inputs, arrays, strict=True))
        given |= {node: primitives.uninitialized_value(node.aval.shape, node.aval.dtype) for node in scratch}

        def program(*place: jax.Array) -> Any:
            return dataflow.evaluate(written[: len(self._outputs)], given | dict(zip(indices, place, strict=True)))

        # One `vmap` for each axis, so that a block is not repeated along the axes that it does not depend on.
        programs = program
        for axis in reversed(self._parallel):
            programs = jax.vmap(programs, [0 if other == axis else None for other in self._parallel])
        results = zip(programs(*map(dataflow.arange, indices)), self._outputs, strict=True)
        return [_joined(blocks, mapping, self._mapping.grid, self._parallel) for blocks, mapping in results]


def _block(array: jax.Array, mapping: Any, point: Sequence[jax.Array]) -> jax.Array:
    starts = [jnp.int32(start) for start in mapping.compute_start_indices_interpret(point)]
    array = hlo_interpreter._pad_to_block_dimension(array, _block_sizes(mapping))
    block = lax.dynamic_slice(array, starts, _block_sizes(mapping), allow_negative_indices=False)
    return block.reshape(mapping.block_aval.shape)


def _joined(blocks: jax.Array, mapping: Any, grid: Sequence[int], parallel: list[int]) -> jax.Array:
    """Lays blocks, which have a leading dimension for each parallel axis, side by side."""
    sizes, order, shape = _block_sizes(mapping), [], []
    for dimension, axis in enumerate(_tiling(mapping, grid) or ()):
        order += [*([] if axis is None else [parallel.index(axis)]), len(parallel) + dimension]
        shape.append(sizes[dimension] * (1 if axis is None else grid[axis]))
    whole = blocks.reshape(*blocks.shape[: len(parallel)], *sizes).transpose(order).reshape(shape)
    return lax.slice(whole, [0] * whole.ndim, mapping.array_aval.shape)
