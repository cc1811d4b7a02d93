import functools
import html
import re

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.experimental import topologies
from numpy.testing import assert_array_equal
from reference import normal

import xlac


@jax.jit
def layer(x, w):
    return jnp.tanh(x @ w)  # <b>


def model(x, narrow, wide):
    with jax.named_scope("light"):
        x = layer(layer(x, narrow), narrow.T)
    with jax.named_scope("heavy"):
        return layer(x, wide)


@functools.cache
def card():
    return jax.sharding.SingleDeviceSharding(topologies.get_topology_desc("sm_90", "xlac").devices[0])


def on_card(*shape, dtype=jnp.float32):
    return jax.ShapeDtypeStruct(shape, dtype, sharding=card())


def section(explanation, heading):
    return explanation.text.split(f"\n{heading}\n")[1].split("\n\n")[0]


def test_a_call_is_measured_by_scope_and_by_line():
    explanation = xlac.explain(model, normal(64, 64), normal(64, 32), wide=normal(64, 256))
    assert "a call, measured on" in explanation.text
    assert {line.split()[-1] for line in section(explanation, "Time by scope").splitlines()} == {
        "light",
        "heavy",
        "layer",
    }
    assert re.search(r"100%  test_explain.py:\d+  return jnp.tanh\(x @ w\)  # <b>", str(explanation))
    assert "# &lt;b&gt;" in explanation.html and html.escape(explanation.html) in explanation._repr_html_()


def test_each_use_of_a_function_counts_for_its_own_caller():
    def twice(x, w):
        with jax.named_scope("once"):
            x = layer(x, w)
        with jax.named_scope("thrice"):
            return lax.fori_loop(0, 3, lambda _, x: layer(x, w), x)

    explanation = xlac.explain(twice, on_card(4096, 4096), on_card(4096, 4096))
    shares = dict(pair[::-1] for pair in re.findall(r"(\d+)%  (\w+)", section(explanation, "Time by scope")))
    assert (int(shares["thrice"]), int(shares["once"])) == pytest.approx((75, 25), abs=3)
    assert "rules out tensor cores" in section(explanation, "What to change")


def test_arguments_survive_and_effects_do_not_happen(capsys):
    x = jnp.arange(8.0)
    shift = jax.jit(lambda by, x: jnp.roll(x, by), static_argnums=0, donate_argnums=1)
    assert "measured" in xlac.explain(shift, 2, x).text
    assert_array_equal(x, range(8))
    assert "estimated" in xlac.explain(functools.partial(jax.debug.print, "{}"), x).text
    assert not capsys.readouterr().out


def test_it_advises_donating_what_is_updated():
    def update(cache):
        return cache.at[3].set(1)

    assert "`cache` is copied" in section(xlac.explain(update, on_card(1 << 24)), "What to change")
    assert "Nothing" in section(xlac.explain(jax.jit(update, donate_argnums=0), on_card(1 << 24)), "What to change")


def test_a_loop_costs_what_its_body_does():
    matrix = on_card(8192, 8192, dtype=jnp.bfloat16)
    report = xlac.explain(lambda x: lax.fori_loop(0, 10, lambda _, y: y @ x, x), matrix).text
    loop, matmul = (float(re.search(rf"([\d.]+) ms +{name}", report)[1]) for name in ("loop of", "library GEMM"))
    assert 1 < matmul < 2 and loop == pytest.approx(10 * matmul, rel=0.1)
