"""Checks the module's calls for the pipeline, beside the files of the manual's examples."""

from pathlib import Path

import quench
from integrations.provider import fails

odd = Path("-a 'model'.onnx")
odd.write_bytes(Path("model.onnx").read_bytes())
(whole,) = quench.split(odd)
assert len(quench.split(whole, parts=2)) == 2

quantized = quench.quantize(
    whole, data=Path("photos"), image="plain", exclude=["Gemm", "^Gemm$"], fp8=False, recipe=None
)
built = quench.build({**quantized, "mine": Path("kept")}, target="cpu", max_shapes={"image": (4, 3, 32, 32)})
assert built["mine"] == "kept" and 0.9 < built["build"]["share"]["int8"] < 1, built
assert 0 < quench.diff(built)["diff"]["error"] < 0.1
assert quench.info(built["plan"])["info"]["programs"][0]["target"] == "cpu"
assert quench.Plan(built["plan"]).inputs[0].shape == (None, 3, 32, 32)

fails("missing.onnx: No such file", quench.build, "missing.onnx")
fails("--target", quench.build, odd, targte="cpu")
fails("\n  try: image", quench.build, odd, max_shapes={"imgae": (1, 3, 32, 32)})
fails("error", quench.diff, built, max_error=1e-9)
