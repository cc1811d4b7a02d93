"""A kernel's grid runs in order, so in general it is a loop. But along the axes that choose each output's block,
programs cannot see each other's work, and those axes become array dimensions.
"""

import copy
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
from xlac.lowerings.pallas.tiling import Tiling, block_sizes


def in_parallel(*, jaxpr: Any, grid_mapping: Any, input_output_aliases: Any, **_: Any) -> Callable[..., Any] | None:
    """The call as a function of its arrays, unless its programs may depend on each other."""
    if not _is_plain(jaxpr, grid_mapping):
        return None
    tilings = [Tiling.of(mapping, grid_mapping.grid) for mapping in grid_mapping.block_mappings_output]
    outputs = [tiling for tiling in tilings if tiling]
    if len(outputs) < len(tilings):
        return None
    aliases = {output: given for given, output in input_output_aliases}
    # An aliased input shows what earlier steps wrote, so a program may read only its own block of it.
    used = {effect.input for effect in jaxpr.effects}
    shared = {given: output for given, output in input_output_aliases if jaxpr.invars[given] in used}
    mappings = dict(enumerate(grid_mapping.block_mappings, grid_mapping.num_index_operands))
    if not all(outputs[it].is_like(Tiling.of(mappings[given], grid_mapping.grid)) for given, it in shared.items()):
        return None
    kernel = _Kernel(jaxpr, grid_mapping, outputs, shared)
    for form in filter(None, [None if aliases else kernel.with_windows(), kernel]):
        if len({tiling.used for tiling in form.outputs}) == 1:
            program = _Program(form, aliases)
            if not program.shares_scratch():
                return program.run_all
    return None


def _is_plain(jaxpr: Any, grid_mapping: Any) -> bool:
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


def _traced(function: Any, leaves: list[list[dataflow.Node]], level: int) -> list[dataflow.Node]:
    types = [[jax.ShapeDtypeStruct(it.aval.shape, it.aval.dtype) for it in group] for group in leaves]
    return read(jax.make_jaxpr(function)(*types), [it for group in leaves for it in group], level)


class _Kernel:
    """What is done at one point of the grid."""

    def __init__(self, jaxpr: Any, grid_mapping: Any, outputs: list[Tiling], shared: dict[int, int]) -> None:
        """`shared` gives the output whose block an input is."""
        self.grid, self.outputs = grid_mapping.grid, outputs
        mappings = grid_mapping.block_mappings[: grid_mapping.num_inputs]
        self.prefetched = grid_mapping.num_index_operands
        self.inputs = [ref.aval.inner_aval for ref in jaxpr.invars[: self.prefetched]]
        self.inputs += [mapping.array_aval for mapping in mappings]
        self.results = [*grid_mapping.block_mappings_output]
        body, constants, self.scratch = hlo_interpreter.kernel_to_hlo_jaxpr(jaxpr, (), grid_mapping)
        visible = [axis for axis in range(len(self.grid)) if axis not in grid_mapping.vmapped_dims]

        def run(arrays: Any, point: Any, written: list[jax.Array]) -> list[jax.Array]:
            """`written` has the outputs' blocks, and then the scratch memory."""
            with pallas.grid_env(tuple(pallas.GridAxis(point[axis], self.grid[axis]) for axis in visible)):
                scalars, whole = arrays[: self.prefetched], arrays[self.prefetched :]
                blocks = [_block(x, mapping, point, scalars) for x, mapping in zip(whole, mappings, strict=True)]
                inputs = [written[shared[at]] if at in shared else x for at, x in enumerate([*scalars, *blocks])]
                return list(core.eval_jaxpr(body, constants, *inputs, *written)[-len(written) :])

        self.run = run

    def with_windows(self) -> "_Kernel | None":
        """The same with smaller blocks of the outputs, if that makes more axes parallel."""
        if all(len(tiling.used) == sum(size > 1 for size in self.grid) for tiling in self.outputs):
            return None
        inputs = [dataflow.leaf(aval) for aval in self.inputs]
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
            point, scalars = self._point(place, jnp.int32(0)), arrays[: self._kernel.prefetched]
            return _block(arrays[self._aliases[output]], self._kernel.results[output], point, scalars)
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
            [dataflow.leaf(aval) for aval in self._kernel.inputs],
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
        return [tiling.joined(blocks) for blocks, tiling in results]


def _block(array: jax.Array, mapping: Any, point: Sequence[jax.Array], scalars: Sequence[jax.Array]) -> jax.Array:
    starts = [jnp.int32(start) for start in mapping.compute_start_indices_interpret(point, *scalars)]
    margins = [(*(size.padding if isinstance(size, pallas.Element) else (0, 0)), 0) for size in mapping.block_shape]
    if any(map(any, margins)):
        array = lax.pad(array, primitives.uninitialized_value((), array.dtype), margins)
    array = hlo_interpreter._pad_to_block_dimension(array, block_sizes(mapping))
    block = lax.dynamic_slice(array, starts, block_sizes(mapping), allow_negative_indices=False)
    return block.reshape(mapping.block_aval.shape)
