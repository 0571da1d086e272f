"""The benchmark's table: the networks, the workloads that run them, and their random inputs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[np.generic]]
Size = tuple[int, ...]  # the batch, then the length for a network that takes sequences

IMAGE_SIDES = {
    "resnet50": 224,
    "yolov8s": 640,
    "vit-b": 224,
    "vit-6b": 448,
    "mobilenet_v3_large": 224,
    "efficientnet_b0": 224,
    "regnet_y_3_2gf": 224,
    "convnext_tiny": 224,
    "unet": 256,
    "sam": 1024,
    "densenet": 224,
    "mobilevit": 256,
    "shufflenet": 224,
}
OTHER_INPUTS = {
    "whisper": {"features": (80, 3000)},
    "vae": {"latent": (4, 64, 64)},
    "sd-unet": {"latent": (4, 64, 64), "context": (77, 768)},
}
VOCABULARIES = {"xlmr": 250002, "xlmr-pooled": 250002, "minilm": 30522, "modernbert": 50368}
VOCABULARIES |= {"qwen3": 30000, "gemma": 30000, "deberta": 30000}
TRANSFORMERS = {*VOCABULARIES, "vit-b", "vit-6b", "conformer", "sam", "whisper"}
XLMR_RANGE = ((1, 1), (16, 128), (128, 512))


@dataclass(frozen=True)
class Workload:
    network: str
    size: Size
    must: float  # the peer's time over ours
    table: str = "headline"  # each has a geometric mean of its own

    @property
    def name(self) -> str:
        return f"{self.network}:{size_text(self.size)}"

    @property
    def plan_sizes(self) -> tuple[Size, Size, Size]:
        """The least, typical and greatest sizes of its plan. Workloads of a network that agree in these share one."""
        return XLMR_RANGE if self.network.startswith("xlmr") else (self.size, self.size, self.size)


WORKLOADS = [
    Workload("resnet50", (128,), 3.9),
    Workload("resnet50", (1,), 3.4),
    Workload("yolov8s", (32,), 3.5),
    Workload("yolov8s", (1,), 3.5),
    Workload("vectornet", (1,), 3.4),
    Workload("xlmr", (1, 128), 2.6),
    Workload("xlmr", (16, 128), 2.0),
    Workload("xlmr", (128, 512), 2.15),
    Workload("xlmr-pooled", (128, 512), 4.1),
    Workload("minilm", (64, 128), 2.7),
    Workload("vit-b", (64,), 2.5),
    Workload("vit-6b", (1,), 2.0),
    Workload("conformer", (16, 256), 3.6),
    Workload("modernbert", (8, 2048), 2.6, "modern"),
    Workload("qwen3", (8, 1024), 2.1, "modern"),
    Workload("gemma", (16, 1024), 2.1, "modern"),
    Workload("deberta", (16, 384), 2.0, "modern"),
    Workload("sam", (1,), 2.0, "modern"),
    Workload("whisper", (8,), 2.2, "modern"),
    Workload("vae", (2,), 2.3, "modern"),
    Workload("sd-unet", (2,), 1.6, "modern"),
    Workload("densenet", (64,), 2.2, "modern"),
    Workload("mobilevit", (64,), 2.7, "modern"),
    Workload("shufflenet", (128,), 2.0, "modern"),
    *(Workload("xlmr", size, 1.4, table="extra") for size in [(3, 77), (40, 200), (100, 333)]),
    *(
        Workload(network, (batch,), 1.5, table="extra")
        for network in ["mobilenet_v3_large", "efficientnet_b0", "regnet_y_3_2gf", "convnext_tiny", "unet"]
        for batch in (1, 64)
    ),
]


def size_text(size: Size) -> str:
    return "x".join(map(str, size))


def select(words: list[str]) -> list[Workload]:
    """A word is `all`, a table, a network, a workload, or a network at any other size, such as xlmr:2x9."""
    chosen = []
    for word in words:
        found = [w for w in WORKLOADS if word in ("all", w.table, w.network, w.name)]
        network, _, size = word.partition(":")
        if not found and size and any(w.network == network for w in WORKLOADS):
            found = [Workload(network, tuple(map(int, size.split("x"))), 1.0, table="extra")]
        if not found:
            raise SystemExit(f"no workload is called {word}: try one of {' '.join(w.name for w in WORKLOADS)}")
        chosen += found
    return list(dict.fromkeys(chosen))


def input_shapes(network: str, size: Size) -> dict[str, Size]:
    if network in VOCABULARIES:
        return {"input_ids": size, "attention_mask": size}
    if network == "conformer":
        return {"speech": (*size, 80), "speech_lengths": size[:1]}
    if network == "vectornet":
        return {"x": (12, 20, 12)}
    if network in OTHER_INPUTS:
        return {name: (size[0], *shape) for name, shape in OTHER_INPUTS[network].items()}
    return {"images": (size[0], 3, IMAGE_SIDES[network], IMAGE_SIDES[network])}


def random_tokens(network: str, size: Size, random: np.random.Generator) -> Arrays:
    batch, length = size
    shortest = min(16, length) if network.endswith("pooled") else length
    mask = np.arange(length) < random.integers(shortest, length + 1, (batch, 1))
    ids = np.where(mask, random.integers(5, VOCABULARIES[network], size), 1)
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64)}


def random_inputs(network: str, size: Size, seed: int) -> Arrays:
    """Noise, tinted differently in each sample: networks that pool give nearly one answer for all plain noise."""
    random = np.random.default_rng(seed)
    if network in VOCABULARIES:
        return random_tokens(network, size, random)
    name, shape = next(iter(input_shapes(network, size).items()))
    channels_first = name in ("images", "latent", "features")
    tints = (*shape[:2], *[1] * (len(shape) - 2)) if channels_first else (shape[0], 1, shape[2])
    tint = random.standard_normal(tints, np.float32)
    tint /= np.sqrt(np.mean(tint**2, axis=tuple(range(1, tint.ndim)), keepdims=True))
    arrays: Arrays = {name: 0.6 * random.standard_normal(shape, np.float32) + 0.8 * tint}
    if network == "sd-unet":
        arrays["context"] = random.standard_normal(input_shapes(network, size)["context"], np.float32)
    if network == "conformer":
        arrays["speech_lengths"] = np.full(size[0], size[1], np.int64)
    return arrays
