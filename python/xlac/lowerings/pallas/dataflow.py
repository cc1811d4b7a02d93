"""A kernel as a graph of pure operations, which is easier to rewrite than a jaxpr."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

# They only place their one operand's elements.
LAYOUTS = {"broadcast_in_dim", "reshape", "squeeze", "transpose", "slice"}
_MOST_KNOWN_VALUES = 1 << 22
_numbers = itertools.count()


@dataclasses.dataclass(eq=False, frozen=True)
class Node:
    """`name` is a primitive's, whose `params` it has, or one of this module's own."""

    name: str
    inputs: tuple["Node", ...]
    aval: Any
    run: Callable[..., Any] | None = None
    params: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    number: int = dataclasses.field(default_factory=lambda: next(_numbers), init=False)
    leaves: frozenset["Node"] = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        leaves = frozenset([self] if self.name == "leaf" else ()).union(*(node.leaves for node in self.inputs))
        object.__setattr__(self, "leaves", leaves - {self.params["index"]} if self.name == "over_index" else leaves)


def leaf(aval: Any) -> Node:
    return Node("leaf", (), aval)


def index(values: range, dtype: Any, level: int) -> Node:
    """A leaf that takes each of these values. Those that are in use together have different levels."""
    return Node("leaf", (), jax.ShapeDtypeStruct((), dtype), params={"values": values, "level": level})


def constant(value: Any, aval: Any) -> Node:
    return Node("constant", (), aval, lambda: value, {"value": value})


def apply(function: Callable[..., Any], *inputs: Node) -> Node:
    types = [jax.ShapeDtypeStruct(node.aval.shape, node.aval.dtype) for node in inputs]
    return Node("function", inputs, jax.eval_shape(function, *types), function)


def stack(node: Node, over: Node) -> Node:
    """The node's value for each of an index's, along a new first dimension."""
    aval = jax.ShapeDtypeStruct((len(over.params["values"]), *node.aval.shape), node.aval.dtype)
    own = dataclasses.replace(over)  # the result may be used where `over` is
    return Node("over_index", tuple(substitute([node], {over: own})), aval, params={"index": own})


def arange(node: Node) -> Any:
    """All the values of an index."""
    values = node.params["values"]
    return jnp.arange(len(values), dtype=node.aval.dtype) + values.start


def simplified(node: Node) -> Node:
    """Looks through what a kernel's reads and writes of whole blocks leave behind, and through settled choices."""
    first = node.inputs[0] if node.inputs else node
    if node.name == "select_n":
        which = known(first)
        if which is not None and (which == which.flat[0]).all():
            return node.inputs[1 + int(which.flat[0])]
        if len(set(node.inputs[1:])) == 1:
            return node.inputs[1]
    elif node.name in ("broadcast_in_dim", "reshape", "slice", "dynamic_slice", "convert_element_type", "copy"):
        is_same = (first.aval.shape, first.aval.dtype) == (node.aval.shape, node.aval.dtype)
        if is_same and node.params.get("dimensions") is None:
            return first
    elif node.name == "dynamic_update_slice" and node.inputs[1].aval.shape == node.aval.shape:
        return node.inputs[1]
    return node


def in_order(nodes: Iterable[Node], enters: Callable[[Node], bool] = lambda _: True) -> list[Node]:
    """These and all that they are made from, each after its inputs."""
    seen, pending = set(), list(nodes)
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += node.inputs if enters(node) else ()
    return sorted(seen, key=lambda node: node.number)


def substitute(nodes: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    new = dict(replacements)
    for node in in_order(nodes, lambda node: node not in replacements):
        if node not in new:
            inputs = tuple(new[source] for source in node.inputs)
            new[node] = node if inputs == node.inputs else simplified(dataclasses.replace(node, inputs=inputs))
    return [new[node] for node in nodes]


def evaluate(nodes: Sequence[Node], given: Mapping[Node, Any]) -> list[Any]:
    """Traces the operations. `given` has the value of each leaf."""
    values = dict(given)

    def at(node: Node, place: jax.Array) -> Any:
        return evaluate(node.inputs, {**values, node.params["index"]: place})[0]

    for node in in_order(nodes, lambda node: node not in given and node.name != "over_index"):
        if node.name == "over_index" and node not in values:
            values[node] = jax.vmap(functools.partial(at, node))(arange(node.params["index"]))
        elif node.run and node not in values:
            values[node] = node.run(*(values[source] for source in node.inputs))
    return [values[node] for node in nodes]


def _divide(a: Any, b: Any) -> Any:
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **dict.fromkeys([*LAYOUTS, "convert_element_type"], lambda a: a),
    **{name: getattr(np, name) for name in ("add", "sign", "exp", "exp2")},
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "rem": np.fmod,
    "neg": np.negative,
    "max": np.maximum,
    "min": np.minimum,
    "clamp": lambda low, a, high: np.clip(a, low, high),
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "not": np.invert,
    "select_n": lambda which, *cases: np.choose(which.astype(int), cases, mode="clip"),
}


def known(node: Node) -> np.ndarray[Any, Any] | None:
    """The one value of all the node's elements, if indices and constants settle it.

    The array has a dimension for each index, counting levels from the last.
    """
    if not all("values" in source.params for source in node.leaves):
        return None
    if math.prod(len(source.params["values"]) for source in node.leaves) > _MOST_KNOWN_VALUES:
        return None
    values: dict[Node, Any] = {}
    for step in in_order([node], lambda step: step.name in _ARITHMETIC):
        if step.name == "leaf":
            value = np.reshape(step.params["values"], [-1] + [1] * step.params["level"])
        elif step.name == "constant" and not step.aval.shape and not isinstance(step.params["value"], jax.Array):
            value = step.params["value"]
        elif step.name in _ARITHMETIC:
            with np.errstate(all="ignore"):
                value = _ARITHMETIC[step.name](*(values[source] for source in step.inputs))
        else:
            return None
        with np.errstate(all="ignore"):
            values[step] = np.asarray(value).astype(step.aval.dtype)
    result: np.ndarray[Any, Any] = values[node]
    return result


def as_number(node: Node) -> float | None:
    """The value of every element, if that is one constant."""
    value = None if node.leaves else known(node)
    return None if value is None or value.dtype.kind == "c" else float(value)
