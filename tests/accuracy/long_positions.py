"""SmolLM2-135M's perplexity around position 8,000, in FP32 and FP16 plans: long_positions.py FOLDER TEXT

The first 8,192 tokens of the text go in, and the last 384 are scored. Fails if FP16 is more than 1% from FP32.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
import transformers

MODEL, LENGTH, SCORED = "HuggingFaceTB/SmolLM2-135M-Instruct", 8192, 384


class LastLogits(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32, use_cache=False)

    def forward(self, input_ids, attention_mask):
        hidden = self.inner.model(input_ids=input_ids, attention_mask=attention_mask)[0]
        return self.inner.lm_head(hidden[:, -SCORED - 1 : -1])


def export(path):
    names, ids = ["input_ids", "attention_mask"], torch.ones(2, 16, dtype=torch.long)
    mask = torch.ones_like(ids)
    mask[-1, -1] = 0  # with nothing masked, tracing would drop the mask
    axes = {name: {0: "batch", 1: "length"} for name in names}
    options = {"input_names": names, "output_names": ["logits"], "dynamic_axes": axes, "dynamo": False}
    torch.onnx.export(LastLogits().eval(), (ids, mask), path, **options)


def perplexity(folder, ids, *options):
    plan, inputs, outputs = (folder / name for name in ("smollm2.plan", "inputs.npz", "outputs.npz"))
    np.savez(inputs, input_ids=ids, attention_mask=np.ones_like(ids))
    subprocess.run(["plan-build", folder / "smollm2.onnx", "-o", plan, *options], check=True, stdout=subprocess.DEVNULL)
    subprocess.run(["plan-run", plan, "--data", inputs, "-o", outputs], check=True, stdout=subprocess.DEVNULL)
    logits = torch.from_numpy(np.load(outputs)["logits"][0])
    return float(torch.nn.functional.cross_entropy(logits, torch.from_numpy(ids[0, -SCORED:])).exp())


def main(folder, text):
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "smollm2.onnx").exists():
        export(str(folder / "smollm2.onnx"))
    ids = transformers.AutoTokenizer.from_pretrained(MODEL)(text, return_tensors="np")["input_ids"][:, :LENGTH]
    if ids.size < LENGTH:
        sys.exit(f"the text has {ids.size} tokens, and needs {LENGTH}")
    single, half = perplexity(folder, ids), perplexity(folder, ids, "--fp16")
    print(f"FP32 {single:.3f}, FP16 {half:.3f}")
    sys.exit(not abs(half / single - 1) <= 0.01)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]).read_text())
