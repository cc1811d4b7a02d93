"""Calls the embedding example's .pjx from many threads, and checks that results stay right and memory stays flat.

It needs only the xlac_runtime wheel.
"""

import argparse
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import xlac_runtime


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pjx")
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()

    model, random = xlac_runtime.Model(options.pjx), np.random.default_rng(0)
    ids = [random.integers(30522, size=(random.integers(1, 5), random.integers(1, 65))) for _ in range(40)]
    cases = [{"input_ids": own, "attention_mask": own > 0, "token_type_ids": own % 2} for own in ids]
    expected = [model(**case)["last_hidden_state"] for case in cases]
    end = time.monotonic() + options.seconds

    def serve(first: int) -> int:
        calls = 0
        while time.monotonic() < end:
            number, calls = (5 * first + calls) % len(cases), calls + 1
            np.testing.assert_array_equal(model(**cases[number])["last_hidden_state"], expected[number])
        return calls

    with ThreadPoolExecutor(options.threads) as threads:
        counts, memory = threads.map(serve, range(options.threads)), []
        for _ in range(10):
            time.sleep(options.seconds / 10)
            memory.append(resident_mb())
        print(f"{sum(counts)} calls agree. Resident MB, at each tenth:", *(f"{mb:.0f}" for mb in memory))
    assert max(memory[5:]) < 1.05 * max(memory[:5]), "memory grows"


if __name__ == "__main__":
    main()
