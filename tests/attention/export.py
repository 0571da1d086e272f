"""Exports the tiny transformers of testdata/attention, with random weights: every way that PyTorch spells attention."""

import warnings
from pathlib import Path

import onnx
import torch
import transformers
from torch import Tensor, nn

SIZES = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2, "initializer_range": 0.3}
# The opset, and whether the exporter is the one built on torch.export. 14 has no LayerNormalization; 23 has Attention.
EXPORTERS = {"script": (17, False), "dynamo": (18, True), "opset14": (14, False), "opset23": (23, True)}


class HiddenStates(nn.Module):
    def __init__(self, model: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def build(family: str, attention: str) -> nn.Module:
    torch.manual_seed(0)
    options = SIZES | {"attn_implementation": attention}
    if family == "gpt2":
        return transformers.GPT2Model(
            transformers.GPT2Config(vocab_size=32, n_positions=32, n_inner=16, use_cache=False, **options)
        )
    options |= {"intermediate_size": 16}
    if family == "vit":
        return transformers.ViTModel(transformers.ViTConfig(image_size=12, patch_size=4, **options))
    return transformers.BertModel(transformers.BertConfig(vocab_size=32, max_position_embeddings=32, **options))


def export(family: str, attention: str, exporter: str) -> None:
    opset, dynamo = EXPORTERS[exporter]
    inputs = {"input_ids": torch.randint(32, (3, 7)), "attention_mask": torch.ones(3, 7, dtype=torch.int64).triu()}
    axes = {0: "batch", 1: "length"}
    if family == "vit":
        inputs, axes = {"pixel_values": torch.randn(3, 3, 12, 12)}, {0: "batch"}
    shapes = {"dynamic_shapes": ((axes,) * len(inputs),)} if dynamo else {"dynamic_axes": dict.fromkeys(inputs, axes)}
    path = Path(__file__).parents[2] / f"testdata/attention/{family}-{attention}-{exporter}.onnx"
    module = HiddenStates(build(family, attention), list(inputs)).eval()
    options = {"input_names": list(inputs), "opset_version": opset, "dynamo": dynamo, "external_data": False}
    torch.onnx.export(module, tuple(inputs.values()), path, verbose=False, **options, **shapes)
    model = onnx.load(path)
    for part in (
        *model.graph.node,
        *model.graph.value_info,
        *model.graph.initializer,
        *model.graph.input,
        *model.graph.output,
        model.graph,
    ):
        del part.metadata_props[:]
    onnx.save(model, path)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in ("bert", "vit", "gpt2"):
        for spelling in ("eager", "sdpa"):
            export(name, spelling, "script")
            export(name, spelling, "dynamo")
        export(name, "sdpa", "opset23")
    export("bert", "eager", "opset14")
