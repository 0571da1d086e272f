"""Writes three trained models with real inputs as cases for pipeline.py: real.py SHARED FOLDER [--small].

With --small the weights are rounded to FP16 and unused embeddings zeroed, so that the folder compresses to under half.
"""

import csv
import io
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnx import numpy_helper
from oracle import oracle_case
from PIL import Image


def images(paths, size):
    return np.stack([np.asarray(Image.open(path).convert("RGB").resize((size, size))) for path in paths]).astype("f")


def resnet18(shared):
    """Scored on 72 images: over 8, the ratio of two equally good runs' errors strays by a fifth."""
    pixels = images(sorted(shared.glob("data/imagenet/*.jpg"))[::9][:80], 224) / 255
    pixels = ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype("f").transpose(0, 3, 1, 2).copy()
    module, file = timm.create_model("resnet18.a1_in1k", pretrained=True).eval(), io.BytesIO()
    options = {"input_names": ["image"], "dynamic_axes": {"image": {0: "batch"}}, "dynamo": False}
    torch.onnx.export(module, (torch.from_numpy(pixels[:1]),), file, **options)
    return onnx.load_from_string(file.getvalue()), [{"image": part} for part in np.split(pixels, 20)], 2


def minilm(shared):
    with (shared / "data/stsb/stsb-en-dev.csv").open() as file:
        sentences = np.array([row[0] for row in csv.reader(file)][::23][:64])
    tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    batches = [tokenizer(list(sentences[i::4]), padding=True, return_token_type_ids=True) for i in range(4)]
    samples = [{name: np.array(values) for name, values in batch.items()} for batch in batches]
    return onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")), samples, 2


def yolox(shared):
    pixels = images(sorted(shared.glob("data/photos/*.jpg"))[:6], 416)[..., ::-1].transpose(0, 3, 1, 2).copy()
    return onnx.load(shared / "models/yolox-nano.onnx"), [{"images": image[None]} for image in pixels], 3


def shrink(model, samples):
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and len(tensor.dims) > 1:
            values = numpy_helper.to_array(tensor).astype(np.float16).astype(np.float32)
            if "word_embeddings" in tensor.name:
                used = np.concatenate([sample["input_ids"].ravel() for sample in samples])
                values[np.setdiff1d(np.arange(len(values)), used)] = 0
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))


def main(shared, folder, *options):
    warnings.simplefilter("ignore")
    for source in (resnet18, minilm, yolox):
        model, samples, calibrating = source(Path(shared))
        if "--small" in options:
            shrink(model, samples)
        calibration = (
            oracle_case(Path(folder, source.__name__), model.SerializeToString(), samples[calibrating:]) / "samples"
        )
        calibration.mkdir(exist_ok=True)
        for number, sample in enumerate(samples[:calibrating]):
            np.savez(calibration / f"{number}.npz", **sample)


if __name__ == "__main__":
    main(*sys.argv[1:])
