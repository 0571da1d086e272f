"""Exports real models from the Hugging Face hub, with both of PyTorch's exporters: hub.py FOLDER [NAME...]

Each gives FOLDER/NAME-EXPORTER/ with model.onnx and inputs of two shapes. oracle.py adds the expected outputs.
"""

import json
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import oracle
import torch
import transformers
from huggingface_hub import hf_hub_download

RANDOM = np.random.default_rng(0)


def tokens(batch, length):
    mask = np.ones((batch, length), np.int64)
    mask[-1, -length // 3 :] = 0
    return {"input_ids": RANDOM.integers(1000, 20000, (batch, length)), "attention_mask": mask}


def noise(name, *shapes):
    return [{name: RANDOM.standard_normal(shape, np.float32)} for shape in shapes]


TEXT = [tokens(2, 12), tokens(3, 37)], {0: "batch", 1: "length"}

# The repository, the class, the samples, and the free axes of each input.
MODELS = {
    "vit": (
        "google/vit-base-patch16-224",
        "ViTForImageClassification",
        noise("pixel_values", (2, 3, 224, 224), (1, 3, 224, 224)),
        {0: "batch"},
    ),
    "distilbert": (
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "DistilBertForSequenceClassification",
        *TEXT,
    ),
    "gpt2": ("openai-community/gpt2", "GPT2LMHeadModel", *TEXT),
    "t5-encoder": ("google-t5/t5-small", "T5EncoderModel", *TEXT),
    "whisper-encoder": (
        "openai/whisper-tiny",
        "WhisperModel",
        noise("input_features", (2, 80, 3000), (1, 80, 3000)),
        {0: "batch"},
    ),
    "detr": (
        "facebook/detr-resnet-50",
        "DetrForObjectDetection",
        noise("pixel_values", (2, 3, 160, 192), (1, 3, 250, 170)),
        {0: "batch", 2: "height", 3: "width"},
    ),
    "wav2vec2": (
        "facebook/wav2vec2-base-960h",
        "Wav2Vec2ForCTC",
        noise("input_values", (2, 8000), (1, 13333)),
        {0: "batch", 1: "samples"},
    ),
}


class Tensors(torch.nn.Module):
    """Takes its inputs in order, and gives only its first outputs: logits and boxes, or hidden states."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        outputs = self.model(**dict(zip(self.names, inputs, strict=True)))
        return outputs.to_tuple()[: 2 if "pred_boxes" in outputs else 1]


def load(name):
    repository, kind, samples, _ = MODELS[name]
    model = getattr(transformers, kind).from_pretrained(repository)
    model.config.use_cache = False
    return Tensors(model.encoder if name == "whisper-encoder" else model, list(samples[0])).eval()


def export(module, name, exporter, path):
    *_, samples, axes = MODELS[name]
    if exporter == "dynamo":
        free = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for _ in module.names)
        options = {"dynamo": True, "dynamic_shapes": (free,), "verbose": False}
    else:
        options = {"dynamo": False, "dynamic_axes": dict.fromkeys(module.names, axes), "opset_version": 17}
    with torch.no_grad():
        inputs = tuple(map(torch.from_numpy, samples[0].values()))
        torch.onnx.export(module, inputs, str(path), input_names=module.names, **options)


def save_samples(folder, samples):
    for number, sample in enumerate(samples):
        np.savez(folder / f"inputs{number}.npz", **sample)


def export_both(name, folder):
    module = None
    for exporter in ("torchscript", "dynamo"):
        case = folder / f"{name}-{exporter}"
        if (case / "inputs0.npz").exists():
            continue
        module = module or load(name)
        case.mkdir(parents=True, exist_ok=True)
        try:
            export(module, name, exporter, case / "model.onnx")
        except Exception as error:  # noqa: BLE001 - the exporters raise all kinds
            print(f"{case.name} does not export: {str(error)[:300]}", file=sys.stderr)
            shutil.rmtree(case)
        else:
            save_samples(case, MODELS[name][2])


def fetch_piper(case):
    """A voice is published as ONNX. With its noise scales at 0 it is deterministic."""
    case.mkdir(parents=True, exist_ok=True)
    voice = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    shutil.copyfile(voice, case / "model.onnx")
    scales = np.array([0, 1, 0], np.float32)
    phonemes = [RANDOM.integers(14, 60, (1, length)) for length in (9, 23)]
    save_samples(case, [{"input": p, "input_lengths": np.array([p.size]), "scales": scales} for p in phonemes])


def fetch_kokoro(case):
    """The model takes the sine of angles in the thousands, and then the phase of bins that hold only rounding noise.

    So ONNX Runtime's own waveform changes by half when the style moves by one unit in the last place. Both tensors are
    therefore given as inputs, and what each is computed from is compared as an output.
    """
    model = onnx.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    stem = "/decoder/decoder/generator/"
    given = {f"{stem}m_source/l_sin_gen/Sin_output_0": "sines", f"{stem}Where_1_output_0": "phases"}
    compared = [f"{stem}m_source/l_sin_gen/Transpose_3_output_0", f"{stem}STFT_output_0"]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in [*compared, *given])
    voice = {"style": 0.1 * RANDOM.standard_normal((1, 256), np.float32), "speed": np.ones(1, np.float32)}
    samples = [voice | {"input_ids": RANDOM.integers(43, 70, (1, length))} for length in (5, 9)]
    for sample, outputs in zip(samples, oracle.run(model.SerializeToString(), samples), strict=True):
        sample.update({name: outputs[tensor] for tensor, name in given.items()})
    del model.graph.output[-len(given) :]
    for node in model.graph.node:
        node.input[:] = [given.get(name, name) for name in node.input]
    for name in given.values():
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None] * 3))
    case.mkdir(parents=True, exist_ok=True)
    onnx.save(model, case / "model.onnx")
    save_samples(case, samples)
    (case / "case.json").write_text(json.dumps({"tolerance": {"of_largest": 1e-3}}))  # its LSTMs amplify tenfold


VOICES = {"piper": fetch_piper, "kokoro": fetch_kokoro}


def main(folder, *names):
    warnings.simplefilter("ignore")
    for name in names or [*MODELS, *VOICES]:
        if name in VOICES:
            VOICES[name](Path(folder, name))
        else:
            export_both(name, Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
