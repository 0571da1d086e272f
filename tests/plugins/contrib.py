"""Writes cases of ONNX Runtime's own and of withdrawn operators, with its results: contrib.py FOLDER [NAME..]"""

from functools import partial

import numpy as np
from cases import RANDOM, model_of, noise, run_standard, write_cases
from onnx import helper

CASES = []


def case(name, operator, inputs, weights=None, outputs=("y",), order=None, opset=19, **settings):
    def make():
        domain = "com.microsoft" if opset == 19 else ""
        node = helper.make_node(operator, order or [*inputs, *(weights or {})], outputs, domain=domain, **settings)
        model = model_of([node], inputs, outputs, (), weights, opset)
        return model, [(inputs, run_standard(model, inputs))]

    make.__name__ = name
    CASES.append(make)


def flags(*shape):
    return np.int32((RANDOM.random(shape) < 0.6) | (np.arange(shape[-1]) == 0))


MASKS = {
    "lengths": np.int32([5, 2]),
    "ends_and_starts": np.int32([5, 4, 1, 2]),
    "keys": flags(2, 5),
    "one_flag": np.int32([[1], [1]]),
    "pairs": flags(2, 5, 5),
}
for kind, mask in MASKS.items():
    given, weights = {"x": noise(2, 5, 16), "mask": mask}, {"w": noise(16, 48) / 4, "b": noise(48)}
    case(f"attention_{kind}", "Attention", given, weights, order=["x", "w", "b", "mask"], num_heads=2)
for kind in "lengths", "keys", "pairs":
    given = {name: noise(2, 5, 16) for name in "qkv"} | {"mask": MASKS[kind]}
    case(f"heads_{kind}", "MultiHeadAttention", given, order=[*"qkv", "", "mask"], num_heads=2)


def grouped(name, tokens, lengths, packed=False, extra=None, **settings):
    """`lengths` count the new tokens."""
    inputs = {"q": noise(len(lengths), tokens, 128 if packed else 64)}
    inputs |= {} if packed else {name: noise(len(lengths), tokens, 32) for name in "kv"}
    inputs |= {name: noise(len(lengths), 2, max(lengths) - tokens, 16) for name in ("past_k", "past_v")}
    inputs |= {"last": np.int32(lengths) - 1, "total": np.array(max(lengths), np.int32)}
    order = ["q", *(["", ""] if packed else "kv"), "past_k", "past_v", "last", "total", *(extra or {})]
    order = [name if not name.startswith("no") else "" for name in order]
    weights = {name: x for name, x in (extra or {}).items() if not name.startswith("no")}
    outputs = ["y", "present_k", "present_v"]
    case(name, "GroupQueryAttention", inputs, weights, outputs, order, num_heads=4, kv_num_heads=2, **settings)


TURNS = {"cos": np.cos(noise(32, 8)), "sin": np.sin(noise(32, 8))}
grouped("grouped_prompt", 6, [6, 6], extra=TURNS, do_rotary=1)
grouped("grouped_step", 1, [9, 4], packed=True, extra=TURNS, do_rotary=1, rotary_interleaved=1, scale=0.4)
grouped("grouped_window", 3, [11], local_window_size=4, softcap=2.0)
grouped("grouped_sinks", 1, [7, 7], extra=dict.fromkeys(["no1", "no2", "no3", "no4"]) | {"sinks": noise(4)})

for bits in 4, 8:
    table = {"codes": RANDOM.integers(0, 256, (10, 8 * bits), np.uint8), "scales": noise(10, 4)}
    table["zeros"] = RANDOM.integers(0, 256, (10, bits // 2), np.uint8)
    given, order = {"ids": np.int64([[0, 9, -2], [3, 3, 1]])}, ["codes", "ids", "scales", "zeros"]
    case(f"gather_{bits}", "GatherBlockQuantized", given, table, order=order, bits=bits, block_size=16)

withdrawn = partial(case, inputs={"x": noise(2, 3, 6, 7)}, opset=8)
withdrawn("image_scaler", "ImageScaler", scale=0.5, bias=[1.0, 2.0, 3.0])
withdrawn("scale", "Scale", scale=3.0)
withdrawn("affine", "Affine", alpha=2.0, beta=-1.0)
withdrawn("scaled_tanh", "ScaledTanh", alpha=2.0, beta=0.5)
withdrawn("parametric_softplus", "ParametricSoftplus", alpha=2.0, beta=0.5)
withdrawn("crop", "Crop", border=[1, 2, 0, 1])
withdrawn("crop_to_size", "Crop", border=[1, 2, 0, 0], scale=[3, 4])
withdrawn("dynamic_slice", "DynamicSlice", weights={k: np.int64([n]) for k, n in {"a": 1, "b": -1, "c": 2}.items()})

if __name__ == "__main__":
    write_cases(CASES)
