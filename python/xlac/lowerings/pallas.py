"""`pallas_call`, as array operations that xlac fuses like any others.

A kernel's grid runs in order, so in general it is a loop. But along the axes that choose each output's block, programs
cannot see each other's work, and those axes become array dimensions.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax._src import core, state
from jax._src.interpreters import mlir
from jax._src.pallas import core as pallas
from jax._src.pallas import hlo_interpreter, primitives


def lower(context: mlir.LoweringRuleContext, *operands: Any, interpret: Any, **parameters: Any) -> Any:
    if not interpret and "mosaic_gpu" in type(parameters["compiler_params"]).__module__:
        raise NotImplementedError("xlac does not run Mosaic GPU kernels")
    axes = None if interpret else _parallel_axes(**parameters)
    if not axes:
        theirs = mlir._lowerings[context.primitive].rule  # type: ignore[index]
        return theirs(context, *operands, interpret=interpret or True, **parameters)
    run = functools.partial(_run, parameters["jaxpr"], parameters["grid_mapping"], axes)
    return mlir.lower_fun(run)(context, *operands)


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


def _parallel_axes(*, jaxpr: Any, grid_mapping: Any, input_output_aliases: Any, **_: Any) -> list[int] | None:
    """The axes along which every output has a block for each program, if programs share nothing but those blocks."""
    grid, mappings = grid_mapping.grid, grid_mapping.block_mappings
    outputs = jaxpr.invars[grid_mapping.num_inputs :]
    if (
        input_output_aliases
        or grid_mapping.num_index_operands
        or grid_mapping.num_scratch_operands
        or grid_mapping.local_grid_env
        or not all(isinstance(size, int) and size > 0 for size in grid)
        or not all(isinstance(size, int) and size > 0 for mapping in mappings for size in mapping.array_aval.shape)
        or not all(isinstance(size, pallas.Blocked | pallas.Squeezed) for m in mappings for size in m.block_shape)
        or not all(_is_private(effect, outputs) for effect in jaxpr.effects)
    ):
        return None
    tilings = [_tiling(mapping, grid) for mapping in grid_mapping.block_mappings_output]
    used = {frozenset(tiling or ()) - {None} for tiling in tilings}
    return sorted(axis for axis in used.pop() if axis is not None) if len(used) == 1 else None


def _is_private(effect: Any, outputs: Sequence[Any]) -> bool:
    writes = isinstance(effect, state.WriteEffect | state.AccumEffect)
    return isinstance(effect, state.ReadEffect) or (writes and effect.input in outputs)


def _run(jaxpr: Any, grid_mapping: Any, parallel: list[int], *arrays: jax.Array) -> list[jax.Array]:
    grid, inputs = grid_mapping.grid, grid_mapping.block_mappings[: len(arrays)]
    outputs = list(grid_mapping.block_mappings_output)
    serial = [axis for axis in range(len(grid)) if axis not in parallel]
    kernel, constants, _ = hlo_interpreter.kernel_to_hlo_jaxpr(jaxpr, (), grid_mapping)
    padded = [hlo_interpreter._pad_to_block_dimension(x, _block_sizes(m)) for x, m in zip(arrays, inputs, strict=True)]

    def step(place: Sequence[jax.Array], number: Any, results: list[jax.Array]) -> list[jax.Array]:
        indices = dict(zip(parallel, place, strict=True))
        for axis in reversed(serial):
            number, indices[axis] = jnp.divmod(jnp.int32(number), grid[axis])
        point = [indices[axis] for axis in range(len(grid))]
        visible = [axis for axis in range(len(grid)) if axis not in grid_mapping.vmapped_dims]
        with pallas.grid_env(tuple(pallas.GridAxis(point[axis], grid[axis]) for axis in visible)):
            blocks = [_block(x, mapping, point) for x, mapping in zip(padded, inputs, strict=True)]
            return list(core.eval_jaxpr(kernel, constants, *blocks, *results)[-len(results) :])

    def program(*place: jax.Array) -> Any:
        fresh = [primitives.uninitialized_value(m.block_aval.shape, m.block_aval.dtype) for m in outputs]
        steps = math.prod(grid[axis] for axis in serial)
        return step(place, 0, fresh) if steps == 1 else lax.fori_loop(0, steps, functools.partial(step, place), fresh)

    # One `vmap` for each axis, so that a block is not repeated along the axes that it does not depend on.
    programs = program
    for axis in reversed(parallel):
        programs = jax.vmap(programs, [0 if other == axis else None for other in parallel])
    results = programs(*(jnp.arange(grid[axis], dtype=jnp.int32) for axis in parallel))
    return [_joined(blocks, mapping, grid, parallel) for blocks, mapping in zip(results, outputs, strict=True)]


def _block(array: jax.Array, mapping: Any, point: Sequence[jax.Array]) -> jax.Array:
    starts = [jnp.int32(start) for start in mapping.compute_start_indices_interpret(point)]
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
