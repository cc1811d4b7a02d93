"""Pallas kernels. Those whose programs are independent, or only accumulate, must not become loops."""

import functools
import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
import pallas_kernels as kernels
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu
from numpy.testing import assert_allclose
from reference import normal


def like(*shape):
    return jax.ShapeDtypeStruct(shape, np.float32)


def check(function, arguments, expected, loops):
    lowered = jax.jit(function).lower(*arguments)
    assert lowered.as_text().count("stablehlo.while") == loops
    assert_allclose(lowered.compile()(*arguments), expected, rtol=1e-4, atol=1e-4)


def softmax(x):
    def kernel(x, out):
        weights = jnp.exp(x[...] - x[...].max(1, keepdims=True))
        out[...] = weights / weights.sum(1, keepdims=True)

    rows = pl.BlockSpec((8, x.shape[1]), lambda i: (i, 0))
    return pl.pallas_call(kernel, like(*x.shape), grid=(pl.cdiv(len(x), 8),), in_specs=[rows], out_specs=rows)(x)


@pytest.mark.parametrize("rows", [64, 61])
def test_softmax(rows):
    x = normal(rows, 32)
    check(softmax, [x], jax.nn.softmax(x), loops=0)


def test_under_vmap():
    x = normal(3, 16, 32)
    check(jax.vmap(softmax), [x], jax.nn.softmax(x), loops=0)


def test_a_matmul_revisits_its_output():
    def kernel(a, b, out):
        @pl.when(pl.program_id(2) == 0)
        def _():
            out[...] = jnp.zeros_like(out)

        out[...] += a[...] @ b[...]

    inputs = [pl.BlockSpec((16, 8), lambda j, i, k: (i, k)), pl.BlockSpec((8, 32), lambda j, i, k: (k, j))]
    output = pl.BlockSpec((16, 32), lambda j, i, k: (i, j))
    a, b = normal(48, 40), normal(40, 64)
    check(pl.pallas_call(kernel, like(48, 64), grid=(2, 3, 5), in_specs=inputs, out_specs=output), [a, b], a @ b, 0)


def test_causal_attention_with_a_loop_of_its_own():
    def kernel(q, k, v, out):
        rows = pl.program_id(1) * 8 + jnp.arange(8)[:, None]

        def step(block, sums):
            keys = pl.ds(block * 8, 8)
            weights = jnp.where(rows >= block * 8 + jnp.arange(8), jnp.exp(q[...] @ k[keys].T / 4), 0)
            return sums[0] + weights @ v[keys], sums[1] + weights.sum(1, keepdims=True)

        mixed, total = lax.fori_loop(0, pl.program_id(1) + 1, step, (jnp.zeros((8, 16)), jnp.zeros((8, 1))))
        out[...] = mixed / total

    some, all_ = (
        pl.BlockSpec((None, 8, 16), lambda h, i: (h, i, 0)),
        pl.BlockSpec((None, 32, 16), lambda h, i: (h, 0, 0)),
    )
    call = pl.pallas_call(kernel, like(2, 32, 16), grid=(2, 4), in_specs=[some, all_, all_], out_specs=some)
    arrays = normal(3, 2, 32, 16)
    check(call, arrays, jax.nn.dot_product_attention(*arrays[:, :, :, None], is_causal=True)[:, :, 0], loops=0)


def test_programs_that_share_an_output_run_in_order():
    def kernel(x, out):
        i = pl.program_id(0)
        out[i] = x[i] + jnp.where(i > 0, out[jnp.maximum(i - 1, 0)], 0)

    x = normal(6, 4)
    check(pl.pallas_call(kernel, like(6, 4), grid=(6,)), [x], x.cumsum(0), loops=1)


def test_a_matmul_that_finds_its_own_blocks():
    def kernel(a, b, out):
        rows, columns, inner = (pl.ds(pl.program_id(axis) * size, size) for axis, size in enumerate((16, 32, 8)))

        @pl.when(pl.program_id(2) == 0)
        def _():
            out[rows, columns] = jnp.zeros((16, 32))

        out[rows, columns] += a[rows, inner] @ b[inner, columns]

    a, b = normal(48, 40), normal(40, 64)
    check(pl.pallas_call(kernel, like(48, 64), grid=(3, 2, 5)), [a, b], a @ b, loops=0)


def test_masked_rows_under_vmap():
    triton = pytest.importorskip("jax.experimental.pallas.triton", reason="JAX 0.12 has no Triton back end")

    def kernel(x, out):
        row, inside = (pl.program_id(0), pl.ds(0, 32)), jnp.arange(32) < 20
        weights = jnp.exp(triton.load(x.at[row], mask=inside, other=-jnp.inf))
        triton.store(out.at[row], weights / weights.sum(), mask=inside)

    x = normal(3, 6, 20)
    check(jax.vmap(pl.pallas_call(kernel, like(6, 20), grid=(6,))), [x], jax.nn.softmax(x), loops=0)


@pytest.mark.parametrize("start", [lambda i: 2 * i, lambda i: 12 - 4 * i, lambda i: 4 * (i // 2)])
def test_other_stores_keep_their_order(start):
    def kernel(x, out):
        out[pl.ds(start(pl.program_id(0)), 4)] = x[pl.program_id(0)]

    call = functools.partial(pl.pallas_call, kernel, like(16), grid=(4,))
    check_against_the_interpreter(call, [normal(4, 4)], loops=1)


def test_stores_through_arrays_of_indices():
    def kernel(x, out, sums):
        rows, columns = pl.program_id(0) * 2 + jnp.arange(2)[:, None], jnp.arange(4)[None]
        out[columns, rows] = x[rows, columns]
        sums[...] = x[rows, columns].sum(1)

    x, blocks = normal(3, 6, 4), [pl.no_block_spec, pl.BlockSpec((2,), lambda i: (i,))]
    call = jax.vmap(pl.pallas_call(kernel, [like(4, 6), like(6)], grid=(3,), out_specs=blocks))
    check(lambda x: call(x)[0] + call(x)[1][:, None], [x], x.mT + x.sum(2)[:, None], loops=0)


def test_masked_and_atomic_stores():
    triton = pytest.importorskip("jax.experimental.pallas.triton", reason="JAX 0.12 has no Triton back end")

    def kernel(x, _bins, _highest, doubled, bins, highest):
        places, inside = pl.program_id(0) * 5 + jnp.arange(8), jnp.arange(8) < 5
        values = triton.load(x.at[places], mask=inside, other=0.0)
        triton.store(doubled.at[places], 2 * values, mask=inside)
        triton.atomic_add(bins, (values > 0).astype("int32"), jnp.ones(8), mask=inside)
        triton.atomic_max(highest, (), values.max())

    call = pl.pallas_call(kernel, [like(20), like(2), like()], grid=(4,), input_output_aliases={1: 1, 2: 2})
    x = normal(20)
    expected = [*2 * x, 1 + (x <= 0).sum(), 1 + (x > 0).sum(), x.max()]
    check(lambda x: jnp.hstack(call(x, jnp.ones(2), jnp.zeros(()))), [x], expected, loops=0)


@pytest.mark.parametrize(
    ("mix", "reference", "loops"),
    [(jnp.add, np.add, 0), (lambda state, x: tpu.roll(state, 1, 0) + x, lambda state, x: np.roll(state, 1) + x, 2)],
)
def test_primitives_that_vmap_does_not_know(mix, reference, loops):
    def kernel(x, out):
        def step(i, state):
            return mix(state, tpu.reciprocal(x[pl.ds(pl.multiple_of(4 * (i + pl.program_id(0)), 4), 4)]))

        out[pl.ds(pl.multiple_of(4 * pl.program_id(0), 4), 4)] = lax.fori_loop(0, 3, step, jnp.zeros(4))

    x = normal(4, 4)
    rows = [functools.reduce(reference, 1 / x[start : start + 3]) for start in range(2)]
    check(pl.pallas_call(kernel, like(8), grid=(2,)), [x.ravel()], np.hstack(rows), loops)


def test_inputs_that_overlap():
    def kernel(x, out):
        out[...] = x[:-2] + x[2:]

    wider, own = pl.BlockSpec((pl.Element(10, (1, 1)),), lambda i: (8 * i,)), pl.BlockSpec((8,), lambda i: (i,))
    call, x = pl.pallas_call(kernel, like(32), grid=(4,), in_specs=[wider], out_specs=own), normal(32)
    check(lambda x: call(x)[1:-1], [x], x[:-2] + x[2:], loops=0)


@pytest.mark.parametrize(
    ("place", "loops"),
    [
        (lambda i, k: (i // 3, i % 3), 0),
        (lambda i, k: (1 - i % 2, i // 2), 0),
        (lambda i, k: (i % 2, (i + k) % 3), 1),
        (lambda i, k: (i % 2, 0 * k + i % 3), 1),
    ],
)
def test_blocks_in_another_order(place, loops):
    def kernel(x, out):
        out[...] = x[...] + (pl.program_id(0) + pl.program_id(1))

    block = pl.BlockSpec((4, 8), place)
    options = {"grid": (6, 2), "in_specs": [block], "out_specs": block, "input_output_aliases": {0: 0}}
    check_against_the_interpreter(
        functools.partial(pl.pallas_call, kernel, like(8, 21), **options), [normal(8, 21)], loops
    )


@pytest.mark.parametrize(("place", "loops"), [(lambda i, chosen: (i, 0), 0), (lambda i, chosen: (chosen[i], 0), 1)])
def test_scalar_prefetch(place, loops):
    def kernel(chosen, x, weights, out):
        out[...] = x[...] @ weights[...] + chosen[pl.program_id(0)]

    inputs = [pl.BlockSpec((4, 8), lambda i, _: (i, 0)), pl.BlockSpec((None, 8, 8), lambda i, it: (it[i], 0, 0))]
    grid = tpu.PrefetchScalarGridSpec(1, grid=(3,), in_specs=inputs, out_specs=pl.BlockSpec((4, 8), place))
    call = functools.partial(pl.pallas_call, kernel, like(12, 8), grid_spec=grid)
    check_against_the_interpreter(call, [np.int32([2, 0, 1]), normal(12, 8), normal(3, 8, 8)], loops)


def test_a_scalar():
    def kernel(x, out):
        out[...] = x[...] + 1

    check(pl.pallas_call(kernel, like()), [np.float32(2)], 3, loops=0)


def test_forward_derivatives():
    def kernel(x, out):
        out[...] = jnp.sin(x[...])

    rows = pl.BlockSpec((2, 4), lambda i: (i, 0))
    call, x = pl.pallas_call(kernel, like(6, 4), grid=(3,), in_specs=[rows], out_specs=rows), normal(6, 4)
    check(lambda x: jax.jvp(call, (x,), (x,))[1], [x], x * np.cos(x), loops=0)


def check_against_the_interpreter(call, arguments, loops):
    """`call` takes `interpret`."""
    check(call(interpret=False), arguments, call(interpret=True)(*arguments), loops)


def attend(q, k, v, causal):
    return jax.nn.dot_product_attention(*(x[:, :, None] for x in (q, k, v)), is_causal=causal)[:, :, 0]


@pytest.mark.parametrize("causal", [False, True])
def test_an_online_softmax_becomes_attention(causal):
    arrays, flash = normal(3, 2, 64, 16), functools.partial(kernels.flash_attention, causal=causal, rows=16)
    check(flash, arrays, attend(*arrays, causal), loops=0)
    assert "attention" in jax.jit(flash).lower(*arrays.astype(jnp.bfloat16)).compile().as_text()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("causal", [False, True])
def test_jaxs_own_attention_and_its_gradient(causal):
    attention = pytest.importorskip("jax.experimental.pallas.ops.gpu.attention", reason="JAX 0.12 no longer has it")
    arrays, sizes = normal(3, 1, 64, 2, 16), attention.BlockSizes(*[16] * 6)

    def gradient(function):
        return lambda *arrays: jnp.stack(jax.grad(lambda it: jnp.sin(function(*it)).sum())(arrays))

    theirs = gradient(functools.partial(jax.nn.dot_product_attention, is_causal=causal))
    ours = gradient(lambda *arrays: attention.mha(*arrays, None, sm_scale=0.25, causal=causal, block_sizes=sizes))
    check(ours, arrays, theirs(*arrays), loops=0)


def test_attention_with_its_state_in_scratch_memory():
    def kernel(q, k, v, out, mixed, highest, total):
        i, j = pl.program_id(1), pl.program_id(2)

        @pl.when(j == 0)
        def _():
            mixed[...], total[...], highest[...] = jnp.zeros((16, 16)), jnp.zeros((16, 1)), jnp.full((16, 1), -1e30)

        @pl.when(j <= i)
        def _():
            visible = i * 16 + jnp.arange(16)[:, None] >= j * 16 + jnp.arange(16)
            scores = jnp.where(visible, q[...] @ k[...].T / 4, -1e30)
            higher = jnp.maximum(highest[...], scores.max(1, keepdims=True))
            decay, weights = jnp.exp(highest[...] - higher), jnp.exp(scores - higher)
            total[...] = total[...] * decay + weights.sum(1, keepdims=True)
            mixed[...] = decay * mixed[...] + weights @ v[...]
            highest[...] = higher

        @pl.when(j == pl.num_programs(2) - 1)
        def _():
            out[...] = mixed[...] / total[...]

    rows, keys = (
        pl.BlockSpec((None, 16, 16), place) for place in (lambda h, i, j: (h, i, 0), lambda h, i, j: (h, j, 0))
    )
    scratch = [tpu.VMEM((16, width), jnp.float32) for width in (16, 1, 1)]
    call = pl.pallas_call(
        kernel, like(2, 64, 16), grid=(2, 4, 4), in_specs=[rows, keys, keys], out_specs=rows, scratch_shapes=scratch
    )
    arrays = normal(3, 2, 64, 16)
    check(call, arrays, attend(*arrays, causal=True), loops=0)


def lagging_maximum(x, state):
    higher = jnp.maximum(state[0], x.max(1))
    return higher, state[1] * jnp.exp(state[0] - higher) + jnp.exp(x - state[0][:, None]).sum(1)


def crossed_maximum(x, state):
    higher = jnp.maximum(state[0], x.max(1))
    return higher, state[1] * jnp.exp(state[0] - higher) + jnp.exp(x - higher[None, :]).sum(1)


def other_base(x, state):
    higher = jnp.maximum(state[0], x.max(1))
    return higher, state[1] * jnp.exp2(state[0] - higher) + jnp.exp(x - higher[:, None]).sum(1)


def log_sum_exp(x, state):
    higher = jnp.maximum(state[0], x.max(1))
    return higher, state[1] * jnp.exp(2 * (state[0] - higher)) + jnp.exp((x - higher[:, None]) * 2).sum(1)


@pytest.mark.parametrize("is_ragged", [False, True])
@pytest.mark.parametrize(
    ("step", "loops"),
    [
        (log_sum_exp, 0),
        (lambda x, state: (state[0] - (x @ x)[0], state[1] + x[0] * x[1]), 0),
        (lagging_maximum, 1),
        (crossed_maximum, 1),
        (other_base, 1),
        (lambda x, state: (state[0] / 2 + x[0], state[1]), 1),
        (lambda x, state: (state[0] + x[0], state[1] + state[0]), 1),
    ],
)
def test_only_loops_that_accumulate_are_closed(step, loops, is_ragged):
    def kernel(x, out):
        start, end = (jnp.full(8, 0.5), jnp.zeros(8)), pl.program_id(0) if is_ragged else 3
        out[...] = jnp.stack(lax.fori_loop(0, end, lambda i, state: step(x[pl.ds(i * 8, 8)], state), start))

    rows = pl.BlockSpec((2, 8), lambda i: (i, 0))
    call = functools.partial(pl.pallas_call, kernel, like(8, 8), grid=(4,), out_specs=rows)
    check_against_the_interpreter(call, [normal(24, 8)], loops)


def test_a_skipped_step_does_not_read_its_block():
    def kernel(a, b, count, out):
        @pl.when(pl.program_id(0) == 0)
        def _():
            out[...] = jnp.ones_like(out)

        @pl.when(pl.program_id(0) < count[0])
        def _():
            out[...] += a[...] @ b[...]

    blocks = [pl.BlockSpec((4, 8), lambda k: (0, k)), pl.BlockSpec((8, 4), lambda k: (k, 0)), pl.no_block_spec]
    a, b = normal(4, 32), normal(32, 4)
    a[:, 16:], b[24:] = np.nan, np.inf
    call = pl.pallas_call(kernel, like(4, 4), grid=(4,), in_specs=blocks)
    check(call, [a, b, np.int32([2])], 1 + a[:, :16] @ b[:16], loops=0)


def test_scratch_memory_that_programs_share():
    def kernel(x, out, total):
        total[...] = jnp.where(pl.program_id(0) == 0, 0, total[...]) + x[...]
        out[...] = total[...]

    row, x = pl.BlockSpec((1, 4), lambda i: (i, 0)), normal(6, 4)
    scratch = [tpu.VMEM((1, 4), jnp.float32)]
    call = pl.pallas_call(kernel, like(6, 4), grid=(6,), in_specs=[row], out_specs=row, scratch_shapes=scratch)
    check(call, [x], x.cumsum(0), loops=1)


@pytest.mark.parametrize(("source", "loops"), [(lambda i: (i, 0), 0), (lambda i: (jnp.maximum(i - 1, 0), 0), 1)])
def test_an_update_in_place(source, loops):
    def kernel(x, out):
        out[0] = 2 * x[0] + x[1]

    rows, x = pl.BlockSpec((2, 4), lambda i: (i, 0)), normal(6, 4)
    options = dict(grid=(3,), in_specs=[pl.BlockSpec((2, 4), source)], out_specs=rows, input_output_aliases={0: 0})
    check_against_the_interpreter(functools.partial(pl.pallas_call, kernel, like(6, 4), **options), [x], loops)


def test_a_wholly_masked_row_keeps_its_sum_of_zero():
    def kernel(x, out):
        start = jnp.full(8, -1e30), jnp.zeros(8)
        out[...] = jnp.stack(lax.fori_loop(0, 3, lambda i, state: log_sum_exp(x[:, pl.ds(i * 8, 8)], state), start))

    x = normal(8, 24)
    x[2] = -np.inf
    check_against_the_interpreter(functools.partial(pl.pallas_call, kernel, like(2, 8)), [x], loops=0)


def test_a_mosaic_kernel(backend):
    from jax.experimental.pallas import mosaic_gpu

    def kernel(x, out):
        part = pl.ds(lax.axis_index("blocks") * 128, 128)
        out[part] = x[part] + 1

    call, x = jax.jit(mosaic_gpu.kernel(kernel, out_type=like(256), grid=(2,), grid_names=("blocks",))), normal(256)
    if backend == "cuda" and importlib.util.find_spec("jax_plugins.xla_cuda13"):
        assert_allclose(call(call(x)), x + 2, atol=1e-6)
    else:
        with pytest.raises(NotImplementedError, match="JAX's CUDA plugin"):
            call(x)
