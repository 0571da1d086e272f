"""Continues a prompt with each plan, always taking the likeliest token: generate.py FOLDER PROMPT PLAN.."""

import sys
from pathlib import Path

import numpy as np
import quench
from tokenizers import Tokenizer

NEW_TOKENS = 60


def generate(plan: quench.Plan, prompt: list[int]) -> list[int]:
    context, text, past = quench.Context(plan), list(prompt), 0
    for _ in range(NEW_TOKENS):
        inputs = {
            "input_ids": np.array([text[past:]]),
            "attention_mask": np.ones((1, len(text)), np.int64),
            "position_ids": np.arange(past, len(text))[None],
        }
        logits = context.run({port.name: inputs[port.name] for port in plan.inputs})["logits"]
        past = len(text)
        text.append(int(logits[0, -1].argmax()))
    return text


folder, prompt, *paths = sys.argv[1:]
tokenizer = Tokenizer.from_file(str(Path(folder, "tokenizer.json")))
for path in paths:
    print(f"{path}: {tokenizer.decode(generate(quench.Plan(path), tokenizer.encode(prompt).ids))}\n")
