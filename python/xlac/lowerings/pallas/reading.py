"""Reads a jaxpr as a dataflow graph. Calls are inlined, branches become selects, and some loops are closed."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax._src import core

from xlac.lowerings.pallas import loops
from xlac.lowerings.pallas.batchable import CALLS, bind
from xlac.lowerings.pallas.dataflow import Node, as_number, constant, index, known, leaf, simplified, substitute


def read(jaxpr: Any, arguments: Sequence[Node], level: int) -> list[Node]:
    """The nodes of its results. `level` is the first that no enclosing index has."""
    nodes = {
        variable: constant(value, variable.aval) for variable, value in zip(jaxpr.constvars, jaxpr.consts, strict=True)
    }
    nodes |= zip(jaxpr.invars, arguments, strict=True)

    def find(atom: Any) -> Node:
        return constant(atom.val, atom.aval) if isinstance(atom, core.Literal) else nodes[atom]

    for equation in jaxpr.eqns:
        inputs = [find(atom) for atom in equation.invars]
        results = _expanded(equation, inputs, level)
        nodes |= zip(equation.outvars, _as_written(equation, inputs) if results is None else results, strict=True)
    return [find(atom) for atom in jaxpr.outvars]


def _expanded(equation: Any, inputs: list[Node], level: int) -> list[Node] | None:
    name, params = equation.primitive.name, equation.params
    if name in CALLS:
        return read(params["call_jaxpr" if "call_jaxpr" in params else "jaxpr"], inputs, level)
    if name == "cond" and not params.get("branches_platforms"):
        sides = zip(*(read(branch, inputs[1:], level) for branch in params["branches"]), strict=True)
        return [simplified(Node("select_n", (inputs[0], *cases), cases[0].aval, lax.select_n)) for cases in sides]
    if name == "scan":
        return _scan(equation, inputs, level)
    return _while(params, inputs, level) if name == "while" else None


def _as_written(equation: Any, inputs: list[Node]) -> list[Node]:
    run = functools.partial(bind, equation)
    if not equation.primitive.multiple_results:
        return [
            simplified(Node(equation.primitive.name, tuple(inputs), equation.outvars[0].aval, run, equation.params))
        ]
    whole = Node("results", tuple(inputs), None, run)
    return [Node("result", (whole,), it.aval, operator.itemgetter(place)) for place, it in enumerate(equation.outvars)]


def _scan(equation: Any, inputs: list[Node], level: int) -> list[Node] | None:
    body, length = equation.params["jaxpr"], equation.params["length"]
    inner, outer = ([atom.aval.shape for atom in (*it.invars, *it.outvars)] for it in (body, equation))
    if inner != outer or not isinstance(length, int) or length == 0:
        return None  # it scans over arrays, or stacks its results
    split = len(inputs) - len(equation.outvars)
    return _loop(body, inputs[:split], inputs[split:], level, length)


def _while(params: Any, inputs: list[Node], level: int) -> list[Node] | None:
    first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    test = functools.partial(read, params["cond_jaxpr"], level=level + 1)
    return _loop(
        params["body_jaxpr"],
        inputs[first:second],
        inputs[second:],
        level,
        lambda state: test(inputs[:first] + state)[0],
    )


def _loop(body: Any, constants: list[Node], starts: list[Node], level: int, trips: Any) -> list[Node] | None:
    """`trips` is their count, or gives the condition for a state."""
    state = [leaf(start.aval) for start in starts]
    following = read(body, constants + state, level + 1)
    fixed = {old: start for old, new, start in zip(state, following, starts, strict=True) if old is new}
    counters = {old: start for old, new, start in zip(state, following, starts, strict=True) if _counts(old, new)}
    if isinstance(trips, int):
        first, end = (constant(np.int32(bound), jax.ShapeDtypeStruct((), np.int32)) for bound in (0, trips))
    else:
        (test,) = substitute([trips(state)], fixed)
        if test.name != "lt" or test.inputs[0] not in counters or test.inputs[1].leaves & {*state}:
            return None
        first, end = counters[test.inputs[0]], test.inputs[1]
    firsts, ends = known(first), known(end)
    if firsts is None or ends is None or not 0 <= firsts.min() < ends.max():
        return None
    place, active = index(range(firsts.min(), ends.max()), first.aval.dtype, level), None
    if firsts.min() != firsts.max() or ends.min() != ends.max():
        active = _operation(lambda place, first, end: (place >= first) & (place < end), place, first, end)

    def counts(now: Node) -> dict[Node, Node]:
        return {
            old: now if start is first else _operation(_advanced, start, first, now) for old, start in counters.items()
        }

    carried = [number for number, old in enumerate(state) if old not in fixed and old not in counters]
    following = substitute(following, fixed | counts(place))
    totals = loops.close([loops.Carry(state[it], starts[it], following[it]) for it in carried], place, active)
    if totals is None:
        return None
    finals = (
        fixed
        | counts(_operation(lax.max, first, end))
        | {state[it]: total for it, total in zip(carried, totals, strict=True)}
    )
    return [finals[old] for old in state]


def _advanced(start: jax.Array, first: jax.Array, now: jax.Array) -> jax.Array:
    return start + (now - first).astype(start.dtype)


def _counts(old: Node, new: Node) -> bool:
    is_integer = not old.aval.shape and jnp.issubdtype(old.aval.dtype, jnp.integer)
    return is_integer and new.name == "add" and new.inputs[0] is old and as_number(new.inputs[1]) == 1


def _operation(function: Any, *inputs: Node) -> Node:
    """Of scalars, under its primitive's name, so that its values can be known."""
    types = [jax.ShapeDtypeStruct((), node.aval.dtype) for node in inputs]
    return read(jax.make_jaxpr(function)(*types), inputs, 0)[0]
