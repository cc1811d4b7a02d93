import jax
import jax.numpy as jnp
import pytest
from reference import normal


@pytest.mark.filterwarnings("ignore:builtin type event_stats")
def test_a_trace_has_the_kernels_of_its_own_calls(tmp_path):
    @jax.jit
    def wobble(x):
        return jnp.tanh(x @ x.T)

    x = jnp.asarray(normal(256, 128))
    counts = []
    for calls in (1, 3):
        wobble(x).block_until_ready()
        with jax.profiler.trace(tmp_path / str(calls)), jax.profiler.TraceAnnotation("calls"):
            for _ in range(calls):
                wobble(x).block_until_ready()
        (file,) = (tmp_path / str(calls)).glob("**/*.xplane.pb")
        planes = jax.profiler.ProfileData.from_file(str(file)).planes
        events = [event for plane in planes for line in plane.lines for event in line.events]
        (whole,) = (event for event in events if event.name == "calls")
        kernels = [event for event in events if dict(event.stats).get("hlo_module") == "jit_wobble"]
        assert sum(dict(kernel.stats)["flops"] for kernel in kernels) >= calls * 2 * 256 * 256 * 128
        assert all(whole.start_ns < kernel.start_ns < whole.end_ns + 1e9 for kernel in kernels)
        counts.append(len(kernels))
    assert counts[1] == 3 * counts[0]
