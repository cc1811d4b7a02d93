"""What unchanged programs and libraries ask of the platform that they find."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax import lax
from jax.experimental import buffer_callback, topologies
from jax.experimental.sparse import _lowerings
from jax.experimental.sparse.linalg import spsolve
from jax.extend.core import Primitive
from jax.interpreters import mlir
from numpy.testing import assert_allclose, assert_array_equal
from reference import device_of, normal
from test_platform import python

X = normal(64, 128)


def succeeds(code, **environment):
    result = python(f"import jax, jax.numpy as jnp\n{code}", **environment)
    assert result.returncode == 0, result.stderr
    return result


def test_libraries_see_a_cpu_or_a_gpu(backend):
    kind = "cpu" if backend == "cpu" else "gpu"
    code = f"""
assert jax.devices("{kind}") == jax.devices("{backend}") == jax.devices("xlac") == jax.devices()
assert jax.default_backend() == jnp.ones(2).device.platform == "{kind}"
assert str(jax.devices()[0]) == "{backend}:0" and repr(jax.devices()[0]) == "XlacDevice(id=0)"
with jax.default_device("{kind}"):
    assert jnp.ones(2).device in jax.devices("xlac")
assert jax.export.export(jax.jit(jnp.sin))(1.0).platforms == ("xlac",)

def double(x):
    assert x.device not in jax.devices("xlac")
    return jnp.multiply(x, 2)

assert jax.jit(lambda x: jax.pure_callback(double, x, x + 1))(1.0) == 4
jax.jit(lambda x: jax.debug.callback(double, x))(1.0)
jax.effects_barrier()
"""
    succeeds(code, JAX_PLATFORMS="xlac")


def test_a_platform_that_is_listed_keeps_its_name():
    assert jax.default_backend() in ("cpu", "gpu") and jnp.ones(2).device == device_of("xlac")
    assert device_of("cpu").platform == "cpu"
    with jax.default_device(device_of("cpu")):
        assert jax.jit(lambda x: jax.pure_callback(np.negative, x, x))(1.0) == -1
        assert "lapack" in jax.jit(jnp.linalg.cholesky).lower(np.eye(3)).as_text()


@pytest.mark.parametrize("platforms", [None, "cpu"])
def test_jax_is_patched_only_once_xlac_is_asked_for(platforms):
    code = """
import sys
jnp.ones(2).block_until_ready()
assert "xlac._dlpack" not in sys.modules and "xlac.lowerings.callbacks" not in sys.modules
if not jax.config.jax_platforms:
    assert jax.devices("xlac")[0].platform == "xlac" and "xlac._dlpack" in sys.modules
assert "xlac.svd" in jax.jit(jnp.linalg.svd).trace(jnp.eye(3)).lower(lowering_platforms=("xlac",)).as_text()
"""
    succeeds(code, JAX_PLATFORMS=platforms)


def test_a_rename_in_jax_costs_one_feature():
    code = """
del jax._src.dlpack._to_dlpack
assert jax.jit(lambda x: jax.pure_callback(abs, x, jnp.linalg.svdvals(x)[0] * x))(-jnp.eye(2))[0, 0] == 1
"""
    messages = succeeds(code).stderr
    assert messages.count("xlac could not set up") == 1 and "DLPack export" in messages and "_to_dlpack" in messages


def test_the_client_outlives_a_numpy_view():
    code = """
import gc, weakref, jax.extend
view, client = jax.device_get(jnp.arange(1024)), weakref.ref(jax.devices()[0].client)
jax.extend.backend.clear_backends()
jax.clear_caches()
for _ in range(4):
    gc.collect()
assert view.flags.owndata or client() is not None
"""
    succeeds(code, XLAC_DEVICE="cpu")


def test_arrays_of_strings():
    code = """
import numpy as np
words = jax.device_put(np.array(["a", "bc"], np.dtypes.StringDType()), jax.devices()[0])
assert words.device in jax.devices("xlac") and jax.device_get(words).tolist() == ["a", "bc"]
"""
    succeeds(code, XLAC_DEVICE="cpu")


def test_custom_partitioning():
    code = """
from jax.experimental.custom_partitioning import custom_partitioning
total = custom_partitioning(lambda x: x.cumsum(1))
total.def_partition(lambda mesh, xs, y: (mesh, total.fun, y.sharding, (y.sharding,)), sharding_rule="i j -> i j")
x = jax.device_put(jnp.ones((4, 3)), jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "i"), jax.P("i")))
y = jax.jit(total)(x)
assert y.tolist() == [[1, 2, 3]] * 4 and y.sharding.is_equivalent_to(x.sharding, 2)
"""
    succeeds(code, XLAC_DEVICE="cpu", XLAC_CPU_DEVICES="2")


def test_reading_a_deleted_array():
    x = jnp.ones(2)
    x.delete()
    with pytest.raises(RuntimeError, match="Array has been deleted"):
        x.tolist()


def test_scaled_matmul():
    a, b = (normal(2, rows, 64).astype(jnp.float8_e4m3fn) for rows in (8, 16))
    scales = [np.exp2(np.round(normal(2, rows, 2))).astype(jnp.float8_e8m0fnu) for rows in (8, 16)]
    left, right = (x.astype(float) * scale.astype(float).repeat(32, 2) for x, scale in zip((a, b), scales, strict=True))
    assert_allclose(jax.nn.scaled_matmul(a, b, *scales), left @ right.mT, rtol=1e-5, atol=1e-4)


def test_platform_dependent(backend):
    def chosen(x, **branches):
        return lax.platform_dependent(x, **{name: lambda x, n=n: x + n for name, n in branches.items()})

    for function in (chosen, jax.jit(chosen)):
        assert function(0, cpu=1, cuda=2, default=3) == {"cpu": 1, "cuda": 2}[backend]
        assert function(0, cpu=1, cuda=2, xlac=4) == 4
        assert function(0, tpu=5, default=3) == 3


def test_a_librarys_rule_for_the_device(backend):
    primitive = Primitive("shift")
    primitive.def_abstract_eval(lambda x: x)
    for platform, shift in ((None, 1), ("cpu", 2), ("gpu", 3)):
        mlir.register_lowering(primitive, mlir.lower_fun(lambda x, shift=shift: x + shift, False), platform=platform)
    assert jax.jit(primitive.bind)(0) == {"cpu": 2, "cuda": 3}[backend]


@pytest.mark.parametrize("platforms", [["cpu", "cuda"], ["tpu", "cuda"], ["cpu"]])
def test_an_export_for_the_usual_platforms(platforms):
    exported = jax.export.export(jax.jit(jnp.linalg.slogdet), platforms=platforms)(X[:, :64])
    assert_allclose(exported.call(X[:, :64])[1], np.linalg.slogdet(X[:, :64])[1], rtol=1e-4)


def test_an_export_for_a_tpu_is_refused():
    with pytest.raises(ValueError, match="exported for platforms"):
        jax.export.export(jax.jit(jnp.sin), platforms=["tpu"])(X).call(X)


def test_sparse_solve():
    def solve(b):
        return spsolve(jnp.array([2.0, 1.0, 4.0]), jnp.array([0, 1, 1]), jnp.array([0, 2, 3]), b)

    b = jnp.array([4.0, 8.0])
    assert_allclose(jax.jit(lambda b: solve(solve(solve(b))))(b), [1 / 16, 1 / 8])
    assert_allclose(jax.grad(lambda b: solve(b)[0])(b), [1 / 2, -1 / 8])


def test_buffer_callback(backend):
    arrays = np if backend == "cpu" else pytest.importorskip("cupy")

    def add(context, out, x, y):
        assert out.writeable and not y.writeable
        with contextlib.nullcontext() if backend == "cpu" else arrays.cuda.ExternalStream(context.stream):
            arrays.asarray(out)[...] += arrays.from_dlpack(y)

    call = jax.jit(buffer_callback.buffer_callback(add, jax.typeof(X), input_output_aliases={0: 0}))
    assert_array_equal(call(X, 2 * X), X + 2 * X)
    with pytest.raises(jax.errors.JaxRuntimeError, match="division by zero"):
        buffer_callback.buffer_callback(lambda *_: 1 / 0, jax.typeof(X))(X).block_until_ready()


def test_a_program_that_sets_its_platform_chooses_the_device():
    code = """
jax.config.update("jax_platforms", "cpu")
assert jnp.ones(2).device in jax.devices("xlac") and jax.default_backend() == "cpu"
"""
    succeeds(code, JAX_PLATFORMS="xlac")


def test_a_partitioned_callback_gets_each_devices_block(four_devices):
    mesh, seen = jax.sharding.Mesh(np.array(jax.devices()[:4]), "a"), []
    x = jax.device_put(np.arange(8), jax.NamedSharding(mesh, jax.P("a")))
    jax.jit(lambda x: jax.debug.callback(lambda block: seen.append(block.tolist()), x + 1, partitioned=True))(x)
    jax.effects_barrier()
    assert sorted(seen) == [[1, 2], [3, 4], [5, 6], [7, 8]]


def test_flops_before_compiling():
    assert jax.jit(lambda x: x @ x.T).lower(X).cost_analysis()["flops"] == 2 * 64 * 64 * 128


def test_the_cuda_array_interface(backend):
    x = jnp.asarray(X) + 1
    assert not hasattr(x.astype(jnp.bfloat16), "__cuda_array_interface__")
    assert hasattr(x, "__cuda_array_interface__") == (backend == "cuda")
    if backend == "cuda":
        interface = x.__cuda_array_interface__
        assert (interface["shape"], interface["typestr"]) == (X.shape, "<f4")
        assert interface["data"] == (x.unsafe_buffer_pointer(), True)


@pytest.mark.parametrize(
    "setting",
    [
        "jax.config.update('jax_num_cpu_devices', 3)",
        "import os; os.environ['XLA_FLAGS'] = '--xla_force_host_platform_device_count=3'",
    ],
)
def test_the_usual_device_counts(setting):
    code = f"{setting}\nassert len(jax.devices('xlac')) == jax.device_count() == 3"
    succeeds(code, JAX_PLATFORMS="xlac", XLAC_DEVICE="cpu", XLAC_CPU_DEVICES=None)


def test_compute_capability():
    assert topologies.get_topology_desc("sm_90", "xlac").devices[0].compute_capability == "9.0"


def test_the_platform_version_ends_with_cudas():
    assert int(topologies.get_topology_desc("sm_90", "xlac").devices[0].client.platform_version.split()[-1]) >= 12000


@pytest.mark.parametrize("donated", [(0, 1), 0, 1])
def test_a_donated_buffer_cannot_be_passed_twice(donated):
    x = jnp.arange(4.0) + 1
    with pytest.raises(jax.errors.JaxRuntimeError, match="same buffer twice"):
        jax.jit(lambda a, b: (a + 1, b + 2), donate_argnums=donated)(x, x)
    assert_array_equal(x, [1, 2, 3, 4])


@pytest.mark.parametrize(
    "function", [jnp.ravel, jnp.transpose, lambda x: 2 * x.reshape(128, 64), lambda x: x.T[::-1] + 1]
)
def test_a_buffer_is_donated_to_a_result_of_another_shape(function):
    x = jnp.asarray(X)
    assert_array_equal(jax.jit(function, donate_argnums=0)(x), function(X))
    assert x.is_deleted()


def test_inspect_array_sharding(four_devices):
    def inspected(axis_type):
        mesh, seen = jax.make_mesh((2, 2), ("a", "b"), axis_types=(axis_type,) * 2), []
        x = jax.device_put(X, jax.NamedSharding(mesh, jax.P("a", "b")))
        jax.jit(lambda x: jax.debug.inspect_array_sharding(x.T, callback=seen.append) or x)(x)
        return [sharding.spec for sharding in seen]

    assert inspected(jax.sharding.AxisType.Explicit) == [jax.P("b", "a")]
    assert inspected(jax.sharding.AxisType.Auto) == [jax.P("b", "a")]


def test_only_xlas_compiler_options_are_ignored():
    assert jax.jit(jnp.negative, compiler_options={"xla_gpu_autotune_level": 0})(1) == -1
    with pytest.raises(jax.errors.JaxRuntimeError, match="No such compile option: 'gpu_autotune_level'"):
        jax.jit(jnp.negative, compiler_options={"gpu_autotune_level": 0})(1)


def test_an_export_for_one_device_runs_on_several(four_devices):
    def on(count):
        return jax.NamedSharding(jax.sharding.Mesh(np.array(jax.devices()[:count]), "a"), jax.P("a"))

    exported = jax.export.export(jax.jit(lambda x: x.sum(0), in_shardings=on(1)))(X)
    assert_allclose(exported.call(jax.device_put(X, on(4))), X.sum(0), atol=1e-5)


@pytest.mark.parametrize("transpose", [False, True])
def test_products_that_jax_leaves_to_cusparse(transpose):
    dense = np.where(X[:8, :6] > 0, X[:8, :6], 0)
    csr, x = scipy.sparse.csr_matrix(dense), X[:8, :3] if transpose else X[:6, :3]
    product = _lowerings.csr_spmm_p.bind(csr.data, csr.indices, csr.indptr, x, transpose=transpose, shape=dense.shape)
    assert_allclose(product, (dense.T if transpose else dense) @ x, atol=1e-5)
