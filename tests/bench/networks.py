"""Each network as a PyTorch module: the one exported, the one that is the peer, and how their weights spread."""

import math
from collections.abc import Callable

import modern
import torch
import torchvision
from attentive import Conformer, Encoder, VectorNet, Vit
from convolutional import UNet, Yolo
from diffusion import DiffusionUnet, vae_decoder
from torch import Tensor, nn
from weights import Weight
from workloads import VOCABULARIES


def vit_6b(width: int = 3200) -> nn.Module:
    return Vit(448, 14, width, 25, 45).eval()


BUILDERS: dict[str, Callable[[], nn.Module]] = {
    "yolov8s": Yolo,
    "unet": UNet,
    "vae": vae_decoder,
    "sd-unet": DiffusionUnet,
    "vectornet": VectorNet,
    "conformer": Conformer,
    "vit-6b": vit_6b,
    "vit-b": lambda: Vit(224, 16, 768, 12, 12),
    "xlmr": lambda: Encoder(VOCABULARIES["xlmr"], 768, 12, masked=False),
    "xlmr-pooled": lambda: Encoder(VOCABULARIES["xlmr"], 768, 12, masked=True),
    "minilm": lambda: Encoder(VOCABULARIES["minilm"], 384, 6, masked=True),
}
FROM_TRANSFORMERS = {*VOCABULARIES, "vit-b", "sam", "whisper"}
CLASSIFIERS = {"densenet", "mobilevit", "shufflenet"}


class Outputs(nn.Module):
    """A model of the transformers library with tensors for outputs: all of them, or the mean of unmasked tokens."""

    def __init__(self, model: nn.Module, *, pooled: bool = False) -> None:
        super().__init__()
        self.model, self.pooled = model, pooled

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs: tuple[Tensor, ...] = self.model(*inputs).to_tuple()
        if not self.pooled:
            return outputs
        mask = inputs[1][:, :, None].to(outputs[0].dtype)
        return ((outputs[0] * mask).sum(1) / mask.sum(1).clamp(min=1e-9),)


def fold_batch_norms(module: nn.Module) -> nn.Module:
    """In torchvision's networks each follows its convolution, which needs only a bias in its place."""
    children = list(module.named_children())
    for (_, before), (name, child) in zip(children, children[1:], strict=False):
        if isinstance(child, nn.BatchNorm2d):
            before.bias = child.bias
            setattr(module, name, nn.Identity())
    for child in module.children():
        fold_batch_norms(child)
    return module


def peer_module(network: str) -> nn.Module:
    """Its parameters have no storage yet."""
    if network in CLASSIFIERS:
        return modern.classifier(network).to("meta").eval()
    if network in FROM_TRANSFORMERS - BUILDERS.keys():
        return exported_module(network)
    if network not in BUILDERS:
        return fold_batch_norms(torchvision.models.get_model(network)).to("meta").eval()
    with torch.device("meta"):
        return BUILDERS[network]().eval()


def library_module(network: str) -> nn.Module:
    import transformers  # slow to import, and most networks do without

    if network not in BUILDERS:
        return modern.HiddenState(modern.transformer(network))
    if network == "vit-b":
        return Outputs(transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=1000)))
    if network == "minilm":
        sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}
        return Outputs(transformers.BertModel(transformers.BertConfig(**sizes)))
    sizes = {"vocab_size": VOCABULARIES[network], "max_position_embeddings": 514, "type_vocab_size": 1}
    config = transformers.XLMRobertaConfig(layer_norm_eps=1e-5, **sizes)
    return Outputs(transformers.XLMRobertaModel(config), pooled=network.endswith("pooled"))


def exported_module(network: str) -> nn.Module:
    """Its parameters have no storage yet, but its buffers are real."""
    if network not in FROM_TRANSFORMERS:
        return peer_module(network)
    with nn.modules.module.register_module_parameter_registration_hook(lambda _, __, p: nn.Parameter(p.to("meta"))):
        return library_module(network).eval()


def set_parameters(module: nn.Module, values: dict[str, Tensor]) -> None:
    for name, value in values.items():
        path, _, leaf = name.rpartition(".")
        setattr(module.get_submodule(path), leaf, nn.Parameter(value, requires_grad=False))


def spread(layer: nn.Module, name: str, shape: torch.Size) -> tuple[float, float]:
    """A mean and deviation that keep the signal's variance, which PyTorch's own initialization does not."""
    if name.endswith("bias"):
        return 0, 0.02
    if name.endswith("running_mean") or type(layer).__name__ == "Gemma3RMSNorm":  # the second adds 1 to its weight
        return 0, 0.1
    if "Norm" in type(layer).__name__:
        return 1, 0.1
    if isinstance(layer, (nn.Linear, nn.Conv1d, nn.Conv2d, nn.ConvTranspose2d)):
        # What adds to a residual stream is halved, or every token of a deep encoder ends up the same.
        gain = 0.5 if name.endswith(("output.dense.weight", "o_proj.weight", "project.weight")) else 1
        return 0, gain / math.sqrt(math.prod(shape[1:]))
    return 0, 1 if "word" in name else 0.3


def weight_table(module: nn.Module) -> dict[str, Weight]:
    return {
        name: Weight(name, list(value.shape), *spread(module.get_submodule(name.rpartition(".")[0]), name, value.shape))
        for name, value in module.named_parameters()
    }
