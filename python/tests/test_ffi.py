"""A handler that is built against JAX's own `ffi.h`."""

import ctypes
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

X = np.arange(6, dtype=np.float32).reshape(2, 3)
OFFSETS = np.int32([10, 20, 30])


@pytest.fixture(scope="module")
def handlers(tmp_path_factory):
    library = tmp_path_factory.mktemp("ffi") / "handlers.so"
    source = Path(__file__).with_name("ffi_handlers.cc")
    subprocess.run(
        ["c++", "-std=c++17", "-w", "-shared", "-fPIC", "-I", jax.ffi.include_dir(), source, "-o", library], check=True
    )
    return ctypes.CDLL(str(library))


def affine(name, mode):
    return jax.jit(lambda x: -jax.ffi.ffi_call(name, x)(x + 1, scale=np.float32(2), offsets=OFFSETS, mode=mode))(X)


@pytest.mark.parametrize("platform", ["xlac", "cpu"])
def test_buffers_and_attributes(cpu, handlers, platform):
    jax.ffi.register_ffi_target(f"affine_{platform}", jax.ffi.pycapsule(handlers.affine), platform=platform)
    assert_array_equal(affine(f"affine_{platform}", "affine"), -((X + 1) * 2 + OFFSETS))


@pytest.mark.parametrize("platform", ["xlac", "CUDA"])
def test_a_handler_works_on_the_programs_stream(gpu, handlers, platform):
    name = f"device_copy_{platform}"
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handlers.device_copy), platform=platform)
    function = jax.jit(lambda x: -jax.ffi.ffi_call(name, x)(x + 1))
    for shift in range(4):
        x = np.arange(1 << 22, dtype=np.float32) + shift
        assert_array_equal(function(x), -(x + 1))


def test_a_handlers_error_is_raised(cpu, handlers):
    jax.ffi.register_ffi_target("failing", jax.ffi.pycapsule(handlers.affine), platform="xlac")
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"INVALID_ARGUMENT.*unknown mode cubic"):
        affine("failing", "cubic").block_until_ready()


def test_a_handler_may_finish_on_another_thread(cpu, handlers):
    jax.ffi.register_ffi_target("later", jax.ffi.pycapsule(handlers.later), platform="xlac")
    later = jax.jit(lambda x, fails: -jax.ffi.ffi_call("later", x)(x + 1, fails=fails), static_argnums=1)
    assert_array_equal(later(X, False), -(X + 1))
    with pytest.raises(jax.errors.JaxRuntimeError, match="too late"):
        later(X, True).block_until_ready()


def test_scratch_memory_and_threads(cpu, handlers):
    jax.ffi.register_ffi_target("reverse", jax.ffi.pycapsule(handlers.reverse), platform="cpu")
    assert_array_equal(jax.ffi.ffi_call("reverse", X)(X), X[::-1, ::-1])


def test_a_missing_handler_is_named():
    with pytest.raises(jax.errors.JaxRuntimeError, match="never_registered"):
        affine("never_registered", "affine").block_until_ready()
