"""Checks of the provider for ONNX Runtime: provider.py CHECK [ARGUMENT..]. Each writes its models where it is run."""

import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import quench
from conformance.harness import Tolerance, difference, settings

RANDOM = np.random.default_rng(0)
DEVICE = os.environ.get("DEVICE", "cpu")
OPSETS = '"": 18, "ai.onnx.ml": 3'


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def model_of(text, **weights):
    model = onnx.parser.parse_model(f"<ir_version: 8, opset_import: [{OPSETS}]> {text}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights.items())
    return model.SerializeToString()


def plain(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def profiled(model, **options):
    profiling = onnxruntime.SessionOptions()
    profiling.enable_profiling = True
    profiling.log_severity_level = 3
    return quench.onnxruntime.session(model, profiling, device=DEVICE, tune=False, **options)


def placement(session):
    """How many plans ran, and the operators that ONNX Runtime ran itself."""
    events = json.loads(Path(session.end_profiling()).read_text())
    nodes = {event["name"]: event["args"] for event in events if event["name"].endswith("_kernel_time")}
    others = sorted(node["op_name"] for node in nodes.values() if node["provider"] != quench.onnxruntime.PROVIDER)
    return len(nodes) - len(others), others


def same(got, expected):
    for x, y in zip(got, expected, strict=True):
        for a, b in zip(x, y, strict=True) if isinstance(y, list) else [(x, y)]:
            assert not (problem := difference(a, b, Tolerance())), problem


def agrees(model, samples, plans, others, **options):
    session, reference = profiled(model, **options), plain(model)
    assert type(session) is onnxruntime.InferenceSession
    for sample in samples:
        same(session.run(None, sample), reference.run(None, sample))
    assert (found := placement(session)) == (plans, others), found
    return session


def fails(words, function, *arguments, **options):
    try:
        function(*arguments, **options)
    except Exception as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no error with: {words}")


def cached_plans():
    return {path: path.stat().st_ino for path in Path(os.environ["QUENCH_CACHE"], "plans").iterdir()}


def layers():
    text = """g (float[n, 16] x) => (float[n, 8] y, int64[2, k] found) {
        h = MatMul(x, w)  y = Relu(h)  found = NonZero(y) }"""
    return model_of(text, w=np.arange(128, dtype=np.float32).reshape(16, 8) / 64 - 1)


def with_fallback():
    """Quench has no ai.onnx.ml operators. A skip passes the node, and both sides read one weight."""
    text = """g (float[n, 16] x) => (float[n, 16] y) {
        h = MatMul(x, w)  m = ai.onnx.ml.Normalizer<norm = "L2">(h)  p = MatMul(m, w)  y = Add(p, h) }"""
    return model_of(text, w=normal(16, 16))


def with_unknown_shape():
    """Nothing tells the rank of what the two nodes that fall back give."""
    text = """g (float[n] x, int64[r] shape) => (float[] y) {
        h = Reshape(x, shape)  m = ai.onnx.ml.Binarizer(h)  s = Add(m, h)  y = Softmax(s) }"""
    return model_of(text)


def unknown_shape_samples(*shapes):
    return [{"x": normal(np.prod(shape)), "shape": np.array(shape)} for shape in shapes]


def check_whole():
    samples = [{"x": normal(n, 16)} for n in (1, 5, 0, 5)]
    session, reference = agrees(layers(), samples, 1, []), plain(layers())
    many = [{"x": normal(1 + n % 7, 16)} for n in range(64)]
    with ThreadPoolExecutor(8) as pool:
        for sample, got in zip(many, pool.map(lambda sample: session.run(None, sample), many)):
            same(got, reference.run(None, sample))
    same(session.run(["found"], samples[1]), reference.run(["found"], samples[1]))

    binding, y = session.io_binding(), np.empty((5, 8), np.float32)
    binding.bind_cpu_input("x", samples[1]["x"])
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    same([y], reference.run(["y"], samples[1]))


def check_fallback():
    agrees(with_fallback(), [{"x": normal(n, 16)} for n in (3, 1, 8)], 2, ["Normalizer"])


def check_unknown_shapes():
    samples = unknown_shape_samples((2, 6), (3, 6), (5, 6), (2, 6), (2, 2, 3), (4, 5), (7,))
    session = agrees(with_unknown_shape(), samples, 1, ["Binarizer", "Reshape"])
    with ThreadPoolExecutor(4) as pool:
        for sample, got in zip(samples * 2, pool.map(lambda sample: session.run(None, sample), samples * 2)):
            same(got, plain(with_unknown_shape()).run(None, sample))


def check_other_types():
    text = """g (string[n] words, float[n, 4] x) => (string[n] said, seq(float[1, 4]) rows, float[n, 4] y) {
        numbers = Cast<to = 1>(words)  column = Unsqueeze(numbers, one)  y = Mul(x, column)
        sums = ReduceMax<keepdims = 0>(y, one)  whole = Cast<to = 7>(sums)  said = Cast<to = 8>(whole)
        rows = SplitToSequence(y) }"""
    sample = {"words": np.array(["2", "-3.5"], object), "x": normal(2, 4)}
    agrees(model_of(text, one=np.array([1])), [sample], 1, ["Cast", "Cast", "SplitToSequence"])


def check_control_flow():
    text = """g (float[4] x, bool choice) => (float[4] y, float[4] z) {
        y = If(choice) <then_branch = a () => (float[4] u) { u = Mul(x, w) },
                        else_branch = b () => (float[4] v) { k = Constant<value = float {3}>()  v = Add(x, k) }>
        z = If(choice) <then_branch = c () => (float[4] s) { s = ai.onnx.ml.Binarizer(y) },
                        else_branch = d () => (float[4] t) { t = Neg(y) }> }"""
    samples = [{"x": normal(4), "choice": np.array(choice)} for choice in (True, False)]
    agrees(model_of(text, w=normal(4)), samples, 1, ["Binarizer", "If", "Neg"])


def check_randomness():
    text = "g (float[64] x) => (float[64] y) { a = Abs(x)  noise = RandomNormalLike(a)  y = Add(a, noise) }"
    session, sample = profiled(model_of(text)), {"x": normal(64)}
    assert not np.array_equal(session.run(None, sample), session.run(None, sample))
    assert placement(session) == (2, ["RandomNormalLike"])


def check_defaults():
    text = "g (float[2, 16] x, float[16, 16] w, float b) => (float[2, 16] y) { h = MatMul(x, w)  y = Add(h, b) }"
    w, x = normal(16, 16), {"x": normal(2, 16)}
    model = model_of(text, w=w, b=np.array(2, np.float32))
    session, reference, own = profiled(model), plain(model), w.copy()
    built = cached_plans()
    for sample in (x, x, {**x, "w": own}):
        same(session.run(None, sample), reference.run(None, sample))
    assert cached_plans() == built, "a default is a weight until a run changes it"
    own += 1
    for sample in ({**x, "w": own}, {**x, "b": np.array(5, np.float32)}, x):
        same(session.run(None, sample), reference.run(None, sample))


def check_errors():
    session = quench.onnxruntime.session
    fails('Quench: the option device: "gpu" is no device', session, layers(), device="gpu")
    fails('there is no input "X"', session, layers(), device=DEVICE, max_shapes={"X": (4, 16)})
    bounded = session(layers(), device=DEVICE, max_shapes={"x": (4, 16)})
    fails("the plan takes float32 [n 0..4, 16]", bounded.run, None, {"x": normal(5, 16)})
    assert bounded.run(None, {"x": normal(4, 16)})[0].shape == (4, 8)
    assert bounded.get_providers()[0] == quench.onnxruntime.PROVIDER


def check_users_arguments():
    options = onnxruntime.SessionOptions()
    level = options.graph_optimization_level
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    Path("a model.onnx").write_bytes(with_fallback())
    sample, reference = {"x": normal(3, 16)}, plain("a model.onnx")
    for _ in range(2):
        session = quench.onnxruntime.session(
            Path("a model.onnx"), options, ["CPUExecutionProvider"], [{}], device=DEVICE
        )
        same(session.run(None, sample), reference.run(None, sample))
    assert options.graph_optimization_level == level and not options.has_providers()
    by_name = onnxruntime.InferenceSession(
        "a model.onnx", providers=[(quench.onnxruntime.PROVIDER, {"device": DEVICE})]
    )
    assert by_name.get_providers()[0] == quench.onnxruntime.PROVIDER
    same(by_name.run(None, sample), reference.run(None, sample))


def check_start(*rows):
    """One start of a program, whose log says what it built."""
    onnxruntime.set_default_logger_severity(1)
    quench.onnxruntime.session(layers(), device=DEVICE).run(None, {"x": normal(2, 16)})
    session = quench.onnxruntime.session(with_unknown_shape(), device=DEVICE)
    for sample in unknown_shape_samples(*((int(n), 6) for n in rows)):
        same(session.run(None, sample), plain(with_unknown_shape()).run(None, sample))


def check_quantized(model, plan):
    sample = {"image": RANDOM.random((4, 3, 32, 32), np.float32)}
    same(quench.onnxruntime.session(model, device=DEVICE).run(None, sample), quench.Plan(plan).run(sample).values())


def check_cases(*cases):
    """Folders as tests/conformance writes them. Quench must run every node."""

    def check(case):
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        options.log_severity_level = 3
        options.intra_op_num_threads = 1
        session = quench.onnxruntime.session(case / "model.onnx", options, device=DEVICE, tune=False)
        session.disable_fallback()
        tolerance = Tolerance(**settings(case).get("tolerance", {}))
        for inputs in case.glob("inputs*.npz"):
            expected = np.load(inputs.with_name(inputs.name.replace("inputs", "expected")))
            for name, got in zip(expected, session.run(list(expected), dict(np.load(inputs)))):
                assert not (problem := difference(got, expected[name], tolerance)), f"{case.name}: {name} {problem}"

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        checked = list(pool.map(check, filter(Path.is_dir, map(Path, cases))))
    assert checked
    print(len(checked), "cases match")


if __name__ == "__main__":
    globals()[f"check_{sys.argv[1]}"](*sys.argv[2:])
