"""Exports a pretrained timm classifier with a free batch size: export.py NETWORK OUTPUT.onnx."""

import os
import sys

import timm
import torch

network, output = sys.argv[1:]
torch.onnx.export(
    timm.create_model(network, pretrained=True).eval(),
    (torch.zeros(1, 3, 224, 224),),
    f"{output}.part",
    input_names=["image"],
    output_names=["logits"],
    dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
    dynamo=False,
)
os.replace(f"{output}.part", output)
