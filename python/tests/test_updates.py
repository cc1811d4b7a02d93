"""A small update of a large array costs its own size, even if what it replaces is still needed."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from reference import assert_like_xla, normal

ROWS, STEPS = 4096, 200


def swap(x, y, i, j):
    return x.at[i].set(x[j]).at[j].set(x[i]), y


def exchange(x, y, i, j):
    return x.at[i].set(y[j]), y.at[j].set(x[i])


def old_after_new(read, update):
    def step(x, y, i, j):
        old, x = read(x, i), update(x, y[j], i)
        return x, y.at[i].set(old - x[j] / 2)

    return step


def put(x, row, i):
    return x.at[i].set(row)


def put_if_positive(x, row, i):
    return lax.cond(row[0] > 0, lambda x: put(x, jnp.sort(row), i), lambda x: x, x)


def put_several(x, row, i):
    return lax.fori_loop(0, i % 3, lambda k, x: put(x, row, i - k), x)


@pytest.mark.parametrize(
    "step",
    [
        swap,
        exchange,
        old_after_new(lambda x, i: x[i], put),
        old_after_new(lambda x, i: x[0], put),
        old_after_new(lambda x, i: x[jnp.stack([i, i // 2])].sum(0), put),
        old_after_new(lambda x, i: lax.optimization_barrier(x[i]), put),
        old_after_new(lambda x, i: x[i], put_if_positive),
        old_after_new(lambda x, i: x[i], put_several),
    ],
)
def test_old_rows_are_saved_and_not_the_array(step):
    def run(x, y, places):
        return lax.scan(lambda state, place: (step(*state, *place), None), (x, y), places)[0]

    arguments = normal(ROWS, 16), 1 + normal(ROWS, 16), np.arange(2 * STEPS, dtype=np.int32).reshape(-1, 2) ** 2 % 7
    assert_like_xla(run, *arguments)
    compiled = jax.jit(run, donate_argnums=(0, 1)).lower(*arguments).compile()
    assert compiled.cost_analysis()["bytes accessed"] < STEPS * arguments[0].nbytes / 4


def test_a_checkpointed_layer_is_updated_in_its_stack():
    def run(stack, x):
        def step(i, state):
            stack, x = state
            layer = lax.dynamic_index_in_dim(stack, i, keepdims=False)
            gradient = jax.grad(jax.checkpoint(lambda w: jnp.sum(jnp.sin(w * x) ** 2)))(layer)
            return lax.dynamic_update_index_in_dim(stack, gradient, i, 0), jnp.roll(x, 1)

        return lax.fori_loop(0, 64, step, (stack, x))

    stack, x = (jax.ShapeDtypeStruct(shape, np.float32) for shape in [(64, 1024, 1024), (1024,)])
    compiled = jax.jit(run, donate_argnums=0).lower(stack, x).compile()
    assert compiled.cost_analysis()["bytes accessed"] < 16 * 4 * stack.size


def test_a_scan_of_histograms_sums_accurately():
    bins, weights = np.arange(1 << 18) % 2, np.full(1 << 18, 0.1, np.float32)
    fill = jax.jit(lambda stack, bins, weights: lax.map(lambda layer: layer.at[bins].add(weights), stack))
    np.testing.assert_allclose(fill(jnp.zeros((1024, 16)), bins, weights)[:, :2], 0.1 * (1 << 17), rtol=1e-5)


def put_in_layer(cache, layer, row, position):
    new = cache[layer].at[position].set(row).at[position // 2, :3].add(1)
    return cache.at[layer].set(new), new


def unrolled_layers(cache, row, position):
    for layer in range(len(cache)):
        cache, new = put_in_layer(cache, layer, row, position)
        row = new.max(0)
    return cache, row


def looped_layers(cache, row, position):
    def step(layer, state):
        cache, new = put_in_layer(state[0], layer, state[1], position)
        return cache, new.max(0)

    return lax.fori_loop(0, len(cache), step, (cache, row))


def scanned_layers(cache, row, position):
    def step(row, old):
        new = old.at[position].set(row)
        return new.max(0)[::-1], new

    return lax.scan(step, row, cache)[::-1]


def any_layer(cache, row, position):
    return put_in_layer(cache, position - 3, row, position)[0], row


def any_layer_that_is_read(cache, row, position):
    cache, new = put_in_layer(cache, position - 3, row, position)
    return cache, new.max(0)


@pytest.mark.parametrize("f", [unrolled_layers, looped_layers, scanned_layers, any_layer, any_layer_that_is_read])
def test_an_update_within_a_layer(f):
    for position in [-2000, -1, 5, 20, ROWS]:
        assert_like_xla(f, normal(6, ROWS, 16), normal(16), np.int32(position))


@pytest.mark.parametrize("f", [unrolled_layers, looped_layers, scanned_layers, any_layer])
def test_an_update_within_a_layer_does_not_copy_the_layer(f):
    cache = normal(6, ROWS, 16)
    compiled = jax.jit(f, donate_argnums=0).lower(cache, normal(16), np.int32(5)).compile()
    assert compiled.cost_analysis()["bytes accessed"] < 1.5 * cache.nbytes
