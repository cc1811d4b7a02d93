"""Recognises an online softmax: sums that are rescaled whenever a running maximum grows.

Such a sum is `exp(-maximum)` times one that does not depend on the maximum. So every iteration may use the last
maximum, and nothing needs rescaling.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from xlac.lowerings.pallas.dataflow import LAYOUTS, Node, apply, as_number, constant, in_order, leaf, substitute

_BASES = {"exp": 1.0, "exp2": math.log(2)}

# A rate, and for each element of a value the number of the maximum's element that goes with it.
type _Dependence = tuple[float, np.ndarray[Any, Any]]


def changes_precision(node: Node) -> bool:
    return node.name == "convert_element_type" and all(
        jnp.issubdtype(it.aval.dtype, jnp.floating) for it in (node, node.inputs[0])
    )


class RunningMaximum:
    """`new` is the greater of `old` and `block`."""

    def __init__(self, old: Node, start: Node, new: Node, block: Node) -> None:
        self._old, self._start, self._new, self._block, self._current = old, start, new, block, leaf(new.aval)
        self._rate: float | None = None
        self._reduction = block
        while self._reduction.name in LAYOUTS:
            self._reduction = self._reduction.inputs[0]
        is_reduction = self._reduction.name == "reduce_max"
        self._scores = self._reduction.inputs[0] if is_reduction else self._reduction
        self.axes: tuple[int, ...] = self._reduction.params["axes"] if is_reduction else ()
        numbers = np.arange(math.prod(self._reduction.aval.shape)).reshape(self._reduction.aval.shape)
        self._rows = np.broadcast_to(_placed(block, self._reduction, numbers), new.aval.shape)

    def rescales(self, terms: list[Node], factors: list[Node], state: frozenset[Node]) -> bool:
        """Whether a sum has the one factor `exp(old - new)`, and terms that are proportional to `exp(-new)`."""
        if len(factors) != 1 or as_number(self._start) is None:
            return False
        factor, *terms = substitute([*factors, *terms], {self._new: self._current})
        zero = constant(np.zeros((), self._new.aval.dtype), np.zeros((), self._new.aval.dtype))
        if as_number(substitute([factor], {self._old: zero, self._current: zero})[0]) != 1:
            return False
        grown = self._dependence(factor, self._old, is_exponent=False)
        found = [self._dependence(node, self._current, is_exponent=False) for node in (factor, *terms)]
        if grown is None or grown[0] <= 0 or any(term.leaves & state for term in terms):
            return False
        if not all(it and math.isclose(it[0], -grown[0]) and (it[1] == grown[1]).all() for it in found):
            return False
        self._rate = self._rate or grown[0]
        return self._rate == grown[0]

    def settle(self, maximum: Callable[[Node], tuple[Node, Node]]) -> Node:
        """The last maximum. `maximum` gives scores with those of skipped iterations masked, and their maximum."""
        rate = self._rate or 1.0
        self._masked, highest = maximum(self._scores if rate == 1 else apply(lambda x: x * rate, self._scores))
        (highest,) = substitute([self._block], {self._reduction: highest})
        self._scaled_highest = apply(functools.partial(jnp.broadcast_to, shape=self._new.aval.shape), highest)
        self._highest = apply(lambda x: x / rate, self._scaled_highest)
        self._final = apply(lax.max, self._start, self._highest)
        return self._final

    def rebased(self, terms: list[Node]) -> tuple[list[Node], bool]:
        """The terms for the highest score as the maximum, and whether all have a factor of the masked scores.

        Weights become `exp(scores - highest)` whatever their base, which is the form in which attention is found.
        """
        terms, replacements = substitute(terms, {self._new: self._current}), {self._current: self._highest}
        weights = [node for node in in_order(terms) if node.name in _BASES and self._current in node.leaves]
        for weight in weights:
            if (shift := self._shift_of_scores(weight)) is not None:
                (shift,) = substitute([shift], {self._current: self._scaled_highest})
                replacements[weight] = apply(lambda scores, shift: lax.exp(scores - shift), self._masked, shift)
        return substitute(terms, replacements), all(weight in replacements for weight in weights)

    def corrected(self, total: Node, factor: Node) -> Node:
        """Rescales a sum of rebased terms, in case the maximum started above every score."""
        if as_number(self._start) == -math.inf:
            return total
        (factor,) = substitute([factor], {self._old: self._highest, self._new: self._final})
        return apply(lambda total, factor: jnp.where(factor == 0, 0, total * factor).astype(total.dtype), total, factor)

    def _shift_of_scores(self, weight: Node) -> Node | None:
        """The maximum as it is laid out, if `weight` is the exponential of a multiple of the scores less that."""
        node = weight.inputs[0]
        while node.name == "mul":
            node = next(source for source in node.inputs if self._current in source.leaves)
        if node.name != "sub" or node.inputs[0] is not self._scores:
            return None
        is_laid_out = all(it.name in LAYOUTS or it is self._current for it in in_order(node.inputs[1:]))
        return node.inputs[1] if is_laid_out else None

    def _dependence(self, node: Node, maximum: Node, is_exponent: bool) -> _Dependence | None:
        """If `node` is something else times `exp(rate * maximum)`, or as an exponent plus `rate * maximum`."""
        if node is maximum:
            return (1.0, self._rows) if is_exponent else None
        places = [place for place, source in enumerate(node.inputs) if maximum in source.leaves]
        if len(places) != 1:
            return None
        (place,), is_exponential = places, node.name in _BASES and not is_exponent
        others = [source for number, source in enumerate(node.inputs) if number != place]
        if (inner := self._dependence(node.inputs[place], maximum, is_exponent or is_exponential)) is None:
            return None
        rate, rows = inner
        if node.name in LAYOUTS:
            return rate, _laid_out(node, rows)
        if is_exponential:
            return rate * _BASES[node.name], rows
        if is_exponent:
            scale = {"add": 1, "sub": -1 if place else 1, "neg": -1}.get(node.name, changes_precision(node) or None)
            multiple = as_number(others[0]) if node.name == "mul" else scale
            return (rate * multiple, np.broadcast_to(rows, node.aval.shape)) if multiple else None
        if node.name in ("reduce_sum", "dot_general"):
            return _summed(node, place, inner)
        is_gate = node.name == "select_n" and place > 0 and all(as_number(case) == 0 for case in others[1:])
        is_linear = node.name in ("mul", "neg") or (node.name, place) == ("div", 0) or changes_precision(node)
        return (rate, np.broadcast_to(rows, node.aval.shape)) if is_gate or is_linear else None


def _summed(node: Node, place: int, operand: _Dependence) -> _Dependence | None:
    """A sum keeps a factor that is the same along the axes that it sums."""
    rate, rows = operand
    is_dot = node.name == "dot_general"
    axes, batch = (it[place] for it in node.params["dimension_numbers"]) if is_dot else (node.params["axes"], ())
    if (rows != rows.max(tuple(axes), keepdims=True)).any():
        return None
    free = [axis for axis in range(rows.ndim) if axis not in (*axes, *batch)]
    rows = rows.transpose(*batch, *free, *axes).max(tuple(range(len(batch) + len(free), rows.ndim)))
    first = len(batch) if place else rows.ndim
    others = range(first, first + len(node.aval.shape) - rows.ndim)
    return rate, np.broadcast_to(np.expand_dims(rows, tuple(others)), node.aval.shape)


def _placed(node: Node, source: Node, elements: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return elements if node is source else _laid_out(node, _placed(node.inputs[0], source, elements))


def _laid_out(node: Node, elements: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Does to `elements` what one of the layouts does to its operand."""
    params, shape = node.params, node.aval.shape
    if node.name == "broadcast_in_dim":
        added = tuple(axis for axis in range(len(shape)) if axis not in params["broadcast_dimensions"])
        ordered = elements.transpose(np.argsort(params["broadcast_dimensions"]).astype(int))
        return np.broadcast_to(np.expand_dims(ordered, added), shape)
    if node.name == "slice":
        steps = params["strides"] or [1] * len(shape)
        return elements[tuple(map(slice, params["start_indices"], params["limit_indices"], steps))]
    order = {"transpose": params.get("permutation"), "reshape": params.get("dimensions")}.get(node.name)
    return (elements if order is None else elements.transpose(order)).reshape(shape)
