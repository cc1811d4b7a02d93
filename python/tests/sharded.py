"""What the tests of sharded programs share: meshes, a look at a plan's collectives, and GPT-2 on several devices."""

import os
import re

import jax
import numpy as np
import workloads
from jax import P

# Depth, width, heads, vocabulary, batch and length. The full ones are those of `gpt2_train`, with a batch that divides.
GPT2 = (4, 256, 4, 4096, 4, 128) if os.environ.get("XLAC_FULL_MODEL") else (1, 32, 4, 64, 4, 12)


def mesh(**axes):
    return jax.sharding.Mesh(np.reshape(jax.devices()[: np.prod([*axes.values()])], [*axes.values()]), [*axes])


def place(array, sharding):
    """Each process contributes its own blocks, so nothing is sent."""
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


def collectives(compiled):
    """The kind and the result types of each collective that moves data."""
    calls = re.findall(r'xlac\.collective".*?backend_config="([\w-]+)\(([^"]*)\)"', compiled.as_text())
    return [(kind, types.split()) for kind, types in calls if kind != "partition-id"]


def kinds(compiled):
    return sorted(kind for kind, _ in collectives(compiled))


def gpt2():
    """The same weights in every process, whatever was drawn before."""
    workloads._rng = np.random.default_rng(1)
    return workloads.gpt2_step(False, *GPT2)


def gpt2_specs(strategy, params):
    """Of the parameters, and of the tokens."""
    if strategy == "data":
        return jax.tree.map(lambda _: P(), params), P("x")
    if strategy == "fully_sharded":
        return jax.tree.map(lambda _: P("x"), params), P("x")
    norm, columns, rows = (P(), P()), (P(None, "x"), P("x")), (P("x"), P())
    return (P("x"), P(), [[norm, columns, rows, norm, columns, rows]] * len(params[2]), norm), P()


def train(case, strategy, devices, steps=2):
    """The compiled step, the state at the end, and each loss."""
    params, tokens = gpt2_specs(strategy, case.args[0])
    grid = jax.sharding.Mesh(devices, "x")
    shardings = jax.tree.map(lambda spec: jax.NamedSharding(grid, spec), (params, params, params, tokens))
    *state, tokens = jax.tree.map(place, case.args, shardings)
    step = jax.jit(case.fn, donate_argnums=(0, 1, 2)).lower(*state, tokens).compile()
    losses = []
    for _ in range(steps):
        *state, loss = step(*state, tokens)
        losses.append(float(loss))
    return step, state, losses
