"""A stage that quantizes with ONNX Runtime: `quantize.py OUTPUT.onnx` reads one manifest and writes one.

The manifest's `data` is an .npz file keyed by input name, or a folder of them.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization


class Samples:
    """What ONNX Runtime asks of a calibration reader."""

    def __init__(self, data: Path) -> None:
        self.files = iter(sorted(data.glob("*.npz")) if data.is_dir() else [data])

    def get_next(self) -> dict[str, Any] | None:
        file = next(self.files, None)
        return None if file is None else dict(np.load(file))


def quantize(record: dict[str, Any], output: Path) -> dict[str, Any]:
    unfinished = output.with_suffix(".part.onnx")
    quantization.quantize_static(
        onnx.load(record["model"]),
        unfinished,
        Samples(Path(record["data"])),
        quant_format=quantization.QuantFormat.QDQ,
        per_channel=onnx_opset(record["model"]) >= 13,
    )
    unfinished.replace(output)
    return {"source": record["model"], "model": str(output)}


def onnx_opset(path: str) -> int:
    imports = onnx.load(path, load_external_data=False).opset_import
    return max(int(each.version) for each in imports if not each.domain)


def main() -> int:
    record = json.loads(sys.stdin.readline())
    try:
        if "error" not in record:
            record |= quantize(record, Path(sys.argv[1]))
    except Exception as failure:  # whatever went wrong belongs in the record
        record["error"] = {"tool": "quantize.py", "message": f"{type(failure).__name__}: {failure}"}
    print(json.dumps(record))
    return int("error" in record)


if __name__ == "__main__":
    sys.exit(main())
