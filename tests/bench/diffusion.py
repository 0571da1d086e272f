"""Stable Diffusion's two networks at their real widths: the VAE's decoder, and a U-Net with one block a level."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CONTEXT_WIDTH = 768


def normed_convolution(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.GroupNorm(32, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, 1, 1)]


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(*normed_convolution(inputs, outputs), *normed_convolution(outputs, outputs))
        self.skip = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.skip(x) + self.branch(x)


def attend(heads: int, *operands: Tensor) -> Tensor:
    split = (x.reshape(x.shape[0], x.shape[1], heads, -1).transpose(1, 2) for x in operands)
    return F.scaled_dot_product_attention(*split).transpose(1, 2).flatten(2)


class PixelAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.qkv, self.out = nn.GroupNorm(32, width), nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.norm(x).flatten(2).transpose(1, 2)
        return x + self.out(attend(1, *self.qkv(tokens).chunk(3, -1))).transpose(1, 2).reshape(x.shape)


class CrossBlock(nn.Module):
    def __init__(self, width: int, heads: int = 8) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.GroupNorm(32, width)
        self.enter, self.leave = nn.Conv2d(width, width, 1), nn.Conv2d(width, width, 1)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.qkv, self.own = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.q, self.kv = nn.Linear(width, width), nn.Linear(CONTEXT_WIDTH, 2 * width)
        self.cross = nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 8 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        y = self.enter(self.norm(x)).flatten(2).transpose(1, 2)
        y = y + self.own(attend(self.heads, *self.qkv(self.norms[0](y)).chunk(3, -1)))
        y = y + self.cross(attend(self.heads, self.q(self.norms[1](y)), *self.kv(context).chunk(2, -1)))
        value, gate = self.up(self.norms[2](y)).chunk(2, -1)
        return x + self.leave((y + self.down(value * F.gelu(gate))).transpose(1, 2).reshape(x.shape))


def vae_decoder() -> nn.Module:
    widths = (512, 512, 512, 256, 128)
    layers = [nn.Conv2d(4, 512, 3, 1, 1), Residual(512, 512), PixelAttention(512), Residual(512, 512)]
    for before, width in zip(widths, widths[1:], strict=False):
        layers += [Residual(before, width), Residual(width, width), Residual(width, width)]
        if width != widths[-1]:
            layers += [nn.Upsample(scale_factor=2), nn.Conv2d(width, width, 3, 1, 1)]
    return nn.Sequential(*layers, *normed_convolution(widths[-1], 3))


class Level(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.residual, self.attention = Residual(inputs, outputs), CrossBlock(outputs)

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        return self.attention(self.residual(x), context)


class DiffusionUnet(nn.Module):
    """It has no time input."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = nn.Conv2d(4, 320, 3, 1, 1), nn.Sequential(*normed_convolution(320, 4))
        self.down, self.middle = nn.ModuleList([Level(320, 320), Level(320, 640)]), Level(640, 1280)
        self.pools = nn.ModuleList(nn.Conv2d(width, width, 3, 2, 1) for width in (320, 640))
        self.up = nn.ModuleList([Level(1280 + 640, 640), Level(640 + 320, 320)])

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        x, skips = self.first(x), []
        for level, pool in zip(self.down, self.pools, strict=True):
            skips.append(level(x, context))
            x = pool(skips[-1])
        x = self.middle(x, context)
        for level in self.up:
            x = level(torch.cat([F.interpolate(x, scale_factor=2), skips.pop()], 1), context)
        return self.last(x)
