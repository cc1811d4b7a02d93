"""Exports a Llama-style language model, written in JAX, to a .pjx whose key-value cache stays on the device."""

import argparse
import functools
import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from safetensors.numpy import load_file

import xlac

# A longer prompt is given in several calls.
MOST_NEW_TOKENS = 64


def step(config: dict[str, Any], weights: dict[str, Any], cache: Any, tokens: jax.Array, history: jax.Array) -> Any:
    """Takes the last `tokens` of `history`, whose earlier ones are in the cache. Gives the next token's logits."""
    (count,), (length,) = tokens.shape, history.shape
    heads, groups = config["num_attention_heads"], config["num_key_value_heads"]
    width = config["hidden_size"] // heads
    start = jnp.asarray(length - count, jnp.int32)
    positions = start + jnp.arange(count)
    angles = positions[:, None, None] * config["rope_theta"] ** -(jnp.arange(0, width, 2) / width)

    def scaled(name: str, x: jax.Array, rows: Any = ...) -> jax.Array:
        return x * weights[f"{name}.scale"][rows] if f"{name}.scale" in weights else x

    def linear(name: str, x: jax.Array) -> jax.Array:
        return scaled(name, x @ weights[f"{name}.weight"].astype(x.dtype).T)

    def norm(name: str, x: jax.Array) -> jax.Array:
        return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + config["rms_norm_eps"]) * weights[f"{name}.weight"]

    def rotate(x: jax.Array) -> jax.Array:
        low, high = jnp.split(x, 2, axis=-1)
        cos, sin = jnp.cos(angles), jnp.sin(angles)
        return jnp.concatenate([low * cos - high * sin, high * cos + low * sin], axis=-1)

    embedding = "model.embed_tokens"
    x = scaled(embedding, weights[f"{embedding}.weight"][tokens].astype(jnp.float32), tokens[:, None])
    updated = []
    for number, stored in enumerate(cache):
        layer = f"model.layers.{number}"
        h = norm(f"{layer}.input_layernorm", x)
        q, k, v = (linear(f"{layer}.self_attn.{name}_proj", h).reshape(count, -1, width) for name in "qkv")
        new = (rotate(k).swapaxes(0, 1), v.swapaxes(0, 1))
        updated.append([jax.lax.dynamic_update_slice_in_dim(*pair, start, 1) for pair in zip(stored, new, strict=True)])
        keys, values = (part[:, :length] for part in updated[-1])
        scores = jnp.einsum("tghd,gnd->ghtn", rotate(q).reshape(count, groups, -1, width), keys) * width**-0.5
        scores = jnp.where(jnp.arange(length) <= positions[:, None], scores, -jnp.inf)
        attended = jnp.einsum("ghtn,gnd->tghd", jax.nn.softmax(scores), values)
        x += linear(f"{layer}.self_attn.o_proj", attended.reshape(count, -1))
        h = norm(f"{layer}.post_attention_layernorm", x)
        gated = jax.nn.silu(linear(f"{layer}.mlp.gate_proj", h)) * linear(f"{layer}.mlp.up_proj", h)
        x += linear(f"{layer}.mlp.down_proj", gated)
    head = embedding if config["tie_word_embeddings"] else "lm_head"
    return {"cache": updated, "logits": linear(head, norm("model.norm", x[-1]))}


def quantized(weights: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each matrix as int8, with a scale for each row."""
    result = dict(weights)
    for name, matrix in weights.items():
        if matrix.ndim == 2:
            scale = np.maximum(np.abs(matrix).max(axis=1) / 127, np.finfo(np.float32).tiny)
            result[name] = np.rint(matrix / scale[:, None]).astype(np.int8)
            result[name.removesuffix("weight") + "scale"] = scale
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to the xlac command.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="on huggingface.co, or a folder")
    parser.add_argument("-o", "--output", default="chat.pjx")
    parser.add_argument("--context", type=int, default=2048, help="the most tokens that the model looks back on")
    parser.add_argument("--int8", action="store_true", help="store the matrices as int8")
    options, flags = parser.parse_known_args()

    folder = Path(options.model)
    if not folder.is_dir():
        from huggingface_hub import snapshot_download

        folder = Path(snapshot_download(options.model, allow_patterns=["config.json", "model*.safetensors"]))
    config = json.loads((folder / "config.json").read_text())
    if config["model_type"] != "llama" or config.get("rope_scaling") or config.get("attention_bias"):
        parser.error("the model must be a plain Llama, without rope scaling or biases")
    files = sorted(folder.glob("model*.safetensors"))
    weights = {name: array.astype(np.float32) for file in files for name, array in load_file(file).items()}

    width = config["hidden_size"] // config["num_attention_heads"]
    part = jax.ShapeDtypeStruct((config["num_key_value_heads"], options.context, width), np.float32)
    cache, tokens = [[part, part]] * config["num_hidden_layers"], np.zeros(1, np.int32)
    new, length = xlac.Dim("new", 1, min(MOST_NEW_TOKENS, options.context)), xlac.Dim("length", 1, options.context)
    xlac.export(
        functools.partial(step, config),
        (quantized(weights) if options.int8 else weights, cache, tokens, tokens),
        options.output,
        dynamic={"tokens": {0: new}, "history": {0: length}},
        fixed=[{"new": 1}],
        weights=["weights"],
        donate=["cache"],
        flags=["--no-tf32", *flags, *([] if "--buckets" in flags else ["--buckets", "24"])],
    )


if __name__ == "__main__":
    main()
