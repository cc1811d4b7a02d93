"""xlac and the program around it: host arrays and files that change, failures, forks, Ctrl-C and memory."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import xlac

PRELUDE = """
import os, sys, time, jax, jax.numpy as jnp, numpy as np
@jax.jit
def spin(n, x):  # for ever, if n is negative
    return jax.lax.while_loop(lambda s: s[0] != n, lambda s: ((s[0] + 1) % 2**30, jnp.sin(s[1])), (0, x))[1]
def resident_mib():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20
"""


def command(source):
    return [sys.executable, "-W", "ignore", "-c", PRELUDE + textwrap.dedent(source)]


def script(source):
    done = subprocess.run(command(source), timeout=120, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]


@pytest.mark.parametrize("count", [100, 30_000, 2_000_000])
@pytest.mark.parametrize(("offset", "step"), [(0, 1), (4, 1), (16, 1), (0, 2)])
def test_a_refilled_host_buffer_changes_no_array(tmp_path, count, offset, step):
    store = np.zeros(count * step + 100, np.float32)
    buffer, call = store[(offset - store.ctypes.data) % 64 // 4 :: step][:count], jax.jit(lambda x: x + 0)
    xlac.save(call.lower(buffer).compile(), tmp_path / "model.pjx")
    model = xlac.load(tmp_path / "model.pjx")
    pinned = jax.sharding.SingleDeviceSharding(jax.devices()[0], memory_kind="pinned_host")
    for put in jnp.array, jnp.asarray, jax.device_put, lambda x: jax.device_put(x, pinned), call, lambda x: model(x)[0]:
        batches = []
        for i in range(4):
            buffer[:] = i
            batches.append(put(buffer))
        assert [(batch.min(), batch.max()) for batch in map(np.asarray, batches)] == [(i, i) for i in range(4)]


def test_a_file_has_the_arrays_that_a_function_closes_over(tmp_path):
    x, w, keys = np.ones(1000, "f4"), np.arange(1000.0), jax.random.split(jax.random.key(0), 1000)
    matrix = jnp.eye(1000)[::-1]

    def function(x, shift):
        return jax.lax.fori_loop(0, 3, lambda _, x: matrix @ x, x * w) + shift + jax.vmap(jax.random.uniform)(keys)

    xlac.save(jax.jit(function, donate_argnums=1).lower(x, x).compile(), tmp_path / "model.pjx")
    assert_array_equal(xlac.load(tmp_path / "model.pjx")(x, 2 * x)[0], function(x, 2 * x))


def test_a_loaded_model_outlives_its_file(tmp_path):
    x, w = np.ones(100_000, "f4"), np.arange(100_000, dtype="f4")
    for name, f in dict(served=lambda x: x * w, other=lambda x: x * (w + 7), tiny=lambda x: x + 1).items():
        xlac.save(jax.jit(f).lower(x).compile(), tmp_path / name)
    model = xlac.load(tmp_path / "served")
    for name, last in ("other", 100_006), ("tiny", 2):
        shutil.copy(tmp_path / name, tmp_path / "served")
        assert_array_equal(model(x)[0], w)
        assert xlac.load(tmp_path / "served")(x)[0][-1] == last


def test_an_ordered_callback_works_after_one_has_raised():
    script("""
        from jax.experimental import io_callback
        seen, failed = [], []
        def note(i):
            assert i != 13
            seen.append(int(i))
        f = jax.jit(lambda i: (io_callback(note, None, i, ordered=True), i + 1)[1])
        results = [f(i) for i in (1, 13, 2, 13, 13, 3)]
        results += [f(results[1]), f(4)]
        for result in results:
            try:
                result.block_until_ready()
            except jax.errors.JaxRuntimeError:
                failed.append(result)
        jax.effects_barrier()
        assert seen == [1, 2, 3, 4] and len(failed) == 4
        """)


def test_a_forked_child_computes_on_the_cpu_and_gets_an_error_on_a_gpu():
    script("""
        import signal
        f = jax.jit(lambda x: jnp.linalg.inv(x @ x).sum())
        x = jnp.eye(600) * 2
        assert f(x) == 150
        unfinished = spin(-1, 1.0)
        def refused(work):
            try:
                work()
            except Exception as error:
                return "forked" in str(error)
        if not (child := os.fork()):
            signal.alarm(30)
            assert refused(unfinished.block_until_ready)
            new = jax.jit(lambda x: jnp.sort(x).sum() / 8)
            for work in lambda: f(x), lambda: new(x), lambda: np.asarray(x).sum() / 8:
                assert work() == 150 if x.device.backend == "cpu" else refused(lambda: float(work()))
            os._exit(0)
        os._exit(os.waitpid(child, 0)[1] != 0)
        """)


@pytest.mark.parametrize(
    "wait",
    [
        "spin(-1, x).block_until_ready()",
        "np.asarray(spin(-1, x))",
        "float(spin(-1, 1.0))",
        "[spin(-1, x) for _ in range(10**6)]",
        "jax.jit(lambda n: jax.debug.print('{}', spin(n, 1.0), ordered=True))(-1); time.sleep(60)",
    ],
)
def test_ctrl_c_ends_a_program_that_waits(wait):
    source = f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        x = jnp.ones(1000)
        [spin(1, value).block_until_ready() for value in (x, 1.0) * 3]
        print(flush=True)
        {wait}
        """
    with subprocess.Popen(command(source), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            process.stdout.readline()
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=20)[1]
        finally:
            process.kill()
    assert process.returncode == -signal.SIGINT and errors.endswith("KeyboardInterrupt\n"), errors[-2000:]


def test_host_batches_do_not_pile_up():
    script("""
        step = jax.jit(lambda total, batch: total + batch.sum() + spin(100_000, batch[0]))
        batch, total = np.ones(1 << 20, "f4"), jnp.float32(0)
        for _ in range(150):
            total = step(total, batch)
        assert total.device.memory_stats()["peak_bytes_in_use"] < 100 << 20 and total >= 150 << 20
        """)


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="needs /proc")
def test_freed_host_memory_goes_back(cpu):
    script("""
        make = jax.jit(lambda x, size: jnp.full(size, x), static_argnums=1)
        make(1.0, 1).block_until_ready()
        before = resident_mib()
        for size, count in (1 << 27, 1), (1 << 18, 500):
            jax.block_until_ready([make(1.0, size) for _ in range(count)])
            assert resident_mib() < before + 150
        # A loop keeps its blocks, until it has stopped for a while.
        for _ in range(4):
            make(1.0, 1 << 27).block_until_ready()
        assert resident_mib() > before + 400
        while resident_mib() > before + 150:
            time.sleep(0.1)
        """)
