"""Writes the files that the manual's examples name, in the current folder: fixtures.py TESTDATA"""

import json
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import PIL.Image
from state.models import WORDS, past

testdata = Path(sys.argv[1])
random = np.random.default_rng(0)


def write_classifier():
    shutil.copy(testdata / "shapes/model.onnx", ".")
    archive = zipfile.ZipFile(testdata / "shapes/calibration.zip")
    names = archive.namelist()[:32]
    archive.extractall("photos", names)
    pictures = np.stack([np.asarray(PIL.Image.open(archive.open(name))) for name in names])
    Path("samples").mkdir()
    for number, batch in enumerate(np.split(pictures.transpose(0, 3, 1, 2) / np.float32(255), 8)):
        np.savez(f"samples/{number}.npz", image=batch)


def write_encoder():
    shutil.copy(testdata / "attention/bert-sdpa-dynamo.onnx", "encoder.onnx")
    with open("sentences.jsonl", "w") as file:
        for length in random.integers(4, 12, 32).tolist():
            ids = random.integers(1, 20, length).tolist()
            print(json.dumps({"input_ids": [ids], "attention_mask": [[1] * length]}), file=file)


def write_decoder():
    onnx.save(past(), "decoder.onnx")
    with open("ids.jsonl", "w") as file:
        for length in range(8, 24):
            print(json.dumps({"input_ids": [random.integers(0, WORDS, length).tolist()]}), file=file)


def write_detector():
    """Scores 16 fixed boxes for 16 classes, and keeps the best."""
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21, "trt" : 1]>
        detector (float[1, 3, 32, 32] image)
            => (int32[1, 1] count, float[1, 8, 4] boxes, float[1, 8] scores, int32[1, 8] classes)
        <int64[3] flat = {1, 16, 16}> {
            cells = Conv <strides = [8, 8]> (image, weights)
            columns = Reshape (cells, flat)
            rows = Transpose <perm = [0, 2, 1]> (columns)
            chances = Sigmoid (rows)
            count, boxes, scores, classes = trt.EfficientNMS_TRT
                <score_threshold = 0.3, iou_threshold = 0.5, max_output_boxes = 8> (grid, chances)
        }""")
    grid = [[[x, y, x + 8, y + 8] for y in range(0, 32, 8) for x in range(0, 32, 8)]]
    for name, values in {"weights": random.normal(0, 0.2, (16, 3, 8, 8)), "grid": grid}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(values), name))
    onnx.save(model, "detector.onnx")


write_classifier()
write_encoder()
write_decoder()
write_detector()
