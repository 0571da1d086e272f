"""Builds a model and one ten times its size, and fails when processor time or memory grows much faster than that."""

import os
import sys


def cost(model):
    words = ["plan-build", model, "--target", "cpu", "-o", os.devnull]
    _, status, usage = os.wait4(os.posix_spawnp(words[0], words, os.environ | {"OMP_NUM_THREADS": "1"}), 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


small, large = (cost(model) for model in sys.argv[1:])
print(f"{small[0]:.2f} s and {small[1]:.0f} MB, then {large[0]:.2f} s and {large[1]:.0f} MB")
assert large[0] < 20 * small[0], "quadratic work would give 100"
assert large[1] < 11 * small[1]
