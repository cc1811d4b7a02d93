"""DPC++ compiles the SYCL of every snapshot, and a map, a reduction and a matmul from it run right."""

import os
import re
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose

HERE = Path(__file__).parent
SNAPSHOTS = HERE.parents[1] / "snapshots/kernels"

# The shapes and types of each program's arguments, and the relative error that its result may have.
RUN = {
    "map": ([(24, 256), (256,)], bfloat16, 2**-7),
    "softmax": ([(12, 256)], np.float32, 1e-5),
    "matmul": ([(24, 40), (40, 36), (36,)], np.float32, 1e-5),
}


def compile_unit(unit, file, *more):
    """With the flags that the unit's own comment asks for."""
    file.write_text(unit)
    flags = re.search(r"// Compile with (.*)\.\n", unit)[1].split()
    subprocess.run(["icpx", "-O2", *flags, *more], cwd=file.parent, check=True)


def run(name, unit, folder):
    shapes, dtype, tolerance = RUN[name]
    inputs = [np.random.default_rng(len(shape)).standard_normal(shape).astype(dtype) for shape in shapes]
    np.savez(folder / "in.npz", *inputs)
    model = HERE.parent / f"programs/kernels/{name}.mlir"
    subprocess.run(
        ["xlac", "run", model, "--target", "cpu", "--inputs", "in.npz", "-o", "out.npy"], cwd=folder, check=True
    )
    expected = np.load(folder / "out.npy").view(dtype)

    kernel, files = re.search(r"sycl::event (\w+)", unit)[1], [folder / str(n) for n in range(len(inputs) + 1)]
    for array, file in zip([*inputs, np.zeros_like(expected)], files, strict=True):
        array.tofile(file)
    macros = [f'-DSOURCE="{folder}/kernel.cpp"', f"-DKERNEL={kernel}", f"-DARGUMENTS={len(files)}"]
    compile_unit(unit, folder / "kernel.cpp", *macros, HERE / "run.cpp", "-o", "run")
    libraries = Path(shutil.which("icpx")).parents[1] / "lib"
    subprocess.run([folder / "run", *files], env=os.environ | {"LD_LIBRARY_PATH": str(libraries)}, check=True)
    found = np.fromfile(files[-1], dtype).reshape(expected.shape)
    assert_allclose(found.astype(float), expected.astype(float), rtol=tolerance, atol=tolerance / 10)


def check(snapshot):
    name, units = snapshot.name.split(".")[0], re.split(r"^// ----.*\n", snapshot.read_text(), flags=re.M)[1:]
    with tempfile.TemporaryDirectory() as folder:
        for unit in units:
            compile_unit(unit, Path(folder, "kernel.cpp"), "-c", "kernel.cpp")
        if name in RUN:
            run(name, *units, Path(folder))
    print(f"{name}: {len(units)} compiled{', and right when run' * (name in RUN)}", flush=True)
    return name


with ThreadPoolExecutor(os.cpu_count()) as pool:
    assert set(pool.map(check, sorted(SNAPSHOTS.glob("*.sycl.snap")))) > RUN.keys()
