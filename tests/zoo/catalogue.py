"""The sweep's networks: what each is, where it comes from, and the inputs that it is timed on."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
VOCABULARY = 8000  # ids stay below this, and tables have no more rows than they need
KNOWN_ROWS, KNOWN_SEED = 2, 1  # the inputs whose float outputs are kept, to check plans against


@dataclass(frozen=True)
class Network:
    name: str
    task: str
    source: str  # timm, torchvision, transformers or own: see builders.py
    batch: int
    inputs: dict[str, tuple[int, ...]]  # without the batch
    classes: tuple[str, ...] = ()  # from transformers: the model's and its configuration's
    settings: dict[str, Any] = field(default_factory=dict)

    def shapes(self, batch: int) -> str:
        return ",".join(f"{name}:{'x'.join(map(str, (batch, *shape)))}" for name, shape in self.inputs.items())

    def random_inputs(self, batch: int, seed: int) -> Arrays:
        """Each channel of each row has a level of its own, which survives pooling, so that rows give unlike outputs."""
        random, arrays = np.random.default_rng(seed), {}
        for name, shape in self.inputs.items():
            if name.endswith("ids"):
                arrays[name] = random.integers(5, VOCABULARY, (batch, *shape))
            elif name.endswith("mask"):
                arrays[name] = np.ones((batch, *shape), np.int64)
            else:
                levels = random.standard_normal((batch, shape[0], *[1] * (len(shape) - 1)), np.float32)
                arrays[name] = 0.6 * random.standard_normal((batch, *shape), np.float32) + 0.8 * levels
        return arrays


def images(side: int) -> dict[str, tuple[int, ...]]:
    return {"pixel_values": (3, side, side)}


def tokens(length: int) -> dict[str, tuple[int, ...]]:
    return {"input_ids": (length,), "attention_mask": (length,)}


def classifiers(side: int, names: str) -> list[Network]:
    return [Network(name, "classifier", "timm", 64, images(side)) for name in names.split()]


def library(
    name: str, task: str, batch: int, inputs: dict[str, tuple[int, ...]], classes: str, **settings: Any
) -> Network:
    return Network(name, task, "transformers", batch, inputs, tuple(classes.split()), settings)


CLIP = {"video": (3, 16, 112, 112)}
FRAMES = {"pixel_values": (8, 3, 224, 224)}
SPEECH = {"input_values": (64000,)}
TEXT = {"vocab_size": VOCABULARY}
FOUR_LAYERS = {"num_hidden_layers": 4}

NETWORKS = [
    *classifiers(
        224,
        """vgg11_bn resnext50_32x4d resnetv2_50 resnetv2_50d_gn seresnet50 resnest26d res2net50_26w_4s ecaresnet26t
        dla34 dpn68 densenet169 hrnet_w18_small repvgg_a2 regnetx_016 mobilenetv2_100 mobilenetv4_conv_medium
        ghostnet_100
        mixnet_s tf_efficientnet_lite0 tf_efficientnetv2_b0 rexnet_100 fasternet_t1 convnextv2_nano inception_next_tiny
        poolformer_s12 focalnet_tiny_srf mixer_s16_224 gmlp_ti16_224 deit_small_patch16_224 swin_tiny_patch4_window7_224
        pvt_v2_b1 levit_128 xcit_tiny_12_p16_224 coatnet_nano_rw_224 efficientformer_l1 efficientvit_b1 repvit_m1""",
    ),
    *classifiers(256, "cspdarknet53 mobilevitv2_100 edgenext_x_small maxvit_nano_rw_256"),
    *classifiers(299, "inception_v3 legacy_xception"),
    Network("squeezenet1_1", "classifier", "torchvision", 128, images(224)),
    Network("googlenet", "classifier", "torchvision", 64, images(224), settings={"init_weights": False}),
    Network("shufflenet_v2_x1_5", "classifier", "torchvision", 128, images(224)),
    Network("retinanet_resnet50_fpn", "detector", "torchvision", 8, images(512)),
    Network("fcos_resnet50_fpn", "detector", "torchvision", 8, images(512)),
    Network("ssdlite320_mobilenet_v3_large", "detector", "torchvision", 32, images(320)),
    library("yolos", "detector", 8, images(512), "YolosForObjectDetection YolosConfig", **FOUR_LAYERS),
    Network("deeplabv3_resnet50", "segmenter", "torchvision", 8, images(384)),
    Network("lraspp_mobilenet_v3_large", "segmenter", "torchvision", 16, images(512)),
    library("segformer", "segmenter", 16, images(512), "SegformerForSemanticSegmentation SegformerConfig"),
    library("glpn", "segmenter", 8, images(384), "GLPNForDepthEstimation GLPNConfig"),
    Network("r2plus1d_18", "video", "torchvision", 8, CLIP),
    Network("s3d", "video", "torchvision", 4, {"video": (3, 16, 224, 224)}),
    library("timesformer", "video", 4, FRAMES, "TimesformerModel TimesformerConfig", **FOUR_LAYERS),
    library("wav2vec2", "speech", 16, SPEECH, "Wav2Vec2Model Wav2Vec2Config", **FOUR_LAYERS),
    library("hifigan", "speech", 8, {"spectrogram": (200, 80)}, "SpeechT5HifiGan SpeechT5HifiGanConfig"),
    library("albert", "text", 32, tokens(256), "AlbertModel AlbertConfig", hidden_size=768, intermediate_size=3072,
            num_attention_heads=12, **TEXT, **FOUR_LAYERS),
    library("mobilebert", "text", 32, tokens(256), "MobileBertModel MobileBertConfig", **TEXT, **FOUR_LAYERS),
    library("convbert", "text", 32, tokens(256), "ConvBertModel ConvBertConfig", **TEXT, **FOUR_LAYERS),
    library("t5", "text", 32, tokens(256), "T5EncoderModel T5Config", **TEXT),
    Network("stylizer", "generator", "own", 8, images(512)),
    Network("upscaler", "generator", "own", 4, images(256)),
    Network("warper", "video", "own", 8, {"frames": (6, 256, 448)}),
    Network("denoiser", "diffusion", "own", 8, {"latent": (4, 64, 64), "condition": (256,)}),
    Network("reader", "text", "own", 64, {"line": (1, 32, 256)}),
    Network("dlrm", "recommender", "own", 8192, {"counts": (13,), "feature_ids": (26,)}),
]  # fmt: skip


def select(words: list[str]) -> list[Network]:
    """A word is `all`, a task or a network."""
    chosen = {}
    for word in words:
        found = {network.name: network for network in NETWORKS if word in ("all", network.task, network.name)}
        if not found:
            raise SystemExit(f"no network is called {word}: try one of {' '.join(n.name for n in NETWORKS)}")
        chosen |= found
    return list(chosen.values())
