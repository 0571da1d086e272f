"""Writes the checksums of an unpacked plan anew. Its members' names come on standard input."""

import ctypes
import sys
from pathlib import Path


class Hash(ctypes.Structure):
    _fields_ = [("low", ctypes.c_uint64), ("high", ctypes.c_uint64)]


xxh128 = ctypes.CDLL("libxxhash.so.0").XXH3_128bits
xxh128.restype, xxh128.argtypes = Hash, [ctypes.c_char_p, ctypes.c_size_t]
folder = Path(sys.argv[1])
with open(folder / "checksums", "w") as checksums:
    for name in sys.stdin.read().split()[:-1]:
        data = (folder / name).read_bytes()
        digest = xxh128(data, len(data))
        print(f"{digest.high:016x}{digest.low:016x}  {name}", file=checksums)
