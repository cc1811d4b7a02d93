"""Short chains of integer operations on the values at which types end, where assemblers' peepholes go wrong."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal
from reference import run_on

UNARY = [lax.neg, jnp.abs, lax.sign, lax.bitwise_not, lax.population_count, lax.clz]
ARITHMETIC = [lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor]
SHIFTS = [lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic]
COMPARISONS = [lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge]


def ends(dtype):
    least, greatest = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([least, least + 1, greatest - 1, greatest, greatest // 2 + 1, 0, 1, 2, 5, -1, -5]).astype(dtype)


def chain(seed, x, y):
    choose = random.Random(seed).choice
    # One constant serves the whole chain, as it does in `max(x, 5) == 5`.
    values, constant = [x], choose(ends(x.dtype))
    for _ in range(choose([1, 2, 2, 3])):
        other = choose([constant, constant, y, choose(values)])
        a, b = [values[-1], other][:: choose([1, 1, -1])]
        match choose(["unary", "arithmetic", "extreme", "shift", "select"]):
            case "unary":
                values.append(choose(UNARY)(values[-1]))
            case "arithmetic":
                values.append(choose(ARITHMETIC)(a, b))
            case "extreme":
                values.append(choose([lax.min, lax.max])(a, b))
            case "shift":
                values.append(choose(SHIFTS)(a, b))
            case "select":
                values.append(jnp.where(choose(COMPARISONS)(a, b), choose(values), choose([constant, y])))
    match choose(["flag", "flag", "wide", "float", "same"]):
        case "flag":
            return choose(COMPARISONS)(values[-1], choose([constant, constant, y]))
        case "wide":
            return values[-1].astype(np.int32)
        case "float":
            return values[-1].astype(np.float32)
    return values[-1]


def check(dtype, functions):
    """Each function has arguments of its own, so that they share no value."""
    pair = [grid.ravel() for grid in np.meshgrid(ends(dtype), ends(dtype))]
    arguments = np.tile(pair, (len(functions), 1, 1))

    def all_of(arguments):
        return [function(*arguments[number]) for number, function in enumerate(functions)]

    ours, xlas = (run_on(platform, all_of, arguments) for platform in ("xlac", "cpu"))
    for function, result, expected in zip(functions, ours, xlas, strict=True):
        assert_array_equal(result, expected, err_msg=str(jax.make_jaxpr(function)(*pair)))


def chains(seeds):
    return [lambda x, y, seed=seed: chain(seed, x, y) for seed in seeds]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16, np.int32])
def test_random_chains(dtype):
    check(dtype, chains(range(100)))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
def test_known_faults_of_the_assembler(dtype):
    check(
        dtype,
        [
            lambda x, y: jnp.maximum(x, 5) == 5,
            lambda x, y: jnp.minimum(x, 5) != 5,
            lambda x, y: -x > 0,
            lambda x, y: (-x).astype(np.int32),
            lambda x, y: jnp.abs(x).astype(np.float32),
        ],
    )
