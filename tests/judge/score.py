"""Scores a plan's outputs as a user would: score.py EXPECTED.npz GOT.npz prints the worst output's error.

Expected values that are NaN, or as large as a mask's fill, are left out.
"""

import sys

import numpy as np

FILL = 500


def error(expected, got):
    if expected.size != got.size:
        return 1e30
    expected, got = expected.ravel(), got.ravel()
    live = np.abs(expected) < FILL
    if not live.any():
        live = np.isfinite(expected)
    expected, got = expected[live].astype(np.float64), got[live]
    return float(np.nan_to_num(np.sqrt(np.mean((got - expected) ** 2)) / (expected.std() or 1), nan=1e30))


if __name__ == "__main__":
    expected, got = (np.load(path) for path in sys.argv[1:])
    print(max(error(expected[name], got[name]) for name in expected))
