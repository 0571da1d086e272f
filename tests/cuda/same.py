"""Fails unless two files of outputs agree: same.py A.npz B.npz [TOLERANCE, as a share of the largest magnitude]."""

import sys

import numpy as np

got, wanted = np.load(sys.argv[1]), np.load(sys.argv[2])
assert list(got) == list(wanted)
assert list(wanted)
for name, array in wanted.items():
    slack = float(sys.argv[3] if len(sys.argv) > 3 else 1e-5) * np.abs(array).max(initial=0)  # noqa: PLR2004 - the third argument
    np.testing.assert_allclose(got[name], array, rtol=0, atol=slack, equal_nan=False)
