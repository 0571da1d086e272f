"""The benchmark's convolutional networks that torchvision lacks, with batch normalization already folded."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def unit(inputs: int, outputs: int, taps: int = 1, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, taps, stride, taps // 2), nn.SiLU())


class C2f(nn.Module):
    def __init__(self, inputs: int, outputs: int, depth: int, *, skip: bool = False) -> None:
        super().__init__()
        half = outputs // 2
        self.first, self.last, self.skip = unit(inputs, outputs), unit((2 + depth) * half, outputs), skip
        self.blocks = nn.ModuleList(nn.Sequential(unit(half, half, 3), unit(half, half, 3)) for _ in range(depth))

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]) if self.skip else block(parts[-1]))
        return self.last(torch.cat(parts, 1))


def head(inputs: int, width: int, outputs: int) -> nn.Module:
    return nn.Sequential(unit(inputs, width, 3), unit(width, width, 3), nn.Conv2d(width, outputs, 1))


def stage(inputs: int, depth: int) -> nn.Module:
    return nn.Sequential(unit(inputs, 2 * inputs, 3, 2), C2f(2 * inputs, 2 * inputs, depth, skip=True))


def enlarge(x: Tensor) -> Tensor:
    return functional.interpolate(x, scale_factor=2.0)


class Yolo(nn.Module):
    """The shape of YOLOv8s: 11.2 M parameters, and raw box and class maps out."""

    def __init__(self) -> None:
        super().__init__()
        self.p3 = nn.Sequential(unit(3, 32, 3, 2), stage(32, 1), stage(64, 2))
        self.p4, self.p5 = stage(128, 2), nn.Sequential(stage(256, 1), unit(512, 256))
        self.pyramid = unit(1024, 512)
        self.up4, self.up3 = C2f(768, 256, 1), C2f(384, 128, 1)
        self.down3, self.down4 = unit(128, 128, 3, 2), unit(256, 256, 3, 2)
        self.neck4, self.neck5 = C2f(384, 256, 1), C2f(768, 512, 1)
        self.boxes = nn.ModuleList(head(channels, 64, 64) for channels in (128, 256, 512))
        self.classes = nn.ModuleList(head(channels, 128, 80) for channels in (128, 256, 512))

    def forward(self, x: Tensor) -> Tensor:
        fine = self.p3(x)
        middle = self.p4(fine)
        pooled = [self.p5(middle)]
        for _ in range(3):
            pooled.append(functional.max_pool2d(pooled[-1], 5, 1, 2))
        coarse = self.pyramid(torch.cat(pooled, 1))
        middle = self.up4(torch.cat([enlarge(coarse), middle], 1))
        fine = self.up3(torch.cat([enlarge(middle), fine], 1))
        middle = self.neck4(torch.cat([self.down3(fine), middle], 1))
        coarse = self.neck5(torch.cat([self.down4(middle), coarse], 1))
        heads = zip(self.boxes, self.classes, (fine, middle, coarse), strict=True)
        maps = [torch.cat([box(level), score(level)], 1).flatten(2) for box, score, level in heads]
        boxes, scores = torch.cat(maps, 2).split([64, 80], 1)
        bins = torch.arange(16, device=x.device, dtype=x.dtype).view(1, 1, 16, 1)
        boxes = (boxes.reshape(x.shape[0], 4, 16, -1).softmax(2) * bins).sum(2)
        return torch.cat([boxes, scores.sigmoid()], 1)


def double(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, 1, 1), nn.ReLU(), nn.Conv2d(outputs, outputs, 3, 1, 1), nn.ReLU()
    )


class UNet(nn.Module):
    """Four levels from 32 channels, with transposed convolutions on the way up: 7.8 M parameters."""

    def __init__(self) -> None:
        super().__init__()
        widths = [32, 64, 128, 256]
        self.down = nn.ModuleList(map(double, [3, *widths[:-1]], widths))
        self.bottom, self.last = double(256, 512), nn.Conv2d(32, 1, 1)
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in reversed(widths))
        self.up = nn.ModuleList(double(2 * width, width) for width in reversed(widths))

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for block in self.down:
            skips.append(block(x))
            x = functional.max_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for larger, block in zip(self.enlarge, self.up, strict=True):
            x = block(torch.cat([larger(x), skips.pop()], 1))
        return self.last(x)
