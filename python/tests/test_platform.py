"""What JAX users expect of any platform."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import topologies
from numpy.testing import assert_array_equal
from reference import assert_like_xla, normal


def python(code, **environment):
    environment = {name: value for name, value in {**os.environ, **environment}.items() if value is not None}
    return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)


def test_the_default_platform_changes_only_on_request():
    assert jax.devices() == jax.devices("xlac")
    result = python(
        "import jax; print(jax.devices() != jax.devices('xlac'), jax.devices('xlac')[0].id)", JAX_PLATFORMS=None
    )
    assert result.stdout == "True 0\n", result.stderr


def test_an_export_for_the_platform_that_xlac_stands_for_is_lowered_by_that_platform(backend):
    code = f"""if True:
        import jax, numpy as np
        exported = jax.export.export(jax.jit(jax.numpy.linalg.eigvalsh), platforms=["{backend}"])(np.eye(3, dtype="f"))
        print("@xlac." in exported.mlir_module(), exported.call(2 * np.eye(3, dtype="f")))"""
    result = python(code, JAX_PLATFORMS="xlac")
    assert result.stdout == "False [2. 2. 2.]\n", result.stderr


def test_an_unknown_device_is_named():
    assert "quantum" in python("import jax; jax.devices()", XLAC_DEVICE="quantum").stderr


@pytest.mark.parametrize(
    "dtype",
    [
        "bool",
        "int4",
        "uint8",
        "int64",
        "float8_e4m3fn",
        "float8_e5m2",
        "bfloat16",
        "float16",
        "float64",
        "complex64",
        "complex128",
    ],
)
def test_types(dtype):
    with jax.enable_x64():
        x = np.arange(12).reshape(3, 4).astype(jnp.dtype(dtype))
        assert_like_xla(lambda x: (x.T, x + x[::-1], jnp.where(jnp.eye(3, 4, dtype=bool), x, x[:, ::-1])), x)


@pytest.mark.parametrize("view", [lambda x: x.T, lambda x: x[::2, 1:, ::-1], lambda x: x[:0], lambda x: x[0, 0, 0]])
def test_strided_host_arrays(view):
    x = view(normal(4, 5, 6))
    assert_array_equal(jax.device_put(x), x)
    assert_array_equal(jax.jit(jnp.negative)(x), -x)


@pytest.mark.parametrize("generator", ["threefry2x32", "rbg"])
def test_random_numbers_are_the_same_bits(generator):
    def draw(seed):
        keys = jax.random.split(jax.random.key(seed, impl=generator), 4)
        uniform, permutation = jax.random.uniform(keys[1], (33, 7)), jax.random.permutation(keys[2], 50)
        return jax.random.bits(keys[0], (101,)), uniform, permutation, jax.random.randint(keys[3], (9,), 0, 1000)

    assert_like_xla(draw, 7)


def test_base_two_functions_and_fma():
    """From JAX 0.12 on, each is an op of its own, which the plugin must declare a version for."""
    x = abs(normal(100))
    multiply_add = getattr(jax.lax, "fma", lambda a, b, c: a * b + c)
    assert_like_xla(lambda x: (jnp.exp2(x), jnp.log2(x), multiply_add(x, x, x)), x, tolerance=1e-6)


def test_more_than_two_billion_elements():
    count = 2**31 + 1000
    with jax.enable_x64():
        x = jax.jit(lambda: (jnp.arange(count) & 127).astype(np.int8))()
        last, picked, total = jax.jit(lambda x, i: (x[-2:], x[i], x.sum(dtype=np.int64)))(x, count - 3)
    assert_array_equal(last, [102, 103])
    assert (int(picked), int(total)) == (101, count // 128 * sum(range(128)) + sum(range(count % 128)))


def test_donation_reuses_the_memory():
    step = jax.jit(lambda x: x + 1, donate_argnums=0)
    x = jnp.arange(1024.0) * 2
    address = x.unsafe_buffer_pointer()
    y = step(x)
    assert x.is_deleted() and y.unsafe_buffer_pointer() == address
    assert_array_equal(y, np.arange(1024) * 2 + 1)


def test_donation_leaves_the_numpy_array_alone():
    host = np.zeros(1 << 16, np.float32)
    assert jax.jit(lambda x: x + 1, donate_argnums=0)(jax.device_put(host))[5] == 1
    assert not host.any()


def test_analyses():
    x = normal(64, 32)
    compiled = jax.jit(lambda x, y: (x * 2, x @ y), donate_argnums=0).lower(x, x.T).compile()
    memory = compiled.memory_analysis()
    assert (memory.argument_size_in_bytes, memory.alias_size_in_bytes) == (2 * x.nbytes, x.nbytes)
    assert memory.output_size_in_bytes == x.nbytes + 64 * 64 * 4 and memory.generated_code_size_in_bytes > 0
    assert compiled.cost_analysis()["flops"] >= 2 * 64 * 64 * 32
    assert "f32[64,64]" in compiled.as_text()


def test_memory_statistics_follow_a_buffer():
    device = jax.devices()[0]
    x = jnp.ones(1 << 20).block_until_ready()
    during = device.memory_stats()
    assert during["peak_bytes_in_use"] >= during["bytes_in_use"] >= x.nbytes
    assert during["pool_bytes"] < during["bytes_limit"] / 4


def test_pinned_host_memory():
    pinned = jax.sharding.make_single_device_sharding(jax.devices()[0], memory_kind="pinned_host")
    x = jax.device_put(jnp.arange(5), pinned)
    assert x.sharding.memory_kind == "pinned_host"
    y = jax.jit(lambda x: x + 1, out_shardings=pinned)(jax.device_put(x, pinned.with_memory_kind("device")))
    assert y.sharding.memory_kind == "pinned_host"
    assert_array_equal(y, [1, 2, 3, 4, 5])


def test_a_second_device(cpu):
    first, second = jax.devices()[:2]
    y = jax.device_put(jax.device_put(np.arange(3), first), second) + 1
    assert y.device == second
    assert_array_equal(y, [1, 2, 3])


def test_many_threads():
    def work(size):
        x = np.arange(size % 4 + 1)
        return [int(jax.jit(lambda x: (x * size).sum())(x + shift)) for shift in range(3)]

    with ThreadPoolExecutor(8) as pool:
        for size, sums in enumerate(pool.map(work, range(16))):
            assert sums == [((np.arange(size % 4 + 1) + shift) * size).sum() for shift in range(3)]


def test_an_unsupported_op_names_itself_and_the_line():
    def model(x):
        return jax.ffi.ffi_call("no_such_kernel", x, custom_call_api_version=2)(x)

    with pytest.raises(jax.errors.JaxRuntimeError, match="no_such_kernel") as raised:
        jax.jit(model)(np.ones(3, np.float32))
    assert f"test_platform.py:{model.__code__.co_firstlineno + 1}" in str(raised.value)


def test_running_out_of_memory_lists_the_largest_buffers():
    kept = jnp.ones((1234, 4321))
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"(?s)RESOURCE_EXHAUSTED.*f32\[1234,4321\]"):
        jnp.ones((kept.device.memory_stats()["bytes_limit"] >> 20, 1 << 20)).block_until_ready()
    assert kept[7, 7] + 1 == 2


def test_compiling_for_a_gpu_that_is_not_here():
    (device,) = topologies.get_topology_desc("sm_80", "xlac").devices
    x = jax.ShapeDtypeStruct((1000,), np.float32, sharding=jax.sharding.make_single_device_sharding(device))
    serialized = jax.jit(jnp.tanh).lower(x).compile().runtime_executable().serialize()
    assert b"\x89PJX" in serialized and b".target sm_80" in serialized
