import runpy
import subprocess
import sys

import jax
import numpy as np
from reference import device_of


def test_demo(build, examples):
    subprocess.run([sys.executable, examples / "demo.py", build / "xlac"], check=True)


def test_flax_follows_xlas_loss_curve(examples):
    train = runpy.run_path(str(examples / "train_flax.py"))["train"]
    ours = train(steps=40)
    with jax.default_device(device_of("cpu")):
        theirs = train(steps=40)
    assert ours[-1] < ours[0] / 2
    np.testing.assert_allclose(ours, theirs, rtol=2e-3)
