"""Times a decoder's successive steps through the Python module, checks its logits, and writes JSON Lines.

With --export it only writes the graph, without its weights, and needs no GPU.
"""

import argparse
import json
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from decoder import llama
from export import export_decoder
from peer import load_weights
from plans import CALIBRATION_BATCHES, QUICK_QUANTIZING, TOLERANCES, Bench, Record, common_options, distances
from torch import Tensor
from weights import fill

NETWORK, CACHED, STEPS, PROMPT_PIECE = "llama-decode", 1024, 256, 256
MUSTS = {("fp16", 1): 1.05, ("int8", 1): 0.65, ("int4", 1): 0.52, ("int8", 16): 1.0}  # milliseconds a step
# Rounding random weights to four bits changes each layer's result by a tenth.
ERROR_LIMITS = {"fp16": TOLERANCES["fp16"], "int8": TOLERANCES["quantized"], "int4": 0.6}
OUTPUT_LAYER_IN_INT8 = Path(__file__).parent / "recipes" / "llama-decode-int4.json"


def tokens(batch: int, seed: int, length: int = CACHED + STEPS) -> Tensor:
    return torch.from_numpy(np.random.default_rng(seed).integers(5, 32000, (batch, length)))


def build_plans(bench: Bench, precisions: list[str]) -> dict[str, Record]:
    folder = bench.folder(NETWORK)
    source = {"name": NETWORK, "model": str(fill(bench.graph(NETWORK), folder))}
    np.savez(folder / "ids.npz", input_ids=tokens(CALIBRATION_BATCHES, 100, 64).numpy())
    state, out = ("--state", "auto"), ("--out-dir", folder)

    def build(precision: str) -> Record:
        record, choices = source, ["--fp16"]
        if precision != "fp16":
            recipe = ["--recipe", OUTPUT_LAYER_IN_INT8] * (precision == "int4")
            record = bench.tool("onnx-qdq", calibrated.result(), f"--{precision}", *QUICK_QUANTIZING, *recipe, *out)
            choices = []
        plan = folder / f"{precision}.plan"
        return bench.tool("plan-build", record, *state, "--max-state", 2048, *choices, "-o", plan)

    with ThreadPoolExecutor(1 + len(precisions)) as threads:
        calibrated = threads.submit(bench.tool, "onnx-calib", source, *state, "--data", folder / "ids.npz", *out)
        return dict(zip(precisions, threads.map(build, precisions), strict=True))


def run_steps(plan: object, ids: Tensor, wait: bool) -> tuple[float, Tensor]:
    """Gives the milliseconds for each step after the prompt, and every 16th step's logits."""
    import quench

    def inputs(first: int, end: int) -> dict[str, Tensor]:
        positions = torch.arange(first, end, device="cuda").repeat(len(ids), 1)
        mask = torch.ones(len(ids), end, dtype=torch.long, device="cuda")
        return {"input_ids": ids[:, first:end].contiguous(), "attention_mask": mask, "position_ids": positions}

    context, kept = quench.Context(plan), []
    for first in range(0, CACHED, PROMPT_PIECE):
        context.run(inputs(first, first + PROMPT_PIECE))
    steps = [inputs(at, at + 1) for at in range(CACHED, CACHED + STEPS)]
    torch.cuda.synchronize()
    start = time.perf_counter()
    for number, step in enumerate(steps):
        logits = context.run(step, wait=wait)["logits"]
        if number % 16 == 15:
            kept.append(logits)
    context.wait()
    return (time.perf_counter() - start) * 1e3 / STEPS, torch.cat(kept, 1)


def measure(bench: Bench, record: Record, precision: str, batch: int, reference: torch.nn.Module) -> Record:
    import quench

    row: Record = {"workload": f"{NETWORK}:{batch}", "precision": precision, "must_ms": MUSTS[precision, batch]}
    if "error" in record:
        return row | {"error": record["error"]}
    plan, ids = quench.Plan(record["plan"]), tokens(batch, 1).cuda()
    run_steps(plan, ids, wait=True)
    row["queued_ms"] = run_steps(plan, ids, wait=False)[0]
    row["ms"], logits = run_steps(plan, ids, wait=True)
    picked = torch.arange(CACHED + 15, CACHED + STEPS, 16, device="cuda")
    expected, other = (
        reference(input_ids=x, logits_to_keep=picked).logits.flatten(0, 1) for x in (ids, tokens(batch, 2).cuda())
    )
    errors = distances(*([x.cpu().numpy()] for x in (logits, expected, other)))
    return row | {
        "commit": bench.options.commit,
        "output_error": errors[1],
        "right": errors[1] <= ERROR_LIMITS[precision],
    }


def parse_options() -> argparse.Namespace:
    parser = common_options(__doc__)
    add = parser.add_argument
    add("--export", action="store_true", help="only write the graph")
    add("--precisions", type=lambda text: text.split(","), default="fp16,int8,int4", help="the plans to time")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    bench = Bench(options)
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    if not bench.graph(NETWORK).exists():
        export_decoder(llama(), bench.graph(NETWORK))
    if options.export:
        return 0
    plans, module = build_plans(bench, options.precisions), llama()
    load_weights(module, bench.graph(NETWORK), bench.model(NETWORK))
    rows = [measure(bench, plans[p], p, batch, module.model) for p, batch in MUSTS if p in plans]
    for row in rows:
        print(json.dumps(row))
    return not all(row.get("right") for row in rows)


if __name__ == "__main__":
    sys.exit(main())
