"""A PyTorch module as a JAX function: `torch.export` captures its graph, and torchax has JAX code for its operators."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

try:
    import torch
    from torch.export.graph_signature import InputKind, OutputKind
    from torch.utils import _pytree as pytree
    from torchax.ops import jaten, mappings, ops_registry  # noqa: F401 (importing `jaten` registers the operators)
except ImportError as error:
    raise ImportError("exporting a PyTorch module needs torchax: install `xlac[torch]`") from error

# The argument that holds the module's parameters and buffers.
STATE = "state_dict"

_aten = torch.ops.aten


def convert(
    module: Any, bound: inspect.BoundArguments, axes: Mapping[str, Mapping[int, Any]]
) -> tuple[Callable[[Mapping[str, Any]], Any], dict[str, Any]]:
    """A function of arguments by name, and their values: the module's inputs, and its state."""
    if module.training:
        raise ValueError("the module is in training mode: call its `eval()` first")
    examples = {name: _example(value, axes.get(name, {})) for name, value in bound.arguments.items()}
    given = inspect.BoundArguments(bound.signature, examples)
    shapes = torch.export.ShapesCollection()
    for name, own in axes.items():
        for tensor in filter(torch.is_tensor, pytree.tree_leaves(examples[name])):
            shapes[tensor] = {axis % tensor.ndim: torch.export.Dim.DYNAMIC for axis in own}
    with torch.no_grad():
        program = torch.export.export(module, given.args, given.kwargs, dynamic_shapes=shapes)
        _check_ranges(program, axes)
        decompositions = torch.export.default_decompositions()
        for kept in (_aten.scaled_dot_product_attention.default, _aten.linear.default):
            decompositions.pop(kept)
        program = program.run_decompositions(decompositions)

    specs = program.graph_signature
    if changed := [spec.target for spec in specs.output_specs if spec.kind != OutputKind.USER_OUTPUT]:
        raise ValueError(f"the module changes {', '.join(changed)} in place: pass such state in, and return it")
    tensors = {**program.state_dict, **program.constants}
    state = {
        spec.target: _to_numpy(tensors[spec.target]) for spec in specs.input_specs if spec.kind != InputKind.USER_INPUT
    }
    # Other values, such as flags, are part of the captured graph.
    inputs = {name: value for name, value in examples.items() if any(map(torch.is_tensor, pytree.tree_leaves(value)))}

    def call(values: Mapping[str, Any]) -> Any:
        traced = inspect.BoundArguments(bound.signature, {name: values.get(name, examples[name]) for name in examples})
        user_inputs = iter(program.call_spec.in_spec.flatten_up_to((traced.args, traced.kwargs)))
        flat = [
            next(user_inputs) if s.kind == InputKind.USER_INPUT else values[STATE][s.target] for s in specs.input_specs
        ]
        results = _Interpreter(program.graph_module).run(*flat, enable_io_processing=False)
        return _plain(pytree.tree_unflatten(results, program.call_spec.out_spec))

    return call, {**pytree.tree_map_only(torch.Tensor, _to_numpy, inputs), STATE: state}


def _example(value: Any, axes: Mapping[int, Any]) -> Any:
    """PyTorch takes a size of 1 for a constant, and one tensor that is passed twice for one argument."""

    def prepare(leaf: Any) -> Any:
        tensor = torch.as_tensor(leaf).detach().cpu().clone()
        for axis in axes:
            if not -tensor.ndim <= axis < tensor.ndim:
                raise ValueError(f"an argument has the shape {tuple(tensor.shape)}, and so no axis {axis}")
            tensor = torch.cat([tensor, tensor], axis) if tensor.shape[axis] == 1 else tensor
        return tensor

    return pytree.tree_map_only((torch.Tensor, np.ndarray), prepare, value)


def _check_ranges(program: Any, axes: Mapping[str, Mapping[int, Any]]) -> None:
    """Python's branches on sizes were taken once, for the examples. PyTorch says for which sizes that holds."""
    placeholders = {node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")}
    for name, own in axes.items():
        for axis, dim in own.items() if torch.is_tensor(placeholders.get(name)) else ():
            valid = program.range_constraints.get(placeholders[name].shape[axis].node.expr)
            # It assumes that every dynamic size is at least 2.
            if valid is not None and (dim.max > valid.upper or max(dim.min, 2) < valid.lower):
                raise ValueError(f"axis {axis} of {name!r} is {dim}, but the module needs {valid.lower}..{valid.upper}")


def _to_numpy(tensor: Any) -> np.ndarray:
    raw = tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
    return np.asarray(raw.view(mappings.t2j_dtype(tensor.dtype)).reshape(tensor.shape))


@jax.tree_util.register_pytree_with_keys_class
class _Fields(dict[str, Any]):
    """Results by name, in their own order. JAX would sort a plain `dict`."""

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], tuple[str, ...]]:
        return [(jax.tree_util.DictKey(key), value) for key, value in self.items()], tuple(self)

    @classmethod
    def tree_unflatten(cls, keys: Iterable[str], values: Iterable[Any]) -> "_Fields":
        return cls(zip(keys, values, strict=True))


def _plain(value: Any) -> Any:
    """Containers that JAX knows in place of others, such as those of the transformers library."""
    if isinstance(value, Mapping):
        return _Fields({key: _plain(member) for key, member in value.items()})
    return [_plain(member) for member in value] if isinstance(value, list | tuple) else value


class _Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target in _OPERATORS:
            return _OPERATORS[target](*args, **kwargs)
        if not isinstance(target, torch._ops.OpOverload):
            return super().call_function(target, args, kwargs)
        known = ops_registry.all_aten_ops.get(target) or ops_registry.all_aten_ops.get(target.overloadpacket)
        if known is None or not known.is_jax_function:
            raise NotImplementedError(f"torchax has no JAX code for {target}")
        return known.func(*args, **kwargs)

    def run_node(self, node: Any) -> Any:
        result, expected = super().run_node(node), node.meta.get("val")
        # The two libraries promote types differently.
        if node.op == "call_function" and torch.is_tensor(expected):
            return jnp.asarray(result).astype(mappings.t2j_dtype(expected.dtype))
        return result


def _attention(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    attn_mask: jax.Array | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> jax.Array:
    if dropout_p:
        raise NotImplementedError("attention with dropout cannot be exported")
    if enable_gqa:
        key, value = (jnp.repeat(x, query.shape[-3] // x.shape[-3], axis=-3) for x in (key, value))
    wide = jnp.promote_types(query.dtype, jnp.float32)
    scores = jnp.einsum("...qd,...kd->...qk", query, key, preferred_element_type=wide)
    scores *= 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    if is_causal:
        attn_mask = jnp.tri(query.shape[-2], key.shape[-2], dtype=bool)
    if attn_mask is None:
        return jax.nn.softmax(scores).astype(value.dtype) @ value
    is_kept = attn_mask if attn_mask.dtype == bool else attn_mask != -jnp.inf
    scores = jnp.where(is_kept, scores, -jnp.inf) if attn_mask.dtype == bool else scores + attn_mask
    # PyTorch gives zeros for a query that sees no key.
    return jnp.where(is_kept.any(-1, keepdims=True), jax.nn.softmax(scores).astype(value.dtype) @ value, 0)


def _linear(x: jax.Array, weight: jax.Array, bias: jax.Array | None = None) -> jax.Array:
    product = jnp.tensordot(x, weight, (-1, -1))
    return product if bias is None else product + bias


def _gelu(x: jax.Array, approximate: str = "none") -> jax.Array:
    return jax.nn.gelu(x) if approximate == "tanh" else x * 0.5 * (1 + jax.lax.erf(x * math.sqrt(0.5)))


def _arange(start: Any, end: Any, step: Any = 1, **_: Any) -> jax.Array:
    return jnp.arange(start, end, step)


# PyTorch's decompositions would hide the first three from the compiler, and torchax's `arange` needs constant sizes.
_OPERATORS: dict[Any, Callable[..., Any]] = {
    _aten.scaled_dot_product_attention.default: _attention,
    _aten.linear.default: _linear,
    _aten.gelu.default: _gelu,
    _aten.arange.start_step: _arange,
    torch.sym_max: jax.core.max_dim,
    torch.sym_min: jax.core.min_dim,
}
