"""same.py GOT EXPECTED [TOLERANCE]: two .npz files hold arrays of the same shapes, and nearly the same values."""

import sys

import numpy as np

got, expected = map(np.load, sys.argv[1:3])
tolerance = float(sys.argv[3]) if sys.argv[3:] else 1e-5
for name, array in expected.items():
    assert got[name].shape == array.shape, (name, got[name].shape, array.shape)
    np.testing.assert_allclose(got[name], array, atol=tolerance * abs(array).max(), rtol=0, err_msg=name)
