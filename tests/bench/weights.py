"""Weights made from a seed, with NumPy alone. A graph's JSON file says where each goes and how it is spread."""

import json
import math
import os
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

POOL_SIZE = 4_194_301  # a prime, so that no two rows of a weight repeat each other


@dataclass
class Weight:
    parameter: str  # its name in PyTorch
    shape: list[int]  # as stored
    mean: float
    deviation: float
    transposed: bool = False
    offset: int = 0


@cache
def pool() -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal(POOL_SIZE, np.float32)


def cycle(weight: Weight) -> NDArray[np.float32]:
    """The weight's first values, which the rest repeat."""
    start, count = zlib.crc32(weight.parameter.encode()) % POOL_SIZE, min(math.prod(weight.shape), POOL_SIZE)
    noise = np.concatenate([pool()[start : start + count], pool()[: max(0, start + count - POOL_SIZE)]])
    return noise * np.float32(weight.deviation) + np.float32(weight.mean)


def read_table(graph: Path) -> list[Weight]:
    return [Weight(**row) for row in json.loads(graph.with_suffix(".json").read_text())]


def fill(graph: Path, folder: Path) -> Path:
    """Puts the graph and its weights in the folder, and returns the model's path."""
    folder.mkdir(parents=True, exist_ok=True)
    model = folder / graph.name
    model.write_bytes(graph.read_bytes())
    with model.with_suffix(".weights").open("wb") as file:

        def write(weight: Weight) -> None:
            values, count = cycle(weight), math.prod(weight.shape)
            for start in range(0, count, POOL_SIZE):
                piece = values[: count - start]
                if os.pwrite(file.fileno(), piece.data, weight.offset + 4 * start) < piece.nbytes:
                    raise OSError(f"no room for the weights of {model}")

        with ThreadPoolExecutor(os.cpu_count()) as threads:
            list(threads.map(write, read_table(graph)))
    return model
