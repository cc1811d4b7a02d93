#!/usr/bin/env python3
"""Times hundreds of single primitives on XLA and on xlac, to find the shapes and types at which xlac is slow.

  sweep.py cpu
  sweep.py cuda --jobs 8 --only 'linalg|cumsum.*/tall'

It prints a line for each case, and then those below 0.9 of XLA's speed. The exit status is 1 if a case fails or
gives other results than XLA. Jobs compile at the same time, and are timed one by one.
"""

from __future__ import annotations

import argparse
import contextlib
import fcntl
import functools
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("device", choices=["cpu", "cuda"])
parser.add_argument("--only", default="", help="a regular expression, searched for in GROUP:NAME/SHAPE/TYPE")
parser.add_argument("--rounds", type=int, default=9, help="timed batches of about 2 ms, of which the best counts")
parser.add_argument("--passes", type=int, default=3, help="the first two time every case, and the others the slow ones")
parser.add_argument("--jobs", type=int, default=1)
parser.add_argument("--lock", default=f"{tempfile.gettempdir()}/xlac-sweep.lock", help="the file held while timing")
options = parser.parse_args()
os.environ.update(
    JAX_PLATFORMS=f"{options.device},xlac",
    JAX_ENABLE_X64="1",
    XLAC_DEVICE=options.device,
    XLA_PYTHON_CLIENT_PREALLOCATE="false",
)

import jax  # noqa: E402
import numpy as np  # noqa: E402
from primitives import TYPES, Operand, cases  # noqa: E402

CASES = [case for case in cases(options.device == "cuda") if re.search(options.only, f"{case.group}:{case.name}")]
POOL = np.random.default_rng(0).standard_normal(1_000_003, dtype=np.float32)


def values(operand: Operand) -> np.ndarray:
    shape, dtype, rng = operand.shape, np.dtype(TYPES[operand.dtype]), np.random.default_rng(1)
    if operand.values == "indices":
        return rng.integers(operand.bound, size=shape, dtype=dtype)
    if operand.values == "permutation":
        return rng.permutation(operand.bound).astype(dtype)
    pool = POOL + 1j * POOL[::-1] if dtype.kind == "c" else 20 * POOL if dtype.kind == "i" else POOL
    if operand.values == "positive":
        pool = np.maximum(abs(pool), 1) if dtype.kind == "i" else pool * np.sign(pool.real) + 0.01
    x = np.resize(pool.astype(dtype), shape)
    if operand.values == "definite":
        return (x + x.mT.conj()) * (0.1 * shape[-1] ** -0.5) + np.eye(shape[-1], dtype=dtype)
    return x


@contextlib.contextmanager
def device(mode: int) -> Iterator[None]:
    """Holds the device together with the other jobs, or alone."""
    with open(options.lock, "a") as lock:
        fcntl.flock(lock, mode)
        yield


@functools.lru_cache(3)
def on_devices(operand: Operand) -> list[jax.Array]:
    host = values(operand)
    with device(fcntl.LOCK_SH):
        return jax.block_until_ready([jax.device_put(host, jax.devices(name)[0]) for name in (options.device, "xlac")])


def seconds(program: Any, arguments: Any, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        results = program(*arguments)
    jax.block_until_ready(results)
    return (time.perf_counter() - start) / calls


def error(got: jax.Array, want: jax.Array) -> float:
    """Over a sample of the elements, spread evenly."""
    step = want.size >> 16 | 1
    with device(fcntl.LOCK_SH):
        arrays = jax.device_get([got, want])
    x, y = (array.ravel()[::step].astype(np.complex128) for array in arrays)
    differs = (x != y) & ~(np.isnan(x) & np.isnan(y))
    return float(np.linalg.norm(x[differs] - y[differs]) / max(np.linalg.norm(y[np.isfinite(y)]), 1e-30))


def measure(index: int, checks: bool) -> list[float] | None:
    """Prints the case's line. Gives the seconds of XLA and of xlac, unless it fails or is wrong."""
    case = CASES[index]
    try:
        sides = []
        for arguments in zip(*map(on_devices, case.operands), strict=True):
            sides.append((jax.jit(case.fn).lower(*arguments).compile(), arguments))
        with device(fcntl.LOCK_EX):
            want, got = (jax.block_until_ready(jax.tree.leaves(program(*arguments))) for program, arguments in sides)
            best = [seconds(*side, 1) for side in sides]
            for turn in range(options.rounds):
                for number, side in enumerate(sides):
                    if turn * best[number] < 0.02:
                        best[number] = min(best[number], seconds(*side, max(1, min(20, int(2e-3 / best[number])))))
        worst = float(np.max([error(*pair) for pair in zip(got, want, strict=True)])) if checks else 0
    except Exception as failure:
        print(f"{case.name:40}FAILED: {str(failure)[:200]}", flush=True)
        return None
    is_right = worst <= (3e-2 if case.name.endswith("bf16") else 3e-3)
    print(line(index, best) + ("" if is_right else f" WRONG by {worst:.0e}"), flush=True)
    return best if is_right else None


def line(index: int, times: list[float]) -> str:
    return f"{CASES[index].name:40}{1e6 * times[0]:11.1f}{1e6 * times[1]:11.1f}{times[0] / times[1]:9.2f}"


def main() -> int:
    if options.passes < 1:
        parser.error("--passes must be at least 1")
    if not CASES:
        parser.error("--only matches no case")
    print(f"{'case':40}{'XLA µs':>11}{'xlac µs':>11}{'speed-up':>9}", flush=True)
    # Cases that share their operands follow each other, so that those are made once.
    pending = sorted(range(len(CASES)), key=lambda index: repr(CASES[index].operands[0]))
    best: dict[int, list[float]] = {}
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for number in range(options.passes):
            measured = pool.map(functools.partial(measure, checks=number == 0), pending, chunksize=6)
            for index, times in zip(pending, measured, strict=True):
                if times:
                    best[index] = list(map(min, times, best.get(index, times)))
                else:
                    best.pop(index, None)
            slow = [index for index, (theirs, ours) in best.items() if theirs < 0.9 * ours]
            # A disturbance that slows XLA would hide a slow case.
            pending = slow if number else list(best)
    print(f"\n{len(best)} of {len(CASES)} right")
    if ratios := [theirs / ours for theirs, ours in best.values()]:
        mean, median = statistics.geometric_mean(ratios), statistics.median(ratios)
        print(f"speed-up geomean {mean:.2f}, median {median:.2f}; {len(slow)} below 0.9")
        print(*sorted(line(index, best[index]) for index in slow), sep="\n")
    return int(len(best) < len(CASES))


if __name__ == "__main__":
    sys.exit(main())
