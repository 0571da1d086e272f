"""Gives plan-run arrays of each type for inputs of each type, in the current folder, and compares with NumPy."""

import subprocess

import numpy as np
from onnx import helper
from samples.fixtures import save_copier

TYPES = [np.dtype(code) for code in ("f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?")]
EDGES = [sign * 2**bits + step for bits in (7, 8, 15, 16, 31, 32, 53, 63) for step in (-1, 0, 1) for sign in (1, -1)]
NUMBERS = [0, 1, -1, 2, 0.5, -0.1, 1e-7, 65504, 65519, 65520, 1e39, np.inf, np.nan, *EDGES]


def fits(number, kind):
    if kind.kind == "f":
        return np.isfinite(kind.type(float(number))) or not np.isfinite(float(number))
    low, high = (0, 1) if kind.kind == "b" else (np.iinfo(kind).min, np.iinfo(kind).max)
    return low <= number <= high and number == int(number)


def run(arrays):
    np.savez("x.npz", **arrays)
    words = ["plan-run", "m.plan", "--data", "x.npz", "-o", "y.npz"]
    return subprocess.run(words, capture_output=True, text=True, check=False)


def check(target):
    save_copier("m.onnx", **{kind.name: (helper.np_dtype_to_tensor_dtype(target), [None]) for kind in TYPES})
    subprocess.run(["plan-build", "m.onnx", "--target", "cpu", "-o", "m.plan"], capture_output=True, check=True)
    held = {kind.name: np.array([n for n in NUMBERS if fits(n, kind)], object).astype(kind) for kind in TYPES}
    # Each number fills a stretch of its own, so that it meets the vector loops as well as the careful one.
    good = {name: array[[fits(n, target) for n in array.tolist()]].repeat(1100) for name, array in held.items()}
    assert not run(good).returncode
    for name, array in good.items():
        np.testing.assert_array_equal(np.load("y.npz")[f"{name}_out"], array.astype(target), f"{name} to {target}")
    for name, array in held.items():
        for number in sorted((n for n in array.tolist() if not fits(n, target)), key=abs)[:2]:
            result = run({key: value[:1] for key, value in good.items()} | {name: np.full(9, number, array.dtype)})
            assert f"does not fit {target}" in result.stderr, (name, number, target, result.stderr)


if __name__ == "__main__":
    with np.errstate(over="ignore"):
        for target in TYPES:
            check(target)
