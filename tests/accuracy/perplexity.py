"""Quantizes a language model with a state, and fails if its perplexity or its share misses a limit.

The folder is an export by Optimum, with past. Every fifth passage of SST-2 calibrates, and the others score.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import quench
import subjects
from scipy.special import log_softmax
from tokenizers import Tokenizer

LENGTH = 128
LIMITS = {"int8": (0.03, 0.90), "int4": (0.10, 0.65)}  # the most perplexity gained, and the least share


def passages(folder):
    text = " ".join(sentence for (sentence,) in subjects.reviews()[0])
    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    return np.reshape(ids[: len(ids) // LENGTH * LENGTH], (-1, 1, LENGTH))


def perplexity(model, work, scored):
    context = quench.Context(quench.Plan(quench.build(model, target="cpu", out_dir=work)["plan"]))
    places, losses = np.arange(LENGTH), []
    for ids in scored:
        context.reset()
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": places[None]}
        losses.append(-log_softmax(context.run(inputs)["logits"][0], axis=1)[places[:-1], ids[0, 1:]])
    return float(np.exp(np.mean(losses)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--work", type=Path, default=Path("build/accuracy/perplexity"))
    options = parser.parse_args()
    work, texts = options.work, passages(options.folder)
    scored = np.delete(texts, np.s_[::5], 0)
    work.mkdir(parents=True, exist_ok=True)
    (work / "ids.jsonl").write_text("".join(json.dumps({"input_ids": ids.tolist()}) + "\n" for ids in texts[::5]))
    source = quench.calibrate(options.folder / "model.onnx", state="auto", data=work / "ids.jsonl", out_dir=work)
    exact, missed = perplexity(source, work, scored), False
    for precision, (most_gained, least_share) in LIMITS.items():
        quantized = quench.quantize(source, out_dir=work, **{precision: True})
        gained, share = perplexity(quantized, work, scored) / exact - 1, quantized["quant"]["share"][precision]
        print(f"--{precision}: {share:.1%} of the products, perplexity {gained:+.1%} from {exact:.2f}", flush=True)
        missed |= not (gained <= most_gained and share >= least_share)
    return missed


if __name__ == "__main__":
    sys.exit(main())
