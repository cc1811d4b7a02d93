"""The memory and time of a scan's gradient under each policy: JAX_PLATFORMS=xlac python offloading.py [ROWS WIDTH]"""

import sys
import timeit

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name

LAYERS = 16


def offloading(*names):
    return jax.checkpoint_policies.save_and_offload_only_these_names(
        names_which_can_be_saved=[], names_which_can_be_offloaded=names, offload_src="device", offload_dst="pinned_host"
    )


POLICIES = {
    "plain remat": None,
    "inputs": offloading("input"),
    "matmuls": jax.checkpoint_policies.offload_dot_with_no_batch_dims("device", "pinned_host"),
    "inputs and hidden": offloading("input", "hidden"),
}


def layer(x, weights):
    up, down = weights
    x = checkpoint_name(x, "input")
    return x + jax.nn.gelu(checkpoint_name(x @ up, "hidden")) @ down, None


def gradient(policy):
    step = jax.checkpoint(layer, policy=policy, prevent_cse=False)
    return jax.jit(jax.grad(lambda weights, x: jnp.mean(jax.lax.scan(step, x, weights)[0] ** 2)))


def measure(function, *arguments):
    """The result, the memory, and the least milliseconds of 5 calls."""
    compiled = function.lower(*arguments).compile()
    times = timeit.repeat(lambda: jax.block_until_ready(compiled(*arguments)), number=1, repeat=5)
    return compiled(*arguments), compiled.memory_analysis(), min(times) * 1e3


if __name__ == "__main__":
    rows, width = map(int, sys.argv[1:] or (8192, 1024))
    shapes = (LAYERS, width, 4 * width), (LAYERS, 4 * width, width), (rows, width)
    up, down, x = map(jax.random.normal, jax.random.split(jax.random.key(0), 3), shapes)
    weights, expected = (up / width**0.5, down / (LAYERS * width) ** 0.5), None
    for name, policy in POLICIES.items():
        got, memory, time = measure(gradient(policy), weights, x)
        expected = expected or got
        error = max(abs(a - b).max() / abs(b).max() for a, b in zip(got, expected, strict=True))
        card, host = memory.temp_size_in_bytes >> 20, memory.host_temp_size_in_bytes >> 20
        print(f"{name:18} {card:6} MiB on the card, {host:6} MiB on the host, {time:7.1f} ms, error {error:.0e}")
