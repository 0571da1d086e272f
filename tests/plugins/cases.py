"""Writes cases of TensorRT's and mmdeploy's plugin nodes for conformance/harness.py: cases.py FOLDER [NAME..]

The expected values come from plain NumPy versions of what their makers describe, or from ONNX Runtime's run of the
same model in standard operators.
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
from conformance.harness import write_case
from onnx import TensorProto, helper, numpy_helper

RANDOM = np.random.default_rng(0)
F32 = np.float32


def model_of(nodes, inputs, outputs, free=(0,), weights=None, opset=19):
    """`inputs` are arrays by name, whose `free` axes get names. `outputs` are names."""

    def declared(name, array):
        shape = [f"size{k}" if k in free else size for k, size in enumerate(array.shape)]
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)

    graph = helper.make_graph(
        nodes,
        "case",
        [declared(name, array) for name, array in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()],
    )
    imports = [helper.make_opsetid(domain, 1) for domain in sorted({node.domain for node in nodes} - {""})]
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset), *imports], ir_version=10)


def run_standard(model, inputs):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return dict(zip([output.name for output in model.graph.output], session.run(None, inputs), strict=True))


def overlaps(kept, box, area_margin=0, overlap_margin=0):
    sides = np.minimum(kept[:, 2:], box[2:]) - np.maximum(kept[:, :2], box[:2])
    sides[(sides < 0).any(1)] = 0
    shared = (sides + F32(overlap_margin)).prod(1)
    areas = (kept[:, 2:] - kept[:, :2] + F32(area_margin)).prod(1) + (box[2:] - box[:2] + F32(area_margin)).prod()
    return np.divide(shared, areas - shared, out=np.zeros_like(shared), where=shared > 0)


def ordered(boxes):
    return np.concatenate([np.minimum(boxes[..., :2], boxes[..., 2:]), np.maximum(boxes[..., :2], boxes[..., 2:])], -1)


def efficient_nms(inputs, settings):
    scores, most = inputs["scores"], settings["max_output_boxes"]
    images, count, classes = scores.shape
    boxes = inputs["boxes"].astype(F32)
    boxes = boxes if boxes.ndim == 4 else boxes[:, :, None]
    anchors = inputs["anchors"][:, :, None] if "anchors" in inputs else None
    if settings.get("box_coding"):
        centres, sizes = boxes[..., :2], boxes[..., 2:]
        if anchors is not None:
            centres, sizes = centres * anchors[..., 2:] + anchors[..., :2], np.exp(sizes) * anchors[..., 2:]
        boxes = np.concatenate([centres - sizes / 2, centres + sizes / 2], -1)
    elif anchors is not None:
        boxes = ordered(boxes) + ordered(anchors)
    boxes = np.broadcast_to(boxes, (images, count, classes, 4))
    values = 1 / (1 + np.exp(-scores)) if settings.get("score_activation") else scores
    out = {
        "count": np.zeros((images, 1), np.int32),
        "kept_boxes": np.zeros((images, most, 4), inputs["boxes"].dtype),
        "kept_scores": np.zeros((images, most), scores.dtype),
        "classes": np.zeros((images, most), np.int32),
    }
    for image in range(images):
        passes = values[image].astype(F32) >= F32(settings["score_threshold"])
        passes &= np.arange(classes) != settings.get("background_class", -1)
        positions = np.flatnonzero(passes)
        compared, kept = np.zeros((most, 4), F32), 0
        for position in positions[np.argsort(-scores[image].ravel()[positions], kind="stable")][:5000]:
            number, label = divmod(position, classes)
            box = boxes[image, number, label]
            rivals = (out["classes"][image, :kept] == label) | bool(settings.get("class_agnostic"))
            if (overlaps(compared[:kept][rivals], ordered(box)) >= F32(settings["iou_threshold"])).any():
                continue
            compared[kept], out["kept_boxes"][image, kept] = ordered(box), box
            out["kept_scores"][image, kept], out["classes"][image, kept] = values[image, number, label], label
            kept += 1
            if kept == most:
                break
        out["count"][image] = kept
    return out


def by_class(inputs, considered, most, least, most_overlap, background=-1, margins=(0, 0), order=ordered):
    """The boxes, scores, classes and numbers of the best boxes of each image."""
    scores = inputs["scores"]
    images, count, classes = scores.shape
    boxes = np.broadcast_to(inputs["boxes"], (images, count, classes, 4))
    out = np.zeros((images, most, 4), F32), np.zeros((images, most), F32), *np.full((2, images, most), -1, np.int32)
    for image in range(images):
        found = []
        for label in set(range(classes)) - {background}:
            kept, own, compared = [], scores[image, :, label], order(boxes[image, :, label])
            for number in np.argsort(-own, kind="stable")[:considered]:
                if (
                    own[number] > least
                    and not (overlaps(compared[kept], compared[number], *margins) > F32(most_overlap)).any()
                ):
                    kept.append(number)
            found += [(-own[number], label, number) for number in kept]
        for slot, (score, label, number) in enumerate(sorted(found)[:most]):
            for array, value in zip(out, (boxes[image, number, label], -score, label, number), strict=True):
                array[image, slot] = value
    return out


def detections(images, count, classes, levels=0, spread=100, per_class=False):
    """Boxes on a grid, so that their overlaps are exact. With `levels` there are only so many scores."""
    shape = (images, count, classes if per_class else 1, 2)
    low = RANDOM.integers(0, spread, shape)
    boxes = F32(np.concatenate([low, low + RANDOM.integers(-2, 30, shape)], -1))
    scores = RANDOM.random((images, count, classes), F32)
    return {"boxes": boxes, "scores": F32(np.ceil(scores * levels) / levels) if levels else scores}


def efficient_case(runs, domain="TRT", free=(0, 1), weights=None, **given):
    settings = {"score_threshold": 0.25, "iou_threshold": 0.5, "max_output_boxes": 40} | given
    expected = [efficient_nms(inputs | (weights or {}), settings) for inputs in runs]
    node = helper.make_node("EfficientNMS_TRT", [*runs[0], *(weights or {})], expected[0], domain=domain, **settings)
    return model_of([node], runs[0], expected[0], free, weights), list(zip(runs, expected, strict=True))


def efficient():
    """Few and many candidates, ties, none that pass, no boxes, NaN, and boxes that nearly all hide each other."""
    runs = [detections(2, 300, 5), detections(1, 300, 5, levels=4), detections(1, 7, 5), detections(2, 0, 5)]
    runs += [detections(1, 50, 5), detections(1, 50, 5), detections(1, 1400, 5, spread=2)]
    runs[4]["scores"] *= 0.2
    runs[5]["scores"][0, ::3] = [np.nan, -np.nan, -np.inf, 0.25, -0.0]
    runs[6]["boxes"][..., 2:] += 100
    runs[6]["boxes"][0, np.argsort(runs[6]["scores"][0].max(1))[:700:40]] += 500
    return efficient_case(runs)


def efficient_long():
    """Lists that are screened first: any scores, equal ones, few that pass, and all but one hidden until the last."""
    runs = [detections(2, 4200, 8), detections(1, 4200, 8, levels=1), detections(1, 4200, 8)]
    runs += [detections(1, 4200, 8, levels=50, spread=3), detections(1, 90, 8)]
    runs[2]["scores"] **= 2000
    runs[3]["boxes"][..., 2:] += 100
    runs[3]["boxes"][0, ::1500] += 500
    return efficient_case(runs, domain="", background_class=3, max_output_boxes=100)


def efficient_longest():
    """So long that only the best scores are gathered. In the second, all that are considered are needed."""
    runs = [detections(1, 4000, 80, levels=300), detections(1, 4000, 80, spread=2)]
    runs[1]["boxes"][..., 2:] += 100
    runs[1]["scores"] -= 1
    return efficient_case(runs, score_threshold=-0.5, max_output_boxes=100)


def efficient_stored_by_class():
    """FP16 scores behind a Transpose, as YOLO's are."""
    inputs = {name: array.astype(np.float16) for name, array in detections(2, 9000, 4).items()}
    model, runs = efficient_case([inputs], free=(), class_agnostic=1, box_coding=1)
    model.graph.node.insert(0, helper.make_node("Transpose", ["by_class"], ["scores"], perm=[0, 2, 1]))
    model.graph.input[1].CopyFrom(helper.make_tensor_value_info("by_class", TensorProto.FLOAT16, [2, 4, 9000]))
    return model, [({"boxes": inputs["boxes"], "by_class": inputs["scores"].transpose(0, 2, 1).copy()}, runs[0][1])]


def efficient_anchors(coding=1):
    inputs = {"boxes": F32(RANDOM.normal(0, 0.3, (2, 120, 4))), "scores": F32(RANDOM.normal(-2, 1, (2, 120, 3)))}
    anchors = {"anchors": F32(RANDOM.uniform(4, 20, (1, 120, 4)))}
    return efficient_case([inputs], free=(0,), weights=anchors, box_coding=coding, score_activation=1)


def efficient_corner_anchors():
    return efficient_anchors(0)


def efficient_many_slots():
    return efficient_case([detections(1, 900, 3, spread=400, per_class=True)], max_output_boxes=1500)


def batched_case(name, margins, scale=1, **given):
    runs = [detections(2, 150, 4, per_class=not given["shareLocation"]) for _ in range(2)]
    runs[1]["scores"] = np.ceil(runs[1]["scores"] * 4) / 4 * F32([[[1]], [[0.25]]])
    runs.append({name: array[:, :0] for name, array in runs[0].items()})
    pairs = []
    for inputs in runs:
        inputs["boxes"] *= F32(scale)
        boxes, scores, classes, _ = by_class(inputs, 30, 25, 0.25, 0.2, 1, margins)
        count = np.int32((classes >= 0).sum(1, keepdims="Dynamic" in name))
        boxes = boxes.clip(0, 1) if given.get("clipBoxes", 1) else boxes
        pairs.append((inputs, {"count": count, "kept_boxes": boxes, "kept_scores": scores, "classes": F32(classes)}))
    settings = {"numClasses": 4, "topK": 30, "keepTopK": [25], "backgroundLabelId": 1}
    node = helper.make_node(name, runs[0], pairs[0][1], scoreThreshold=0.25, iouThreshold=0.2, **settings, **given)
    return model_of([node], runs[0], pairs[0][1], (0, 1)), pairs


def batched_normalized():
    return batched_case("BatchedNMSDynamic_TRT", (0, 0), 1 / 64, shareLocation=1)


def batched_pixels():
    return batched_case("BatchedNMS_TRT", (1, 1), shareLocation=0, isNormalized=0, clipBoxes=0)


def batched_without_caffe():
    return batched_case("BatchedNMSDynamic_TRT", (1, 0), shareLocation=1, isNormalized=0, clipBoxes=0, caffeSemantics=0)


def mmdeploy_nms():
    pairs = []
    for inputs in detections(2, 100, 3, levels=20, spread=40), detections(1, 4, 3), detections(1, 0, 3):
        boxes, scores, classes, numbers = by_class(inputs, 50, 20, 0.05, 0.3, order=lambda boxes: boxes)
        pairs.append((inputs, {"dets": np.dstack([boxes, scores]), "labels": classes, "numbers": numbers}))
    settings = {"num_classes": 3, "background_label_id": -1, "topk": 50, "keep_topk": 20, "return_index": 1}
    settings |= {"score_threshold": 0.05, "iou_threshold": 0.3, "is_normalized": 0, "clip_boxes": 0}
    node = helper.make_node("TRTBatchedNMS", pairs[0][0], pairs[0][1], domain="mmdeploy", **settings)
    return model_of([node], *pairs[0], (0, 1)), pairs


def standard_nms():
    """ONNX's own, with more lists than a card has multiprocessors."""
    given = detections(2, 60, 70, spread=30)
    inputs = {"boxes": given["boxes"][:, :, 0], "scores": given["scores"].transpose(0, 2, 1).copy()}
    limits = {"most": np.int64([1000]), "overlap": F32([0.3]), "least": F32([0.5])}
    model = model_of([helper.make_node("NonMaxSuppression", [*inputs, *limits], ["y"])], inputs, ["y"], (), limits)
    return model, [(inputs, run_standard(model, inputs))]


def like_standard(plugin, standard, inputs, weights=None):
    expected = run_standard(model_of([standard], inputs, ["y"], weights=weights), inputs)
    return model_of([plugin], inputs, ["y"], weights=weights), [(inputs, expected)]


def noise(*shape):
    return F32(RANDOM.normal(size=shape))


def deformable_convolution():
    inputs = {"x": noise(2, 8, 9, 7), "offsets": noise(2, 24, 5, 5), "mask": noise(2, 12, 5, 5)}
    settings = {"stride": [2, 1], "padding": [1, 0], "dilation": [1, 2], "groups": 2, "deform_groups": 2}
    plugin = helper.make_node("MMCVModulatedDeformConv2d", [*inputs, "w", "b"], ["y"], domain="mmcv", **settings)
    settings = {"strides": [2, 1], "pads": [1, 0, 1, 0], "dilations": [1, 2], "group": 2, "offset_group": 2}
    standard = helper.make_node("DeformConv", ["x", "w", "offsets", "b", "mask"], ["y"], **settings)
    return like_standard(plugin, standard, inputs, {"w": noise(6, 4, 3, 2), "b": noise(6)})


def grid_sampler(mode=0, padding=2, corners=1):
    inputs = {"x": noise(2, 3, 5, 6), "grid": noise(2, 4, 7, 2)}
    numbers = {"interpolation_mode": mode, "padding_mode": padding, "align_corners": corners}
    names = {"mode": ["bilinear", "nearest"][mode], "padding_mode": ["zeros", "border", "reflection"][padding]}
    plugin = helper.make_node("grid_sampler", inputs, ["y"], domain="mmdeploy", **numbers)
    return like_standard(plugin, helper.make_node("GridSample", inputs, ["y"], align_corners=corners, **names), inputs)


def nearest_grid_sampler():
    return grid_sampler(1, 0, 0)


def deformable_attention():
    """As Deformable DETR's authors spell it without their kernel: a GridSample for each level."""
    shapes, starts = np.int32([[6, 5], [3, 4]]), np.int32([0, 30])
    values, places, weights = noise(2, 42, 3, 8), noise(2, 7, 3, 2, 4, 2) * 0.4 + 0.5, noise(2, 7, 3, 2, 4)
    total = np.zeros((2, 3, 8, 7), F32)
    for level, ((height, width), start) in enumerate(zip(shapes, starts, strict=True)):
        maps = values[:, start : start + height * width].transpose(0, 2, 3, 1).reshape(6, 8, height, width)
        given = {"x": maps, "grid": places[:, :, :, level].swapaxes(1, 2).reshape(6, 7, 4, 2) * 2 - 1}
        sampled = run_standard(model_of([helper.make_node("GridSample", given, ["y"])], given, ["y"]), given)["y"]
        total += (sampled.reshape(2, 3, 8, 7, 4) * weights[:, :, :, level].swapaxes(1, 2)[:, :, None]).sum(-1)
    inputs = {"values": values, "shapes": shapes, "starts": starts, "places": places, "weights": weights}
    node = helper.make_node("MultiscaleDeformableAttnPlugin_TRT", inputs, ["y"], domain="nvinfer1")
    return model_of([node], inputs, ["y"], ()), [(inputs, {"y": total.transpose(0, 3, 1, 2)})]


def fp8_pairs():
    """The input saturates, and the weights are stored as bytes."""
    inputs = {"x": noise(4, 32) * 4}
    weights = {"scale": np.array(1 / 64, F32), "codes": RANDOM.integers(0, 120, (32, 16), np.uint8)}
    product = helper.make_node("MatMul", ["left", "right"], ["y"])

    def nodes(prefix, zero, **domain):
        return [
            helper.make_node(f"{prefix}QuantizeLinear", ["x", "scale", *zero], ["q"], **domain),
            helper.make_node(f"{prefix}DequantizeLinear", ["q", "scale"], ["left"], **domain),
            helper.make_node(f"{prefix}DequantizeLinear", ["codes", "scale"], ["right"], **domain),
            product,
        ]

    fp8 = helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT8E4M3FN)
    typed = weights | {"codes": weights["codes"].view(fp8), "zero": np.zeros((), fp8)}
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    standard = model_of(nodes("", ["zero"]), inputs, ["y"], weights=typed).SerializeToString()
    expected = {"y": onnxruntime.InferenceSession(standard, options).run(None, inputs)[0]}
    return model_of(nodes("TRT_FP8", [], domain="trt"), inputs, ["y"], weights=weights), [(inputs, expected)]


CASES = [
    efficient,
    efficient_long,
    efficient_longest,
    efficient_stored_by_class,
    efficient_anchors,
    efficient_corner_anchors,
    efficient_many_slots,
    batched_normalized,
    batched_pixels,
    batched_without_caffe,
    mmdeploy_nms,
    standard_nms,
    deformable_convolution,
    grid_sampler,
    nearest_grid_sampler,
    deformable_attention,
    fp8_pairs,
]


def write_cases(cases):
    for case in cases:
        if case.__name__ in sys.argv[2:] or not sys.argv[2:]:
            model, runs = case()
            write_case(Path(sys.argv[1], case.__name__), model.SerializeToString(), runs)


if __name__ == "__main__":
    write_cases(CASES)
