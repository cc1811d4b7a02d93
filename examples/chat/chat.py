"""Chats with the model that export.py wrote, and streams its tokens. It needs neither JAX nor the compiler."""

import argparse
import itertools
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import xlac_runtime

SYSTEM = "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n"
TURN = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
END = "<|im_end|>"


class Conversation:
    def __init__(self, model: xlac_runtime.Model) -> None:
        bounds = {known.name: known.max_shape[0] for known in model.inputs}
        self._most_new, self._context = bounds["tokens"], bounds["history"]
        self._session = model.session()
        self._history: list[int] = []
        self._cached = 0

    def generate(self, prompt: Sequence[int]) -> Iterator[int]:
        """Adds the prompt, and then the likeliest token again and again."""
        self._history += prompt
        while True:
            if len(self._history) > self._context:
                # The cache is full, and starts again from the latest tokens.
                self._history, self._cached = self._history[-max(self._context * 3 // 4, 1) :], 0
            history = np.array(self._history, np.int32)
            for start in range(self._cached, len(history), self._most_new):
                self._cached = min(start + self._most_new, len(history))
                logits = self._session(tokens=history[start : self._cached], history=history[: self._cached])["logits"]
            self._history.append(int(logits.argmax()))
            yield self._history[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("messages", nargs="*", help="without any, each line of standard input is one")
    parser.add_argument("--pjx", default="chat.pjx", help="what export.py wrote")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="where its tokenizer is")
    parser.add_argument("--tokens", type=int, default=256, help="the most in one answer")
    options = parser.parse_args()

    local = Path(options.model)
    file = str(local / "tokenizer.json") if local.is_dir() else hf_hub_download(options.model, "tokenizer.json")
    tokenizer, conversation, before = Tokenizer.from_file(file), Conversation(xlac_runtime.Model(options.pjx)), SYSTEM
    for message in options.messages or sys.stdin:
        answer = conversation.generate(tokenizer.encode(before + TURN.format(message.strip())).ids)
        stream, times, before = DecodeStream(skip_special_tokens=True), [], END + "\n"
        for token in itertools.islice(answer, options.tokens):
            times.append(time.perf_counter())
            if token == tokenizer.token_to_id(END):
                before = "\n"
                break
            print(stream.step(tokenizer, token) or "", end="", flush=True)
        print(flush=True)
        if len(times) > 1:
            print(f"[{(len(times) - 1) / (times[-1] - times[0]):.1f} tokens a second]", file=sys.stderr)


if __name__ == "__main__":
    main()
