"""Derives the tables of the math functions: `python fit.py > coefficients.rs`, then `cargo fmt`. Needs mpmath."""

from collections.abc import Callable
from typing import Any, NamedTuple

import mpmath as mp  # type: ignore

mp.mp.prec = 400
NODES = 200


class Fit(NamedTuple):
    name: str
    meaning: str
    function: Callable[[Any], Any]
    weight: Callable[[Any], Any]  # how an error of the polynomial shows in the relative error of the result
    low: float
    high: float
    terms: int


def odd(name: str, function: Callable[[Any], Any], limit: float, terms: int) -> Fit:
    """A function that is x + x³ P(x²)."""
    return Fit(
        name,
        f"({function.__name__}(x) - x) / x³ in x², up to x = {limit}",
        lambda z: (function(mp.sqrt(z)) - mp.sqrt(z)) / z**1.5,
        lambda z: z**1.5 / function(mp.sqrt(z)),
        0,
        limit**2,
        terms,
    )


def fits(single: bool) -> list[Fit]:
    def pick(for_f32: int, for_f64: int) -> int:
        return for_f32 if single else for_f64

    def erf_ratio(z: Any) -> Any:
        return mp.erf(mp.sqrt(z)) / mp.sqrt(z)

    def atanh_tail(z: Any) -> Any:
        return (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1 - z / 3) / z**2

    # fmt: off
    both = [
        Fit("EXP", "(exp(x) - 1 - x) / x²", lambda x: (mp.expm1(x) - x) / x**2, lambda x: x**2 / mp.expm1(x),
            -0.3467, 0.3467, pick(5, 11)),
        odd("SIN", mp.sin, 0.795, pick(3, 6)),
        Fit("COS", "(cos(x) - 1) / x² in x²", lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, lambda z: z,
            0, 0.633, pick(4, 7)),
        odd("TAN", mp.tan, 0.795, pick(7, 15)),
        odd("ATAN", mp.atan, 1, pick(8, 20)),
        Fit("ERF", "erf(x) / x - 1 in x², up to 1", lambda z: erf_ratio(z) - 1, lambda z: 1, 0, 1, pick(7, 12)),
        Fit("LOG_ERFC", "log(erfc(1 + x))", lambda x: mp.log(mp.erfc(1 + x)), lambda x: mp.erfc(1 + x),
            0, pick(3, 5), pick(7, 19)),
    ]
    if single:
        return [
            *both,
            Fit("LOG", "(log(1 + x) - x) / x²", lambda x: (mp.log1p(x) - x) / x**2, lambda x: x, -0.293, 0.4143, 9),
            odd("TANH", mp.tanh, 0.625, 5),
        ]
    return [
        *both,
        odd("ATANH", mp.atanh, 0.1716, 7),
        odd("ATANH_SHORT", mp.atanh, 0.1716, 4),
        Fit("ATANH_TAIL", "(atanh(x) - x - x³ / 3) / x⁵ in x²", atanh_tail, lambda z: z**2, 0, 0.02945, 8),
    ]
    # fmt: on


def solve(fit: Fit, precision: int) -> tuple[list[float], float]:
    """Least squares on Chebyshev nodes. Each coefficient is rounded in turn, and the later ones make up for it."""
    nodes = [fit.low + (fit.high - fit.low) * (1 + mp.cospi((i + 0.5) / NODES)) / 2 for i in range(NODES)]
    weights = [mp.mpf(fit.weight(x)) for x in nodes]
    rest = [fit.function(x) for x in nodes]
    moments = [mp.fsum(w**2 * x**k for w, x in zip(weights, nodes, strict=True)) for k in range(2 * fit.terms)]
    coefficients = []
    for first in range(fit.terms):
        powers = range(first, fit.terms)
        gram = mp.matrix([[moments[i + j] for j in powers] for i in powers])
        wanted = [mp.fsum(w**2 * x**i * y for w, x, y in zip(weights, nodes, rest, strict=True)) for i in powers]
        exact = mp.lu_solve(gram, wanted)[0]
        with mp.workprec(precision):
            rounded = +exact
        coefficients.append(float(rounded))
        rest = [y - rounded * x**first for x, y in zip(nodes, rest, strict=True)]
    return coefficients, float(max(abs(w * y) for w, y in zip(weights, rest, strict=True)))


def main() -> None:
    print("//! Written by `fit.py`. Coefficients start with the constant term; errors are relative to the result.\n")
    for suffix, precision in ("32", 24), ("64", 53):
        for fit in fits(precision == 24):
            coefficients, error = solve(fit, precision)
            print(f"/// {fit.meaning}; error {error:.1e}.\npub const {fit.name}_{suffix}: &[f64] = &{coefficients};")
    with mp.workprec(1400):
        bits = int(mp.ldexp(2 / mp.pi, 64 * 20))
    words = ", ".join(f"{bits >> 64 * i & (1 << 64) - 1:#018x}" for i in reversed(range(20)))
    print(f"/// The binary fraction 2 / π.\npub const TWO_OVER_PI: &[u64] = &[{words}];")


if __name__ == "__main__":
    main()
