"""Traces a kernel again, without the primitives that `vmap` has no rule for.

One is `program_id`. It becomes the grid's index when it is bound, so the loops and branches around it are traced too.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax._src import core, source_info_util
from jax._src.interpreters import batching

CALLS = {"jit", "eval_jaxpr", "closed_call", "custom_jvp_call", "custom_vjp_call"}
_EQUIVALENTS: dict[str, Callable[..., Any]] = {
    "broadcast_to": jnp.broadcast_to,
    "debug_barrier_p": list,
    "max_contiguous": lambda x, **_: x,
    "multiple_of": lambda x, **_: x,
    "reciprocal": lambda x, **_: 1 / x,
}


def evaluate(jaxpr: Any, *arguments: Any) -> list[Any]:
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*jaxpr.consts, *arguments], strict=True))

    def find(atom: Any) -> Any:
        return atom.val if isinstance(atom, core.Literal) else values[atom]

    for equation in jaxpr.eqns:
        run = functools.partial(_replaced, equation) if _is_unbatchable(equation) else functools.partial(bind, equation)
        values |= zip(equation.outvars, jax.tree.leaves(run(*map(find, equation.invars))), strict=True)
    return [find(atom) for atom in jaxpr.outvars]


def bind(equation: Any, *operands: Any) -> Any:
    names = source_info_util.current_name_stack() + equation.source_info.name_stack
    with source_info_util.user_context(equation.source_info.traceback, name_stack=names), equation.ctx.manager:
        return equation.primitive.bind(*operands, **equation.primitive.get_bind_params(equation.params))


def _is_unbatchable(equation: Any) -> bool:
    if inner := [*core.jaxprs_in_params(equation.params)]:
        return any(_is_unbatchable(it) for jaxpr in inner for it in jaxpr.eqns)
    has_rule = equation.primitive in batching.fancy_primitive_batchers
    return equation.primitive.name in ("program_id", *_EQUIVALENTS) or (bool(equation.invars) and not has_rule)


def _replaced(equation: Any, *operands: Any) -> Any:
    name, params = equation.primitive.name, equation.params
    if name in _EQUIVALENTS:
        return _EQUIVALENTS[name](*operands, **params)
    if name == "elementwise_inline_asm_p" and params["asm"].startswith("tanh.approx"):
        return jnp.tanh(*operands)
    if name in CALLS:
        return evaluate(params["call_jaxpr" if "call_jaxpr" in params else "jaxpr"], *operands)
    if name == "cond" and not params.get("branches_platforms"):
        return lax.switch(operands[0], [functools.partial(evaluate, it) for it in params["branches"]], *operands[1:])
    if name == "while":
        first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        return lax.while_loop(
            lambda state: evaluate(params["cond_jaxpr"], *operands[:first], *state)[0],
            lambda state: evaluate(params["body_jaxpr"], *operands[first:second], *state),
            [*operands[second:]],
        )
    if name == "scan":
        constants, start, rows = map(list, params["ft_in"].update(operands).unpack())

        def step(state: list[Any], row: list[Any]) -> Any:
            results = evaluate(params["jaxpr"], *constants, *state, *row)
            return results[: len(state)], results[len(state) :]

        return lax.scan(step, start, rows, params["length"], params["reverse"])
    run = functools.partial(bind, equation)
    return jax.custom_batching.sequential_vmap(run)(*operands) if operands else run()
