"""Fourier transforms, against NumPy's in double precision."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import normal

LENGTHS = [
    (1,),
    (2,),
    (127,),
    (4096,),
    (6, 8),
    (5, 1),
    (1, 6),
    (5, 2),
    (7, 3),
    (64, 64),
    (3, 4, 1),
    (4, 1, 5),
    (17, 20, 34),
]


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("lengths", LENGTHS, ids=str)
def test_any_signal_and_any_spectrum(lengths, dtype):
    """The inverse real transform is given a spectrum that is not Hermitian."""
    z, axes = normal(3, *lengths, dtype=dtype), range(-len(lengths), 0)

    def transforms(fft, z):
        return (
            fft.fftn(z, axes=axes),
            fft.ifftn(z, axes=axes),
            fft.rfftn(z.real, axes=axes),
            fft.irfftn(z, lengths, axes),
        )

    with jax.enable_x64():
        results = jax.jit(lambda z: transforms(jnp.fft, z))(z)
    for got, want in zip(results, transforms(np.fft, z.astype(complex)), strict=True):
        assert_allclose(got, want, rtol=0, atol=20 * np.finfo(dtype).eps * abs(want).max())
