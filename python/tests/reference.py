"""Runs a function on xlac and on XLA's CPU back end."""

import jax
import numpy as np


def device_of(platform):
    device = jax.devices(platform)[0]
    assert ("xlac" in device.client.platform_version) == (platform == "xlac"), "xlac would be compared with itself"
    return device


def run_on(platform, function, *arguments):
    device = device_of(platform)
    with jax.default_device(device):
        results = jax.jit(function)(*jax.device_put(arguments, device))
    assert all(leaf.device == device for leaf in jax.tree.leaves(results))
    return [np.asarray(leaf) for leaf in jax.tree.leaves(results)]


def assert_like_xla(function, *arguments, tolerance=0.0):
    for got, want in zip(run_on("xlac", function, *arguments), run_on("cpu", function, *arguments), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if tolerance:
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
        else:
            assert got.tobytes() == want.tobytes(), f"{got} != {want}"


def normal(*shape, dtype=np.float32):
    real, imaginary = np.random.default_rng(sum(shape)).normal(size=(2, *shape))
    return (real + 1j * imaginary if np.issubdtype(dtype, np.complexfloating) else real).astype(dtype)
