"""How xlac chooses and drives NVIDIA's cards and libraries, against mocks of them."""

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
    folders = {"driver": ["cuda.so.1", "cuda.so", "nccl.so.2"], "wheel/nvidia/cu13/lib": CUDA_13, "toolkit": CUDA_12}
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
    [(12000, 0, "CUDA 12.0, older than 12.2"), (13000, 803, "reboot"), (13000, 999, "nvidia-smi"), (13000, 34, "stub")],
)
def test_a_driver_that_does_not_work_is_an_error(build, mocks, version, status, advice):
    for command in [build / "xlac", "cufft.mlir", "-o", "out.pjx"], [sys.executable, "-c", "import jax; jax.devices()"]:
        done = run(mocks, command, version, status)
        assert done.returncode != 0 and advice in done.stderr and "XLAC_DEVICE=cpu" in done.stderr, done.stderr


@pytest.mark.parametrize("setup", [dict(status=100, version=12000), dict(status=999, XLAC_DEVICE="cpu")], ids=str)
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


def relax(x):
    return jax.lax.fori_loop(0, 9, lambda _, x: (x + jnp.roll(x, 1)) / abs(x).max(), x)


def lower_to(file, function, *shapes):
    file.write_text(jax.jit(function).lower(*(jax.ShapeDtypeStruct(shape, "f2") for shape in shapes)).as_text())
    return file


@pytest.mark.parametrize(("card", "target"), [(75, "sm_75"), (87, "sm_86"), (89, "sm_89"), (121, "sm_120")])
def test_the_default_target_is_the_card_with_its_multiprocessors(build, mocks, tmp_path, card, target):
    model, pjx = lower_to(tmp_path / "relax.mlir", relax, [200_000]), tmp_path / "relax.pjx"
    setup = dict(version=12020, MOCK_SM=str(card), MOCK_CORES="14")
    assert run(mocks, [build / "xlac", model], **setup).returncode == 0
    assert f"cuda ({target})" in run(mocks, [build / "xlac", "inspect", pjx]).stdout
    done = run(mocks, [build / "xlac-run", pjx, "--bench"], **(setup | dict(MOCK_CORES="99")))
    assert done.returncode == 0 and "a cooperative launch of 14 blocks" in done.stderr, done.stderr


def test_a_cooperative_launch_shrinks_to_the_card(build, mocks, tmp_path):
    model = lower_to(tmp_path / "relax.mlir", relax, [400_000])
    done = run(
        mocks, [build / "xlac", "run", model, "--target", "sm_80", "--bench"], 12020, MOCK_SM="86", MOCK_CORES="28"
    )
    assert done.returncode == 0 and "a cooperative launch of 28 blocks" in done.stderr, done.stderr


def test_the_oldest_driver_runs_and_times_many_kernels(build, mocks, tmp_path):
    model = lower_to(tmp_path / "many.mlir", lambda x: jnp.sort(jnp.cumsum(jnp.sort(x))), [90_000])
    for flags in ["--bench"], ["--bench", "--profile"]:
        done = run(mocks, [build / "xlac", "run", model, *flags], 12020, MOCK_SM="75")
        assert done.returncode == 0, done.stderr


def test_a_card_that_cannot_run_the_code_is_an_error(build, mocks, tmp_path):
    done = run(mocks, [build / "xlac", "cufft.mlir", "-o", "out.pjx"], MOCK_SM="70")
    assert "is sm_70, and xlac needs sm_75 or later" in done.stderr and "XLAC_DEVICE=cpu" in done.stderr
    # This needs more shared memory than the later card has.
    model = lower_to(tmp_path / "attend.mlir", lambda x: jax.nn.softmax(x @ x.T) @ jnp.sin(x), [2048, 128])
    done = run(mocks, [build / "xlac", "run", model, "--target", "sm_100", "--bench"], MOCK_SM="120")
    assert "is for sm_100, but this GPU is sm_120; compile it with --target sm_120" in done.stderr, done.stderr


# The mock ends the process if a rule of NCCL's is broken. The two groups have the same cards in another order.
TWO_GROUPS = """
import jax, numpy as np
for cards in jax.devices(), jax.devices()[::-1]:
    step = jax.pmap(lambda x: jax.lax.psum(jax.lax.psum(x * 2, "i") * x, "i") + x, "i", devices=cards)
    for _ in range(2):
        jax.block_until_ready(step(np.ones((2, 8), "f")))
"""


def test_no_card_waits_in_a_collective_while_another_loads_a_kernel(mocks):
    done = run(mocks, [sys.executable, "-c", TWO_GROUPS], 12020, MOCK_CARDS="2")
    assert done.returncode == 0, done.stderr


def test_a_peer_that_dies_while_connecting_aborts_every_group(mocks):
    setup = dict(MOCK_CARDS="2", MOCK_DEAD_PEER="2", XLAC_COLLECTIVE_TIMEOUT="2")
    done = run(mocks, [sys.executable, "-c", TWO_GROUPS], 12020, **setup)
    assert done.returncode == 1 and "no answer from one of the devices" in done.stderr, done.stderr
    assert done.stderr.count("aborted a communicator") == 4


def test_the_embedded_ptx_is_that_of_the_helper_kernels(cpu):
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/make-helper-ptx"))
    with zipfile.ZipFile(script["FOLDER"] / "ptx.zip") as archive:
        is_current = {name: archive.read(name) for name in archive.namelist()} == script["generate"]()
    assert is_current, "run scripts/make-helper-ptx"
