"""How xlac chooses a device and NVIDIA's libraries, against mocks of them."""

import os
import runpy
import subprocess
import sys
import zipfile
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

PROGRAMS = {
    "cublasLt": lambda x: x @ x,
    "cufft": lambda x: abs(jnp.fft.fft(x)),
    "cublas": jnp.linalg.cholesky,
}
CUDA_13 = ["cublasLt.so.13", "cublas.so.13", "cufft.so.12"]
CUDA_12 = ["cublasLt.so.12", "cublas.so.12", "cufft.so.11", "cublasLt.so", "cublas.so", "cufft.so"]


@pytest.fixture(scope="module")
def mocks(tmp_path_factory, backend):
    """A driver, a wheel with CUDA 13's libraries, a toolkit with CUDA 12's, and a module for each library."""
    if backend != "cpu":
        pytest.skip("the real libraries would be found too")
    root = tmp_path_factory.mktemp("cuda")
    folders = {"driver": ["cuda.so.1", "cuda.so"], "wheel/nvidia/cu13/lib": CUDA_13, "toolkit": CUDA_12}
    for folder, names in folders.items():
        (root / folder).mkdir(parents=True)
        flags = [] if folder == "driver" else [f'-DNAME="the {folder.split("/")[0]}"']
        source = Path(__file__).with_name("mock_cuda.c")
        subprocess.run(["cc", "-shared", "-fPIC", *flags, source, "-o", root / folder / "mock"], check=True)
        for name in names:
            (root / folder / f"lib{name}").symlink_to("mock")
    for name, function in PROGRAMS.items():
        (root / f"{name}.mlir").write_text(jax.jit(function).lower(jax.ShapeDtypeStruct((2048, 2048), "f")).as_text())
    return root


def run(mocks, command, version=13000, status=0, system=("driver",), **variables):
    environment = {name: value for name, value in os.environ.items() if name != "XLAC_DEVICE"}
    environment.update(MOCK_VERSION=str(version), MOCK_INIT=str(status), XLAC_LIBRARY_PATH=str(mocks / "wheel"))
    environment.update(LD_LIBRARY_PATH=os.pathsep.join(str(mocks / folder) for folder in system), **variables)
    return subprocess.run(command, cwd=mocks, env=environment, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    ("version", "status", "advice"),
    [(12040, 0, "CUDA 12.4, older than 12.8"), (13000, 803, "reboot"), (13000, 999, "nvidia-smi"), (13000, 34, "stub")],
)
def test_a_driver_that_does_not_work_is_an_error(build, mocks, version, status, advice):
    for command in [build / "xlac", "cufft.mlir", "-o", "out.pjx"], [sys.executable, "-c", "import jax; jax.devices()"]:
        done = run(mocks, command, version, status)
        assert done.returncode != 0 and advice in done.stderr and "XLAC_DEVICE=cpu" in done.stderr, done.stderr


@pytest.mark.parametrize("setup", [dict(status=100, version=12040), dict(status=999, XLAC_DEVICE="cpu")], ids=str)
def test_the_cpu_is_used_without_a_card_or_on_request(build, mocks, setup):
    assert run(mocks, [build / "xlac", "cufft.mlir", "-o", "out.pjx"], **setup).returncode == 0
    assert run(mocks, [build / "xlac-run", "out.pjx", "--bench"], system=()).returncode == 0


@pytest.mark.parametrize("library", PROGRAMS)
def test_the_libraries_suit_the_driver(build, mocks, library):
    assert run(mocks, [build / "xlac", f"{library}.mlir", "-o", "out.pjx"]).returncode == 0
    command = [build / "xlac-run", "out.pjx", "--bench"]
    assert "in the wheel" in run(mocks, command, system=["driver", "toolkit"]).stderr
    assert "in the toolkit" in run(mocks, command, 12080, system=["driver", "toolkit"]).stderr
    errors = run(mocks, command, 12090).stderr
    assert f"CUDA 12.9, which is too old for CUDA 13's lib{library}" in errors and "580" in errors


def test_the_embedded_ptx_is_that_of_the_helper_kernels(cpu):
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/make-helper-ptx"))
    with zipfile.ZipFile(script["FOLDER"] / "ptx.zip") as archive:
        is_current = {name: archive.read(name) for name in archive.namelist()} == script["generate"]()
    assert is_current, "run scripts/make-helper-ptx"
