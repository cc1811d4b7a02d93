"""Checks and times exported models: MiniLM against PyTorch and ONNX Runtime, and SmolLM2 against PyTorch and llama.cpp.

It needs both wheels, `xlac[torch]`, transformers and onnxruntime, and downloads the models.
"""

import argparse
import itertools
import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download

import xlac
import xlac_runtime

EXAMPLES = Path(__file__).parents[1] / "examples"
MINILM, SMOLLM = "sentence-transformers/all-MiniLM-L6-v2", "HuggingFaceTB/SmolLM2-135M-Instruct"
SHAPES = [(1, 16), (1, 128), (8, 128), (32, 64)]
THREADS = len(os.sched_getaffinity(0))
RANDOM = np.random.default_rng(0)


def sentences(batch: int, length: int, padded: bool = False) -> dict[str, np.ndarray]:
    lengths = RANDOM.integers(1, length + 1, (batch, 1)) if padded else np.full((batch, 1), length)
    return {
        "input_ids": RANDOM.integers(30522, size=(batch, length)),
        "attention_mask": (np.arange(length) < lengths).astype(np.int64),
        "token_type_ids": RANDOM.integers(2, size=(batch, length)),
    }


def random_shape() -> tuple[int, int]:
    """Uniform in the logarithm of each size."""
    return int(33 ** RANDOM.random()), int(513 ** RANDOM.random())


def best_ms(calls: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """The contenders take turns. Each is given time for the threads of the last to stop spinning."""
    best = dict.fromkeys(calls, float("inf"))
    for _, (name, call) in itertools.product(range(rounds), calls.items()):
        time.sleep(0.2)
        end = time.perf_counter() + 0.2
        while (start := time.perf_counter()) < end:
            call()
            best[name] = min(best[name], 1e3 * (time.perf_counter() - start))
    return best


def exported(example: str, path: Path, *flags: str) -> xlac_runtime.Model:
    if not path.exists():
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, EXAMPLES / example / "export.py", "-o", path, "--target", "cpu", *flags], check=True
        )
        print(f"{path.name}: {path.stat().st_size / 1e6:.0f} MB, exported in {time.perf_counter() - start:.0f} s")
    return xlac_runtime.Model(path)


def accuracy(folder: Path) -> None:
    model, reference = exported("embeddings", folder / "minilm.pjx"), transformers.AutoModel.from_pretrained(MINILM)
    worst = 0.0
    for shape in [(1, 1), (32, 512), *(random_shape() for _ in range(50))]:
        inputs = sentences(*shape, padded=True)
        with torch.no_grad():
            expected = reference(**{name: torch.from_numpy(array) for name, array in inputs.items()})
        for name, result in model(**inputs).items():
            np.testing.assert_allclose(result, expected[name].numpy(), rtol=0, atol=1e-4, strict=True)
            worst = max(worst, np.abs(result - expected[name].numpy()).max())
    print(f"MiniLM is within {worst:.1e} of PyTorch at both bounds and 50 random shapes")


def embeddings(folder: Path) -> None:
    model, module = exported("embeddings", folder / "minilm.pjx"), transformers.AutoModel.from_pretrained(MINILM)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    onnx = onnxruntime.InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), options)

    def times(shape: tuple[int, int], rounds: int, **models: xlac_runtime.Model) -> dict[str, float]:
        inputs = sentences(*shape)
        calls = {name: lambda model=model: model(**inputs) for name, model in models.items()}
        return best_ms({**calls, "ONNX Runtime": lambda: onnx.run(None, inputs)}, rounds)

    rows = []
    for shape in SHAPES:
        path = folder / "minilm-{}x{}.pjx".format(*shape)
        if not path.exists():
            xlac.export(module, sentences(*shape), path, flags=["--target", "cpu"])
        rows.append(times(shape, 7, ranges=model, fixed=xlac_runtime.Model(path)))
        print(shape, ", ".join(f"{name} {ms:.2f} ms" for name, ms in rows[-1].items()), flush=True)
    for what, group in (("these", rows), ("16 random", [times(random_shape(), 2, ranges=model) for _ in range(16)])):
        ratios = [row["ONNX Runtime"] / row["ranges"] for row in group]
        mean = statistics.geometric_mean(ratios)
        print(f"At {what} shapes: {mean:.2f} times ONNX Runtime's speed, from {min(ratios):.2f} to {max(ratios):.2f}")


def chat(folder: Path) -> None:
    """`f32.gguf` and `int8.gguf` in the folder are timed with `llama-bench`."""
    example = runpy.run_path(str(EXAMPLES / "chat/chat.py"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM)
    prompt = tokenizer.encode(example["SYSTEM"] + example["TURN"].format("Tell me about the moon, in detail. " * 8))
    reference = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    # Without a mask, it would take the prompt's end-of-turn tokens for padding.
    ids = torch.tensor([prompt])
    expected = reference.generate(
        ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=128, eos_token_id=None
    )
    for precision, flags in (("f32", []), ("int8", ["--int8"])):
        model, rates = exported("chat", folder / f"chat-{precision}.pjx", *flags), {"xlac": 0.0}
        for _ in range(3):
            answer = example["Conversation"](model).generate(prompt)
            tokens, start = [next(answer)], time.perf_counter()
            tokens += itertools.islice(answer, 128)
            rates["xlac"] = max(rates["xlac"], 128 / (time.perf_counter() - start))
            if (gguf := folder / f"{precision}.gguf").exists():
                sizes = ["-t", str(THREADS), "-p", "0", "-n", "128", "-d", str(len(prompt)), "-r", "1"]
                (result,) = json.loads(subprocess.check_output(["llama-bench", "-m", gguf, "-o", "json", *sizes]))
                rates["llama.cpp"] = max(rates.get("llama.cpp", 0), result["avg_ts"])
        pairs = zip(tokens, expected[0, len(prompt) :].tolist(), strict=False)
        same = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
        print(precision, ", ".join(f"{name} {rate:.1f} tokens/s" for name, rate in rates.items()))
        print(f"After a prompt of {len(prompt)}, the first {same} of 128 tokens are PyTorch's", flush=True)
        assert precision != "f32" or same == 128


def main() -> None:
    parts = {part.__name__: part for part in (accuracy, embeddings, chat)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=parts)
    parser.add_argument("--folder", type=Path, help="keeps the exported files, and uses those that it has")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.parts or parts:
            parts[name](options.folder or Path(scratch))


if __name__ == "__main__":
    main()
