"""Ranks sentences by how near they are to the first. It needs neither PyTorch, JAX nor the compiler."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import xlac_runtime


def embed(model: xlac_runtime.Model, tokenizer: Tokenizer, sentences: Sequence[str]) -> np.ndarray:
    """A unit vector for each sentence: the mean of its tokens' last states."""
    most_sentences, most_tokens = model.inputs[0].max_shape
    tokenizer.enable_truncation(most_tokens)
    tokenizer.enable_padding()
    sums = []
    for start in range(0, len(sentences), most_sentences):
        batch = tokenizer.encode_batch(sentences[start : start + most_sentences])
        inputs = {
            "input_ids": np.array([encoding.ids for encoding in batch]),
            "attention_mask": np.array([encoding.attention_mask for encoding in batch]),
            "token_type_ids": np.array([encoding.type_ids for encoding in batch]),
        }
        states = model(**{known.name: inputs[known.name] for known in model.inputs})["last_hidden_state"]
        sums.append((states * inputs["attention_mask"][..., None]).sum(axis=1))
    vectors = np.concatenate(sums)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="+")
    parser.add_argument("--pjx", default="embeddings.pjx", help="what export.py wrote")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="where its tokenizer is")
    options = parser.parse_args()

    local = Path(options.model)
    file = str(local / "tokenizer.json") if local.is_dir() else hf_hub_download(options.model, "tokenizer.json")
    vectors = embed(xlac_runtime.Model(options.pjx), Tokenizer.from_file(file), options.sentences)
    for similarity, sentence in sorted(zip(vectors @ vectors[0], options.sentences, strict=True), reverse=True):
        print(f"{similarity:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
