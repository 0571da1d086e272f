"""The models that accuracy is scored on: how each is exported, its samples, and its measure."""

import csv
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import detectors
import numpy as np
from PIL import Image
from scipy.stats import spearmanr

SHARED = Path(os.environ.get("SHARED", Path(__file__).parents[3] / "shared"))
DATA = SHARED / "data"
IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
SMALL_SAMPLES = 160
DEFAULT_BUDGET = 0.08
ALL_INT8 = "--int8 --max-error inf --include .*"

# Nodes that are put after a model's first output, `y`, so that each sample gives one short row.
MEAN_OF_TOKENS = """head (float[] y, int64[] attention_mask) => (float[rows, width] score) {
    one = Constant<value_ints = [1]>()
    two = Constant<value_ints = [2]>()
    flat_mask = Cast<to = 1>(attention_mask)
    mask = Unsqueeze(flat_mask, two)
    kept = Mul(y, mask)
    total = ReduceSum<keepdims = 0>(kept, one)
    count = ReduceSum<keepdims = 0>(mask, one)
    score = Div(total, count)
}"""
NEXT_TOKEN_LOSS = """head (float[] y, int64[] input_ids, int64[] attention_mask) => (float[rows, width] score) {
    zero = Constant<value_ints = [0]>()
    one = Constant<value_ints = [1]>()
    two = Constant<value_ints = [2]>()
    last = Constant<value_ints = [-1]>()
    end = Constant<value_ints = [100000]>()
    before = Slice(y, zero, last, one)
    flat_targets = Slice(input_ids, one, end, one)
    targets = Unsqueeze(flat_targets, two)
    logarithms = LogSoftmax<axis = 2>(before)
    deep_picked = GatherElements<axis = 2>(logarithms, targets)
    picked = Squeeze(deep_picked, two)
    whole_mask = Slice(attention_mask, one, end, one)
    mask = Cast<to = 1>(whole_mask)
    kept = Mul(picked, mask)
    total = ReduceSum(kept, one)
    count = ReduceSum(mask, one)
    score = Concat<axis = 1>(total, count)
}"""


@dataclass
class Subject:
    name: str
    source: str  # on the Hugging Face hub, or a file of the shared models
    load: Callable[[], tuple[list, list]]  # samples, and a label for each; a sample is an image or a tuple of texts
    measure: Callable  # of the float outputs, the quantized ones and the labels
    unit: str
    must: float
    variants: dict[str, float]  # onnx-qdq's options, and the least share of 8-bit multiply-adds with them
    hub_class: str = ""
    head: str = ""
    lengths: tuple[int, int] | None = None  # texts are joined: to calibrate, unless that is 0, and to score
    outputs: tuple[str, ...] = ("y",)  # names for the first so many of a model from the hub
    other_inputs: dict = field(default_factory=dict)  # beside an image
    edit: Callable = lambda model: model  # of one of the shared models
    has_lists: bool = False  # whose rows may come in any order, so that they have no plain error
    keeps_up_with: str = ""  # another subject, whose default share its own has to be near
    most_error: float = np.inf  # of its outputs, under default settings
    is_small: bool = False  # its default share counts in the mean of the small networks'


def output_error(expected, got, _labels=None):
    """RMS difference over standard deviation, for the worst output."""
    return max(float(np.sqrt(np.mean((g - e) ** 2.0)) / e.std()) for e, g in zip(expected, got, strict=True))


def accuracy_lost(expected, got, labels):
    return 100 * float(np.mean(expected[0].argmax(1) == labels) - np.mean(got[0].argmax(1) == labels))


def cosines(a, b):
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def spearman_lost(expected, got, labels):
    before, after = (spearmanr(cosines(rows[0][0::2], rows[0][1::2]), labels).statistic for rows in (expected, got))
    return 100 * float(before - after)


def centred_cosine(expected, got, _labels):
    mean = expected[0].mean(0)
    return float(cosines(expected[0] - mean, got[0] - mean).mean())


def perplexity_gained(expected, got, _labels):
    before, after = (np.exp(-rows[0][:, 0].sum() / rows[0][:, 1].sum()) for rows in (expected, got))
    return 100 * float(after / before - 1)


def planes(image, mean=0.0, std=1.0, scale=255.0, bgr=False):
    pixels = np.asarray(image, np.float32)[..., :: -1 if bgr else 1] / scale
    return ((pixels - np.float32(mean)) / np.float32(std)).transpose(2, 0, 1).astype(np.float32)


def imagenet(mean, std):
    paths = sorted((DATA / "imagenet").glob("*.jpg"))
    return [planes(Image.open(path).convert("RGB"), mean, std) for path in paths], [int(p.name[:3]) for p in paths]


def pairs(*names):
    rows = []
    for name in names:
        with (DATA / "stsb" / f"stsb-{name}.csv").open(newline="", encoding="utf-8") as file:
            rows += csv.reader(file)
    return [(first, second) for first, second, _ in rows], [float(row[2]) for row in rows]


def first_sentences(*names):
    samples, labels = pairs(*names)
    return [sample[:1] for sample in samples], labels


def reviews():
    rows = [line.split("\t") for line in (DATA / "sst2/dev.tsv").read_text(encoding="utf-8").splitlines()[1:]]
    return [(text,) for _, text in rows], [int(label) for label, _ in rows]


def photos(prepare):
    paths = sorted((DATA / "photos").glob("*.jpg")) + sorted((DATA / "imagenet").glob("*.jpg"))[::5]
    return [prepare(Image.open(path).convert("RGB")) for path in paths[:SMALL_SAMPLES]], [0] * SMALL_SAMPLES


def luminance(image):
    return np.asarray(image.resize((224, 224)).convert("YCbCr"), np.float32)[None, ..., 0] / 255


def letterboxed(image):
    ratio = 416 / max(image.size)
    canvas = Image.new("RGB", (416, 416), (114,) * 3)
    canvas.paste(image.resize((int(image.width * ratio), int(image.height * ratio))))
    return planes(canvas, scale=1, bgr=True)


def text_crops(width, height, mean, std):
    """Seeded crops of the scans, at 0.6 to 1.1 times the size that the model takes."""
    pages = [Image.open(path).convert("RGB") for path in sorted((DATA / "text").glob("*.jpg"))]
    random, crops = np.random.default_rng(0), []
    while len(crops) < SMALL_SAMPLES:
        page = pages[random.integers(len(pages))]
        zoom = min(random.uniform(0.6, 1.1), page.width / width, page.height / height)
        left, top = random.uniform(0, page.width - zoom * width), random.uniform(0, page.height - zoom * height)
        crop = page.crop((left, top, left + zoom * width, top + zoom * height)).resize((width, height))
        if np.asarray(crop).std() > 20:  # not a margin
            crops.append(planes(crop, mean, std, bgr=True))
    return crops, [0] * SMALL_SAMPLES


CONVOLUTIONAL = {"--int8": 0.9}
TRANSFORMER = {"--int8 --fp8": 0.9, "--int8": 0.75}
PLAIN_INT4 = "--int4 --plain --max-error inf"


def classifier(name, source, hub_class, normal=IMAGENET, variants=CONVOLUTIONAL):
    return Subject(name, source, lambda: imagenet(*normal), accuracy_lost, "top-1 lost", 1.0, variants, hub_class)


def by_error(name, source, load, variants, **more):
    return Subject(
        name, source, load, output_error, "output error", np.inf, variants, most_error=DEFAULT_BUDGET, **more
    )


def small(name, load):
    return by_error(name, f"{name}.onnx", load, {ALL_INT8: 0.0, "--int8": 0.0}, is_small=True)


def small_classifier(name, source):
    return by_error(name, source, lambda: imagenet(*IMAGENET), {"--int8": 0.0}, hub_class="timm", is_small=True)


def detector(name, source, prepare, read, variants, **more):
    return Subject(
        name, source, lambda: photos(prepare), detectors.boxes_lost(read), "% boxes lost", 3.0, variants, **more
    )


SUBJECTS = [
    small("espcn-x3", lambda: photos(luminance)),
    by_error("yolox-nano", "yolox-nano.onnx", lambda: photos(letterboxed), {ALL_INT8: 0.0}),
    small("ultraface-rfb-320", lambda: photos(lambda image: planes(image.resize((320, 240)), 127, 128, 1))),
    small("ppocr-det", lambda: text_crops(320, 192, *IMAGENET)),
    small("ppocr-rec-en", lambda: text_crops(320, 32, 0.5, 0.5)),
    small_classifier("mobilenetv2", "timm/mobilenetv2_100.ra_in1k"),
    small_classifier("mobilenetv3", "timm/mobilenetv3_small_100.lamb_in1k"),
    detector(
        "yolox", "yolox-nano.onnx", letterboxed, detectors.read_yolox, {"--int8": 0.8, "--metric boxes": 0.9},
        most_error=DEFAULT_BUDGET,
    ),
    detector(
        "yolox-nms", "yolox-nano.onnx", letterboxed, detectors.read_lists, {"--int8": 0.0},
        head=detectors.WITH_COUNT, edit=detectors.with_nms, has_lists=True, keeps_up_with="yolox",
    ),
    detector(
        "deimv2", "deimv2-atto.onnx", lambda image: planes(image.resize((320, 320))), detectors.read_deim,
        {"--metric boxes": 0.9}, other_inputs={"orig_target_sizes": np.int64([[320, 320]])}, has_lists=True,
    ),
    detector(
        "detr", "facebook/detr-resnet-50", lambda image: planes(image.resize((320, 320)), *IMAGENET),
        detectors.read_detr, {"--int8": 0.2, "--metric boxes": 0.9}, hub_class="AutoModelForObjectDetection",
        outputs=("y", "boxes"), most_error=DEFAULT_BUDGET,
    ),
    by_error(
        "dinov2", "facebook/dinov2-small", lambda: photos(lambda image: planes(image.resize((224, 224)), *IMAGENET)),
        {"--int8": 0.85}, hub_class="AutoModel",
    ),
    classifier("resnet18", "timm/resnet18.a1_in1k", "timm"),
    classifier("resnet50", "microsoft/resnet-50", "AutoModelForImageClassification"),
    classifier("vit-b", "google/vit-base-patch16-224", "AutoModelForImageClassification", (0.5, 0.5), TRANSFORMER),
    Subject(
        "minilm", "sentence-transformers/all-MiniLM-L6-v2", lambda: pairs("en-test"),
        spearman_lost, "Spearman lost", 0.5, TRANSFORMER, "AutoModel", MEAN_OF_TOKENS,
    ),
    Subject(
        "distilbert", "distilbert/distilbert-base-uncased-finetuned-sst-2-english", reviews,
        accuracy_lost, "accuracy lost", 1.0, TRANSFORMER, "AutoModelForSequenceClassification",
    ),
    Subject(
        "xlmr", "FacebookAI/xlm-roberta-base", lambda: first_sentences("en-test", "de-test", "zh-test"),
        centred_cosine, "centred cosine", 0.98, TRANSFORMER, "AutoModel", MEAN_OF_TOKENS,
    ),
    Subject(
        "gpt2", "openai-community/gpt2", lambda: first_sentences("en-test"),
        perplexity_gained, "% perplexity gained", np.inf, {"--int4": 0.0, PLAIN_INT4: 0.0}, "AutoModelForCausalLM",
        NEXT_TOKEN_LOSS,
    ),
    Subject(
        "minilm-long", "sentence-transformers/all-MiniLM-L6-v2", lambda: first_sentences("en-test"),
        output_error, "error at 384 tokens", 0.10, {"--int8": 0.75}, "AutoModel", lengths=(0, 384),
    ),
    Subject(
        "distilgpt2-long", "distilbert/distilgpt2", lambda: first_sentences("en-test", "en-dev"),
        perplexity_gained, "% perplexity gained at 768 tokens", 3.0, {"--int8": 0.0}, "AutoModelForCausalLM",
        NEXT_TOKEN_LOSS, (48, 768),
    ),
]  # fmt: skip


def tokenizer(subject):
    import transformers  # noqa: PLC0415 - slow to import, and the small models do without

    loaded = transformers.AutoTokenizer.from_pretrained(subject.source)
    loaded.pad_token = loaded.pad_token or loaded.eos_token
    return lambda texts: {
        name: array.astype(np.int64)
        for name, array in loaded(texts, padding=True, return_tensors="np").items()
        if name != "token_type_ids"
    }


def export(subject, example, path):
    """As the benchmark exports its networks, so that a recipe's node names hold there too."""
    import timm  # noqa: PLC0415
    import torch  # noqa: PLC0415
    import transformers  # noqa: PLC0415

    class Wrapper(torch.nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def forward(self, *inputs):
            if subject.hub_class == "timm":
                return self.model(*inputs)
            return self.model(**dict(zip(example, inputs, strict=True)))[: len(subject.outputs)]

    if subject.hub_class == "timm":
        model = timm.create_model(f"hf_hub:{subject.source}", pretrained=True)
    else:
        model = getattr(transformers, subject.hub_class).from_pretrained(subject.source)
        model.config.use_cache = False
    axes = {name: {0: "batch", 1: "length"} if array.ndim == 2 else {0: "batch"} for name, array in example.items()}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Wrapper(model).eval(), tuple(map(torch.from_numpy, example.values())), str(path),
            input_names=list(example), output_names=list(subject.outputs), dynamic_axes=axes, opset_version=17,
            dynamo=False,
        )  # fmt: skip
