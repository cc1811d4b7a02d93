"""From a JAX function to a `.pjx` of dynamic sizes, and on to `xlac.load` and the `xlac_runtime` package."""

import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal
from reference import device_of

import xlac

BATCH, LENGTH = xlac.Dim("batch", 1, 4), xlac.Dim("length", 1, 40)
RANDOM = np.random.default_rng(0)
PARAMS = {"table": RANDOM.normal(size=(50, 32)).astype("f"), "w": RANDOM.normal(size=(64, 32)).astype("f") / 8}


def encode(params, ids, mask):
    x = params["table"][ids] + jnp.arange(ids.shape[1])[:, None] / 40
    x = jnp.tanh(x.reshape(-1, 32) @ params["w"].T).reshape(*ids.shape, 2, 32)
    states = jax.nn.dot_product_attention(x, x, x, mask=mask[:, None, None, :]).reshape(*ids.shape, 64)
    return {"pooled": states.mean(axis=1), "states": jnp.cumsum(states, axis=1)[:, ::-1]}


def inputs(batch, length):
    return RANDOM.integers(50, size=(batch, length), dtype=np.int32), np.tile(np.arange(length) % 3 != 1, (batch, 1))


def on_xla(function, *arguments):
    with jax.default_device(device_of("cpu")):
        return jax.jit(function)(*arguments)


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "xlac", *arguments], capture_output=True, text=True)


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "encoder.pjx"
    dynamic, fixed = {0: BATCH, 1: LENGTH}, [{"batch": 2, "length": 7}]
    flags = ["--buckets", "2", "--no-tf32"]
    xlac.export(encode, (PARAMS, *inputs(1, 1)), path, dynamic=dynamic, fixed=fixed, weights=["params"], flags=flags)
    return path


@pytest.fixture(scope="module")
def model(encoder, xlac_runtime):
    return xlac_runtime.Model(encoder)


@pytest.mark.parametrize("shape", [(1, 1), (2, 7), (3, 17), (4, 40)])
def test_one_file_takes_every_size(encoder, model, shape):
    ids, mask = inputs(*shape)
    expected, results = on_xla(encode, PARAMS, ids, mask), model(mask=mask, ids=ids.astype(np.int64))
    assert list(results) == ["pooled", "states"]
    for name, loaded in zip(results, xlac.load(encoder)(ids, mask), strict=True):
        assert_allclose(results[name], expected[name], atol=2e-5, strict=True)
        assert_array_equal(loaded, results[name], strict=True)


def test_weights_are_stored_once(encoder):
    assert encoder.read_bytes().count(PARAMS["table"].tobytes()) == 1
    assert encoder.read_bytes().count(PARAMS["w"][5, 6].tobytes()) == 1


def test_bad_calls_say_what_is_wrong(encoder, model):
    ids, mask = inputs(2, 3)
    assert [(known.name, known.min_shape, known.max_shape) for known in model.inputs] == [
        ("ids", (1, 1), (4, 40)),
        ("mask", (1, 1), (4, 40)),
    ]
    for call, error in ((model, ValueError), (xlac.load(encoder), RuntimeError)):
        with pytest.raises(error, match=r"not compiled for \(ids: i32\[5,3\].*\n.*i32\[2,7\].*\n.*i32\[1..4,1..40\]"):
            call(*inputs(5, 3))
        with pytest.raises(error, match="must be equal, but are 3 and 2"):
            call(ids, mask[:, :2])
    with pytest.raises(TypeError, match="also needs 'mask'"):
        model(ids)
    with pytest.raises(TypeError, match="'ids' is given twice"):
        model(ids, mask, ids=ids)
    with pytest.raises(ValueError, match="no argument is named `masks`: there are `ids`, `mask`"):
        model(ids, masks=mask)
    with pytest.raises(TypeError, match="'ids' must be int32, but is int64"):
        model(ids.astype(np.int64) + 2**40, mask)
    with pytest.raises(FileNotFoundError):
        type(model)(encoder.with_name("missing.pjx"))


def test_threads_share_a_model(model):
    cases = [inputs(1 + case % 4, 1 + case % 37) for case in range(64)]
    with ThreadPoolExecutor(8) as threads:
        for case, result in zip(cases, threads.map(lambda case: model(*case), cases), strict=True):
            assert_array_equal(result["states"], model(*case)["states"])


def test_dlpack(model, cpu):
    ids, mask = inputs(3, 5)
    pooled = model.run(jax.device_put(ids, device_of("cpu")), np.asfortranarray(mask))["pooled"]
    first, second = np.from_dlpack(pooled), np.from_dlpack(pooled)
    del pooled
    assert np.shares_memory(first, second)
    assert_array_equal(first, model(ids, mask)["pooled"], strict=True)


def test_the_runtime_does_not_import_jax(encoder, xlac_runtime):
    script = "import sys, xlac_runtime; xlac_runtime.Model(sys.argv[1])([[1]], [[True]]); print(*sys.modules)"
    folder = xlac_runtime.__path__[0].removesuffix("xlac_runtime")
    modules = subprocess.check_output([sys.executable, "-c", script, encoder], cwd=folder, text=True).split()
    assert "xlac_runtime._native" in modules and "jax" not in modules


def test_the_chat_example_keeps_its_cache_between_calls(examples, xlac_runtime, tmp_path):
    step = runpy.run_path(str(examples / "chat/export.py"))["step"]
    config = {"num_attention_heads": 2, "num_key_value_heads": 1, "hidden_size": 32, "tie_word_embeddings": True}
    config |= {"rope_theta": 1e4, "rms_norm_eps": 1e-5}
    shapes = {f"self_attn.{name}_proj": (32 if name in "qo" else 16, 32) for name in "qkvo"}
    shapes |= {f"mlp.{name}_proj": (32, 32) for name in ("gate", "up", "down")}
    shapes |= {"input_layernorm": 32, "post_attention_layernorm": 32}
    shapes = {f"layers.0.{name}": shape for name, shape in shapes.items()} | {"embed_tokens": (48, 32), "norm": 32}
    weights = {f"model.{name}.weight": RANDOM.normal(size=shape).astype("f") / 3 for name, shape in shapes.items()}
    cache, tokens = [[np.zeros((1, 12, 16), "f")] * 2], RANDOM.integers(48, size=12, dtype=np.int32)

    def function(weights, cache, tokens, history):
        return step(config, weights, cache, tokens, history)

    dynamic = {"tokens": {0: xlac.Dim("new", 1, 5)}, "history": {0: xlac.Dim("length", 1, 12)}}
    options = {
        "dynamic": dynamic,
        "weights": ["weights"],
        "donate": ["cache"],
        "flags": ["--buckets", "1", "--no-tf32"],
    }
    xlac.export(function, (weights, cache, tokens, tokens), tmp_path / "chat.pjx", **options)
    session = xlac_runtime.Model(tmp_path / "chat.pjx").session()
    for start, end in [(0, 5), (5, 6), (6, 10), (10, 12)]:
        results = session(tokens[start:end], tokens[:end])
    expected = on_xla(function, weights, cache, tokens, tokens)
    assert list(results) == ["logits"]
    assert_allclose(results["logits"], expected["logits"], atol=1e-5)
    assert_allclose(session.state["cache[0][1]"], expected["cache"][0][1], atol=1e-5)


def test_bad_exports_say_what_is_wrong(tmp_path):
    path, x = tmp_path / "m.pjx", np.ones((2, 2), "f")
    with pytest.raises(ValueError, match="'y' is not one of 'x'"):
        xlac.export(lambda x: x, [x], path, dynamic={"y": {0: BATCH}})
    with pytest.raises(ValueError, match="no axis 2"):
        xlac.export(lambda x: x, [x], path, dynamic={2: BATCH})
    with pytest.raises(RuntimeError, match=r"(?s)cannot have a dynamic size.*test_export\.py"):
        xlac.export(lambda x: jax.lax.linalg.triangular_solve(x, x), [x], path, dynamic={0: BATCH, 1: BATCH})
    assert not path.exists()


def test_weights_come_from_several_files_and_bad_ones_are_named(tmp_path):
    def function(params, x):
        return x @ params["w"] + params["b"]

    w, b, x = PARAMS["w"], PARAMS["w"][0], np.ones((3, 64), "f")
    module, output = tmp_path / "m.mlir", tmp_path / "m.pjx"
    module.write_text(jax.jit(function).lower({"w": w, "b": b}, x).as_text(debug_info=True))

    def compile_with(*files):
        paths = [tmp_path / f"{number}.safetensors" for number in range(len(files))]
        for arrays, path in zip(files, paths, strict=True):
            safetensors.numpy.save_file(arrays, path)
        return command(module, "-o", output, "--weights", *paths).stderr

    assert "(`params['b']`) is tensor<32xf32>, and --weights has no array of that name" in compile_with({"w": w})
    assert "but the weight `w` is f32[63,32]" in compile_with({"w": w[1:], "b": b})
    assert "1.safetensors has the name of an argument" in compile_with({"w": w, "b": b}, {"other": b})
    assert not output.exists()
    assert compile_with({"params.w": w}, {"b": b, "unused": b}) == ""
    assert_allclose(xlac.load(output)(x)[0], x @ w + b, atol=1e-5)
    assert command(module, "-o", tmp_path / "link", "--weights", tmp_path / "link").returncode == 1


@pytest.mark.parametrize("language", ["rust", "c"])
def test_other_languages_get_names_and_dynamic_sizes(language, build, examples, tmp_path):
    path, program = tmp_path / "m.pjx", build / "examples/run_pjx"
    xlac.export(lambda x: {"a": x, "tail": jnp.cumsum(x)[1:]}, [np.ones(2, "f")], path, dynamic={0: LENGTH})
    if language == "c":
        program, libraries = tmp_path / "run_pjx", [f"-L{build}", f"-Wl,-rpath,{build}", "-lxlac_pjrt_runtime"]
        subprocess.run(["cc", examples / "deploy/run_pjx.c", "-o", program, *libraries], check=True)
    assert subprocess.check_output([program, path, "--output", "tail", *"123"], text=True).split() == ["3", "6"]
