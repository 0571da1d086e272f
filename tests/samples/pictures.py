"""pictures.py PRESET FOLDER OUTPUT: checks preprocessed pictures against Pillow's, to within one level of grey."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def load(path):
    picture = ImageOps.exif_transpose(Image.open(path))
    return Image.fromarray(np.float32(picture) / 257) if picture.mode.startswith("I") else picture.convert("RGB")


def levels_of(picture):
    return np.dstack([np.asarray(picture)] * 3) if picture.mode == "F" else np.asarray(picture)


def imagenet(picture, resample=Image.Resampling.BILINEAR):
    """torchvision's Resize(256) and CenterCrop(224). Pillow clips 8-bit levels after each direction, but not floats."""
    width, height = (256 * side // min(picture.size) for side in picture.size)
    left, top = round((width - 224) / 2), round((height - 224) / 2)
    for size in (width, picture.height), (width, height):
        picture = Image.fromarray(np.asarray(picture.resize(size, resample)).clip(0, 255))
    return levels_of(picture)[top : top + 224, left : left + 224]


def yolo(picture, top_left=False):
    """A letterbox, resized by interpolating between the nearest pixels as OpenCV does."""
    pixels = np.float64(levels_of(picture))
    for axis, side in enumerate(pixels.shape[:2]):
        size = (int if top_left else round)(side * 96 / max(picture.size))
        places = ((np.arange(size) + 0.5) * side / size - 0.5).clip(0, side - 1)
        weights = np.maximum(0, 1 - abs(places[:, None] - np.arange(side)))
        pixels = np.moveaxis(np.tensordot(weights, pixels, (1, axis)), 0, axis)
    margins = [(0, 96 - side) if top_left else ((96 - side) // 2, (97 - side) // 2) for side in pixels.shape[:2]]
    return np.pad(pixels, [*margins, (0, 0)], constant_values=114)


preset, folder, output = sys.argv[1:]
paths = sorted(Path(folder).iterdir())
results = np.load(output)["x_out"].transpose(0, 2, 3, 1)
assert len(results) == len(paths)
for path, result in zip(paths, results):
    if preset == "yolo":
        expected, levels = yolo(load(path)), result * 255
    elif preset == "yolox":
        expected, levels = yolo(load(path), top_left=True), result[..., ::-1]
    else:
        resample = Image.Resampling.BICUBIC if preset == "bicubic" else Image.Resampling.BILINEAR
        expected, levels = imagenet(load(path), resample), (result * STD + MEAN) * 255
    assert abs(levels - expected).max() < 1.01, (path, abs(levels - expected).max())
