"""Arrays in files go to the arguments that they name, and an order that is in doubt is refused."""

import json
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax
from safetensors.numpy import save_file

import xlac

ONE, TEN, HUNDRED = np.float32([[1, 2], [10, 20], [100, 200]])
SWAPPED = {"key": TEN, "query": ONE}


def attend(query, key):
    return query - 2 * key


def layers(params, x):
    return {"y": params["h.0"] + 2 * params["rest"][0] + 3 * params["rest"][1] - x}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command(build):
    return lambda line, program="xlac": subprocess.run([build / program, *line.split()], capture_output=True, text=True)


@pytest.fixture
def run(command):
    def result(line, program="xlac"):
        done = command(f"{'run' if program == 'xlac' else ''} {line} -o out.npz", program)
        return np.load("out.npz")["arr_0"].tolist() if done.returncode == 0 else done.stderr

    return result


def write(contents, name="model"):
    with open(name, "w" if isinstance(contents, str) else "wb") as file:
        file.write(contents)


def lower(function, *arguments, debug_info=True):
    write(jax.jit(function).lower(*arguments).as_text(debug_info=debug_info))


def exported(function, spec=ONE, **options):
    return export.export(jax.jit(function), **options)(spec, spec)


SYMBOLIC = jax.ShapeDtypeStruct(export.symbolic_shape("n"), np.float32)
FORMS = {
    "text": lambda: lower(attend, ONE, ONE),
    "bytecode": lambda: write(exported(attend).mlir_module_serialized),
    "export": lambda: write(exported(attend).serialize()),
    "symbolic": lambda: write(exported(attend, SYMBOLIC).serialize()),
    "platforms": lambda: write(exported(attend, platforms=["tpu", "cuda", "cpu"]).serialize()),
    "symbolic platforms": lambda: write(exported(attend, SYMBOLIC, platforms=["tpu", "cuda", "cpu"]).serialize()),
    "saved": lambda: xlac.save(jax.jit(attend).lower(ONE, ONE).compile(), "model"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_program_has_its_names(run, form):
    FORMS[form]()
    np.savez("in.npz", **SWAPPED)
    save_file(SWAPPED, "in.safetensors")
    assert run("model --inputs in.npz") == run("model --inputs in.safetensors") == [-19, -38]


def test_names_are_kept_in_the_executable_and_never_go_stale(command, run):
    np.savez("in.npz", **SWAPPED)
    for function, expected in [(lambda query, key: query - key, [-9, -18]), (lambda key, query: key - query, [9, 18])]:
        lower(function, ONE, ONE)
        assert command("model -o built.pjx").returncode == 0
        xlac.save(jax.jit(function).lower(ONE, ONE).compile(), "saved.pjx")
        assert run("built.pjx --inputs in.npz", "xlac-run") == run("saved.pjx --inputs in.npz") == expected
    assert "parameter 0    key: f32[2]" in command("inspect built.pjx").stdout
    signature = json.loads(command("inspect saved.pjx --json").stdout)["signature"]
    assert [array["name"] for array in signature["parameters"] + signature["outputs"]] == ["key", "query", "result"]


@pytest.mark.parametrize(
    "names",
    [
        ["params['h.0']", "params['rest'][0]", "params['rest'][1]"],
        ["params.h.0", "params/rest/0", "params.rest[1]"],
        ["h.0", "rest.0", "rest.1"],
    ],
)
def test_a_tree_in_any_spelling_beside_a_positional_array(run, names):
    lower(layers, {"h.0": ONE, "rest": [ONE, ONE]}, ONE)
    save_file(dict(zip(names, [ONE, TEN, HUNDRED], strict=True)) | {"unused": ONE}, "weights.safetensors")
    np.save("x.npy", ONE)
    for files in ("weights.safetensors x.npy", "x.npy weights.safetensors"):
        assert run(f"model --inputs {files}") == [320, 640]


def test_two_trees_with_the_same_keys(run):
    lower(lambda student, teacher: student["w"] - teacher["w"], {"w": ONE}, {"w": ONE})
    for name, array in [("a", ONE), ("b", TEN), ("student", ONE), ("teacher", TEN)]:
        np.savez(name, w=array)
    assert run("model --inputs a.npz b.npz") == run("model --inputs teacher.npz student.npz") == [-9, -18]


def test_unnamed_arrays_stay_positional(run):
    lower(attend, ONE, ONE)
    np.savez("both.npz", ONE, TEN)
    np.savez("mixed.npz", TEN, query=ONE)
    np.save("key.npy", ONE)
    np.save("query.npy", TEN)
    for files in ("both.npz", "mixed.npz", "key.npy query.npy"):
        assert run(f"model --inputs {files}") == [-19, -38]


def test_other_names_are_refused_where_their_order_is_in_doubt(run):
    np.savez("other.npz", q=ONE, k=TEN)
    np.savez("key.npz", key=TEN)
    lower(attend, ONE, ONE)
    assert "arguments are `query`, `key`" in run("model --inputs other.npz")
    assert "there is none for `query`" in run("model --inputs key.npz")
    assert "already given for `key`" in run("model --inputs key.npz key.npz")
    lower(attend, ONE, ONE, debug_info=False)
    assert "debug_info=True" in run("model --inputs other.npz")
    assert run("model --inputs other.npz --by-position") == [-19, -38]


def test_types_settle_the_order_of_other_names(run):
    lower(lambda x, scale: x * scale, ONE, np.int32(0), debug_info=False)
    np.savez("in.npz", b=np.int32(3), a=ONE)
    assert run("model --inputs in.npz") == [3, 6]


def by_platform(x, y):
    return lax.platform_dependent(x, y, tpu=jnp.add, default=jnp.subtract) + jnp.linalg.eigh(jnp.diag(x))[0]


def test_the_target_picks_the_platform_of_an_export(command, run):
    np.savez("in.npz", ONE, TEN)
    several = exported(by_platform, platforms=["tpu", "cuda", "cpu"])
    write(several.serialize())
    assert run("model --inputs in.npz") == [-8, -16]
    assert '"rocm" among its `platforms`' in command("model --target gfx942").stderr
    write(several.mlir_module())
    assert "Exported.serialize()" in run("model --inputs in.npz")
    assert command("model --shapes 2,_,_").returncode == 0


def test_hlo_is_told_from_stablehlo(command):
    hlo = jax.jit(attend).lower(ONE, ONE).compiler_ir("hlo")
    for contents in (hlo.as_hlo_text(), hlo.as_serialized_hlo_module_proto()):
        write(contents)
        assert "hlo-translate --hlo-to-mlir" in command("model").stderr
    write(jax.jit(attend).lower(ONE, ONE).as_text().replace("stablehlo.", "mhlo."))
    assert "--hlo-legalize-to-stablehlo" in command("model").stderr
