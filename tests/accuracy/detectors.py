"""Reads detectors' outputs as their users do, and counts the boxes that a quantized one keeps."""

import numpy as np
import onnx
from scipy.special import softmax

CONFIDENT, PRESENT, SAME_OBJECT = 0.3, 0.15, 0.5
YOLOX_SIDE = 416

# The usual end of a YOLOX graph: it decodes the head, and lists the boxes that NMS picks with their scores and classes.
YOLOX_NMS = """tail (float[] output) => (float[count, 4] boxes, float[count] scores, int64[count] classes) {
    parts = Constant<value = int64[4] {2, 2, 1, 80}>()
    offsets, sizes, objectness, chances = Split<axis = 2>(output, parts)
    places = Add(offsets, cells)
    centres = Mul(places, strides)
    growth = Exp(sizes)
    sides = Mul(growth, strides)
    two = Constant<value = float {2}>()
    halves = Div(sides, two)
    starts = Sub(centres, halves)
    ends = Add(centres, halves)
    corners = Concat<axis = 2>(starts, ends)
    all_scores = Mul(objectness, chances)
    by_class = Transpose<perm = [0, 2, 1]>(all_scores)
    most = Constant<value = int64[1] {100}>()
    overlap = Constant<value = float[1] {0.45}>()
    least = Constant<value = float[1] {0.1}>()
    picks = NonMaxSuppression(corners, by_class, most, overlap, least)
    scores = GatherND(by_class, picks)
    class_column = Constant<value = int64 {1}>()
    classes = Gather<axis = 1>(picks, class_column)
    box_columns = Constant<value = int64[2] {0, 2}>()
    box_picks = Gather<axis = 1>(picks, box_columns)
    boxes = GatherND(corners, box_picks)
}"""

WITH_COUNT = """head (float[] scores) => (float[n, 4] boxes, float[n] scores, int64[n] classes, int64[1] count) {
    count = Shape(scores)
}"""


def yolox_grid():
    """The cell and the stride of each row of the head."""
    rows = [(x, y, s) for s in (8, 16, 32) for y in range(YOLOX_SIDE // s) for x in range(YOLOX_SIDE // s)]
    return np.split(np.float32(rows), [2], 1)


def with_nms(model):
    model, tail = onnx.version_converter.convert_version(model, 13), onnx.parser.parse_graph(YOLOX_NMS)
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, yolox_grid(), ("cells", "strides")))
    model.graph.node.extend(tail.node)
    del model.graph.output[:]
    model.graph.output.extend(tail.output)
    return model


def corners(centres, sides):
    return np.concatenate([centres - sides / 2, centres + sides / 2], -1)


# Each of these gives the corners, scores and classes of every candidate, by image.
def read_yolox(head):
    cells, strides = yolox_grid()
    scores = head[..., 4:5] * head[..., 5:]
    return corners((head[..., :2] + cells) * strides, np.exp(head[..., 2:4]) * strides), scores.max(2), scores.argmax(2)


def read_detr(logits, boxes):
    scores = softmax(logits, 2)[..., :-1]
    return corners(boxes[..., :2], boxes[..., 2:]), scores.max(2), scores.argmax(2)


def read_deim(labels, boxes, scores):
    return boxes, scores, labels


def read_lists(boxes, scores, classes, counts):
    return [np.split(column, np.cumsum(counts)[:-1]) for column in (boxes, scores, classes)]


def same_object(box, label, boxes, labels):
    both = np.prod(np.maximum(0, np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])), 1)
    either = np.prod(box[2:] - box[:2]) + np.prod(boxes[:, 2:] - boxes[:, :2], 1) - both
    return (labels == label) & (both >= SAME_OBJECT * either)


def detections(boxes, scores, labels, least):
    """After NMS."""
    kept = []
    for row in np.argsort(-scores)[: np.sum(scores >= least)]:
        if not same_object(boxes[row], labels[row], boxes[kept], labels[kept]).any():
            kept.append(row)
    return boxes[kept], labels[kept]


def boxes_lost(read):
    """The percentage of float's confident boxes that are gone. One whose score only slips under CONFIDENT is kept."""

    def measure(expected, got, _labels):
        found = []
        for wanted, given in zip(zip(*read(*expected), strict=True), zip(*read(*got), strict=True), strict=True):
            others = detections(*given, PRESENT)
            found += [same_object(*one, *others).any() for one in zip(*detections(*wanted, CONFIDENT), strict=True)]
        return 100 * (1 - float(np.mean(found)))

    return measure
