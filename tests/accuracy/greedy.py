"""Fails unless a plan with a state generates ONNX Runtime's tokens: greedy.py FOLDER [SPEECH.wav..]

FOLDER is an export by Optimum or by ONNX Runtime GenAI's builder. Speech is for Whisper, at 16 kHz in 16 bits.
"""

import subprocess
import sys
import tempfile
import wave
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import quench
from tokenizers import Tokenizer

TOKENS = 100
folder, sounds = Path(sys.argv[1]), sys.argv[2:]
tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))


def plan_of(path, *options):
    with tempfile.NamedTemporaryFile() as file:
        subprocess.run(["plan-build", path, "-o", file.name, *options], check=True, stdout=subprocess.DEVNULL)
        return quench.Plan(file.name)


def session_of(path):
    """GenAI's files let ONNX Runtime round the activations to 8 bits, which is turned off here."""
    model = onnx.load(path)
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                attribute.i = 0
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def by_hand(session, head_size):
    caches = {
        port.name: np.zeros((1, port.shape[1], 0, head_size), np.float32)
        for port in session.get_inputs()
        if port.name.startswith("past")
    }

    def run(inputs):
        logits, *presents = session.run(None, inputs | caches)
        for port, cache in zip(session.get_outputs()[1:], presents, strict=True):
            if cache.size:
                caches[port.name.replace("present", "past_key_values")] = cache
        return {"logits": logits}

    return run


def generate(run, names, prompt, others):
    text, past = list(prompt), 0
    for _ in range(TOKENS):
        inputs = others | {
            "input_ids": np.array([text[past:]]),
            "attention_mask": np.ones((1, len(text)), np.int64),
            "position_ids": np.arange(past, len(text))[None],
            "cache_position": np.arange(past, len(text)),
            "use_cache_branch": np.array([past > 0]),
        }
        past = len(text)
        text.append(int(run({name: inputs[name] for name in names})["logits"][0, -1].argmax()))
    return text[len(prompt) :]


def heard(encoder, sound):
    from transformers import WhisperFeatureExtractor

    with wave.open(sound) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16) / np.float32(32768)
    inputs = dict(WhisperFeatureExtractor()(samples, sampling_rate=16000, return_tensors="np"))
    return encoder[0].run(inputs)["last_hidden_state"], encoder[1].run(None, inputs)[0]


def main():
    path = folder / ("decoder_model_merged.onnx" if sounds else "model.onnx")
    plan, session = plan_of(path, "--state", "auto"), session_of(path)
    encoder = sounds and (plan_of(folder / "encoder_model.onnx"), session_of(folder / "encoder_model.onnx"))
    context, names, agree = quench.Context(plan), [port.name for port in plan.inputs], True
    start = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>" if sounds else "The history of the bicycle"
    prompt = tokenizer.encode(start, add_special_tokens=False).ids
    for sound in sounds or [None]:
        context.reset()
        runs = context.run, by_hand(session, plan.states[0].shape[-1])
        others = [{"encoder_hidden_states": x} for x in heard(encoder, sound)] if sound else [{}, {}]
        own, theirs = (generate(run, names, prompt, other) for run, other in zip(runs, others, strict=True))
        print(f"{np.sum(np.equal(own, theirs))} of {TOKENS} tokens agree: {tokenizer.decode(own)!r}", flush=True)
        agree &= own == theirs
    return not agree


if __name__ == "__main__":
    sys.exit(main())
