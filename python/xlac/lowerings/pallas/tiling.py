"""Which block of an output each program writes, and how the blocks are put together."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax._src.pallas import core as pallas

from xlac.lowerings.pallas import dataflow, windows
from xlac.lowerings.pallas.reading import read


@dataclasses.dataclass
class Tiling:
    """How an output is cut into blocks."""

    shape: tuple[int, ...]
    sizes: list[int]
    axes: list[int | None]  # the grid axis that counts the blocks along each dimension, None for a single block
    visible: list[int]  # the dimensions that the kernel sees
    dtype: Any
    # If no axes count them: each block's place in row-major order, with a dimension for each axis of the grid.
    places: np.ndarray[Any, Any] | None = None

    @classmethod
    def of(cls, mapping: Any, grid: Sequence[int]) -> "Tiling | None":
        """None unless each block is chosen at exactly one place along the grid axes that its index depends on."""
        if any(isinstance(size, pallas.Element) for size in mapping.block_shape):
            return None
        leaves = [dataflow.index(range(size), jnp.int32, axis) for axis, size in enumerate(grid)]
        leaves += [dataflow.leaf(prefetched.aval) for prefetched in mapping.index_map_jaxpr.invars[len(grid) :]]
        found = [dataflow.known(node) for node in read(mapping.index_map_jaxpr, leaves, len(grid))]
        indices = [it.reshape((1,) * (len(grid) - it.ndim) + it.shape).T for it in found if it is not None]
        if len(indices) < len(found):
            return None
        visible = [place for place, size in enumerate(mapping.block_shape) if not isinstance(size, pallas.Squeezed)]
        tiling = cls(mapping.array_aval.shape, [*block_sizes(mapping)], [], visible, mapping.block_aval.dtype)
        counts = tiling.counts
        if any(index.min() != 0 or index.max() != count - 1 for index, count in zip(indices, counts, strict=True)):
            return None
        if math.prod(np.broadcast_shapes(*(index.shape for index in indices))) != math.prod(counts):
            return None
        if all(it.size == max(it.shape, default=1) and (it.ravel() == np.arange(it.size)).all() for it in indices):
            return dataclasses.replace(
                tiling, axes=[it.shape.index(it.size) if it.size > 1 else None for it in indices]
            )
        places = np.asarray(np.ravel_multi_index(indices, counts))
        return dataclasses.replace(tiling, places=places) if len(np.unique(places)) == places.size else None

    @property
    def counts(self) -> list[int]:
        return [-(-whole // size) for whole, size in zip(self.shape, self.sizes, strict=True)]

    @property
    def used(self) -> frozenset[int]:
        if self.places is not None:
            return frozenset(axis for axis, size in enumerate(self.places.shape) if size > 1)
        return frozenset(axis for axis in self.axes if axis is not None)

    @property
    def block(self) -> Any:
        return jax.ShapeDtypeStruct([self.sizes[dimension] for dimension in self.visible], self.dtype)

    def is_like(self, other: "Tiling | None") -> bool:
        if other is None or (self.sizes, self.axes, self.visible) != (other.sizes, other.axes, other.visible):
            return False
        return self.places is other.places or np.array_equal(np.asarray(self.places), np.asarray(other.places))

    def cut_into(self, window: windows.Window) -> "Tiling | None":
        if self.places is not None:
            return None
        sizes, axes = [*self.sizes], [*self.axes]
        for dimension, size, axis in zip(self.visible, window.old.aval.shape, window.axes, strict=True):
            if axis in self.used or (axes[dimension] is not None and size != sizes[dimension]):
                return None
            if axes[dimension] is None:
                sizes[dimension], axes[dimension] = size, axis
        return dataclasses.replace(self, sizes=sizes, axes=axes)

    def joined(self, blocks: jax.Array) -> jax.Array:
        """Lays blocks, which have a leading dimension for each axis that is used, side by side."""
        if self.places is None:
            order = [sorted(self.used).index(axis) for axis in self.axes if axis is not None]
            blocks = jnp.moveaxis(blocks, order, range(len(order)))
        else:
            blocks = blocks.reshape(self.places.size, -1)[np.argsort(self.places, axis=None)]
        rank = len(self.sizes)
        interleaved = [dimension + side for dimension in range(rank) for side in (0, rank)]
        padded = [count * size for count, size in zip(self.counts, self.sizes, strict=True)]
        whole = blocks.reshape((*self.counts, *self.sizes)).transpose(interleaved).reshape(padded)
        return lax.slice(whole, [0] * rank, self.shape)


def block_sizes(mapping: Any) -> tuple[int, ...]:
    return tuple(pallas._get_block_shape(mapping.block_shape))
