"""SmolLM2-135M's perplexity around position 8,000, in FP32 and FP16 plans. Fails if they are more than 1% apart.

The tokens that end at position 8,192 go in, and the last 384 are scored.
"""

import argparse
import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import subjects
import torch
import transformers

MODEL, END, SCORED = "HuggingFaceTB/SmolLM2-135M-Instruct", 8192, 384


class LastLogits(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32, use_cache=False)

    def forward(self, input_ids, attention_mask):
        positions = torch.arange(END - input_ids.shape[1], END)[None]
        hidden = self.inner.model(input_ids=input_ids, attention_mask=attention_mask, position_ids=positions)[0]
        return self.inner.lm_head(hidden[:, -SCORED - 1 : -1])


def export(path):
    names, ids = ["input_ids", "attention_mask"], torch.ones(2, 16, dtype=torch.long)
    mask = torch.ones_like(ids)
    mask[-1, -1] = 0  # with nothing masked, tracing would drop the mask
    axes = {name: {0: "batch", 1: "length"} for name in names}
    options = {"input_names": names, "output_names": ["logits"], "dynamic_axes": axes, "dynamo": False}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(LastLogits().eval(), (ids, mask), path, **options)


def perplexity(folder, ids, *options):
    plan, inputs, outputs = (folder / name for name in ("smollm2.plan", "inputs.npz", "outputs.npz"))
    np.savez(inputs, input_ids=ids, attention_mask=np.ones_like(ids))
    build = ["plan-build", folder / "smollm2.onnx", "-o", plan, "--max-shapes", f"input_ids:1x{END}", *options]
    subprocess.run(build, check=True, stdout=subprocess.DEVNULL)
    subprocess.run(["plan-run", plan, "--data", inputs, "-o", outputs], check=True, stdout=subprocess.DEVNULL)
    logits = torch.from_numpy(np.load(outputs)["logits"][0])
    return float(torch.nn.functional.cross_entropy(logits, torch.from_numpy(ids[0, -SCORED:])).exp())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", type=Path, default=Path("bin"))
    parser.add_argument("--work", type=Path, default=Path("build/accuracy/long-positions"))
    parser.add_argument("--context", type=int, default=END, help="how many tokens go in; fewer are much quicker")
    options = parser.parse_args()
    os.environ["PATH"] = f"{options.tools.resolve()}:{os.environ['PATH']}"
    options.work.mkdir(parents=True, exist_ok=True)
    if not (options.work / "smollm2.onnx").exists():
        export(str(options.work / "smollm2.onnx"))
    text = " ".join(sentence for (sentence,) in subjects.reviews()[0])
    tokenize = transformers.AutoTokenizer.from_pretrained(MODEL)
    ids = tokenize(text, truncation=True, max_length=END, return_tensors="np")["input_ids"][:, END - options.context :]
    single, half = perplexity(options.work, ids), perplexity(options.work, ids, "--fp16")
    print(f"perplexity after {ids.size} tokens: FP32 {single:.3f}, FP16 {half:.3f}")
    return not abs(half / single - 1) <= 0.01


if __name__ == "__main__":
    sys.exit(main())
