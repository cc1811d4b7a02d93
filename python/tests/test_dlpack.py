import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint32, np.float16, np.float32, np.complex64])
def test_to_numpy(cpu, dtype):
    x = jnp.arange(12).reshape(3, 4).astype(dtype)
    shared = np.from_dlpack(x)
    assert shared.dtype == dtype and shared.ctypes.data == x.unsafe_buffer_pointer()
    assert_array_equal(shared, np.arange(12).reshape(3, 4).astype(dtype))


def test_from_numpy(cpu):
    room = np.arange(80, dtype=np.float32)
    aligned = room[-room.ctypes.data % 64 // 4 :][:64]
    x = jnp.from_dlpack(aligned)
    assert x.device in jax.devices("xlac") and x.unsafe_buffer_pointer() == aligned.ctypes.data
    assert_array_equal(x + 1, aligned + 1)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1), (2, 1, 0)])
def test_a_copy_is_its_own_in_any_order_of_axes(cpu, axes, dtype):
    source = np.arange(25, dtype=dtype)[1:].reshape(2, 3, 4).transpose(axes)
    expected = source.copy()
    x = jnp.from_dlpack(source, copy=True)
    source[...] = 0
    assert_array_equal(x, expected)


def test_only_a_row_major_array_needs_no_copy(cpu):
    source = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert_array_equal(jnp.from_dlpack(source.T), source.T)
    assert_array_equal(jnp.from_dlpack(source[:1].T, copy=False), source[:1].T)
    with pytest.raises(ValueError, match="requires a copy"):
        jnp.from_dlpack(source.T, copy=False)


def test_shared_memory_outlives_donation_and_deletion(cpu):
    x = jnp.arange(4096) + 1
    shared = np.from_dlpack(x)
    y = jax.jit(lambda x: x * 0, donate_argnums=0)(x).block_until_ready()
    del x, y
    gc.collect()
    jnp.zeros(4096, np.int32).block_until_ready()
    assert_array_equal(shared, np.arange(4096) + 1)


def test_round_trip_of_a_type_that_numpy_lacks():
    x = jnp.arange(64, dtype=jnp.bfloat16)
    y = jnp.from_dlpack(x)
    assert y.dtype == x.dtype and y.unsafe_buffer_pointer() == x.unsafe_buffer_pointer()
    assert_array_equal(y, x)


def slow_ones():
    """Still running when it returns, so a consumer that does not wait reads other values."""
    average = jnp.full((2048, 2048), 1 / 2048)
    return jax.lax.fori_loop(0, 50, lambda _, x: x @ average, jnp.ones((2048, 2048)))


def test_cupy(gpu):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        x = slow_ones()
        theirs = cupy.from_dlpack(x)
        assert (cupy.asnumpy(theirs) == 1).all() and theirs.data.ptr == x.unsafe_buffer_pointer()
        counts = cupy.zeros(1 << 26, cupy.float32)
        for _ in range(100):
            counts += 1
        ours = jnp.from_dlpack(counts)
    assert ours.min() == 100 and ours.unsafe_buffer_pointer() == counts.data.ptr


def test_an_array_that_cupys_default_stream_is_still_making(gpu):
    cupy = pytest.importorskip("cupy")
    counts = cupy.zeros(1 << 26, cupy.float32)
    for total in (500, 1000):  # the second time, nothing is compiled while CuPy catches up
        for _ in range(500):
            counts += 1
        assert jnp.array(counts, copy=False).min() == total


def test_pytorch(gpu):
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        x = slow_ones()
        theirs = torch.from_dlpack(x)
        assert (theirs == 1).all() and theirs.data_ptr() == x.unsafe_buffer_pointer()
        counts = torch.zeros(1 << 26, device="cuda")
        for _ in range(100):
            counts += 1
        ours = jnp.from_dlpack(counts)
    assert ours.min() == 100 and ours.unsafe_buffer_pointer() == counts.data_ptr()
    assert_array_equal(jnp.from_dlpack(torch.arange(6, device="cuda").reshape(2, 3).T), [[0, 3], [1, 4], [2, 5]])
