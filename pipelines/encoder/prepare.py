"""Downloads an encoder's ONNX file and tokenizes sentences for it: prepare.py REPOSITORY SENTENCES FOLDER.

Alternate sentences go to calibration.jsonl and scoring.jsonl, so that the error is measured on text not calibrated on.
"""

import json
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

repository, text, folder = sys.argv[1:]
hf_hub_download(repository, "onnx/model.onnx", local_dir=folder)
tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json", local_dir=folder))
tokenizer.no_padding()
tokenizer.enable_truncation(512)

sentences = [line for line in Path(text).read_text(encoding="utf-8-sig").splitlines() if line.strip()]
samples = [
    json.dumps({"input_ids": [each.ids], "attention_mask": [each.attention_mask], "token_type_ids": [each.type_ids]})
    for each in tokenizer.encode_batch(sentences)
]
for name, share in (("calibration", samples[::2]), ("scoring", samples[1::2])):
    Path(folder, f"{name}.jsonl").write_text("\n".join(share) + "\n")
