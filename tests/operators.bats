# Operators give ONNX's answers, and what is not supported is refused by name.
load helpers

# model OPSET TEXT: writes model.onnx from a graph in ONNX's text format.
model() {
    "$PYTHON" -c 'import onnx, sys; onnx.save(onnx.parser.parse_model(sys.argv[1]), "model.onnx")' \
        "<ir_version: 10, opset_import: [\"\" : $1, \"custom\" : 1]> $2"
}

@test "ONNX's node tests pass or are refused, in the numbers that the manual gives" {
    conformance nodes cases
    run -0 conformance harness cases/*
    contains "$(<"$ROOT/docs/reference/operators.md")" "${lines[-1]}"
}

# bats test_tags=unsanitized
@test "they also pass with constant operands and free sizes" {
    conformance nodes cases --form dynamic
    conformance harness cases/*
}

@test "control flow, old opsets and ONNX Runtime's own operators match it at three shapes" {
    conformance graphs cases
    conformance harness cases/*
}

@test "the harness tells a wrong answer" {
    conformance graphs cases
    cp cases/doubles/inputs0.npz cases/doubles/inputs1.npz
    run -1 conformance harness cases/doubles
    contains "$output" "wrong: doubles"
}

@test "the harness allows only the refusal that a case names" {
    mkdir case
    model 20 'g (float[2] x) => (float[2] y) { y = custom.Magic (x) }'
    mv model.onnx case/ && touch case/inputs0.npz
    echo '{"refusal": "Sorcery"}' >case/case.json
    run -1 conformance harness case
    contains "$output" "0 refused, 1 failed"
    echo '{"refusal": "Magic"}' >case/case.json
    conformance harness case
}

@test "the manual's table is the one that the tools have" {
    diff <(onnx-info --list-operators) <(sed -n '/^| operator | family |/,$p' "$ROOT/docs/reference/operators.md")
}

@test "every unsupported node is listed at once, those in subgraphs too" {
    model 20 'g (float[2] x, bool c) => (float[2] y) {
        [first] a = custom.Magic (x)
        y = If (c) <then_branch = t () => (float[2] b) { [second] b = StringConcat (a, a) },
                    else_branch = e () => (float[2] d) { d = Relu (a) }> }'
    run -1 plan-build --target cpu model.onnx
    contains "$output" '"first": the operator custom.Magic' '"second": the operator StringConcat'
}

@test "an opset newer than the newest known is refused" {
    model 99 'g (float[2] x) => (float[2] y) { y = Relu (x) }'
    run -1 plan-build --target cpu model.onnx
    contains "$output" "opset 99"
}

@test "a node that does not fit its operands is named, with the cause" {
    model 17 'g (float[1,3,8,8] x, float[4,3,3] w) => (float[?,?,?,?] y) { [stem] y = Conv (x, w) }'
    run -1 plan-build --target cpu model.onnx
    contains "$output" 'node "stem"' "the kernel has 1 axes and the input has 2 spatial ones"
}

@test "a shape for a mistyped input suggests the nearest name" {
    model 17 'g (float[N] pixels) => (float[N] y) { y = Relu (pixels) }'
    run ! plan-build --target cpu model.onnx --max-shapes pixls:4
    contains "$output" pixls pixels
}

@test "a branch that cannot run fails only the runs that take it" {
    model 17 'g (float[N] x) => (float[N] y) <int64 two = {2}> {
        n = Size (x)
        c = Equal (n, two)
        y = If (c) <then_branch = t () => (a) { a = Relu (x) }, else_branch = e () => (b) { [bad] b = Det (x) }> }'
    plan-build --target cpu model.onnx -o model.plan
    plan-run model.plan --shapes x:2
    run -1 plan-run model.plan --shapes x:3
    contains "$output" "else branch is taken" '"bad"'
}

@test "random operators have the right distributions" {
    model 17 'g (float[1] x) => (float[100000] u, float[100000] n, float[100000] b, int32[1,100000] m)
        <float[1,2] logits = {0, 1.0986}> {
        u = RandomUniform <shape = [100000], low = 0.2, high = 0.4> ()
        n = RandomNormal <shape = [100000], mean = 1.0, scale = 2.0> ()
        b = Bernoulli (u)
        m = Multinomial <sample_size = 100000> (logits) }'
    plan-build --target cpu model.onnx | plan-run --shapes x:1 -o out.npz
    "$PYTHON" -c '
import numpy as np
out = np.load("out.npz")
seen = [out["u"].min(), out["u"].max(), out["n"].mean(), out["n"].std(), out["b"].mean(), out["m"].mean()]
np.testing.assert_allclose(seen, [0.2, 0.4, 1, 2, 0.3, 0.75], rtol=0.02)'
}

@test "nested loops that unroll to billions of nodes are refused quickly" {
    local body='y0 = Identity (x)' level
    for level in {1..10}; do
        body="y$level = Loop (eight, \"\", x) <body = b (int64 i$level, bool c$level, float v$level)
            => (bool c$level, float y$((level - 1))) { $body }>"
    done
    model 17 "g (float x) => (float y10) <int64 eight = {8}> { $body }"
    run -1 capped 30 2000 plan-build --target cpu model.onnx
    contains "$output" "unfold to more than"
}
