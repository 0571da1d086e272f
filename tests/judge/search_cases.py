"""Models for which the quantizer's choices are easy to get wrong: search_cases.py, in the folder to fill."""

import json
from pathlib import Path

import numpy as np
import onnx
from judge.cases import INT64, TOKENS, WIDTH, Layers

WORDS, SAMPLES, PLACES = 200, 60, 12
IDS = {"ids": (INT64, [1, TOKENS])}
RANDOM = np.random.default_rng(0)


def save_ids(name, ids):
    Path(name).write_text("".join(json.dumps({"ids": [row]}) + "\n" for row in ids.tolist()))


def rare_word():
    """One layer of eleven meets a large value, in the last word alone. rare-N.jsonl has that word in sample N."""
    b, table = Layers(0), RANDOM.standard_normal((WORDS + 1, WIDTH))
    x = b.node("Gather", b.constant(table.copy()), "ids")
    table[-1, 0] = 100
    total = b.linear(b.node("Gather", b.constant(table), "ids"), "rare", WIDTH, WIDTH)
    for _ in range(10):
        total = b.node("Add", total, b.dense(x))
    onnx.save(b.finish(IDS, y=total), "rare.onnx")
    usual = RANDOM.integers(0, WORDS, (SAMPLES, TOKENS))
    for place in range(PLACES):
        ids = usual.copy()
        ids[place, 3] = WORDS
        save_ids(f"rare-{place}.jsonl", ids)


def tied():
    """Two channels of the output layer's input are large. Smoothing them away would coarsen the embeddings."""
    b, table = Layers(1), RANDOM.standard_normal((WORDS, WIDTH))
    rows = b.node("Gather", b.constant(table), "ids")
    gains = np.where(np.arange(WIDTH) < 2, 50.0, 1.0)
    logits = b.node("MatMul", b.node("Mul", rows, b.constant(gains)), b.constant(table.T.copy()))
    onnx.save(b.finish(IDS, rows=rows, logits=logits), "tied.onnx")
    save_ids("tied.jsonl", RANDOM.integers(0, WORDS, (SAMPLES, TOKENS)))


rare_word()
tied()
