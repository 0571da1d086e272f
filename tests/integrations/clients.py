"""Checks a server of served.py's models through Triton's own client: clients.py CHECK."""

import os
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from tritonclient.http import InferenceServerClient, InferInput, InferRequestedOutput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

CLIENTS = 16
RANDOM = np.random.default_rng(0)


def connect():
    return InferenceServerClient(os.environ["TRITON_URL"])


def infer(client, model, wanted=None, **arrays):
    inputs = [
        InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x) for name, x in arrays.items()
    ]
    result = client.infer(model, inputs, outputs=wanted and [InferRequestedOutput(name) for name in wanted])
    return {output["name"]: result.as_numpy(output["name"]) for output in result.get_response()["outputs"]}


def at_once(model, requests):
    """Each request's outputs, or its error."""
    ready = threading.Barrier(len(requests))

    def send(request):
        with connect() as client:
            ready.wait()
            try:
                return infer(client, model, **request)
            except InferenceServerException as error:
                return error

    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(send, requests))


def fails(words, function, *arguments, **options):
    try:
        function(*arguments, **options)
    except InferenceServerException as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no error with: {words}")


def request(rows=1, length=5):
    return {"x": RANDOM.normal(size=(rows, length)).astype(np.float32), "id": RANDOM.integers(16, size=(rows, 1))}


def check_scaled(sent, got):
    y = sent["x"] * (sent["id"] + 1).astype(np.float32)
    assert isinstance(got, dict) and np.array_equal(got["y"], y), got
    np.testing.assert_allclose(got["sum"], y.sum(1, keepdims=True), atol=1e-4)


def runs_of(model):
    return int(server.get_inference_statistics(model)["model_stats"][0]["execution_count"])


def check_batching():
    server.load_model("scaled")
    before = runs_of("scaled")
    for round in range(4):
        requests = [request(1 + round * i % 3) for i in range(CLIENTS)]
        for sent, got in zip(requests, at_once("scaled", requests)):
            check_scaled(sent, got)
    runs = runs_of("scaled") - before
    print(f"{4 * CLIENTS} requests in {runs} runs")
    assert runs < 4 * CLIENTS
    assert list(infer(server, "scaled", ["sum"], **request())) == ["sum"]


def check_ragged():
    server.load_model("ragged")
    requests = [request(2, 3 + i % 3) for i in range(CLIENTS)]
    for sent, got in zip(requests, at_once("ragged", requests)):
        check_scaled(sent, got)


def check_ensemble():
    """On a GPU, Triton passes the tensor between the two steps in the GPU's memory."""
    server.load_model("twice")
    for count in (1, CLIENTS):
        requests = [request(1 + i % 2) for i in range(count)]
        for sent, got in zip(requests, at_once("twice", requests)):
            scale = (sent["id"] + 1).astype(np.float32)
            assert isinstance(got, dict) and np.array_equal(got["y"], sent["x"] * scale * scale), got


def check_completion():
    server.load_model("bare")
    config = server.get_model_config("bare")
    assert config["max_batch_size"] == 8 and "dynamic_batching" in config, config
    ports = [(port["name"], port["data_type"], port["dims"]) for port in config["input"] + config["output"]]
    assert ports == [
        ("x", "TYPE_FP32", [-1]),
        ("id", "TYPE_INT64", [1]),
        ("y", "TYPE_FP32", [-1]),
        ("sum", "TYPE_FP32", [1]),
    ]
    check_scaled(sent := request(8, 32), infer(server, "bare", **sent))

    server.load_model("above")
    for limit, places in ((0, [[1, 3]]), (9, [[]])):
        got = infer(server, "above", x=np.array([0, 5, -1, 2], np.float32), limit=np.array([limit], np.float32))
        assert got["places"].tolist() == places and got["count"].tolist() == [len(places[0])]


def check_dependent_rows():
    requests = [{"x": RANDOM.normal(size=(2, 4)).astype(np.float32)} for _ in range(CLIENTS)]
    for model in ("centred", "centred_in_batches"):
        server.load_model(model)
        for sent, got in zip(requests, at_once(model, requests)):
            np.testing.assert_allclose(got["y"], sent["x"] - sent["x"].mean(0), atol=1e-6)
    assert server.get_model_config("centred")["max_batch_size"] == 0


def check_bad_requests():
    server.load_model("scaled")
    fails(
        'input "x" is float32 1x33, and the plan takes float32 [n 0..8, length 0..32]',
        infer,
        server,
        "scaled",
        **request(1, 33),
    )
    requests = [request() for _ in range(CLIENTS)]
    requests[5]["id"][:] = 99
    answers = at_once("scaled", requests)
    assert "out of range" in str(answers[5]), answers[5]
    for sent, got in zip(requests[:5] + requests[6:], answers[:5] + answers[6:]):
        check_scaled(sent, got)


def check_bad_models():
    fails("damaged/1/model.plan: ", server.load_model, "damaged")
    fails('"x" is TYPE_FP16 in the configuration and TYPE_FP32 in the plan', server.load_model, "mistyped")
    for _ in range(2):
        server.load_model("bare")
        check_scaled(sent := request(), infer(server, "bare", **sent))
        server.unload_model("bare")


def check_shared_weights():
    def resident():
        return 1024 * int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{os.environ['TRITON_PID']}/status").read_text())[1])

    before = resident()
    server.load_model("heavy")
    at_once("heavy", [{"id": np.array([[i]])} for i in range(CLIENTS)])
    assert resident() - before < 2 * Path("models/heavy/1/model.plan").stat().st_size


def check_served(*names):
    for name in names:
        assert infer(server, name, image=np.zeros((2, 3, 32, 32), np.float32))["logits"].shape == (2, 6)


if __name__ == "__main__":
    with connect() as server:
        globals()[f"check_{sys.argv[1]}"](*sys.argv[2:])
