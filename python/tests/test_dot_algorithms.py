"""A dot is computed at least as precisely as its `algorithm` asks, or refused."""

import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose

CANCELLING = np.tile(np.float32([2**30, 1 + 2**-20, -(2**30), 0]), (64, 16))
MODULE = """func.func @main(%x: tensor<64x64xf32>, %y: tensor<64x64xf32>) -> tensor<64x64xf32> {{
  %0 = stablehlo.dot_general %x, %y, contracting_dims = [1] x [0], algorithm = <lhs_precision_type = {0},
      rhs_precision_type = {1}, accumulation_type = {2}, lhs_component_count = 1, rhs_component_count = 1,
      num_primitive_operations = {3}, allow_imprecise_accumulation = false>
      : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
  return %0 : tensor<64x64xf32>
}}"""


def run(build, folder, *algorithm):
    (folder / "m.mlir").write_text(MODULE.format(*algorithm))
    np.savez(folder / "in.npz", CANCELLING, np.ones((64, 64), np.float32))
    command = [build / "xlac", "run", "m.mlir", "--inputs", "in.npz", "-o", "out.npy"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_f64_is_used_whatever_the_operands(build, tmp_path):
    assert run(build, tmp_path, "f64", "f64", "f64", 1).returncode == 0
    assert_allclose(np.load(tmp_path / "out.npy"), 16, rtol=1e-5)


@pytest.mark.parametrize("algorithm", [("bf16", "f32", "f32", 1), ("f32", "f32", "f64", 1), ("f16", "f16", "f32", 7)])
def test_an_unknown_algorithm_is_refused(build, tmp_path, algorithm):
    assert "`algorithm` is not supported" in run(build, tmp_path, *algorithm).stderr


@pytest.mark.parametrize("preset", ["F32_F32_F32", "BF16_BF16_F32_X6", "TF32_TF32_F32_X3"])
def test_several_passes_keep_the_bits_of_f32(preset):
    x = np.full((64, 64), 1 + 2**-16, np.float32)
    assert_allclose(jnp.dot(x, np.eye(64, dtype=np.float32), precision=lax.DotAlgorithmPreset[preset]), x, rtol=1e-6)


def test_every_preset_compiles():
    def products(x):
        presets = (preset for preset in lax.DotAlgorithmPreset if "F8" not in preset.name and "F64" not in preset.name)
        return [jnp.dot(x, x, precision=preset) for preset in presets]

    assert_allclose(jax.jit(products)(np.ones((8, 8), np.float32)), 8)
