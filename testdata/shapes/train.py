"""Trains the demo model, a small residual network that names the shape in a picture, on pictures that it draws.

Writes model.onnx, and two sets of pictures that training never saw: calibration.zip and test.zip.
"""

import io
import math
import zipfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn

CLASSES = ("circle", "cross", "ring", "square", "star", "triangle")
SIDE = 32
OVERSAMPLING = 4
STEPS, BATCH = 700, 32


def outline(name: str) -> list[float]:
    """The distance of each corner from the centre, at equal angles."""
    corners = {"cross": [1, 0.25] * 4, "square": [1.0] * 4, "star": [1, 0.45] * 5, "triangle": [1.0] * 3}
    return corners.get(name, [0.85] * 32)


def draw(random: np.random.Generator, label: int) -> Image.Image:
    side = SIDE * OVERSAMPLING
    ground = random.integers(0, 256, 3)
    ink = (ground + random.integers(80, 176, 3)) % 256
    picture = Image.new("RGB", (side, side), tuple(ground))
    x, y = random.uniform(0.4, 0.6, 2) * side
    radius, turn = random.uniform(0.28, 0.42) * side, random.uniform(0, math.tau)
    distances = outline(CLASSES[label])
    angles = turn + np.arange(len(distances)) * math.tau / len(distances)
    pen = ImageDraw.Draw(picture)
    corners = [(x + radius * d * math.cos(a), y + radius * d * math.sin(a)) for d, a in zip(distances, angles)]
    pen.polygon(corners, fill=tuple(ink))
    if CLASSES[label] == "ring":
        pen.circle((x, y), radius / 2, fill=tuple(ground))
    pixels = np.asarray(picture.reduce(OVERSAMPLING)) + random.normal(0, 4, (SIDE, SIDE, 1))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def batch(random: np.random.Generator, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    labels = random.integers(0, len(CLASSES), count)
    pixels = np.stack([np.asarray(draw(random, label)) for label in labels])
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255, torch.from_numpy(labels)


def convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs))


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(convolution(3, 32, 2), nn.ReLU())
        self.block = nn.Sequential(convolution(32, 32), nn.ReLU(), convolution(32, 32))
        self.top = nn.Sequential(convolution(32, 64, 2), nn.ReLU(), convolution(64, 64), nn.ReLU())
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, len(CLASSES)))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        features = self.stem(image)
        logits: torch.Tensor = self.head(self.top((features + self.block(features)).relu()))
        return logits


def train(random: np.random.Generator) -> Network:
    network = Network()
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 8e-3, total_steps=STEPS)
    for _ in range(STEPS):
        images, labels = batch(random, BATCH)
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(network(images), labels))
        optimizer.step()
        schedule.step()
    return network.eval()


def write_pictures(random: np.random.Generator, path: Path, count: int) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for number in range(count):
            label, encoded = number % len(CLASSES), io.BytesIO()
            draw(random, label).save(encoded, "JPEG", quality=92, subsampling=0)
            archive.writestr(zipfile.ZipInfo(f"{number:03}-{CLASSES[label]}.jpg"), encoded.getvalue())


def main() -> None:
    folder = Path(__file__).parent
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    network = train(random)
    images, labels = batch(random, 600)
    print(f"accuracy on new pictures: {(network(images).argmax(1) == labels).float().mean():.1%}")
    torch.onnx.export(
        network,
        (images[:1],),
        folder / "model.onnx",
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    write_pictures(random, folder / "calibration.zip", 96)
    write_pictures(random, folder / "test.zip", 60)


if __name__ == "__main__":
    main()
