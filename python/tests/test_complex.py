"""The sign of a zero picks the side of a branch cut, as in NumPy."""

import itertools
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax
from numpy.testing import assert_allclose, assert_array_equal

ALONG = [-4, -1.5, -0.5, 0.5, 1.5, 4]
ON_THE_AXES = [complex(*parts) for x, zero in itertools.product(ALONG, [-0.0, 0.0]) for parts in [(x, zero), (zero, x)]]

NUMPY_NAMES = "sqrt log log2 log10 log1p arcsin arccos arctan arcsinh arccosh arctanh angle"
NUMPY_NAMES += " exp expm1 sin cos tan sinh cosh tanh conj negative square"
FUNCTIONS = {name: (getattr(jnp, name), getattr(np, name)) for name in NUMPY_NAMES.split()} | {
    "rsqrt": (lax.rsqrt, lambda z: np.conj(np.sqrt(z)) / np.abs(z)),
    "power": (lambda z: z**0.3, lambda z: z**0.3),
    "complex_power": (lambda z: z ** (0.5 + 0.25j), lambda z: z ** (0.5 + 0.25j)),
    "root_of_conjugate": (lambda z: jnp.sqrt(z.conj()), lambda z: np.sqrt(z.conj())),
    "root_of_difference": (lambda z: jnp.sqrt(z - 1), lambda z: np.sqrt(z - 1)),
    "root_of_sum": (lambda z: jnp.sqrt(z + np.complex64(1)), lambda z: np.sqrt(z + 1)),
    "root_of_product": (lambda z: jnp.sqrt(z * z), lambda z: np.sqrt(z * z)),
    "root_of_parts": (lambda z: jnp.sqrt(lax.complex(z.real, z.imag)), np.sqrt),
}
# NumPy's own formulas for these do not keep the sign of a zero.
UNSIGNED = {"rsqrt", "power", "expm1", "log1p"}


def assert_same_side(name, got, expected):
    assert_allclose(got, expected, rtol=2e-5, atol=1e-6)
    for part in (np.real, np.imag) if name not in UNSIGNED else ():
        zeros = part(expected) == 0
        assert_array_equal(np.signbit(part(np.asarray(got)))[zeros], np.signbit(part(expected))[zeros])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_on_each_side_of_each_axis(name):
    (function, reference), z = FUNCTIONS[name], np.complex64(ON_THE_AXES)
    expected = np.log(z - complex(-1, 0)) if name == "log1p" else reference(z)
    of_data, of_constants = jax.jit(lambda data: (function(data), function(jnp.asarray(z))))(z)
    assert_same_side(name, of_data, expected)
    assert_same_side(name, of_constants, expected)


@pytest.mark.parametrize("name", ["sqrt", "log", "arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh"])
def test_with_symbolic_shapes(name):
    z, any_length = np.complex64(ON_THE_AXES), jax.ShapeDtypeStruct(export.symbolic_shape("n"), np.complex64)
    exported = export.export(jax.jit(getattr(jnp, name)))(any_length)
    assert_allclose(exported.call(z), getattr(np, name)(z), rtol=2e-5, atol=1e-6)


def test_in_double_precision_and_under_differentiation():
    z = np.array([complex(-4, -0.0), complex(-4, 0.0)])
    with jax.enable_x64():
        assert_array_equal(jnp.sqrt(z), [-2j, 2j])
        assert_allclose(jax.vmap(jax.grad(jnp.sqrt, holomorphic=True))(z), [0.25j, -0.25j])


def test_in_a_module_that_was_lowered_for_another_platform(build, tmp_path):
    z, names = np.complex64(ON_THE_AXES), ["sqrt", "log", "arcsin", "arccos", "arctan", "arcsinh", "arctanh"]
    traced = jax.jit(lambda z: [getattr(jnp, name)(z) for name in names]).trace(z)
    (tmp_path / "m.mlir").write_text(traced.lower(lowering_platforms=("cpu",)).as_text())
    np.save(tmp_path / "z.npy", z)
    subprocess.run([build / "xlac", "run", "m.mlir", "--inputs", "z.npy", "-o", "out.npz"], cwd=tmp_path, check=True)
    for name, got in zip(names, np.load(tmp_path / "out.npz").values(), strict=True):
        assert_same_side(name, got, getattr(np, name)(z))
