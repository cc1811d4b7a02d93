"""Finds the `BlockSpec` that a kernel leaves unsaid, when it works out from `program_id` where to write."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from xlac.lowerings.pallas.dataflow import Node, in_order, known, leaf, simplified


@dataclasses.dataclass
class Window:
    """The only part of an output's block that a step touches. The steps' windows lie side by side and cover it."""

    old: Node  # a leaf for what it holds before the step
    axes: list[int | None]  # the grid axis that counts the windows along each dimension, None if there is one window


def narrowed(written: list[Node], output: int, old: Node) -> tuple[Window, list[Node]] | None:
    """What a step writes, with a window in place of the block that is `old` before it and `written[output]` after."""
    nodes = in_order(written)
    store = next((node for node in nodes if node.name == "dynamic_update_slice" and old in node.inputs[0].leaves), None)
    if store is None or len(store.aval.shape) != len(old.aval.shape):
        return None
    aval = jax.ShapeDtypeStruct(store.inputs[1].aval.shape, old.aval.dtype)
    axes = _axes(store.inputs[2:], aval.shape, old.aval.shape)
    if axes is None:
        return None

    def is_window(block: Node, part: Node, starts: Sequence[Node]) -> bool:
        # A start that is too near the end would be moved back.
        ends = [-(-whole // size) * size for whole, size in zip(old.aval.shape, aval.shape, strict=True)]
        fits = all(end <= size for end, size in zip(ends, block.aval.shape, strict=True))
        return part.aval.shape == aval.shape and fits and _axes(starts, aval.shape, old.aval.shape) == axes

    new, blocks = {old: leaf(aval)}, {old}
    for node in nodes:
        if node is old:
            continue
        inputs = tuple(new[source] for source in node.inputs)
        uses = [place for place, source in enumerate(node.inputs) if source in blocks]
        if not uses:
            new[node] = node if inputs == node.inputs else simplified(dataclasses.replace(node, inputs=inputs))
            continue
        first, *rest = node.inputs
        if node.name == "dynamic_slice" and uses == [0] and is_window(first, node, rest):
            new[node] = inputs[0]
            continue
        if node.name == "dynamic_update_slice" and uses == [0] and is_window(first, rest[0], rest[1:]):
            new[node] = inputs[1]
        elif uses == [0] and _keeps_places(node, old.aval.shape):
            new[node] = inputs[0]
        elif node.name == "select_n" and not first.aval.shape and len(uses) == len(rest):
            new[node] = Node("select_n", inputs, aval, lax.select_n)
        else:
            return None
        blocks.add(node)
    if [place for place, node in enumerate(written) if node in blocks] != [output]:
        return None
    return Window(new[old], axes), [new[node] for node in written]


def _axes(starts: Sequence[Node], sizes: Sequence[int], shape: Sequence[int]) -> list[int | None] | None:
    """An index's level is its grid axis."""
    axes: list[int | None] = []
    for start, size, whole in zip(starts, sizes, shape, strict=True):
        values = known(start)
        if values is None or size == 0 or not np.array_equal(values.ravel(), np.arange(0, whole, size)):
            return None
        counting = [level for level, count in enumerate(values.shape[::-1]) if count > 1]
        if len(counting) > 1 or any(axis in axes for axis in counting):
            return None
        axes.append(counting[0] if counting else None)
    return axes


def _keeps_places(node: Node, shape: Any) -> bool:
    """A masked read or write pads the block at its end, and cuts that off again."""
    if node.name == "pad":
        is_at_end = all(low == 0 and interior == 0 for low, _, interior in node.params["padding_config"])
    elif node.name == "slice":
        is_at_end = not any(node.params["start_indices"]) and {*(node.params["strides"] or ())} <= {1}
    else:
        return False
    return is_at_end and all(size >= least for size, least in zip(node.aval.shape, shape, strict=True))
