"""cuDNN's attention, as the plain attention that xlac compiles to its own fused kernels."""

import functools
import types
from typing import Any

import jax
import jax.numpy as jnp
from jax._src.cudnn.fused_attention_stablehlo import AttentionLayout, MaskType, has_padding
from jax._src.interpreters import mlir

# The operands after the query, key, value and bias. One that is not given is empty.
_TABLES = "q_seqlen", "kv_seqlen", "q_offsets", "kv_offsets", "page_table_k", "page_table_v"
_MASKED = -0.7 * float(jnp.finfo(jnp.float32).max)


def lower(context: mlir.LoweringRuleContext, *operands: Any, **parameters: Any) -> Any:
    if parameters["mask_type"] == MaskType.ALIBI:
        raise NotImplementedError("xlac's attention has no ALiBi mask: pass it as a bias")

    def run(*arrays: jax.Array) -> Any:
        call = types.SimpleNamespace(**dict(zip(_TABLES, arrays[4:], strict=False)), **parameters)
        if "is_training" in parameters:
            results = _attend(call, arrays[10:], *arrays[:4])
        else:
            # The scores are computed again, so nothing that the forward pass saved is used.
            _, gradients = jax.vjp(lambda *inputs: _attend(call, arrays[13:], *inputs)[0], *arrays[:4])
            results = gradients(arrays[12])
        return results[: len(context.avals_out)]

    return mlir.lower_fun(run)(context, *operands)


def _attend(call: Any, extras: Any, query: jax.Array, key: jax.Array, value: jax.Array, bias: jax.Array) -> Any:
    """The result, and the logarithm of each softmax's denominator. `extras` are the arguments of a `score_mod`."""
    has_heads_first = call.layout == AttentionLayout.BNTH.value
    if has_heads_first:
        query, key, value = (x.swapaxes(1, 2) for x in (query, key, value))
    if call.page_table_k.size:
        key, value = _unpaged(key, call.page_table_k), _unpaged(value, call.page_table_v)
    key, value = (jnp.repeat(x, query.shape[2] // x.shape[2], axis=2) for x in (key, value))

    einsum = functools.partial(jnp.einsum, precision=jax.lax.Precision.DEFAULT)
    scores = einsum("bqhd,bkhd->bhqk", query, key, preferred_element_type=jnp.float32) * jnp.float32(call.scale)
    if bias.size:
        scores += bias.astype(jnp.float32)
    if modify := getattr(call, "score_mod", None):
        scores = modify(scores, *extras)
    conditions, is_present = _masks(call, *scores.shape[2:])
    if conditions:
        scores = jnp.where(functools.reduce(jnp.logical_and, conditions)[:, None], scores, _MASKED)
    weights = jax.nn.softmax(scores)
    if call.dropout_rate:
        is_kept = jax.random.bernoulli(jax.random.key(call.seed), 1 - call.dropout_rate, weights.shape)
        weights *= is_kept.astype(weights.dtype) / (1 - call.dropout_rate)
    result = einsum("bhqk,bkhd->bqhd", weights.astype(value.dtype), value)
    if is_present is not None:
        result = jnp.where(is_present[:, :, None, None], result, 0)
    totals = jax.nn.logsumexp(scores, axis=3)
    if call.q_offsets.size:
        totals = _by_sequence(totals, call.q_offsets[:, :-1], call.q_seqlen >= 0)
    return result.swapaxes(1, 2) if has_heads_first else result, totals


def _by_sequence(totals: jax.Array, starts: jax.Array, is_used: jax.Array) -> jax.Array:
    """Gives each packed sequence a row that it starts, with the unused rows last."""
    order = jnp.argsort(~is_used.ravel())
    return jax.vmap(lambda row, start: jnp.roll(totals[row], -start, 1))(
        order // starts.shape[1], starts.ravel()[order]
    )


def _unpaged(pages: jax.Array, table: jax.Array) -> jax.Array:
    return pages[table[:, 0, :, 0]].reshape(len(table), -1, *pages.shape[2:])


def _masks(call: Any, queries: int, keys: int) -> tuple[list[jax.Array], jax.Array | None]:
    """What must hold for a query to see a key, each of `[batch, query, key]`, and which queries are not padding."""
    rows, columns, conditions, is_present = jnp.arange(queries)[None], jnp.arange(keys)[None], [], None
    if call.q_offsets.size:
        row_sequences, rows = _unpacked(rows, call.q_offsets, call.q_seqlen)
        column_sequences, columns = _unpacked(columns, call.kv_offsets, call.kv_seqlen)
        conditions, is_present = [row_sequences[:, :, None] == column_sequences[:, None]], row_sequences >= 0
    elif has_padding(call.mask_type) or call.page_table_k.size:
        conditions, is_present = [(columns < call.kv_seqlen[:, None])[:, None]], rows < call.q_seqlen[:, None]
    if call.mask_type in (MaskType.CAUSAL, MaskType.PADDING_CAUSAL) or call.sliding_window_length:
        conditions.append(columns[:, None] <= rows[:, :, None])
    if call.sliding_window_length:
        conditions.append(columns[:, None] > rows[:, :, None] - call.sliding_window_length)
    return conditions, is_present


def _unpacked(positions: jax.Array, offsets: jax.Array, lengths: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The sequence that each position belongs to, or -1, and its place in that sequence."""
    starts = offsets[:, None, : lengths.shape[1]]
    places = positions[:, :, None] - starts
    is_inside = (starts >= 0) & (places >= 0) & (places < lengths[:, None])
    return jnp.where(is_inside.any(2), is_inside.argmax(2), -1), jnp.where(is_inside, places, 0).sum(2)
