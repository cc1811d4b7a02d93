"""The cases of `sweep.py`: JAX's primitives, each at several shapes and in several types."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

TYPES = {"f32": jnp.float32, "f64": jnp.float64, "bf16": jnp.bfloat16, "c64": jnp.complex64, "i8": jnp.int8}
TYPES |= {"i32": jnp.int32}
ALL, REAL, FLOAT, INTEGER = "f32 f64 bf16 i8 c64", "f32 f64 bf16 i8", "f32 f64 bf16", "i32 i8"
INEXACT, LAPACK = "f32 f64 bf16 c64", "f32 f64 c64"

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Operand:
    """`values` is normal, positive, definite (matrices), or indices below `bound`, which may be a permutation."""

    shape: Shape
    dtype: str
    values: str = "normal"
    bound: int = 0


@dataclass(frozen=True)
class Case:
    name: str
    group: str
    fn: Callable[..., Any]
    operands: tuple[Operand, ...]


def array_shapes(side: int) -> dict[str, Shape]:
    """All but the first have about `side` squared elements."""
    count = side * side
    return {
        "tiny": (7, 12),
        "square": (side, side),
        "tall": (count // 8, 8),
        "wide": (4, count // 4),
        "batched": (count // 1536, 32, 48),
        "odd": (side - 3, side + 7),
    }


def family(
    group: str,
    shapes: dict[str, Any],
    operands: Callable[[Any, str], list[Operand]],
    functions: dict[str, tuple[str, Callable[..., Any]]],
) -> Iterator[Case]:
    """Each function at every shape in its first type. Its other types take one shape each, in turn."""
    large = [label for label in shapes if label != "tiny"]
    for number, (name, (types, fn)) in enumerate(functions.items()):
        first, *others = types.split()
        pairs = [(label, first) for label in shapes]
        pairs += [(large[(number + turn) % len(large)], dtype) for turn, dtype in enumerate(others)]
        for label, dtype in pairs:
            yield Case(f"{name}/{label}/{dtype}", group, fn, tuple(operands(shapes[label], dtype)))


def one(shape: Shape, dtype: str) -> list[Operand]:
    return [Operand(shape, dtype)]


def elementwise(side: int) -> Iterator[Case]:
    def positive(shape: Shape, dtype: str) -> list[Operand]:
        return [Operand(shape, dtype, "positive")]

    functions: dict[str, tuple[str, Callable[..., Any]]] = {
        "exp": (INEXACT, lax.exp),
        "log": (INEXACT, lax.log),
        "tanh": (INEXACT, lax.tanh),
        "sin": (INEXACT, lax.sin),
        "sqrt": (INEXACT, lax.sqrt),
        "abs": ("f32 i8 c64", lax.abs),
        "tan": ("f32 f64", lax.tan),
        "log1p": ("f32 f64", lax.log1p),
        "expm1": ("f32 f64", lax.expm1),
        "cbrt": ("f32 f64", lax.cbrt),
        "asinh": ("f32 f64", lax.asinh),
        "erf": (FLOAT, lax.erf),
        "erf_inv": ("f32 f64", lambda x: lax.erf_inv(x / (1 + x))),
        "lgamma": ("f32 f64", lax.lgamma),
        "digamma": ("f32", lax.digamma),
        "bessel_i0e": ("f32", lax.bessel_i0e),
        "logistic": (FLOAT, lax.logistic),
        "round": (FLOAT, lax.round),
        "pow": (INEXACT, lambda x: x ** (x / 4)),
        "atan2": ("f32 f64", lambda x: lax.atan2(x, 1 - x)),
        "divide": (ALL + " i32", lambda x: lax.div(x + 9, x)),
        "remainder": ("f32 f64 i32 i8", lambda x: lax.rem(x + 9, x)),
        "clamp": (REAL, lambda x: jnp.clip(x, 1, 2)),
        "to_float8": ("f32 bf16", lambda x: x.astype(jnp.float8_e4m3fn)),
        "to_integer": (FLOAT, lambda x: x.astype(jnp.int8)),
        "population_count": (INTEGER, lax.population_count),
        "count_leading_zeros": (INTEGER, lax.clz),
        "shift": (INTEGER, lambda x: x << (x & 3)),
    }
    yield from family("elementwise", {"square": (side, side)}, positive, functions)
    functions = {"add_row": (ALL, lambda x: x + x[0]), "scale_rows": (ALL, lambda x: x * x[..., :1])}
    yield from family("elementwise", array_shapes(side), one, functions)


def reductions(side: int) -> Iterator[Case]:
    functions: dict[str, tuple[str, Callable[..., Any]]] = {
        "sum_rows": (ALL, lambda x: x.sum(-1, dtype=x.dtype)),
        "sum_columns": (ALL, lambda x: x.sum(-2, dtype=x.dtype)),
        "max_all": (REAL, jnp.max),
        "max_rows": (REAL, lambda x: x.max(-1)),
        "argmax_rows": (REAL, lambda x: x.argmax(-1)),
        "argmin_columns": (REAL, lambda x: x.argmin(-2)),
        "any_rows": ("f32 i8", lambda x: (x > 2).any(-1)),
        "variance_columns": (INEXACT, lambda x: x.var(-2)),
        "softmax": (FLOAT, jax.nn.softmax),
    }
    yield from family("reduce", array_shapes(side), one, functions)
    functions = {
        "cumsum_rows": ("f32 f64 i8 c64", lambda x: lax.cumsum(x, x.ndim - 1)),
        "cumsum_columns": ("f32 f64 i8 c64", lambda x: lax.cumsum(x, x.ndim - 2)),
        "cummax": (REAL, lambda x: lax.cummax(x, x.ndim - 1, reverse=True)),
        "cumlogsumexp": ("f32 f64", lambda x: lax.cumlogsumexp(x, x.ndim - 1)),
    }
    yield from family("scan", array_shapes(side), one, functions)

    def pool(x: jax.Array, start: Any, combine: Any, stride: int) -> jax.Array:
        ones = (1,) * (x.ndim - 2)
        return lax.reduce_window(x, start, combine, (*ones, 3, 3), (*ones, stride, stride), "SAME")

    functions = {
        "max_pool": (FLOAT, lambda x: pool(x, -jnp.inf, lax.max, 2)),
        "box_filter": (FLOAT, lambda x: pool(x, 0.0, lax.add, 1)),
        "max_pool_grad": ("f32", jax.grad(lambda x: pool(x, -jnp.inf, lax.max, 2).sum())),
    }
    yield from family("window", array_shapes(side), one, functions)


def sorts(side: int) -> Iterator[Case]:
    functions: dict[str, tuple[str, Callable[..., Any]]] = {
        "sort_rows": (ALL, jnp.sort),
        "sort_columns": ("f32 i32", lambda x: jnp.sort(x, -2)),
        "argsort": (REAL, jnp.argsort),
        "top_k": (REAL, lambda x: lax.top_k(x, 5)),
    }
    yield from family("sort", array_shapes(side // 4), one, functions)


def movement(side: int) -> Iterator[Case]:
    functions: dict[str, tuple[str, Callable[..., Any]]] = {
        "transpose": (ALL, lambda x: x.mT),
        "reverse": (ALL, lambda x: x[..., ::-1]),
        "concatenate": (ALL, lambda x: jnp.concatenate([x, x[..., :3]], -1)),
        "interleave": (REAL, lambda x: jnp.stack([x, -x], -1)),
        "pad": (REAL, lambda x: jnp.pad(x, 1)),
        "strided_slice": (REAL, lambda x: x[..., 1::3]),
        "roll": ("f32 i8", lambda x: jnp.roll(x, 3, -1)),
        "triangle": ("f32 bf16", jnp.tril),
    }
    yield from family("movement", array_shapes(side), one, functions)


def indexing(side: int) -> Iterator[Case]:
    def indexed(axis: int, values: str) -> Callable[[Shape, str], list[Operand]]:
        return lambda shape, dtype: [Operand(shape, dtype), Operand((shape[axis],), "i32", values, shape[axis])]

    shapes = array_shapes(side)
    functions: dict[str, tuple[str, Callable[..., Any]]] = {
        "take_rows": (ALL, lambda x, i: x[i]),
        "add_at_rows": ("f32 f64 i8 c64", lambda x, i: x.at[i].add(x)),
        "segment_max": (REAL, lambda x, i: jax.ops.segment_max(x, i % 4, 4)),
    }
    yield from family("indexing", shapes, indexed(0, "indices"), functions)
    yield from family("indexing", shapes, indexed(0, "permutation"), {"set_rows": (ALL, lambda x, i: x.at[i].set(x))})
    functions = {
        "take_columns": (REAL, lambda x, i: x[..., i]),
        "add_at_columns": ("f32", lambda x, i: x.at[..., i].add(x)),
    }
    yield from family("indexing", shapes, indexed(-1, "indices"), functions)
    functions = {"take_along_rows": ("f32 bf16", lambda x, i: jnp.take_along_axis(x, i, -1))}
    yield from family(
        "indexing", shapes, lambda s, dtype: [Operand(s, dtype), Operand(s, "i32", "indices", s[-1])], functions
    )


def random(side: int) -> Iterator[Case]:
    def draw(sample: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
        return lambda x: sample(jax.random.key((x[0, 0] > 0).astype(jnp.int32)), x.shape, *arguments, dtype=x.dtype)

    functions = {
        "uniform": (FLOAT, draw(jax.random.uniform)),
        "normal": ("f32 f64", draw(jax.random.normal)),
        "randint": (INTEGER, draw(jax.random.randint, 0, 100)),
    }
    yield from family("random", {"tiny": (7, 12), "odd": (side - 3, side + 7)}, one, functions)


def contractions(side: int) -> Iterator[Case]:
    n, count = side // 2, side * side
    sizes = {
        "tiny": (7, 12, 5),
        "square": (n, n, n),
        "tall": (count // 32, 32, 8),
        "wide": (6, n, 4 * n),
        "deep": (12, count // 16, 20),
        "batched": (count // 1024, 24, 32, 24),
        "odd": (n - 3, n // 2 + 1, n + 7),
    }

    def product(a: jax.Array, b: jax.Array) -> jax.Array:
        return jnp.matmul(a, b, preferred_element_type=jnp.int32 if a.dtype == jnp.int8 else None)

    def matrices(size: Shape, dtype: str) -> list[Operand]:
        return [Operand(size[:-1], dtype), Operand((*size[:-3], *size[-2:]), dtype)]

    def transposed(size: Shape, dtype: str) -> list[Operand]:
        return [Operand(size[:-1], dtype), Operand((*size[:-3], size[-1], size[-2]), dtype)]

    yield from family("matmul", sizes, matrices, {"matmul": (ALL, product)})
    yield from family("matmul", sizes, transposed, {"matmul_transposed": ("bf16 i8", lambda a, b: product(a, b.mT))})

    def with_vector(axis: int) -> Callable[[Shape, str], list[Operand]]:
        return lambda shape, dtype: [Operand(shape, dtype), Operand((shape[axis],), dtype)]

    yield from family("matmul", array_shapes(side), with_vector(-1), {"matrix_vector": (ALL, product)})
    yield from family(
        "matmul", array_shapes(side), with_vector(-2), {"vector_matrix": (ALL, lambda x, v: product(v, x))}
    )

    def convolve(x: jax.Array, w: jax.Array) -> jax.Array:
        numbers, groups = ("NHWC", "HWIO", "NHWC"), x.shape[-1] // w.shape[-2]
        return lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=numbers, feature_group_count=groups)

    batch = max(1, count >> 19)
    images = {
        "square": ((batch, 32, 32, 64), (3, 3, 64, 64)),
        "image": ((batch, 127, 127, 3), (5, 5, 3, 16)),
        "depthwise": ((batch, 56, 56, 32), (3, 3, 1, 32)),
        "signal": ((batch, 1, 1 << 15, 1), (1, 33, 1, 1)),
    }
    yield from family(
        "convolution", images, lambda pair, dtype: [Operand(s, dtype) for s in pair], {"convolution": (FLOAT, convolve)}
    )


def transforms(side: int) -> Iterator[Case]:
    functions: dict[str, tuple[str, Callable[..., Any]]] = {
        "fft": ("c64 f64", jnp.fft.fft),
        "ifft2": ("c64 f64", jnp.fft.ifft2),
        "rfft": ("f32 f64", jnp.fft.rfft),
        "rfft2_and_back": ("f32 f64", lambda x: jnp.fft.irfft2(jnp.fft.rfft2(x), x.shape[-2:])),
    }
    yield from family("fft", array_shapes(side // 2), one, functions)


def linear_algebra(side: int) -> Iterator[Case]:
    """Vectors are multiplied back together, or lose their signs, since those are not unique."""
    scale = side // 1024
    orders = {
        "tiny": (6, 6),
        "batch_of_4": (1024 * scale**2, 4, 4),
        "batch_of_7": (256 * scale**2, 7, 7),
        "batch_of_20": (64 * scale**2, 20, 20),
        "batch_of_50": (16 * scale**2, 50, 50),
        "batch_of_130": (4 * scale, 130, 130),
        "large": (256 * scale, 256 * scale),
    }

    def eigh(a: jax.Array) -> jax.Array:
        values, vectors = jnp.linalg.eigh(a)
        return vectors * values[..., None, :] @ vectors.mT.conj()

    def svd(a: jax.Array) -> jax.Array:
        u, _, vh = jnp.linalg.svd(a, full_matrices=False)
        return u @ vh

    general: dict[str, tuple[str, Callable[..., Any]]] = {
        "qr": (LAPACK, lambda a: [abs(factor) for factor in jnp.linalg.qr(a)]),
        "svd": (LAPACK, svd),
        "singular_values": ("f32 f64", jnp.linalg.svdvals),
    }
    square: dict[str, tuple[str, Callable[..., Any]]] = {
        "cholesky": (LAPACK, jnp.linalg.cholesky),
        "solve": (LAPACK, lambda a: jnp.linalg.solve(a, a[..., :1] + 1)),
        "inverse": (LAPACK, jnp.linalg.inv),
        "slogdet": ("f32 f64", jnp.linalg.slogdet),
        "triangular_solve": (LAPACK, lambda a: lax.linalg.triangular_solve(a, a, left_side=True, lower=True)),
        "eigh": (LAPACK, eigh),
        "eigenvalues": ("f32 f64", jnp.linalg.eigvalsh),
    }
    yield from family("linalg", orders, lambda shape, dtype: [Operand(shape, dtype, "definite")], general | square)
    oblong = {"tall": (4096 * scale, 32), "batch_of_tall": (64 * scale, 100, 6), "wide": (40, 300 * scale)}
    yield from family("linalg", oblong, one, general)

    def tridiagonal_solve(x: jax.Array) -> jax.Array:
        lower, upper = (x / 8).at[..., 0].set(0), (x / 9).at[..., -1].set(0)
        return lax.linalg.tridiagonal_solve(lower, 2 + abs(x).astype(x.dtype), upper, x[..., None])

    systems = {"tiny": (12,), "long": (4096 * scale,), "square": (128 * scale, 256), "short": (4096 * scale, 8)}
    yield from family("linalg", systems, one, {"tridiagonal_solve": (LAPACK, tridiagonal_solve)})


def cases(big: bool) -> list[Case]:
    groups = elementwise, reductions, sorts, movement, indexing, random, contractions, transforms, linear_algebra
    return [case for group in groups for case in group(4096 if big else 1024)]
