"""Comparisons of what is computed from a loop's counter, some of which its range decides."""

import operator
import random

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from reference import assert_like_xla

COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
OPERATIONS = [lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.min, lax.max, lax.bitwise_and, lax.bitwise_or]


@pytest.mark.parametrize(
    ("dtype", "start", "step"),
    [(np.int32, 0, 1), (np.int32, 5, -1), (np.int8, 3, 5), (np.int8, 100, 9), (np.uint8, 19, -1), (np.uint8, 6, -1)],
)
def test_comparisons_of_counters(dtype, start, step):
    def body(counter, _):
        choice = random.Random(start).choice
        values = [counter] * 6 + [jnp.array(constant, dtype) for constant in (1, 2, 7, 19, 20, 100)]
        flags = [counter < 0]
        for _ in range(60):
            a, b = choice(values), choice(values)
            operation = choice(OPERATIONS)
            divisor = jnp.maximum(b, 1) if operation in (lax.div, lax.rem) else b
            values += [operation(a, divisor), lax.select(choice(flags), a, b.astype(np.uint8).astype(dtype))]
            flags += [choice(COMPARISONS)(values[-2], choice(values)), choice(COMPARISONS)(values[-1], dtype(0))]
        return counter + np.array(step).astype(dtype), jnp.stack(flags)

    assert_like_xla(lambda: lax.scan(body, dtype(start), length=20))
