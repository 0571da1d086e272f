# What the suites on the wheel share.

# use_environment FOLDER: from here on, nothing of the checkout is on a path.
use_environment() {
    PATH=$1/bin:/usr/bin:/bin
    unset PYTHONPATH QUENCH_LIBRARY
    [[ $(command -v plan-build) == "$1/bin/plan-build" ]]
}

# build_for TARGET: the pipeline as far as TARGET.plan, whose record goes to TARGET.jsonl.
build_for() {
    onnx-split model.onnx | onnx-calib --data photos --image plain | onnx-qdq --int8 |
        plan-build --target "$1" -o "$1.plan" >"$1.jsonl"
    holds ".build.target == \"$1\" and .build.share.int8 > 0.9" "$1.jsonl"
}

# runs_on TARGET: the rest of the pipeline, and the module on the same plan.
runs_on() {
    plan-diff <"$1.jsonl" | plan-bench --duration 0 --warm-up 0 >result.jsonl
    holds '.diff.error < 0.1 and .bench.median_ms > 0' result.jsonl
    python - "$1.plan" <<'END'
import sys, numpy, quench
assert quench.__file__.startswith(sys.prefix) and str(quench.paths.tool("plan-run")).startswith(sys.prefix)
assert quench.Plan(sys.argv[1]).run({"image": numpy.ones((2, 3, 32, 32), "f4")})["logits"].shape == (2, 6)
END
}
