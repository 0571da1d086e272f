"""Makes the sweep's networks as PyTorch modules with seeded weights, and exports them."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import own
import torch
from catalogue import KNOWN_ROWS, KNOWN_SEED, Network
from torch import Tensor, nn

OPSET = 17
PRODUCTS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d)


class Call(nn.Module):
    """A library's model, with tensors for arguments and one for a result."""

    def __init__(self, model: nn.Module, call: Callable[..., Tensor]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.call(self.model, *inputs)


def class_scores(detector: Any, images: Tensor) -> Tensor:
    """Without the decoding and NMS, which the libraries do image by image."""
    heads: dict[str, Tensor] = detector.head(list(detector.backbone(images).values()))
    return torch.cat([heads["cls_logits"].flatten(1), heads["bbox_regression"].flatten(1)], 1)


def from_torchvision(network: Network) -> nn.Module:
    import torchvision

    settings = network.settings | ({"weights_backbone": None} if network.task in ("detector", "segmenter") else {})
    model: nn.Module = torchvision.models.get_model(network.name, **settings)
    if network.task == "segmenter":
        return Call(model, lambda segmenter, images: segmenter(images)["out"])
    return Call(model, class_scores) if network.task == "detector" else model


def from_transformers(network: Network) -> nn.Module:
    import transformers

    def first_output(model: nn.Module, *inputs: Tensor) -> Any:
        outputs = model(**dict(zip(network.inputs, inputs, strict=True)))
        return outputs if isinstance(outputs, Tensor) else outputs[0]

    model, config = (getattr(transformers, name) for name in network.classes)
    return Call(model(config(**network.settings)), first_output)


def from_timm(network: Network) -> nn.Module:
    import timm

    model: nn.Module = timm.create_model(network.name, exportable=True)
    return model


def seed_weights(module: nn.Module, inputs: list[Tensor]) -> None:
    """Libraries start many layers at zero, or let the signal die away. Here each product's result has a size of 1."""
    for name, parameter in module.named_parameters():
        if name.endswith("bias"):
            parameter.normal_(0, 0.05)
        elif parameter.min() == parameter.max():  # a norm's scale, or one that starts a branch off
            parameter.normal_(1 if parameter.max() == 1 else 0.3, 0.03)
    scaled = set()

    def rescale(layer: Any, arguments: tuple[Tensor, ...], output: Tensor) -> Any:
        if layer in scaled or not isinstance(layer.weight, nn.Parameter):
            return output
        scaled.add(layer)
        bias, layer.bias = layer.bias, None
        layer.weight /= layer.forward(*arguments).square().mean().sqrt().clamp(min=1e-20)
        layer.bias = bias
        return layer.forward(*arguments)

    hooks = [layer.register_forward_hook(rescale) for layer in module.modules() if isinstance(layer, PRODUCTS)]
    module(*inputs)
    for hook in hooks:
        hook.remove()


def tensors(network: Network, batch: int, seed: int, device: str) -> list[Tensor]:
    return [torch.from_numpy(x).to(device) for x in network.random_inputs(batch, seed).values()]


def build(network: Network, device: str) -> nn.Module:
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    sources = {"timm": from_timm, "torchvision": from_torchvision, "transformers": from_transformers}
    module = own.BUILDERS[network.name]() if network.source == "own" else sources[network.source](network)
    seed_weights(module.eval().to(device), tensors(network, KNOWN_ROWS, KNOWN_SEED, device))
    return module


def export(network: Network, folder: Path) -> None:
    """Writes model.onnx, and in known.npz some rows of input with their output."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # networks are exported side by side
    module, names = build(network, "cpu"), list(network.inputs)
    inputs = tensors(network, KNOWN_ROWS, KNOWN_SEED, "cpu")
    if "attention_mask" in names:
        inputs[names.index("attention_mask")][-1, -1] = 0  # with nothing masked, tracing would drop the mask
    known = dict(zip(names, inputs, strict=True))
    hook = module.register_forward_hook(lambda _, __, output: known.update(output=output))
    axes = {name: {0: "batch"} for name in names}
    options: dict[str, Any] = {
        "input_names": names,
        "output_names": ["output"],
        "opset_version": OPSET,
        "dynamo": False,
    }
    torch.onnx.export(module, tuple(inputs), folder / "model.onnx", dynamic_axes=axes, **options)
    hook.remove()
    np.savez(folder / "known.npz", allow_pickle=False, **{name: x.numpy() for name, x in known.items()})
