"""A kernel's grid runs in order, so in general it is a loop. But along the axes that choose each output's block,
programs cannot see each other's work, and those axes become array dimensions.
"""

import copy
import dataclasses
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

from xlac.lowerings.pallas import dataflow, windows
from xlac.lowerings.pallas.reading import read


def in_parallel(*, jaxpr: Any, grid_mapping: Any, input_output_aliases: Any, **_: Any) -> Callable[..., Any] | None:
    """The call as a function of its arrays, unless its programs may depend on each other."""
    if not _is_plain(jaxpr, grid_mapping):
        return None
    tilings = [_tiling(mapping, grid_mapping.grid) for mapping in grid_mapping.block_mappings_output]
    outputs = [tiling for tiling in tilings if tiling]
    if len(outputs) < len(tilings):
        return None
    aliases = {output: given for given, output in input_output_aliases}
    kernel = _Kernel(jaxpr, grid_mapping, outputs)
    for form in filter(None, [None if aliases else kernel.with_windows(), kernel]):
        if len({tiling.used for tiling in form.outputs}) == 1:
            program = _Program(form, aliases)
            if not program.shares_scratch():
                return program.run_all
    return None


@dataclasses.dataclass
class _Tiling:
    """How an output is cut into blocks."""

    shape: tuple[int, ...]
    sizes: list[int]
    axes: list[int | None]  # the grid axis that counts the blocks along each dimension, None for a single block
    visible: list[int]  # the dimensions that the kernel sees
    dtype: Any

    @property
    def used(self) -> frozenset[int]:
        return frozenset(axis for axis in self.axes if axis is not None)

    @property
    def block(self) -> Any:
        return jax.ShapeDtypeStruct([self.sizes[dimension] for dimension in self.visible], self.dtype)

    def cut_into(self, window: windows.Window) -> "_Tiling | None":
        sizes, axes = [*self.sizes], [*self.axes]
        for dimension, size, axis in zip(self.visible, window.old.aval.shape, window.axes, strict=True):
            if axis in self.used or (axes[dimension] is not None and size != sizes[dimension]):
                return None
            if axes[dimension] is None:
                sizes[dimension], axes[dimension] = size, axis
        return dataclasses.replace(self, sizes=sizes, axes=axes)


def _block_sizes(mapping: Any) -> tuple[int, ...]:
    return tuple(pallas._get_block_shape(mapping.block_shape))


def _tiling(mapping: Any, grid: Sequence[int]) -> _Tiling | None:
    """None unless each dimension has one block, or one for each place along a grid axis."""
    index_map, array = mapping.index_map_jaxpr, mapping.array_aval
    if any(isinstance(size, pallas.Element) for size in mapping.block_shape):
        return None
    axes: list[int | None] = []
    for index, size, block in zip(index_map.outvars, array.shape, _block_sizes(mapping), strict=True):
        count = -(-size // block)
        if isinstance(index, core.Literal):
            if index.val != 0 or count != 1:
                return None
            axes.append(None)
        elif index in index_map.invars and grid[axis := index_map.invars.index(index)] == count and axis not in axes:
            axes.append(axis if count > 1 else None)
        else:
            return None
    visible = [dimension for dimension, size in enumerate(mapping.block_shape) if not isinstance(size, pallas.Squeezed)]
    return _Tiling(array.shape, [*_block_sizes(mapping)], axes, visible, mapping.block_aval.dtype)


def _is_plain(jaxpr: Any, grid_mapping: Any) -> bool:
    """Whether the grid and the blocks have fixed sizes, and programs write nothing but outputs and scratch memory."""
    grid, mappings = grid_mapping.grid, grid_mapping.block_mappings
    private = jaxpr.invars[grid_mapping.num_inputs :]
    kinds = pallas.Blocked | pallas.Squeezed | pallas.Element
    return (
        not grid_mapping.num_index_operands
        and not grid_mapping.local_grid_env
        and all(isinstance(size, int) and size > 0 for size in grid)
        and all(isinstance(size, int) and size > 0 for mapping in mappings for size in mapping.array_aval.shape)
        and all(isinstance(size, kinds) for mapping in mappings for size in mapping.block_shape)
        and not any(jax.dtypes.issubdtype(ref.aval.dtype, jax.dtypes.extended) for ref in jaxpr.invars)
        and all(_is_private(effect, private) for effect in jaxpr.effects)
    )


def _is_private(effect: Any, private: Sequence[Any]) -> bool:
    writes = isinstance(effect, state.WriteEffect | state.AccumEffect)
    return isinstance(effect, state.ReadEffect) or (writes and effect.input in private)


def _traced(function: Any, leaves: list[list[dataflow.Node]], level: int) -> list[dataflow.Node]:
    types = [[jax.ShapeDtypeStruct(it.aval.shape, it.aval.dtype) for it in group] for group in leaves]
    return read(jax.make_jaxpr(function)(*types), [it for group in leaves for it in group], level)


class _Kernel:
    """What is done at one point of the grid."""

    def __init__(self, jaxpr: Any, grid_mapping: Any, outputs: list[_Tiling]) -> None:
        self.grid, self.outputs = grid_mapping.grid, outputs
        self.inputs = grid_mapping.block_mappings[: grid_mapping.num_inputs]
        self.results = [*grid_mapping.block_mappings_output]
        body, constants, self.scratch = hlo_interpreter.kernel_to_hlo_jaxpr(jaxpr, (), grid_mapping)
        visible = [axis for axis in range(len(self.grid)) if axis not in grid_mapping.vmapped_dims]

        def run(arrays: Any, point: Any, written: list[jax.Array]) -> list[jax.Array]:
            """`written` has the outputs' blocks, and then the scratch memory."""
            with pallas.grid_env(tuple(pallas.GridAxis(point[axis], self.grid[axis]) for axis in visible)):
                blocks = [_block(x, mapping, point) for x, mapping in zip(arrays, self.inputs, strict=True)]
                return list(core.eval_jaxpr(body, constants, *blocks, *written)[-len(written) :])

        self.run = run

    def with_windows(self) -> "_Kernel | None":
        """The same with smaller blocks of the outputs, if that makes more axes parallel."""
        if all(len(tiling.used) == sum(size > 1 for size in self.grid) for tiling in self.outputs):
            return None
        inputs = [dataflow.leaf(mapping.array_aval) for mapping in self.inputs]
        indices = [dataflow.index(range(size), jnp.int32, axis) for axis, size in enumerate(self.grid)]
        olds = [dataflow.leaf(aval) for aval in (*(tiling.block for tiling in self.outputs), *self.scratch)]
        news, outputs = _traced(self.run, [inputs, indices, olds], len(indices)), [*self.outputs]
        for output, tiling in enumerate(self.outputs):
            if (found := windows.narrowed(news, output, olds[output])) and (finer := tiling.cut_into(found[0])):
                olds[output], news, outputs[output] = found[0].old, found[1], finer
        if all(new.used == old.used for new, old in zip(outputs, self.outputs, strict=True)):
            return None

        def run(arrays: Any, point: Any, written: list[jax.Array]) -> list[jax.Array]:
            return dataflow.evaluate(news, dict(zip(inputs + indices + olds, [*arrays, *point, *written], strict=True)))

        kernel = copy.copy(self)
        kernel.outputs, kernel.run = outputs, run
        return kernel


class _Program:
    """All that is done for one place along the parallel axes: a step for each place along the others."""

    def __init__(self, kernel: _Kernel, aliases: dict[int, int]) -> None:
        self._kernel, self._parallel, self._aliases = kernel, sorted(kernel.outputs[0].used), aliases
        self._serial = [axis for axis, size in enumerate(kernel.grid) if axis not in self._parallel and size > 1]
        self._steps = math.prod(kernel.grid[axis] for axis in self._serial)

    def _point(self, place: Sequence[jax.Array], number: Any) -> list[jax.Array]:
        grid, indices = self._kernel.grid, dict(zip(self._parallel, place, strict=True))
        for axis in self._serial[:0:-1]:
            number, indices[axis] = lax.div(number, np.int32(grid[axis])), lax.rem(number, np.int32(grid[axis]))
        indices |= dict.fromkeys(self._serial[:1], number)
        return [indices.get(axis, jnp.int32(0)) for axis in range(len(grid))]

    def _step(self, arrays: Any, place: Any, number: Any, written: list[jax.Array]) -> list[jax.Array]:
        return self._kernel.run(arrays, self._point(place, jnp.int32(number)), written)

    def _fresh(self, arrays: Any, place: Any, output: int) -> jax.Array:
        if output in self._aliases:
            return _block(arrays[self._aliases[output]], self._kernel.results[output], self._point(place, jnp.int32(0)))
        aval = self._kernel.outputs[output].block
        block: jax.Array = primitives.uninitialized_value(aval.shape, aval.dtype)
        return block

    def _graph(self, steps: int) -> tuple[list[list[dataflow.Node]], list[dataflow.Node]]:
        """The leaves for the arrays, the place and the scratch memory, and what is written after so many steps."""

        def run(arrays: Any, place: Any, scratch: Any) -> Any:
            fresh = [self._fresh(arrays, place, output) for output in range(len(self._kernel.outputs))] + scratch
            step = functools.partial(self._step, arrays, place)
            return step(0, fresh) if steps == 1 else lax.fori_loop(np.int32(0), np.int32(steps), step, fresh)

        sizes = [self._kernel.grid[axis] for axis in self._parallel]
        leaves = [
            [dataflow.leaf(mapping.array_aval) for mapping in self._kernel.inputs],
            [dataflow.index(range(size), jnp.int32, level) for level, size in enumerate(sizes)],
            [dataflow.leaf(aval) for aval in self._kernel.scratch],
        ]
        return leaves, _traced(run, leaves, len(sizes))

    def shares_scratch(self) -> bool:
        """Whether a program may use what an earlier one left in scratch memory."""
        if not self._kernel.scratch or not self._parallel:
            return False
        (*_, scratch), written = self._graph(1)
        seen = written if self._steps > 1 else written[: len(self._kernel.outputs)]
        return any(node.leaves & {*scratch} for node in seen)

    def run_all(self, *arrays: jax.Array) -> list[jax.Array]:
        (inputs, indices, scratch), written = self._graph(self._steps)
        given = dict(zip(inputs, arrays, strict=True))
        given |= {node: primitives.uninitialized_value(node.aval.shape, node.aval.dtype) for node in scratch}

        def program(*place: jax.Array) -> Any:
            return dataflow.evaluate(
                written[: len(self._kernel.outputs)], given | dict(zip(indices, place, strict=True))
            )

        # One `vmap` for each axis, so that a block is not repeated along the axes that it does not depend on.
        programs = program
        for axis in reversed(self._parallel):
            programs = jax.vmap(programs, [0 if other == axis else None for other in self._parallel])
        results = zip(programs(*map(dataflow.arange, indices)), self._kernel.outputs, strict=True)
        return [_joined(blocks, tiling, self._kernel.grid, self._parallel) for blocks, tiling in results]


def _block(array: jax.Array, mapping: Any, point: Sequence[jax.Array]) -> jax.Array:
    starts = [jnp.int32(start) for start in mapping.compute_start_indices_interpret(point)]
    margins = [(*(size.padding if isinstance(size, pallas.Element) else (0, 0)), 0) for size in mapping.block_shape]
    if any(map(any, margins)):
        array = lax.pad(array, primitives.uninitialized_value((), array.dtype), margins)
    array = hlo_interpreter._pad_to_block_dimension(array, _block_sizes(mapping))
    block = lax.dynamic_slice(array, starts, _block_sizes(mapping), allow_negative_indices=False)
    return block.reshape(mapping.block_aval.shape)


def _joined(blocks: jax.Array, tiling: _Tiling, grid: Sequence[int], parallel: list[int]) -> jax.Array:
    """Lays blocks, which have a leading dimension for each parallel axis, side by side."""
    sizes, order, shape = tiling.sizes, [], []
    for dimension, axis in enumerate(tiling.axes):
        order += [*([] if axis is None else [parallel.index(axis)]), len(parallel) + dimension]
        shape.append(sizes[dimension] * (1 if axis is None else grid[axis]))
    whole = blocks.reshape((*blocks.shape[: len(parallel)], *sizes)).transpose(order).reshape(shape)
    return lax.slice(whole, [0] * whole.ndim, tiling.shape)
