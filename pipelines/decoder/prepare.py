"""Cuts a text into passages of token ids, for the model in a folder: prepare.py FOLDER TEXT.

Alternate passages go to calibration.jsonl and scoring.jsonl, so that the error is measured on text not calibrated on.
"""

import json
import sys
from pathlib import Path

from tokenizers import Tokenizer

LENGTH, MOST = 128, 64

folder, text = map(Path, sys.argv[1:])
ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text.read_text(encoding="utf-8-sig")).ids
passages = [json.dumps({"input_ids": [ids[at : at + LENGTH]]}) for at in range(0, len(ids), LENGTH)][:MOST]
for name, share in (("calibration", passages[::2]), ("scoring", passages[1::2])):
    (folder / f"{name}.jsonl").write_text("\n".join(share) + "\n")
