"""Programs that name their own collectives: `shard_map` and `pmap`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax._src import dispatch
from jax._src.lax import parallel
from numpy.testing import assert_allclose, assert_array_equal
from reference import normal
from sharded import kinds, mesh

pytestmark = pytest.mark.usefixtures("four_devices")


def test_every_collective_and_its_gradient():
    def f(x):
        moved = lax.ppermute(x, "i", [(0, 1), (1, 2), (2, 3), (3, 0)]) * (1 + lax.axis_index("i"))
        gathered = lax.all_gather(moved, "i", axis=1, tiled=True)
        exchanged = lax.all_to_all(jnp.sin(gathered), "i", 1, 0, tiled=True)
        return lax.psum_scatter(exchanged * exchanged, "i", tiled=True) + lax.psum(x, "i")

    def on_one_device(x):
        moved = jnp.roll(x, 1, 0) * jnp.arange(1, 5)[:, None, None]
        return jnp.broadcast_to((jnp.sin(moved) ** 2 + x).sum(0), x.shape)

    def with_gradient(mapped):
        return jax.jit(lambda x: (mapped(x), jax.grad(lambda x: jnp.cos(mapped(x)).sum())(x)))

    x = normal(4, 3, 5)
    sharded = jax.shard_map(lambda x: f(x[0])[None], mesh=mesh(i=4), in_specs=P("i"), out_specs=P("i"))
    for got, want in zip(with_gradient(sharded)(x), with_gradient(on_one_device)(x), strict=True):
        assert_allclose(got, want, rtol=1e-4, atol=1e-4)


def test_asynchronous_collectives():
    def f(x):
        total, gathered = parallel.psum_start(x, "i"), parallel.all_gather_start(x, "i", tiled=True)
        moved = parallel.ppermute_start(x, "i", [(0, 1), (1, 2), (2, 3), (3, 0)])
        return total.done() + moved.done() + parallel.psum_scatter_start(gathered.done(), "i", tiled=True).done()

    x = np.arange(4.0)
    got = jax.jit(jax.shard_map(f, mesh=mesh(i=4), in_specs=P("i"), out_specs=P("i")))(x)
    assert_array_equal(got, x.sum() + np.roll(x, 1) + 4 * x)


def test_pmap_and_its_gradient():
    x = normal(4, 3)
    mean = jax.pmap(lambda x: lax.pmean(x * x, "i"), axis_name="i")
    assert_allclose(mean(x), np.tile((x * x).mean(0), (4, 1)), rtol=1e-6)
    assert_allclose(jax.grad(lambda x: mean(x).sum())(x), 2 * x, rtol=1e-6)


def test_reductions_that_libraries_lack():
    def f(x, small, z):
        return lax.pmax(x, "y"), lax.psum(small, "x"), lax.psum(z, ("x", "y")), lax.ppermute(x, "x", [(0, 1)])

    x, small, z = np.float32([1, np.nan, -2, -3]), np.int8([100, 1, 100, 2]), normal(4, dtype=np.complex64)
    results = jax.jit(jax.shard_map(f, mesh=mesh(x=2, y=2), in_specs=P(("x", "y")), out_specs=P(("x", "y"))))(
        x, small, z
    )
    assert_array_equal(results[0], [np.nan, np.nan, -2, -2])
    assert_array_equal(results[1], [-56, 3, -56, 3])
    assert_allclose(results[2], [z.sum()] * 4, rtol=1e-6)
    assert_array_equal(results[3], [0, 0, 1, np.nan])


def test_small_sums_travel_together_and_large_ones_add_up():
    def f(*arrays):
        return [lax.psum(array, "i") for array in arrays]

    arrays = [np.arange(4 * size, dtype=np.int32) for size in (1, 7, 20_001, 300_001)]
    compiled = jax.jit(jax.shard_map(f, mesh=mesh(i=4), in_specs=P("i"), out_specs=P())).lower(*arrays).compile()
    assert kinds(compiled) == ["all-reduce"] * 2
    for got, array in zip(compiled(*arrays), arrays, strict=True):
        assert_array_equal(got, array.reshape(4, -1).sum(0))


def test_some_axes_stay_automatic():
    grid = mesh(x=2, y=2)
    f = jax.shard_map(
        lambda a, w: lax.psum(a @ w, "x"), mesh=grid, in_specs=(P("x"), P()), out_specs=P(), axis_names={"x"}
    )
    a, w = normal(4, 6), normal(6, 8)
    result = jax.jit(f)(
        jax.device_put(a, jax.NamedSharding(grid, P("x"))), jax.device_put(w, jax.NamedSharding(grid, P(None, "y")))
    )
    assert_allclose(result, (a @ w).reshape(2, 2, 8).sum(0), rtol=1e-5, atol=1e-5)
    assert result.sharding.spec == P(None, "y")


def test_a_callback_runs_on_each_device_and_its_failure_ends_the_launch():
    def check(x):
        if x[0] < 0:
            raise ValueError("a negative block")
        return x + 1

    def f(x):
        return lax.psum(jax.pure_callback(check, jax.ShapeDtypeStruct(x.shape, x.dtype), x), "i")

    f = jax.jit(jax.shard_map(f, mesh=mesh(i=4), in_specs=P("i"), out_specs=P(), check_vma=False))
    with pytest.raises(Exception, match="a negative block"):
        f(np.float32([1, 2, -3, 4])).block_until_ready()
    dispatch.runtime_tokens.clear()  # or JAX raises the error again at exit
    assert f(np.float32([1, 2, 3, 4])) == 14


def test_devices_that_disagree_get_an_error():
    def f(x):
        return lax.cond(lax.axis_index("i") == 0, lambda: lax.psum(x, "i"), lambda: lax.all_gather(x, "i")[0])

    f = jax.jit(jax.shard_map(f, mesh=mesh(i=4), in_specs=P("i"), out_specs=P("i"), check_vma=False))
    with pytest.raises(jax.errors.JaxRuntimeError, match="is at another collective"):
        f(normal(4)).block_until_ready()
