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


@pytest.mark.filterwarnings("ignore:builtin type event_stats")
def test_kernels_lie_under_their_scopes_beside_the_copies(tmp_path):
    square = jax.jit(lambda x: x @ x)

    @jax.jit
    def model(x):
        for name in ("encoder", "decoder"):
            x = jax.named_scope(name)(square)(x)
        return x

    x = normal(128, 128)
    model(x).block_until_ready()
    with jax.profiler.trace(tmp_path):
        result = model(x)
        jax.device_put(result, result.sharding.with_memory_kind("pinned_host")).block_until_ready()
    (file,) = tmp_path.glob("**/*.xplane.pb")
    planes = jax.profiler.ProfileData.from_file(str(file)).planes
    rows = {line.name: list(line.events) for plane in planes if "device" in plane.name for line in plane.lines}
    scopes = {event.name: event for event in rows["Framework Name Scope"]}
    products = [event for event in rows["Commands"] if dict(event.stats)["flops"] >= 2 * 128**3]
    for name, product in zip(("encoder", "decoder"), products, strict=True):
        assert dict(product.stats)["name"] == f"jit(model)/{name}/jit(<lambda>)/dot_general"
        assert dict(product.stats)["source"].startswith("test_profiler.py:")
        for scope in scopes["jit(model)"], scopes[name]:
            assert scope.start_ns <= product.start_ns and product.end_ns <= scope.end_ns
    assert scopes["encoder"].end_ns <= scopes["decoder"].start_ns
    copies = {(event.name, dict(event.stats)["bytes_accessed"]) for event in rows["Copies"]}
    assert copies == {("MemcpyH2D", x.nbytes), ("MemcpyD2H", x.nbytes)}
