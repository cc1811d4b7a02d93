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
from jax._src.pallas import primitives

from xlac.lowerings.pallas import dataflow, windows
from xlac.lowerings.pallas.kernel import Body, everywhere, traced
from xlac.lowerings.pallas.tiling import Tiling


def in_parallel(*, jaxpr: Any, grid_mapping: Any, input_output_aliases: Any, **_: Any) -> Callable[..., Any] | None:
    """The call as a function of its arrays, unless its programs may depend on each other."""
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


class _Kernel:
    """What is done at one point of the grid."""

    def __init__(self, jaxpr: Any, grid_mapping: Any, outputs: list[Tiling], shared: dict[int, int]) -> None:
        """`shared` gives the output whose block an input is."""
        self.grid, self.outputs = grid_mapping.grid, outputs
        self.body, self.results = Body(jaxpr, grid_mapping), [*grid_mapping.block_mappings_output]

        def run(arrays: Any, point: Any, written: list[jax.Array]) -> list[jax.Array]:
            """`written` has the outputs' blocks, and then the scratch memory."""
            inputs = [
                written[shared[at]] if at in shared else x for at, x in enumerate(self.body.blocks(arrays, point))
            ]
            return self.body.run(inputs + written, point)[-len(written) :]

        self.run = run

    def with_windows(self) -> "_Kernel | None":
        """The same with smaller blocks of the outputs, if that makes more axes parallel."""
        if all(len(tiling.used) == sum(size > 1 for size in self.grid) for tiling in self.outputs):
            return None
        inputs = [dataflow.leaf(aval) for aval in self.body.inputs]
        indices = [dataflow.index(range(size), jnp.int32, axis) for axis, size in enumerate(self.grid)]
        olds = [dataflow.leaf(aval) for aval in (*(tiling.block for tiling in self.outputs), *self.body.scratch)]
        news, outputs = traced(self.run, [inputs, indices, olds], len(indices)), [*self.outputs]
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
            array, point = arrays[self._aliases[output]], self._point(place, jnp.int32(0))
            return self._kernel.body.block(array, self._kernel.results[output], arrays, point)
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
            [dataflow.leaf(aval) for aval in self._kernel.body.inputs],
            [dataflow.index(range(size), jnp.int32, level) for level, size in enumerate(sizes)],
            [dataflow.leaf(aval) for aval in self._kernel.body.scratch],
        ]
        return leaves, traced(run, leaves, len(sizes))

    def shares_scratch(self) -> bool:
        """Whether a program may use what an earlier one left in scratch memory."""
        if not self._kernel.body.scratch or not self._parallel:
            return False
        (*_, scratch), written = self._graph(1)
        seen = written if self._steps > 1 else written[: len(self._kernel.outputs)]
        return any(node.leaves & {*scratch} for node in seen)

    def run_all(self, *arrays: jax.Array) -> list[jax.Array]:
        (inputs, indices, scratch), written = self._graph(self._steps)
        given = dict(zip(inputs, arrays, strict=True))
        given |= {node: primitives.uninitialized_value(node.aval.shape, node.aval.dtype) for node in scratch}
        outputs = self._kernel.outputs
        results = zip(everywhere(written[: len(outputs)], given, indices), outputs, strict=True)
        return [tiling.joined(blocks) for blocks, tiling in results]
