"""Fails unless two statistics files agree but for rounding: same_statistics.py FIRST SECOND"""

import json
import sys

import numpy as np


def close(first, second):
    np.testing.assert_allclose(first, second, rtol=1e-3, atol=1e-4 * np.abs(second).max())


def sums(array):
    return array[..., 1] * 2.0**64 + array[..., 0].astype(np.uint64)


def main(first, second):
    headers = [json.loads(bytes(file["header"]))["tensors"] for file in (first, second)]
    for number, (ours, theirs) in enumerate(zip(*headers, strict=True)):
        assert (ours["name"], ours["count"]) == (theirs["name"], theirs["count"])
        close(ours["peak"], theirs["peak"])
        if ours["channels"]:
            close(first[f"{number}/range"], second[f"{number}/range"])
            close(sums(first[f"{number}/sums"]), sums(second[f"{number}/sums"]))
            binned = [file[f"{number}/bins"][:, 1].sum() for file in (first, second)]
            assert binned[0] == binned[1] >= ours["count"] * ours["channels"]  # samples made louder are only binned


if __name__ == "__main__":
    main(*map(np.load, sys.argv[1:]))
