"""The tests run on the xlac platform, on the GPU if there is one. JAX's CPU platform is their reference."""

import importlib
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

_cache = tempfile.TemporaryDirectory()
# Naming `cpu` keeps that name for XLA.
os.environ.update(JAX_PLATFORMS="xlac,cpu", XLAC_CACHE_DIR=_cache.name, JAX_DEFAULT_MATMUL_PRECISION="highest")
os.environ.setdefault("XLAC_CPU_DEVICES", "4")


def pytest_unconfigure():
    _cache.cleanup()


@pytest.fixture(scope="session")
def build():
    """The folder with the plugin and the commands."""
    from xlac import _native

    return Path(_native.plugin_file()).parent


@pytest.fixture(scope="session")
def xlac_runtime(build, tmp_path_factory):
    """The runtime package, laid out as in its wheel."""
    folder = tmp_path_factory.mktemp("site")
    shutil.copytree(Path(__file__).parents[2] / "runtime/python/xlac_runtime", folder / "xlac_runtime")
    (folder / "xlac_runtime/_native.abi3.so").symlink_to(build / "libxlac_python_runtime.so")
    sys.path.append(str(folder))
    return importlib.import_module("xlac_runtime")


@pytest.fixture(scope="session")
def examples():
    return Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="session")
def backend():
    import jax

    return jax.devices("xlac")[0].backend


@pytest.fixture
def gpu(backend):
    if backend != "cuda":
        pytest.skip("needs a GPU")


@pytest.fixture
def cpu(backend):
    if backend != "cpu":
        pytest.skip("needs XLAC_DEVICE=cpu")


@pytest.fixture(scope="session")
def four_devices():
    import jax

    if jax.device_count() < 4:
        pytest.skip("needs four devices: XLAC_DEVICE=cpu has them")
