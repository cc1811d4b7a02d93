"""Further loops, unlike the main suite's: `compare.py cuda xlac --big --suite loops`."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import workloads
from jax import lax
from workloads import Case, normal, suite

WORKLOADS, workload = suite()


@workload("loop")
def ode_rk4_grad(big: bool) -> Case:
    forward = workloads.ode_rk4(big)
    return Case(jax.grad(lambda y: forward.fn(y).sum()), forward.args, forward.tolerance)


@workload("loop")
def newton_lanes(big: bool) -> Case:
    """Kepler's equation, where each lane stops when it has converged."""

    def solve(anomaly: Any, eccentricity: Any) -> Any:
        def error(x: Any) -> Any:
            return x - eccentricity * jnp.sin(x) - anomaly

        def improve(state: tuple[Any, Any]) -> tuple[Any, Any]:
            x, count = state
            return x - 0.5 * error(x) / (1 - eccentricity * jnp.cos(x)), count + 1

        return lax.while_loop(lambda state: (abs(error(state[0])) > 1e-5) & (state[1] < 60), improve, (anomaly, 0))[0]

    n = 1 << (20 if big else 14)
    return Case(jax.vmap(solve), (normal(n), 0.7 * np.abs(np.tanh(normal(n)))), 1e-4)


@workload("loop")
def langevin_chains(big: bool) -> Case:
    """Markov chains that draw their noise inside the loop."""

    def chain(key: Any, x: Any) -> Any:
        def step(x: Any, key: Any) -> tuple[Any, None]:
            force = jax.grad(lambda x: (x**2).sum() / 2 + jnp.log1p(x**2).sum())(x)
            return x - 0.05 * force + 0.3 * jax.random.normal(key, x.shape), None

        return lax.scan(step, x, jax.random.split(key, 1000))[0]

    def fn(key: Any, starts: Any) -> Any:
        return jax.vmap(chain)(jax.random.split(key, len(starts)), starts)

    return Case(fn, (np.array([0, 3], np.uint32), normal(4096 if big else 32, 4)), 1e-3)


@workload("loop")
def hidden_markov(big: bool) -> Case:
    """The forward algorithm in log space."""

    def fn(transitions: Any, evidence: Any) -> Any:
        def step(belief: Any, seen: Any) -> tuple[Any, Any]:
            belief = jax.nn.log_softmax(jax.nn.logsumexp(belief[:, None] + transitions, 0) + seen)
            return belief, belief

        return lax.scan(step, evidence[0], evidence)[1]

    return Case(fn, (normal(64, 64), normal(2000 if big else 500, 64)), 1e-4)


@workload("loop")
def power_iteration(big: bool) -> Case:
    def fn(matrix: Any, start: Any) -> Any:
        def step(_: Any, x: Any) -> Any:
            y = (matrix * x).sum(1)
            return y / jnp.linalg.norm(y)

        return lax.fori_loop(0, 200, step, start)

    n = 1024 if big else 256
    return Case(fn, (np.abs(normal(n, n)), np.abs(normal(n))), 1e-4)


@workload("loop")
def wave_equation(big: bool) -> Case:
    def step(_: Any, state: tuple[Any, Any]) -> tuple[Any, Any]:
        before, now = state
        return now, 2 * now - before + 0.25 * (jnp.roll(now, 1) + jnp.roll(now, -1) - 2 * now)

    return Case(lambda u: lax.fori_loop(0, 1000, step, (u, u))[1], (normal(1 << (18 if big else 13)),), 1e-3)
