"""Closes a loop that only accumulates: each sum or maximum becomes one reduction over all the iterations.

A sum of matmuls is one matmul with a longer contraction, so partial products are never stored.
"""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from xlac.lowerings.pallas import softmax
from xlac.lowerings.pallas.dataflow import LAYOUTS, Node, apply, as_number, constant, in_order, known, stack, substitute


@dataclasses.dataclass
class Carry:
    """`old` is a leaf for its value before an iteration, and `new` is its value after."""

    old: Node
    start: Node
    new: Node


def close(carries: list[Carry], index: Node, active: Node | None) -> list[Node] | None:
    """The last value of each, without a loop. Where `active` is false there is no iteration."""
    if active is None:
        _move_resets_out(carries, index)
    state = frozenset(carry.old for carry in carries)
    updates = {carry.old: _Update.of(carry, state, active) for carry in carries}
    finals: dict[Node, Node] = {}
    for carry in carries:
        update = updates[carry.old]
        if (scores := update.maximand(carry.old, state)) is not None:
            running = softmax.RunningMaximum(carry.old, carry.start, update.value, scores)
            finals[carry.old] = _maximum(running, update.guard, index, carries, updates, finals)
    for carry in carries:
        update = updates[carry.old]
        if carry.old not in finals and (addends := _addends(update.value, carry.old)):
            terms, factors = addends
            if not factors and not any(term.leaves & state for term in terms):
                finals[carry.old] = _total(carry.start, terms, index, update.guard) or carry.old
    # What is left must be overwritten by the last iteration, from values that are then final.
    settled = {carry.new: finals[carry.old] for carry in carries if carry.old in finals}
    last = constant(np.array(index.params["values"][-1], index.aval.dtype), index.aval)
    overwritten = substitute([carry.new for carry in carries], {**settled, index: last})
    results = [finals.get(carry.old, value) for carry, value in zip(carries, overwritten, strict=True)]
    is_open = any(node.leaves & {index, *state} for node in results) or (active and len(finals) < len(carries))
    return None if is_open else results


def _move_resets_out(carries: list[Carry], index: Node) -> None:
    """A carry that the first iteration sets before any other use starts with that value instead."""
    state = {index, *(carry.old for carry in carries)}
    for carry in carries:
        news = [other.new for other in carries]
        users = [node for node in in_order(news) if carry.old in node.inputs]
        if len(users) != 1 or carry.old in news or users[0].name != "select_n" or len(users[0].inputs) != 3:
            continue
        which, *cases = users[0].inputs
        chosen = known(which) if which.leaves == {index} else None
        if chosen is None or carry.old not in cases:
            continue
        keeps = chosen.ravel() == cases.index(carry.old)
        start = cases[1 - cases.index(carry.old)]
        if not keeps[0] and keeps[1:].all() and not start.leaves & state:
            carry.start = start
            for other, new in zip(carries, substitute(news, {users[0]: carry.old}), strict=True):
                other.new = new


@dataclasses.dataclass
class _Update:
    """A carry's new value, in the iterations in which each scalar of `guard` has the value beside it."""

    value: Node
    guard: tuple[tuple[Node, int], ...]

    @classmethod
    def of(cls, carry: Carry, state: frozenset[Node], active: Node | None) -> "_Update":
        value, guard = carry.new, [] if active is None else [(active, 1)]
        while value.name == "select_n" and len(value.inputs) == 3 and carry.old in value.inputs[1:]:
            which, side = value.inputs[0], int(value.inputs[1] is carry.old)
            if which.leaves & state or which.aval.shape:
                break
            value, guard = value.inputs[1 + side], [*guard, (which, side)]
        return cls(value, tuple(guard))

    def maximand(self, old: Node, state: frozenset[Node]) -> Node | None:
        others = [node for node in self.value.inputs if node is not old]
        is_maximum = self.value.name == "max" and len(others) == 1 and jnp.issubdtype(old.aval.dtype, jnp.floating)
        return others[0] if is_maximum and not others[0].leaves & state else None


def _addends(node: Node, old: Node) -> tuple[list[Node], list[Node]] | None:
    """The terms and the factors, if `node` is `old` times some factors, plus some terms."""
    terms: list[Node] = []
    factors: list[Node] = []
    while node is not old:
        places = [place for place, source in enumerate(node.inputs) if old in source.leaves]
        if len(places) != 1 or node.aval.shape != old.aval.shape:
            return None
        if node.name in ("add", "add_any") and not factors:
            terms.append(node.inputs[1 - places[0]])
        elif node.name == "sub" and places == [0] and not factors:
            terms.append(Node("neg", (node.inputs[1],), node.inputs[1].aval, lax.neg))
        elif node.name == "mul":
            factors.append(node.inputs[1 - places[0]])
        elif not softmax.changes_precision(node):
            return None
        node = node.inputs[places[0]]
    return (terms, factors) if terms else None


def _maximum(
    running: softmax.RunningMaximum,
    guard: Any,
    index: Node,
    carries: list[Carry],
    updates: dict[Node, _Update],
    finals: dict[Node, Node],
) -> Node:
    """The last value of a running maximum. The sums that are rescaled by it are added to `finals`."""
    state, sums = frozenset(carry.old for carry in carries), {}
    for carry in carries:
        update = updates[carry.old]
        addends = update.guard == guard and as_number(carry.start) == 0 and _addends(update.value, carry.old)
        if addends and running.rescales(*addends, state):
            sums[carry.old] = carry.start, *addends

    def maximum(scores: Node) -> tuple[Node, Node]:
        scores = _gated(scores, guard, -np.inf)
        return scores, _reduced(jnp.max, scores, running.axes, index)

    final = running.settle(maximum)
    for old, (start, terms, factors) in sums.items():
        terms, is_masked = running.rebased(terms)
        # Masked scores already give weights of zero, as long as each program has an iteration.
        total = _total(start, terms, index, () if is_masked and _always_holds_once(guard, index) else guard)
        finals[old] = running.corrected(total, factors[0]) if total else old
    return final


def _always_holds_once(guard: Any, index: Node) -> bool:
    holds = np.ones([1] * (index.params["level"] + 1), bool)
    for which, side in guard:
        if (values := known(which)) is None:
            return False
        holds = holds & (values == side)
    return bool(holds.any(axis=-1 - index.params["level"]).all())


def _gated(node: Node, guard: Any, otherwise: float) -> Node:
    for which, side in guard:
        node = apply(functools.partial(_where_equal, side, otherwise), which, node)
    return node


def _where_equal(side: int, otherwise: float, which: jax.Array, x: jax.Array) -> jax.Array:
    return jnp.where(which.astype(bool) if side else ~which.astype(bool), x, jnp.asarray(otherwise, x.dtype))


def _total(start: Node, terms: list[Node], index: Node, guard: Any) -> Node | None:
    sums = [_summed(term, index, guard) for term in terms]
    parts = [part for part in (*sums, None if as_number(start) == 0 else start) if part]

    def add(*parts: jax.Array) -> jax.Array:
        return jnp.broadcast_to(functools.reduce(jnp.add, parts), start.aval.shape).astype(start.aval.dtype)

    return apply(add, *parts) if all(sums) else None


def _summed(term: Node, index: Node, guard: Any) -> Node | None:
    """None if that would store a matmul's result for each iteration."""
    varying = [place for place, source in enumerate(term.inputs) if index in source.leaves]
    if term.name == "dot_general":
        return _contracted(term, index, guard)
    if term.name == "reduce_sum":
        reduce = functools.partial(jnp.sum, dtype=term.aval.dtype)
        return _reduced(reduce, _gated(term.inputs[0], guard, 0), term.params["axes"], index)
    is_linear = term.name in (*LAYOUTS, "neg", "mul") or softmax.changes_precision(term)
    # A factor that is not finite would spoil a sum of no terms.
    if is_linear and len(varying) == 1 and not (guard and term.name == "mul"):
        inner = _summed(term.inputs[varying[0]], index, guard)
        return inner and substitute([term], {term.inputs[varying[0]]: inner})[0]
    if any(node.name == "dot_general" and index in node.leaves for node in in_order([term])):
        return None
    return _reduced(functools.partial(jnp.sum, dtype=term.aval.dtype), _gated(term, guard, 0), (), index)


def _merged(stacked: jax.Array, axis: int) -> jax.Array:
    """Lays the iterations' blocks side by side along one of their axes."""
    moved = jnp.moveaxis(stacked, 0, axis)
    return moved.reshape(*moved.shape[:axis], math.prod(moved.shape[axis : axis + 2]), *moved.shape[axis + 2 :])


def _reduced(reduce: Any, node: Node, axes: tuple[int, ...], index: Node) -> Node:
    return apply(lambda x: reduce(_merged(x, axes[0]), axes) if axes else reduce(x, 0), stack(node, index))


def _contracted(dot: Node, index: Node, guard: Any) -> Node | None:
    contracting, _ = dot.params["dimension_numbers"]
    if not contracting[0] or dot.run is None:
        return None
    run = dot.run
    operands = [stack(_gated(operand, guard, 0), index) for operand in dot.inputs]
    return apply(lambda a, b: run(_merged(a, contracting[0][0]), _merged(b, contracting[1][0])), *operands)
