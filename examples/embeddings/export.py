"""Exports a sentence-embedding model from PyTorch to one .pjx that takes any batch and length."""

import argparse

from transformers import AutoModel, AutoTokenizer

import xlac

parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to the xlac command.")
parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="on huggingface.co, or a folder")
parser.add_argument("-o", "--output", default="embeddings.pjx")
options, flags = parser.parse_known_args()

model = AutoModel.from_pretrained(options.model).eval()
example = AutoTokenizer.from_pretrained(options.model)(["An example."], return_tensors="pt")
sizes = {0: xlac.Dim("batch", 1, 32), 1: xlac.Dim("length", 1, 512)}
xlac.export(model, example, options.output, dynamic=sizes, flags=["--no-tf32", *flags])
