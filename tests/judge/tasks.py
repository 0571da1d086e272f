"""Models that are judged in a task's terms: tasks.py FOLDER.

classifier/, detector/ and queries/ each get model.onnx, samples/ and fresh/. layouts/NAME/ gets the same boxes in
one of the usual layouts, as inputs.npz for a model.onnx that copies them, and a worse.onnx that moves one of four.
no_boxes.npz has only faint ones.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from cases import FLOAT, ROWS, SAMPLES, WIDTH, Layers, noise, rows, write_samples

CANDIDATES, CLASSES, OBJECTS = 64, 6, 4


def classifier(b):
    return b.finish(ROWS, logits=b.mlp("x"), extra=b.fragile("x")), rows(8)


def detector(b):
    """Each row is a candidate. The scores crowd round the threshold, so a small error changes how many pass."""
    hidden = b.node("Relu", b.dense("x"))
    centres = b.node("Add", b.constant(np.arange(CANDIDATES)[:, None] * [8, 0]), b.dense(hidden, 2))
    boxes = b.node("Concat", centres, b.node("Add", centres, b.constant(10)), axis=1)
    scores = b.node("Sigmoid", b.dense(hidden, CLASSES))
    limits = b.integers(CANDIDATES), b.constant([0.5]), b.constant([0.7])
    by_class = b.node("Transpose", scores)
    picks = b.node("NonMaxSuppression", b.lift(boxes, 0), b.lift(by_class, 0), *limits)
    outputs = {
        "boxes": b.node("GatherND", boxes, b.cut(picks, 2, 3, axis=1)),
        "scores": b.node("GatherND", by_class, b.cut(picks, 1, 3, axis=1)),
        "classes": b.node("Gather", picks, b.constant(1, np.int64), axis=1),
    }
    return b.finish({"x": (FLOAT, [CANDIDATES, WIDTH])}, **outputs), rows(CANDIDATES)


def queries(b):
    """As DETR's heirs do, it picks candidates, works on them with the batch flattened, and sorts them again."""

    def best(scores, rows, count):
        values, picks = b.node("TopK", scores, b.integers(count), outputs=2)
        return values, picks, b.node("GatherND", rows, b.lift(picks, 2), batch_dims=1)

    def score(rows):
        return b.node("ReduceMax", b.dense(rows), axes=[2], keepdims=0)

    picked = b.node("Reshape", best(score("x"), "x", 24)[2], b.integers(-1, WIDTH))
    refined = b.node("Reshape", b.mlp(picked), b.integers(-1, 24, WIDTH))
    scores, _, boxes = best(score(refined), b.dense(refined, 4), 16)
    inputs = {"x": (FLOAT, ["batch", CANDIDATES, WIDTH])}
    return b.finish(inputs, boxes=boxes, scores=scores), lambda random: {"x": noise(random, 1, CANDIDATES, WIDTH)}


def layouts(moved):
    """The outputs in each layout. The first OBJECTS candidates are confident."""
    places = np.arange(CANDIDATES)[:, None]
    centres, sides = 20.5 + places * [30, 10] + (places == 2) * moved, np.full((CANDIDATES, 2), 16)
    corners, sized = np.hstack([centres - sides / 2, centres + sides / 2]), np.hstack([centres, sides])
    labels, scores = places % CLASSES, np.where(places < OBJECTS, 0.9, 0.01)
    chances = np.where(labels == np.arange(CLASSES), scores, 0.001)
    return {
        "yolov5": {"y": np.hstack([sized, scores, chances])},
        "yolov8": {"y": np.hstack([sized, chances]).T},
        "two_levels": {f"level{i}": np.hstack([sized, scores, chances])[1 - i :: 2] for i in range(2)},
        "six_columns": {"y": np.hstack([corners, scores, labels])},
        "seven_columns": {"y": np.hstack([0 * places, corners, labels, scores])},
        "apart": {"labels": labels[:, 0], "boxes": corners, "scores": scores[:, 0]},
        "detr": {"logits": 5 + np.log(np.hstack([chances, 1 - scores])), "boxes": sized / 2000},
        "sigmoid_logits": {"logits": np.log(chances / (1 - chances)), "boxes": sized / 2000},
        "ssd": {"scores": np.hstack([1 - scores, chances]), "boxes": corners / 2000},
    }


def write_layouts(root):
    plain = layouts(0)
    for file, changed in (("model.onnx", plain), ("worse.onnx", layouts(12))):
        for name, outputs in plain.items():
            b = Layers()
            inputs = {f"given_{key}": np.float32(values)[None] for key, values in outputs.items()}
            sums = {
                key: b.node("Add", f"given_{key}", b.constant(changed[name][key] - outputs[key])) for key in outputs
            }
            (root / name).mkdir(parents=True, exist_ok=True)
            onnx.save(b.finish({key: (FLOAT, x.shape) for key, x in inputs.items()}, **sums), root / name / file)
            np.savez(root / name / "inputs.npz", **inputs)


def main(root):
    for seed, task in enumerate((classifier, detector, queries)):
        model, make = task(Layers(seed))
        folder, random = root / task.__name__, np.random.default_rng(seed)
        for part in ("samples", "fresh"):
            write_samples(folder / part, [make(random) for _ in range(SAMPLES)])
        onnx.save(model, folder / "model.onnx")
    write_layouts(root / "layouts")
    head = np.load(root / "layouts/yolov5/inputs.npz")["given_y"]
    np.savez(root / "no_boxes.npz", given_y=np.where(head < 1, head / 10, head))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
