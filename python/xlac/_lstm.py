"""`jax.experimental.rnn.lstm`, which Keras calls on any GPU, as scans in place of cuDNN."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import rnn

from xlac._platform import is_tracing_for_xla


def enable() -> None:
    """The function is changed in place, since a program may have imported it already."""
    lstm: Any = rnn.lstm
    their_call, their_forward, their_backward = lstm.fun, lstm.fwd, lstm.bwd

    @functools.wraps(their_call)
    def call(*arguments: Any) -> Any:
        return (their_call if is_tracing_for_xla() else _lstm)(*arguments)

    def forward(*arguments: Any) -> Any:
        if is_tracing_for_xla():
            return their_forward(*arguments)
        return jax.vjp(lambda *arrays: _lstm(*arrays, *arguments[4:]), *arguments[:4])

    def backward(*arguments: Any) -> Any:
        *_, residuals, gradients = arguments
        return (*residuals(gradients), None) if callable(residuals) else their_backward(*arguments)

    lstm.fun = call
    lstm.defvjp(forward, backward)


@functools.partial(jax.jit, static_argnums=range(5, 11))
def _lstm(
    x: jax.Array,
    first_h: jax.Array,
    first_c: jax.Array,
    packed: jax.Array,
    lengths: jax.Array,
    input_size: int,
    hidden_size: int,
    layers: int,
    dropout: float,
    bidirectional: bool,
    precision: Any,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    weights = rnn.unpack_lstm_weights(packed, input_size, hidden_size, layers, bidirectional)
    is_present = jnp.arange(x.shape[1])[:, None, None] < lengths[None, :, None]
    project = functools.partial(jnp.einsum, "...i,oi->...o", precision=precision)

    def sweep(x: jax.Array, number: int, reverse: bool) -> Any:
        from_input, from_hidden, input_bias, hidden_bias = (kind[number] for kind in weights)

        def step(state: Any, given: Any) -> Any:
            (h, c), (gates, is_present) = state, given
            write, keep, value, show = jnp.split(gates + project(h, from_hidden), 4, axis=1)
            new_c = jax.nn.sigmoid(keep) * c + jax.nn.sigmoid(write) * jnp.tanh(value)
            new_h = jax.nn.sigmoid(show) * jnp.tanh(new_c)
            return (jnp.where(is_present, new_h, h), jnp.where(is_present, new_c, c)), jnp.where(is_present, new_h, 0)

        gates = project(x, from_input) + (input_bias + hidden_bias)[None, None]
        return jax.lax.scan(step, (first_h[number], first_c[number]), (gates, is_present), reverse=reverse)

    x, directions = x.swapaxes(0, 1), 1 + bidirectional
    last: list[Any] = []
    for layer in range(layers):
        if layer and dropout:
            # The function takes no key, so cuDNN's masks are the same in every call too.
            x = jnp.where(jax.random.bernoulli(jax.random.key(layer), dropout, x.shape), 0, x / (1 - dropout))
        states, outputs = zip(*(sweep(x, layer * directions + way, way == 1) for way in range(directions)), strict=True)
        x = jnp.concatenate(outputs, axis=2)
        last += states
    return x.swapaxes(0, 1), jnp.stack([h for h, _ in last]), jnp.stack([c for _, c in last])
