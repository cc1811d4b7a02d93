"""Runs JAX's own test harnesses on xlac, and compares each result with XLA's on the CPU.

The harnesses run in worker processes, so one that kills its process or hangs is reported like any other failure.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import warnings
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

SECONDS_FOR_EACH = 120
# Of the largest expected magnitude, by the bits of a type's mantissa. It allows for another order of summation.
TOLERANCES = {52: 1e-12, 23: 2e-5, 10: 1e-2, 7: 5e-2}


def factors_multiplied(group, results):
    """Factors are unique only up to signs and rotations, so their product stands for them."""
    if group == "eigh":
        vectors, values = results
        return [values, vectors * values[..., None, :] @ vectors.conj().mT]
    if group == "svd" and len(results) == 3:
        s, u, vh = results
        return [s, u[..., : s.shape[-1]] * s[..., None, :] @ vh[..., : s.shape[-1], :]]
    if group == "qr":
        return [results[0] @ results[1], abs(results[1])]
    return results


def specified_part(harness, results):
    """Leaves out what StableHLO leaves open: the other triangle, and the order of equal keys in an unstable sort."""
    import numpy as np

    if harness.group_name == "cholesky":
        return [np.tril(results[0])]
    if harness.group_name == "sort" and not harness.params["is_stable"] and results[0].ndim == 1:
        order = np.lexsort(results[::-1])
        return [*results[: harness.params["num_keys"]], *(result[order] for result in results)]
    return results


def disagreement(got, want):
    import jax.numpy as jnp
    import numpy as np

    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return f"{got.dtype}{list(got.shape)} instead of {want.dtype}{list(want.shape)}"
    if jnp.issubdtype(want.dtype, jnp.inexact):
        tolerance = TOLERANCES.get(jnp.finfo(want.dtype).nmant, 0)
        wide = np.complex128 if np.iscomplexobj(want) else np.float64
        got, want = got.astype(wide), want.astype(wide)
        scale = np.abs(want[np.isfinite(want)]).max(initial=0)
        agrees = np.isclose(got, want, rtol=0, atol=tolerance * scale, equal_nan=True)
    else:
        agrees = got == want
    if agrees.all():
        return None
    return f"{(~agrees).sum()} of {agrees.size} differ, first {got[~agrees][0]} instead of {want[~agrees][0]}"


def scattered(function, arguments, seed):
    """The function and its arguments, with these and its results cut at random over twelve devices."""
    import jax
    import numpy as np

    mesh = jax.sharding.Mesh(np.reshape(jax.devices("xlac")[:12], (2, 3, 2)), ("a", "b", "c"))
    random = np.random.default_rng(seed)

    def sharding(array):
        left, spec = list(np.shape(array)), [()] * np.ndim(array)
        for axis in random.permutation(mesh.axis_names).tolist():
            if divisible := [dim for dim, extent in enumerate(left) if extent and extent % mesh.shape[axis] == 0]:
                dim = random.choice(divisible)
                left[dim], spec[dim] = left[dim] // mesh.shape[axis], (*spec[dim], axis)
        return jax.NamedSharding(mesh, jax.P(*spec))

    def constrained(result):
        return jax.lax.with_sharding_constraint(result, sharding(result)) if random.random() < 0.5 else result

    placed = jax.tree.map(lambda argument: jax.device_put(argument, sharding(argument)), arguments)
    return lambda *arguments: jax.tree.map(constrained, function(*arguments)), placed


def check(harness, sharded):
    import jax
    import numpy as np
    from reference import device_of

    def run(platform, arguments):
        function = harness.dyn_fun
        if sharded and platform == "xlac":
            function, arguments = scattered(function, arguments, zlib.crc32(harness.fullname.encode()))
        with jax.default_device(device_of(platform)):
            leaves = jax.tree.leaves(jax.jit(function)(*arguments))
        keys = [jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key) for leaf in leaves]
        return [np.asarray(jax.random.key_data(leaf) if key else leaf) for leaf, key in zip(leaves, keys, strict=True)]

    try:
        with jax.default_device(jax.devices("cpu")[0]):
            arguments = harness.dyn_args_maker(np.random.RandomState(zlib.crc32(harness.fullname.encode())))
        expected = run("cpu", arguments)
    except Exception:
        return "skipped", "XLA cannot run it"
    try:
        sides = [factors_multiplied(harness.group_name, results) for results in (run("xlac", arguments), expected)]
        reasons = [disagreement(*pair) for pair in zip(*sides, strict=True)]
        if any(reasons) and not any(map(disagreement, *(specified_part(harness, side) for side in sides))):
            return "open", ""
    except Exception as error:
        reasons = [" ".join(str(error).split())[:300] or repr(error)]
    return next((("failed", reason) for reason in reasons if reason), ("passed", ""))


def work(options):
    """Prints each name before it runs, and its outcome after."""
    import jax

    warnings.simplefilter("ignore")
    jax.config.update("jax_default_device", "cpu")
    from jax._src.internal_test_util.test_harnesses import all_harnesses

    named = [harness for harness in all_harnesses if re.search(options.only, harness.fullname)]
    chosen = [harness for harness in named if zlib.crc32(harness.fullname.encode()) % options.sample == 0]
    for count, harness in enumerate(chosen[options.worker :: options.jobs]):
        print(json.dumps([harness.fullname]), flush=True)
        signal.alarm(SECONDS_FOR_EACH)
        outcome = check(harness, options.sharded) if harness.filter("cpu") else ("skipped", "XLA does not implement it")
        print(json.dumps([harness.fullname, *outcome]), flush=True)
        if count % 100 == 99:
            jax.clear_caches()


def supervise(first, jobs, arguments):
    """Runs every `jobs`-th harness from `first` on, starting a new worker after each one that dies."""
    outcomes = []
    while True:
        command = [sys.executable, __file__, *arguments, f"--worker={first + jobs * len(outcomes)}"]
        running = None
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as worker:
            for line in worker.stdout:
                running, *outcome = json.loads(line)
                if outcome:
                    outcomes.append(report(running, *outcome))
                    running = None
        if worker.returncode == 0:
            return outcomes
        outcomes.append(report(running or "a worker", "failed", f"the process ended with {worker.returncode}"))
        if running is None:
            return outcomes


def report(name, outcome, reason):
    if outcome == "failed":
        print(f"FAILED {name}: {reason}", flush=True)
    return outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, default=1, metavar="N", help="run a fixed one in N")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--only", default="", metavar="REGEX", help="run those whose names match")
    parser.add_argument("--sharded", action="store_true", help="cut the arrays at random over CPU devices")
    parser.add_argument("--worker", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker is not None:
        return work(options)
    os.environ.update(JAX_PLATFORMS="xlac,cpu", JAX_DEFAULT_MATMUL_PRECISION="highest")
    if options.sharded:
        os.environ.update(XLAC_DEVICE="cpu", XLAC_CPU_DEVICES="12")
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(options.jobs) as pool:
        os.environ["XLAC_CACHE_DIR"] = cache
        shares = pool.map(lambda first: supervise(first, options.jobs, sys.argv[1:]), range(options.jobs))
        counts = Counter(outcome for share in shares for outcome in share)
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    print(f"{counts['open']} more differ only where the specification leaves the result open")
    return int(counts["failed"] > 0 or counts["passed"] == 0)


if __name__ == "__main__":
    sys.exit(main())
