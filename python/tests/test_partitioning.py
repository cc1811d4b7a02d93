"""`jit` with shardings: the results are those of one device, and only what has to move does."""

import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sharded
from jax import P, lax
from jax.experimental import serialize_executable
from numpy.testing import assert_allclose, assert_array_equal
from reference import normal, run_on
from sharded import collectives, kinds, mesh

pytestmark = pytest.mark.usefixtures("four_devices")

XY = ("x", "y")
ROWS = np.int32([7, 0, 3, 3])


def on_mesh(spec):
    return jax.NamedSharding(mesh(x=2, y=2), spec)


def convolve(x, w, groups=1):
    return lax.conv_general_dilated(x, w, (1,), "SAME", feature_group_count=groups)


def layers(x, weights):
    return lax.scan(lambda x, w: (jnp.tanh(x @ w), None), x, weights)[0]


def reshard(spec):
    """The reference runs on one device, and so without the constraint."""
    return lambda x: x if jax.config.jax_default_device else lax.with_sharding_constraint(x, on_mesh(spec))


# A function, each argument's shape (or value) and spec, the result's spec, and the collectives.
CASES = {
    "map": (lambda a, b: a * b + jnp.arange(8.0), [((4, 8), P("x", "y")), ((8,), P())], P("x", "y"), []),
    "reshape": (lambda a: a.reshape(2, 4, 3).transpose(2, 0, 1), [((8, 3), P(XY))], P(None, "x", "y"), []),
    "merge": (lambda a: a.reshape(12), [((2, 6), P("x", "y"))], P(XY), []),
    "pad": (lambda a: jnp.pad(a[:, 1:], [(0, 0), (2, 1)]), [((4, 5), P(XY))], P(XY), []),
    "sum": (lambda a: a.sum(1), [((4, 6), P("x", "y"))], P("x"), ["all-reduce"]),
    "sum from 3": (lambda a: lax.reduce(a, 3.0, lax.add, [0]), [((8,), P(XY))], P(), ["all-reduce"]),
    "argmax": (lambda a: a.argmax(1), [((3, 8), P(None, XY))], P(), ["all-gather"]),
    "dot": (jnp.dot, [((4, 6), P("x")), ((6, 8), P(None, "y"))], P("x", "y"), []),
    "contraction": (
        lambda a, b: reshard(P(XY))(a @ b),
        [((4, 8), P(None, XY)), ((8, 3), P(XY))],
        P(XY),
        ["reduce-scatter"],
    ),
    "fft": (lambda a: jnp.fft.irfft(jnp.fft.rfft(a) * 1j), [((2, 4, 6), P("x", "y"))], P("x", "y"), []),
    "singular values": (jnp.linalg.svdvals, [((4, 80, 70), P(XY))], P(XY), []),
    "complex solve": (
        lambda a, b: jnp.linalg.solve(a + 9j * jnp.eye(5), b + 0j).imag,
        [((4, 5, 5), P(XY)), ((4, 5, 2), P())],
        P(XY),
        [],
    ),
    "gather": (lambda a, rows: a[rows], [((8, 6), P(None, "y")), (ROWS, P("x"))], P("x", "y"), []),
    "gather across blocks": (lambda a: a[ROWS], [((8, 3), P(XY))], P(), ["all-reduce"]),
    "scatter": (lambda a, b: a.at[ROWS].add(b), [((8, 3), P()), ((4, 3), P(XY))], P(), ["all-reduce"]),
    "scatter across blocks": (lambda a, b: a.at[ROWS[:3]].set(b), [((8, 3), P(XY)), ((3, 3), P())], P(XY), []),
    "convolution": (convolve, [((2, 4, 5), P("x", "y")), ((3, 4, 3), P(None, "y"))], P("x"), ["all-reduce"]),
    "groups": (lambda x, w: convolve(x, w, 4), [((2, 4, 5), P("x", "y")), ((8, 1, 3), P("y"))], P("x", "y"), []),
    "loop": (layers, [((8, 4), P(XY)), ((3, 4, 4), P())], P(XY), []),
    "branch": (lambda p, a: lax.cond(p > 0, jnp.sin, jnp.cos, a), [((), P()), ((8,), P(XY))], P(XY), []),
    "sort": (lambda a: jnp.sort(a, 1), [((4, 6), P("x", "y"))], P("x"), ["all-gather"]),
    "along an fft": (jnp.fft.fft, [((4, 8), P(None, XY))], P(), ["all-gather"]),
    "all to all": (reshard(P(None, XY)), [((4, 8), P(XY))], P(None, XY), ["all-to-all"]),
    "permutation": (reshard(P("y", "x")), [((4, 8), P("x", "y"))], P("y", "x"), ["collective-permute"]),
}


@pytest.mark.parametrize("name", CASES)
def test_an_operation_is_partitioned(name):
    function, arguments, spec, expected = CASES[name]
    arrays = [np.asarray(normal(*given)) if isinstance(given, tuple) else given for given, _ in arguments]
    placed = [jax.device_put(array, on_mesh(spec)) for array, (_, spec) in zip(arrays, arguments, strict=True)]
    compiled = jax.jit(function).lower(*placed).compile()
    result = compiled(*placed)
    (wanted,) = run_on("cpu", lambda *arrays: function(*arrays), *arrays)
    assert_allclose(result, wanted, rtol=1e-5, atol=1e-5)
    assert result.sharding.is_equivalent_to(on_mesh(spec), result.ndim), result.sharding
    assert kinds(compiled) == expected


def test_the_gradient_of_a_weight_that_is_used_twice_is_summed_once():
    def loss(table, tokens):
        return jnp.tanh(table[tokens] @ table.T).sum()

    table, tokens = normal(8, 3), jax.device_put(ROWS, on_mesh(P(XY)))
    compiled = jax.jit(jax.grad(loss)).lower(table, tokens).compile()
    assert collectives(compiled) == [("all-reduce", ["f32[8,3]"])]
    assert_allclose(compiled(table, tokens), run_on("cpu", jax.grad(loss), table, ROWS)[0], rtol=1e-5, atol=1e-5)


def test_explain_says_what_is_gathered(build, tmp_path):
    module = tmp_path / "sort.mlir"
    module.write_text(jax.jit(jnp.sort).lower(jax.device_put(normal(4, 6), on_mesh(P("x", "y")))).as_text())
    report = subprocess.run([build / "xlac", "explain", module], capture_output=True, text=True, check=True).stdout
    assert "f32[4, 6] is gathered from 2 devices along dimension 1: this operation is not partitioned" in report


def test_explicit_axes_and_unreduced_sums():
    a, b = normal(4, 6), normal(6, 2)
    with jax.set_mesh(jax.make_mesh((2, 2), XY, devices=jax.devices()[:4])):
        terms = jnp.dot(jax.device_put(a, P("x", "y")), jax.device_put(b, P("y")), out_sharding=P("x", unreduced={"y"}))
        assert_allclose(terms.addressable_shards[1].data, a[:2, 3:] @ b[3:], rtol=1e-5, atol=1e-5)
        assert_allclose(jax.reshard(terms, P()), a @ b, rtol=1e-5, atol=1e-5)


def test_blocks_become_terms_where_they_are():
    with jax.set_mesh(jax.make_mesh((2, 2), XY, devices=jax.devices()[:4])):
        terms = jax.reshard(jax.device_put(np.arange(1, 5), P("x")), P(unreduced={"x", "y"}))
        held = [shard.data.tolist() for shard in terms.addressable_shards]
    assert held == [[1, 2, 0, 0], [0, 0, 0, 0], [0, 0, 3, 4], [0, 0, 0, 0]]


def test_gradients_that_accumulate_unreduced_are_summed_once():
    def step(w, batches):
        def add(total, batch):
            return total + jax.grad(lambda w: jnp.sin(batch @ w).sum())(w), None

        total, _ = lax.scan(add, jax.reshard(jnp.zeros(w.shape), P(unreduced={"x"})), batches)
        return jax.reshard(total, P())

    w, batches = normal(3, 5), normal(2, 8, 3)
    with jax.set_mesh(jax.make_mesh((4,), ("x",), devices=jax.devices()[:4])):
        placed = jax.device_put(w, P(reduced={"x"})), jax.device_put(batches, P(None, "x"))
        compiled = jax.jit(step).lower(*placed).compile()
        assert_allclose(compiled(*placed), np.einsum("nbi,nbo->io", batches, np.cos(batches @ w)), rtol=1e-5, atol=1e-5)
    assert kinds(compiled) == ["all-reduce"]


def test_an_array_moves_to_devices_in_another_order():
    x = jax.device_put(np.arange(8), on_mesh(P(XY)))
    order = [jax.devices()[index] for index in (2, 0, 3, 1)]
    moved = jax.device_put(x, jax.NamedSharding(jax.sharding.Mesh(order, "z"), P("z")))
    firsts = {shard.device: int(shard.data[0]) for shard in moved.addressable_shards}
    assert [firsts[device] for device in order] == [0, 2, 4, 6]
    assert (moved * 2).sum() == 56


def test_a_callback_sees_the_whole_array_once():
    seen = []

    def double(x):
        seen.append(x.shape)
        return 2 * x

    x = jax.device_put(np.arange(8, dtype=np.float32), on_mesh(P(XY)))
    assert_array_equal(jax.jit(lambda x: jax.pure_callback(double, x, x) + x)(x), 3 * np.arange(8))
    assert seen == [(8,)]


def test_an_executable_comes_back_from_its_bytes():
    x = jax.device_put(np.arange(8, dtype=np.float32), on_mesh(P(XY)))
    compiled = jax.jit(lambda x: x - x.mean()).lower(x).compile()
    loaded = serialize_executable.deserialize_and_load(
        *serialize_executable.serialize(compiled), execution_devices=jax.devices()[:4]
    )
    assert_array_equal(loaded(x), np.arange(8) - 3.5)
    assert loaded.memory_analysis().argument_size_in_bytes == x.nbytes // 4


@pytest.fixture(scope="module")
def gpt2():
    case = sharded.gpt2()
    return case, sharded.train(case, "data", jax.devices()[:1])


@pytest.mark.parametrize("strategy", ["data", "fully_sharded", "tensor"])
def test_gpt2_trains_as_on_one_device(gpt2, strategy):
    case, (alone, wanted_state, wanted_losses) = gpt2
    step, state, losses = sharded.train(case, strategy, jax.devices()[:4])
    assert_allclose(losses, wanted_losses, rtol=1e-5)
    for got, wanted in zip(jax.tree.leaves(state), jax.tree.leaves(wanted_state), strict=True):
        assert np.linalg.norm(np.asarray(got) - np.asarray(wanted)) <= 1e-4 * np.linalg.norm(wanted)

    share = step.memory_analysis().argument_size_in_bytes / alone.memory_analysis().argument_size_in_bytes
    if strategy == "data":
        assert set(kinds(step)) == {"all-reduce"}, collectives(step)
    elif strategy == "fully_sharded":
        assert share == 0.25
        assert all(leaf.addressable_shards[0].data.size * 4 == leaf.size for leaf in jax.tree.leaves(state))
    else:
        assert share < 0.3
