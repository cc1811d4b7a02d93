"""Offloading to `pinned_host`. A card's memory is counted by compiling for one, so that needs no GPU."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.experimental import topologies
from numpy.testing import assert_allclose, assert_array_equal
from reference import normal

HOST, DEVICE = jax.memory.Space.Host, jax.memory.Space.Device
POLICIES = {
    "dots": jax.checkpoint_policies.offload_dot_with_no_batch_dims("device", "pinned_host"),
    "names": jax.checkpoint_policies.save_and_offload_only_these_names(
        names_which_can_be_saved=[],
        names_which_can_be_offloaded=["input", "hidden"],
        offload_src="device",
        offload_dst="pinned_host",
    ),
}


def layer(x, weights):
    x = checkpoint_name(x, "input")
    return x + jax.nn.gelu(checkpoint_name(x @ weights[0], "hidden")) @ weights[1], None


def gradient(policy, unroll=1):
    return jax.grad(lambda w, x: (lax.scan(jax.checkpoint(layer, policy=policy), x, w, unroll=unroll)[0] ** 2).mean())


def on_card(function, *arguments):
    """The memory that it needs. Each argument is a shape, or a shape and a kind of memory."""
    card = jax.sharding.SingleDeviceSharding(topologies.get_topology_desc("sm_90", "xlac").devices[0])

    def describe(argument):
        shape, kind = argument if isinstance(argument[-1], str) else (argument, "device")
        return jax.ShapeDtypeStruct(shape, np.float32, sharding=card.with_memory_kind(kind))

    described = jax.tree.map(describe, list(arguments), is_leaf=lambda node: isinstance(node, tuple))
    return jax.jit(function).lower(*described).compile().memory_analysis()


def pinned(x):
    return jax.device_put(x, jax.sharding.SingleDeviceSharding(jax.devices()[0], memory_kind="pinned_host"))


@pytest.mark.parametrize("unroll", [1, 2, True])
@pytest.mark.parametrize("policy", POLICIES)
def test_gradients_are_those_of_plain_remat(policy, unroll):
    arguments = [normal(4, 8, 32) / 4, normal(4, 32, 8) / 8], normal(16, 8)
    got, expected = (jax.jit(gradient(chosen, unroll))(*arguments) for chosen in (POLICIES[policy], None))
    for pair in zip(got, expected, strict=True):
        assert_allclose(*pair, rtol=1e-4, atol=1e-5)


def test_a_scan_keeps_its_residuals_off_the_card():
    shapes, hidden_bytes = ([(16, 512, 2048), (16, 2048, 512)], (8192, 512)), 8192 * 2048 * 4
    remat, dots, names = (on_card(gradient(policy), *shapes) for policy in (None, *POLICIES.values()))
    assert dots.temp_size_in_bytes <= 1.3 * remat.temp_size_in_bytes
    assert names.temp_size_in_bytes < remat.temp_size_in_bytes
    assert (remat.host_temp_size_in_bytes, dots.host_temp_size_in_bytes) == (0, 16 * hidden_bytes)


def streamed(weights, x):
    return lax.scan(lambda x, w: (jnp.tanh(x @ jax.device_put(w, DEVICE)), None), x, weights)[0]


def test_weights_stream_from_the_host():
    weights, x = normal(5, 8, 8) / 3, normal(4, 8)
    expected = functools.reduce(lambda x, w: np.tanh(x @ w), weights, x)
    assert_allclose(jax.jit(streamed)(pinned(weights), x), expected, atol=1e-5)
    memory = on_card(streamed, ((64, 2048, 2048), "pinned_host"), (8, 2048))
    assert memory.host_argument_size_in_bytes == 1 << 30 and memory.argument_size_in_bytes == 8 * 2048 * 4
    assert memory.temp_size_in_bytes < 1 << 26


def test_state_is_updated_in_the_hosts_memory():
    @functools.partial(jax.jit, donate_argnums=0)
    def step(moment, x):
        moment = jax.device_put(moment, DEVICE) / 2 + x
        return jax.device_put(moment, HOST), x - moment

    x = normal(300, 7)
    moment = pinned(np.zeros_like(x))
    for _ in range(3):
        moment, rest = step(moment, x)
    assert moment.sharding.memory_kind == "pinned_host"
    assert_allclose(moment, 1.75 * x, rtol=1e-6)
    assert_allclose(rest, -0.75 * x, rtol=1e-5)


@pytest.mark.parametrize("place", [-2, 0, 3, 9])
@pytest.mark.parametrize("axis", [0, 1])
def test_any_part_can_be_read_and_written(axis, place):
    def shifted(x, place, to_host, to_device):
        table = to_host(x * 2)
        part = to_device(lax.dynamic_slice_in_dim(table, place, 1, axis))
        table = lax.dynamic_update_slice_in_dim(table, to_host(part + 1), place + 1, axis)
        return to_device(lax.cond(place > 0, lambda: table, lambda: table[::-1]).T)

    x, moves = normal(6, 5), [functools.partial(jax.device_put, device=space) for space in (HOST, DEVICE)]
    expected = shifted(x, place, jnp.asarray, jnp.asarray)
    assert_array_equal(jax.jit(lambda x, place: shifted(x, place, *moves))(x, place), expected)


@pytest.mark.parametrize("count", [0, 1, 4])
def test_a_loop_of_unknown_length(count):
    def total(rows, count):
        row = functools.partial(lax.dynamic_index_in_dim, rows, keepdims=False)
        return lax.fori_loop(0, count, lambda i, sum_: sum_ + jax.device_put(row(i), DEVICE), jnp.zeros(33))

    rows = normal(4, 33)
    assert_allclose(jax.jit(total)(pinned(rows), count), rows[:count].sum(0), atol=1e-6)
