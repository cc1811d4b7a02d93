"""Dumps, disabled passes and the log, asked for through the environment."""

import os
import subprocess
import sys

PROGRAM = """
import jax, numpy as np
def step(x):
    return x * x + 1
assert jax.jit(step)(np.float32([1, 2])).tolist() == [2, 5]
"""


def run(**variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    return subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True)


def test_a_dump_folder_gets_the_module_that_jax_sent(build, tmp_path):
    log = run(XLAC_LOG="debug", XLAC_DISABLE_PASS="fma").stderr
    assert 'pass{name="layout"}' in log and 'pass{name="fma"}' not in log
    # The executable is now cached.
    done = run(XLAC_DUMP_DIR=tmp_path, XLAC_DUMP_AFTER="simplify", XLAC_DISABLE_PASS="fma")
    assert done.returncode == 0, done.stderr
    (dump,) = tmp_path.glob("*/jit_step.*-simplify.txt")
    assert "mul" in dump.read_text()
    subprocess.run([build / "xlac", dump.with_name("module.mlirbc"), "-o", tmp_path / "again.pjx"], check=True)


def test_an_unknown_pass_is_an_error():
    assert "XLAC_DUMP_AFTER: there is no pass `fusion`; the names are import" in run(XLAC_DUMP_AFTER="fusion").stderr
