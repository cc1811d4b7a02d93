"""Under `vmap`, each row runs its own loop. Checks, callbacks and errors still happen as the program says."""

import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from reference import assert_like_xla, normal, run_on

STARTS = np.arange(1, 200, dtype=np.int32)


def collatz(n):
    return jnp.where(n % 2 == 0, n // 2, 3 * n + 1)


def steps_to_one(n, on_step=lambda n, count: None):
    def step(state):
        n, count = state
        on_step(n, count)
        return collatz(n), count + 1

    return lax.while_loop(lambda state: state[0] > 1, step, (n, 0))[1]


def batched_steps(starts, when_any):
    """Calls `when_any(n, active)` in each iteration, for the whole batch."""

    def step(state):
        n, count = state
        active = n > 1
        n = jnp.where(active, collatz(when_any(n, active)), n)
        return n, jnp.where(active, count + 1, count)

    return lax.while_loop(lambda state: jnp.any(state[0] > 1), step, (starts, jnp.zeros_like(starts)))[1]


def test_nested_loops_with_a_log():
    def row(n):
        def step(state):
            n, count, log = state
            return n - 3, count + 1, log.at[count].set(steps_to_one(n))

        return lax.while_loop(lambda state: state[0] > 0, step, (n, 0, jnp.full(50, -1)))[2]

    assert_like_xla(jax.vmap(row), STARTS)


def test_windows_that_overlap_between_rows_are_written_in_order():
    def slide(out, x):
        return lax.fori_loop(0, 40, lambda i, out: lax.dynamic_update_slice(out, x + i, (i,)), out)

    assert_like_xla(slide, np.zeros(300, np.int32), STARTS)


@pytest.mark.parametrize("peak", [10, 9232, 10**6])
def test_a_rare_branch_is_taken_by_every_row(peak):
    def cut_short(n, active):
        return lax.cond(jnp.any(active & (n == peak)), lambda: jnp.minimum(n, 4), lambda: n)

    assert_like_xla(lambda starts: batched_steps(starts, cut_short), STARTS)


@pytest.mark.parametrize("peak", [4, 9232, 10**6])
def test_a_callback_in_a_branch_fires_as_often_as_on_xla(peak):
    seen = {"xlac": [], "cpu": []}
    for platform, calls in seen.items():

        def report(n, active, calls=calls):
            def call():
                jax.debug.callback(lambda total: calls.append(int(total)), n.sum(), ordered=True)

            lax.cond(jnp.any(active & (n == peak)), call, lambda: None)
            return n

        calls.append(run_on(platform, lambda starts: batched_steps(starts, report), STARTS)[0].tolist())
        jax.effects_barrier()
    assert seen["xlac"] == seen["cpu"]
    assert (len(seen["cpu"]) == 1) == (peak == 10**6)


def test_an_error_is_raised_only_when_its_check_fails():
    def fail(n):
        raise ValueError("too large")

    @jax.jit
    def checked(starts, limit):
        def check(n, active):
            return lax.cond(jnp.any(n > limit), lambda: jax.pure_callback(fail, n, n), lambda: n)

        return batched_steps(starts, check)

    np.testing.assert_array_equal(checked(STARTS, 10**6), run_on("cpu", jax.vmap(steps_to_one), STARTS)[0])
    with pytest.raises(Exception, match="too large"):
        checked(STARTS, 9000).block_until_ready()


def test_a_loop_in_a_branch_that_is_not_taken_does_not_run():
    def step(i, n):
        return lax.cond(n > 0, lambda: steps_to_one(n), lambda: lax.while_loop(lambda n: n != 0, lambda n: n + 2, n))

    assert_like_xla(lambda n: lax.fori_loop(0, 3, step, n), np.int32(27))


@pytest.mark.parametrize(
    "step",
    [
        lambda i, x: lax.cond(x[i] > 0, lambda x: x.at[i].set(-1), lambda x: x, x),
        lambda i, x: lax.switch(i % 3, [lambda x: x, lambda x: x.at[i].add(x[i - 1]), lambda x: x[::-1]], x),
        lambda i, x: jnp.where(i % 3 > 0, x.at[i].set(i), x),
        lambda i, x: jnp.where(x > 0, x, x.at[i].set(x[i + 1])),
        lambda i, x: x + jnp.zeros_like(x).at[i // 2].set(x[i]),
    ],
)
def test_a_small_update_of_a_large_array(step):
    assert_like_xla(lambda x: (lax.fori_loop(0, 50, step, x), x), normal(1000))


@pytest.mark.parametrize("start", [0.0, -0.0])
def test_adding_a_sparse_array_clears_the_sign_of_zeros(start):
    def total(x):
        return lax.fori_loop(0, 5, lambda i, sum: sum + jnp.zeros(999).at[i].add(x[i]), jnp.full(999, start))

    assert not np.signbit(run_on("xlac", total, np.ones(5, np.float32))[0]).any()


def test_the_runs_around_an_fft_are_replayed_for_each_place_of_the_state():
    def f(x, count):
        def step(_, state):
            x, y = state
            x = lax.fori_loop(0, count, lambda _, x: jnp.tanh(x @ y), jnp.cumsum(x[::-1], 0) / 64)
            return jnp.sort(jnp.fft.fft(x).real, 0)[::-1] / 8, jnp.cumsum(y.T, 1) / 8

        return lax.fori_loop(0, count, step, (x, x.T / 8))

    for count in 3, 2, 0, 3, 4, 1:
        assert_like_xla(f, normal(64, 64), np.int32(count), tolerance=1e-3)


def test_a_cheap_switch_in_a_loop_takes_its_last_side_for_any_other_index():
    def f(x, indices):
        sides = [lambda x: (x[::-1], x.sum()), lambda x: (x.at[3].add(1), x[0]), lambda x: (x // (x - x), x.max())]
        return lax.scan(lambda x, index: lax.switch(index, sides, x + 1), x, indices)

    assert_like_xla(f, np.arange(300, dtype=np.int32), np.int32([0, 1, 1, 0, 2, 0, 9, 1, -4]))


@pytest.mark.parametrize("stops", [lambda found: found, lambda found: lax.cond(found, lambda: True, lambda: False)])
def test_a_loop_ends_for_all_rows_when_one_says_so(stops):
    def until_one_is_large(x, growth):
        def step(state):
            x = state[0] * growth
            return x, stops((x > 100).any())

        return lax.while_loop(lambda state: ~state[1], step, (x, False))[0]

    assert_like_xla(
        until_one_is_large, np.ones(256, np.float32), np.where(np.arange(256) == 7, 2, 1).astype(np.float32)
    )


@pytest.mark.parametrize("peak", [1.0, 40.0, 1e9])
@pytest.mark.parametrize("idle_rows_count", [False, True])
def test_rows_with_long_state_take_a_rare_branch_together(peak, idle_rows_count):
    def solve(x, lengths):
        def step(state):
            n, x, done = state
            active = done < lengths
            special = (x[:, 0] > peak) & (active | idle_rows_count)
            y = jnp.where(special.any(), 0.5, 1.1) * (0.9 * x + 0.1 * jnp.roll(x, 1, 1))
            return n + 1, jnp.where(active[:, None], y, x), jnp.where(active, done + 1, done)

        goes_on = lambda state: (state[2] < lengths).any() & (state[0] < 1000)  # noqa: E731
        return lax.while_loop(goes_on, step, (0, x, jnp.zeros_like(lengths)))[1]

    assert_like_xla(solve, np.abs(normal(256, 128)), np.arange(256, dtype=np.int32) % 60, tolerance=1e-5)


def until_all_converge(x):
    def refine(state):
        root = (state[0] + x / state[0]) / 2
        return root, abs(root - state[0])

    return lax.while_loop(lambda state: (state[1] > 1e-6).any(), refine, (x, x))[0]


def with_a_rare_branch(x):
    return batched_steps(x, lambda n, active: lax.cond(jnp.any(active & (n > 10**9)), lambda: n // 4, lambda: n))


@pytest.mark.parametrize("rows", [100_000, 1_000_000])
@pytest.mark.parametrize(("function", "dtype"), [(until_all_converge, np.float32), (with_a_rare_branch, np.int32)])
def test_rows_that_only_a_vote_ties_get_a_thread_each_on_a_gpu(function, dtype, rows, build, tmp_path):
    (module := tmp_path / "loop.mlir").write_text(jax.jit(function).lower(np.ones(rows, dtype)).as_text())
    explained = subprocess.check_output([build / "xlac", "explain", module, "--target", "sm_90"], text=True)
    assert f"a whole loop for each of {rows} independent rows" in explained
    assert "one block runs" not in explained
