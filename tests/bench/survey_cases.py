"""What the survey times beside PyTorch: modules with one float input, which nothing in Quench was tuned to."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torchvision
from attentive import Block
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class Case:
    name: str
    make: Callable[[], nn.Module]
    shape: tuple[int, ...]
    precision: str = "fp32"  # or fp16, fp8, or foreign: INT8 from ONNX Runtime's quantizer. Their peer is FP16.

    def module_and_input(self) -> tuple[nn.Module, Tensor]:
        """The same in every process."""
        torch.manual_seed(0)
        return self.make().eval().requires_grad_(False), torch.randn(self.shape)


class Function(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.forward = function


class Recurrent(nn.Module):
    def __init__(self, kind: Callable[..., nn.Module], width: int, directions: int) -> None:
        super().__init__()
        self.layer = kind(width, width, bidirectional=directions == 2)

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x)[0]


class SumInto(nn.Module):
    """Adds each row to a random one of fewer, as a graph network's edges do to its nodes."""

    def __init__(self, rows: int, targets: int) -> None:
        super().__init__()
        self.targets = targets
        self.positions = nn.Buffer(torch.randint(targets, (rows, 1)))

    def forward(self, x: Tensor) -> Tensor:
        return x[: self.targets].scatter_add(0, self.positions.expand_as(x), x)


def function(name: str, shape: tuple[int, ...], body: Callable[[Tensor], Tensor], precision: str = "fp32") -> Case:
    return Case(name, partial(Function, body), shape, precision)


def recurrent(kind: type[nn.Module], width: int, batch: int, directions: int, precision: str) -> Case:
    name = f"{'bi' * (directions - 1)}{kind.__name__.lower()}-{width}"
    return Case(name, partial(Recurrent, kind, width, directions), (100, batch, width), precision)


def linear_layers() -> nn.Module:
    return nn.Sequential(nn.Linear(2048, 4096), nn.ReLU(), nn.Linear(4096, 2048))


def encoder() -> nn.Module:
    return nn.Sequential(*(Block(768, 12, norm_first=False) for _ in range(2)))


def resnet() -> nn.Module:
    """Its biases differ, or the exporter would merge them."""
    module = torchvision.models.resnet18()
    for name, bias in module.named_parameters():
        if name.endswith("bias"):
            nn.init.normal_(bias, 0, 0.1)
    return module


LAYERS = [
    (nn.LSTM, 128, 1, 1),
    (nn.LSTM, 256, 16, 2),
    (nn.LSTM, 1024, 64, 1),
    (nn.GRU, 512, 1, 1),
    (nn.GRU, 512, 32, 2),
]
CASES = [
    *(Case("resnet18", resnet, (batch, 3, 224, 224)) for batch in (1, 64)),
    Case("resnet18", resnet, (64, 3, 224, 224), "foreign"),
    *(Case("encoder", encoder, (batch, 256, 768)) for batch in (1, 16)),
    *(Case("linear", linear_layers, (4096, 2048), precision) for precision in ("fp32", "fp8")),
    *(recurrent(*layer, precision) for layer in LAYERS for precision in ("fp32", "fp16")),
    *(Case("scatter-add", partial(SumInto, rows, rows // 10), (rows, n)) for rows, n in ((10**6, 1), (10**5, 64))),
    function("sort", (1, 10**6), lambda x: x.sort()[0]),
    function("sort", (1024, 1000), lambda x: x.sort()[0]),
    function("top-50", (32, 50257), lambda x: x.topk(50)[0]),
    function("cumsum", (1, 10**7), lambda x: x.cumsum(1)),
    function("softmax", (256, 50257), lambda x: x.softmax(1)),
    function("mean", (64, 56, 56, 255), lambda x: x.mean((1, 2))),
    function("mean", (256, 1023, 7, 7), lambda x: x.mean((2, 3))),
    function("transpose", (64, 255, 3136), lambda x: x.transpose(1, 2).contiguous()),
    function("resize", (16, 64, 128, 128), lambda x: functional.interpolate(x, scale_factor=2, mode="bilinear")),
    Case("group-norm", partial(nn.GroupNorm, 32, 320), (8, 320, 64, 64)),
]
