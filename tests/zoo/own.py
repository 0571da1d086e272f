"""Kinds of network that the libraries lack, written after their usual build."""

import torch
from catalogue import VOCABULARY
from torch import Tensor, nn
from torch.nn import functional


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        branch: Tensor = super().forward(x)
        return x + branch


def stylizer() -> nn.Module:
    """Style transfer: reflected pads, instance norms and nearest enlargement."""

    def layer(inputs: int, outputs: int, taps: int, stride: int = 1) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, taps, stride, taps // 2, padding_mode="reflect")
        return nn.Sequential(convolution, nn.InstanceNorm2d(outputs, affine=True), nn.ReLU())

    down = [layer(3, 32, 9), layer(32, 64, 3, 2), layer(64, 128, 3, 2)]
    middle = [Residual(layer(128, 128, 3), layer(128, 128, 3)) for _ in range(5)]
    up = [nn.Upsample(scale_factor=2), layer(128, 64, 3), nn.Upsample(scale_factor=2), layer(64, 32, 3)]
    return nn.Sequential(*down, *middle, *up, nn.Conv2d(32, 3, 9, 1, 4, padding_mode="reflect"))


class DenseBlock(nn.Module):
    def __init__(self, width: int = 64, growth: int = 32) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Conv2d(width + i * growth, growth, 3, 1, 1) for i in range(4))
        self.last = nn.Conv2d(width + 4 * growth, width, 3, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        maps = [x]
        for layer in self.layers:
            maps.append(functional.leaky_relu(layer(torch.cat(maps, 1)), 0.2))
        branch: Tensor = self.last(torch.cat(maps, 1))
        return x + 0.2 * branch


def upscaler() -> nn.Module:
    """Super-resolution: dense blocks, then pixel shuffles."""
    up = [layer for _ in range(2) for layer in (nn.Conv2d(64, 256, 3, 1, 1), nn.PixelShuffle(2), nn.PReLU(64))]
    body = Residual(*(DenseBlock() for _ in range(6)))
    return nn.Sequential(nn.Conv2d(3, 64, 3, 1, 1), body, *up, nn.Conv2d(64, 3, 3, 1, 1))


class Warper(nn.Module):
    """Optical flow from coarse to fine: each level resizes the flow and samples the other frame's features by it."""

    def __init__(self, widths: tuple[int, ...] = (32, 64, 96)) -> None:
        super().__init__()

        def layers(*sizes: int, stride: int = 1) -> nn.Module:
            steps = [nn.Conv2d(a, b, 3, 1 if i else stride, 1) for i, (a, b) in enumerate(zip(sizes, sizes[1:]))]
            return nn.Sequential(*(layer for step in steps for layer in (step, nn.LeakyReLU(0.1))))

        self.encoders = nn.ModuleList(layers(a, b, b, stride=2) for a, b in zip((3, *widths), widths))
        self.decoders = nn.ModuleList(layers(2 * width + 2, 128, 64, 2) for width in reversed(widths))

    def forward(self, frames: Tensor) -> Tensor:
        levels, pair = [], list(frames.split(3, 1))
        for encoder in self.encoders:
            pair = [encoder(x) for x in pair]
            levels.append(pair)
        flow = torch.zeros_like(pair[0][:, :2])
        for decoder, (first, second) in zip(self.decoders, reversed(levels)):
            down, across = (torch.linspace(-1, 1, int(size), device=flow.device) for size in first.shape[2:])
            places = torch.stack(torch.meshgrid(across, down, indexing="xy"), -1).to(flow.dtype)
            moved = functional.grid_sample(second, places + 0.002 * flow.permute(0, 2, 3, 1), align_corners=True)
            flow = flow + decoder(torch.cat([first, moved, flow], 1))
            flow = functional.interpolate(flow, scale_factor=2, mode="bilinear")
        return flow


class Modulated(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = nn.Sequential(nn.GroupNorm(32, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, 1, 1))
        self.norm, self.embed = nn.GroupNorm(32, outputs), nn.Linear(256, 2 * outputs)
        self.second = nn.Conv2d(outputs, outputs, 3, 1, 1)
        self.skip = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        scale, shift = (0.2 * self.embed(condition)[:, :, None, None]).chunk(2, 1)
        y: Tensor = self.skip(x) + self.second(functional.silu(self.norm(self.first(x)) * (1 + scale) + shift))
        return y


class Denoiser(nn.Module):
    """A diffusion U-Net whose group norms are scaled and shifted by a condition."""

    def __init__(self, widths: tuple[int, ...] = (192, 384, 576)) -> None:
        super().__init__()
        self.first, self.last = nn.Conv2d(4, widths[0], 3, 1, 1), nn.Conv2d(widths[0], 4, 3, 1, 1)
        self.down = nn.ModuleList(Modulated(a, b) for a, b in zip((widths[0], *widths), widths))
        self.up = nn.ModuleList(Modulated(a + b, b) for a, b in zip(widths[::-1], widths[-2::-1]))

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        skips = [self.down[0](self.first(x), condition)]
        for block in list(self.down)[1:]:
            skips.append(block(functional.avg_pool2d(skips[-1], 2), condition))
        x = skips.pop()
        for block in self.up:
            x = block(torch.cat([functional.interpolate(x, scale_factor=2), skips.pop()], 1), condition)
        y: Tensor = self.last(x)
        return y


class Reader(nn.Module):
    """Reads a line of text: convolutions, then a two-way LSTM along the line."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for a, b, pool in ((1, 64, (2, 2)), (64, 128, (2, 2)), (128, 256, (2, 1)), (256, 512, (4, 1))):
            layers += [nn.Conv2d(a, b, 3, 1, 1), nn.BatchNorm2d(b), nn.ReLU(), nn.MaxPool2d(pool)]
        self.features, self.recurrent = nn.Sequential(*layers), nn.LSTM(512, 96, bidirectional=True)
        self.letters = nn.Linear(192, 97)

    def forward(self, line: Tensor) -> Tensor:
        scores: Tensor = self.letters(self.recurrent(self.features(line)[:, :, 0].permute(2, 0, 1))[0])
        return scores.transpose(0, 1)


class Dlrm(nn.Module):
    """A recommender: a small table for each feature, the dot products of all pairs, and two stacks of products."""

    def __init__(self, features: int = 26, width: int = 64) -> None:
        super().__init__()

        def stack(*sizes: int) -> nn.Sequential:
            return nn.Sequential(*(layer for a, b in zip(sizes, sizes[1:]) for layer in (nn.Linear(a, b), nn.ReLU())))

        self.tables = nn.ModuleList(nn.Embedding(VOCABULARY, width) for _ in range(features))
        rows, columns = torch.tril_indices(features + 1, features + 1, -1)
        self.pairs = nn.Buffer(rows * (features + 1) + columns)
        self.bottom = stack(13, 512, 256, width)
        self.top = stack(width + len(rows), 1024, 512, 256).append(nn.Linear(256, 8))

    def forward(self, counts: Tensor, ids: Tensor) -> Tensor:
        dense = self.bottom(counts)
        vectors = torch.stack([dense, *(table(ids[:, i]) for i, table in enumerate(self.tables))], 1)
        scores: Tensor = self.top(
            torch.cat([dense, (vectors @ vectors.transpose(1, 2)).flatten(1)[:, self.pairs] / 8], 1)
        )
        return scores


BUILDERS = {
    "stylizer": stylizer,
    "upscaler": upscaler,
    "warper": Warper,
    "denoiser": Denoiser,
    "reader": Reader,
    "dlrm": Dlrm,
}
