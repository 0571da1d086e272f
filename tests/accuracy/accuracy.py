"""Scores quantized real models against their float originals, beside ONNX Runtime's quantizer.

Prints a Markdown table, and fails if a figure misses its limit. Exports, float outputs and the peer's figures are kept
in the work folder, so a second run redoes only Quench's part.
"""

import argparse
import hashlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import peer
import subjects
from scipy.stats import gmean
from subjects import ALL_INT8, PLAIN_INT4, SUBJECTS

MOST_CALIBRATED, TEXT_BATCH, MOST_LONG = 256, 16, 16
MOST_LOGIT_ERROR, MOST_MEAN_RATIO, MOST_SHARE_BEHIND, LEAST_MEAN_SHARE = 0.1, 0.25, 0.05, 0.75


def say(*words):
    print(*words, file=sys.stderr, flush=True)


def save_batches(folder, batches):
    folder.mkdir(exist_ok=True)
    for number, batch in enumerate(batches):
        np.savez(folder / f"{number:05}.npz", **batch)


def text_batches(subject, samples):
    tokenize, texts = subjects.tokenizer(subject), [text for sample in samples for text in sample]
    return [tokenize(texts[first : first + TEXT_BATCH]) for first in range(0, len(texts), TEXT_BATCH)]


def joined_batches(subject, samples, length, most):
    """One text of the sentences, cut into pieces of this many tokens."""
    tokenize, words = subjects.tokenizer(subject), " ".join(text for sample in samples for text in sample).split()
    pieces = [tokenize([" ".join(words[first : first + length])]) for first in range(0, len(words) - length, length)]
    return [{name: cut_to(array, length) for name, array in piece.items()} for piece in pieces[:most]]


def cut_to(array, length):
    """Keeps the last token, which may mark the end."""
    return np.concatenate([array[:, : length - 1], array[:, -1:]], 1)


def with_head(subject, source, path):
    if not subject.head:
        return source
    model, head = onnx.load(source), onnx.parser.parse_graph(subject.head)
    model.graph.node.extend(head.node)
    del model.graph.output[:]
    model.graph.output.extend(head.output)
    onnx.save(model, path)
    return path


def prepare(subject, folder):
    """Calibrates on every fifth sample, and scores on the others."""
    samples, labels = subject.load()
    fifths = range(0, len(samples), 5)
    calibrated = [fifths[i] for i in np.linspace(0, len(fifths) - 1, min(len(fifths), MOST_CALIBRATED), dtype=int)]
    scored = [i for i in range(len(samples)) if i % 5]
    model, is_text = folder / "model.onnx", isinstance(samples[0], tuple)
    if not subject.hub_class:
        onnx.save(subject.edit(onnx.load(subjects.SHARED / "models" / subject.source)), model)
    if subject.lengths:
        short, long = ([samples[i] for i in part] for part in (fifths if subject.lengths[0] else calibrated, scored))
        parts = [
            joined_batches(subject, short, subject.lengths[0], MOST_CALIBRATED)
            if subject.lengths[0]
            else text_batches(subject, short),
            joined_batches(subject, long, subject.lengths[1], MOST_LONG),
        ]
    elif is_text:
        scored.sort(key=lambda i: max(map(len, samples[i])))  # so that little is padding
        parts = [text_batches(subject, [samples[i] for i in part]) for part in (calibrated, scored)]
    else:
        name = "pixel_values" if subject.hub_class else onnx.load(model).graph.input[0].name
        parts = [[{name: samples[i][None]} | subject.other_inputs for i in part] for part in (calibrated, scored)]
    if subject.hub_class:
        subjects.export(subject, parts[0][0], model)
    save_batches(folder / "calibration", parts[0])
    save_batches(folder / "test", parts[1])
    outputs = peer.run(with_head(subject, model, folder / "scored.onnx"), folder / "test")
    np.savez(folder / "float.npz", *outputs, labels=[labels[i] for i in scored])


def score(subject, folder, outputs):
    kept = dict(np.load(folder / "float.npz"))
    labels, expected = kept.pop("labels"), list(kept.values())
    error = np.nan if subject.has_lists else subjects.output_error(expected, outputs)
    return {"score": subject.measure(expected, outputs, labels), "error": error}


def tool(*words, record):
    return json.loads(subprocess.run(words, input=json.dumps(record), text=True, check=True, stdout=-1).stdout)


def read_outputs(path):
    """An output whose size varies is stored as NAME/0, NAME/1 and so on. Those are joined."""
    parts = {}
    for name, array in np.load(path).items():
        parts.setdefault(re.sub(r"/\d+$", "", name), []).append(array)
    return [np.concatenate(arrays) for arrays in parts.values()]


def score_ours(subject, folder, calibrated, variant, known):
    stem = folder / "-".join(word.strip("-") for word in variant.split() if word[-1].isalnum())
    record = tool("onnx-qdq", *variant.split(), "-o", f"{stem}.onnx", record=calibrated)
    with Path(record["model"]).open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
    if digest in known:  # options often make no difference
        return known[digest]
    scored = {"model": str(with_head(subject, record["model"], folder / "scored.onnx"))}
    scored = tool("plan-build", "-o", folder / "scored.plan", record=scored)
    scored = tool("plan-run", "--data", folder / "test", "-o", folder / "outputs.npz", record=scored)
    share = sum(record["quant"]["share"].get(precision, 0) for precision in ("int4", "int8", "fp8"))
    result = score(subject, folder, read_outputs(scored["outputs"]))
    known[digest] = result | {"share": share * (1 - record["quant"].get("attention", 0))}
    return known[digest]


def score_peer(subject, folder):
    """The best of its methods on small models. The others hold every activation in memory, so large ones get MinMax."""
    cache = folder / "peer.json"
    if not cache.exists():
        peer.prepare(folder / "model.onnx", folder / "prepared.onnx")
        operators = ["MatMul", "Gemm", "Conv"] if subject.variants is subjects.TRANSFORMER else None
        results = []
        for method in peer.METHODS[: 1 if subject.hub_class else None]:
            peer.quantize(folder / "prepared.onnx", folder / "calibration", method, folder / "peer.onnx", operators)
            outputs = peer.run(with_head(subject, folder / "peer.onnx", folder / "scored.onnx"), folder / "test")
            results.append(score(subject, folder, outputs) | {"method": method})
        cache.write_text(json.dumps(min(results, key=lambda result: result["error"])))
    return json.loads(cache.read_text())


def misses(subject, variant, results, theirs):
    result = results[variant]
    if result["score"] < subject.must if subject.measure is subjects.centred_cosine else result["score"] > subject.must:
        yield f"{subject.unit} misses {subject.must}"
    if result["share"] < subject.variants[variant]:
        yield f"the share is under {subject.variants[variant]:.0%}"
    if subject.unit == "top-1 lost" and result["error"] > MOST_LOGIT_ERROR:
        yield f"the logits' error is over {MOST_LOGIT_ERROR}"
    if variant == "--int8" and result["error"] > subject.most_error:
        yield f"the error is over {subject.most_error}"
    if variant == "--int4" and result["score"] >= results[PLAIN_INT4]["score"]:
        yield "no better than plain rounding"
    if theirs and not subject.hub_class and result["score"] > theirs["score"]:
        yield "worse than ONNX Runtime"


def score_subject(subject, folder, with_peer, shares):
    """Prints its rows. Returns what it misses, and its error over the peer's if it is one of the small models.

    `shares` collects the subjects' default shares.
    """
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "float.npz").exists():
        prepare(subject, folder)
    record = {"name": subject.name, "model": str(folder / "model.onnx")}
    record = tool("onnx-calib", "--data", folder / "calibration", "-o", folder / "model.calib", record=record)
    known = {}
    results = {variant: score_ours(subject, folder, record, variant, known) for variant in subject.variants}
    has_peer = "--int4" not in results and not subject.lengths and subject.unit != "% boxes lost"
    theirs = score_peer(subject, folder) if with_peer and has_peer else None
    beside = f"{theirs['score']:.3g} ({theirs['method']})" if theirs else ""
    for variant, result in results.items():
        cells = [f"`{variant}`", subject.unit, f"{result['score']:.4g}", f"{result['error']:.3f}"]
        print("|", " | ".join([subject.name, *cells, f"{result['share']:.1%}", beside]), "|", flush=True)
    missed = [f"{subject.name} {v}: {miss}" for v in results for miss in misses(subject, v, results, theirs)]
    shares[subject.name] = results.get("--int8", {}).get("share")
    if subject.keeps_up_with in shares and shares[subject.name] < shares[subject.keeps_up_with] - MOST_SHARE_BEHIND:
        missed.append(f"{subject.name}: the share is over {MOST_SHARE_BEHIND:.0%} behind {subject.keeps_up_with}'s")
    return missed, [results[ALL_INT8]["score"] / theirs["score"]] if theirs and ALL_INT8 in results else []


def judge_means(ratios, shares):
    """Prints the means over the small networks. Yields those that miss, if all of their networks were run."""
    if ratios:
        print(f"\nOutput error over ONNX Runtime's best, geometric mean of {len(ratios)}: {gmean(ratios):.3f}")
        if len(ratios) == sum(ALL_INT8 in subject.variants for subject in SUBJECTS) and gmean(ratios) > MOST_MEAN_RATIO:
            yield f"the mean error over ONNX Runtime's is over {MOST_MEAN_RATIO}"
    small = [shares.get(subject.name) for subject in SUBJECTS if subject.is_small]
    if None not in small:
        print(f"Default share, mean of {len(small)} small networks: {np.mean(small):.1%}")
        if np.mean(small) < LEAST_MEAN_SHARE:
            yield f"the mean share is under {LEAST_MEAN_SHARE:.0%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", type=Path, default=Path("bin"))
    parser.add_argument("--work", type=Path, default=Path("build/accuracy"))
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(subject.name for subject in SUBJECTS)}")
    options = parser.parse_args()
    os.environ["PATH"] = f"{options.tools.resolve()}:{os.environ['PATH']}"
    named = {subject.name: subject for subject in SUBJECTS}
    print("| model | options | measure | Quench | output error | quantized | ONNX Runtime |\n" + "| --- " * 7 + "|")
    missed, ratios, shares = [], [], {}
    for name in options.models or named:
        more_missed, more_ratios = score_subject(named[name], options.work / name, not options.no_peer, shares)
        missed += more_missed
        ratios += more_ratios
    missed += judge_means(ratios, shares)
    for miss in missed:
        say("missed:", miss)
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
