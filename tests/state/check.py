"""Steps plans that keep a state, against ONNX Runtime fed by hand: check.py MODELS TOLERANCE CHECK:FORM..

A form is a name from models.py. Its model is MODELS/FORM.onnx, and its plan is FORM.plan.
"""

import ctypes
import sys

import numpy as np
import onnxruntime
import quench
from integrations.lent import Lent
from state.models import KEY_HEADS, PLACES, SIZE, WIDTH, WORDS

RANDOM = np.random.default_rng(0)
MODELS, TOLERANCE = sys.argv[1], float(sys.argv[2])


def agree(found, expected):
    assert found.shape == expected.shape, (found.shape, expected.shape)
    error = np.abs(found - expected).max() / np.abs(expected).max()
    assert error <= TOLERANCE, error


def refuses(call, words):
    try:
        call()
    except quench.Error as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no error with {words}")


class Subject:
    """A context, and the tokens that each of its rows has had."""

    def __init__(self, form, rows):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        self.session = onnxruntime.InferenceSession(f"{MODELS}/{form}.onnx", options)
        self.form, self.plan = form, quench.Plan(f"{form}.plan")
        self.context = quench.Context(self.plan)
        self.texts = [[] for _ in range(rows)]
        self.heard = RANDOM.standard_normal((rows, 7, WIDTH), np.float32)

    def feeds(self, ids, lengths, heard):
        """The rows of a cache that grows end together. Those of one that is written start together."""
        places = np.arange(lengths.max() + ids.shape[1])
        mask = places >= (lengths.max() - lengths)[:, None]
        return {
            "input_ids": ids,
            "attention_mask": np.int64(mask[:, ::-1] if self.form == "grouped" else mask),
            "position_ids": lengths[:, None] + np.arange(ids.shape[1]),
            "write_indices": lengths,
            "encoder_hidden_states": heard,
            "use_cache_branch": np.array([lengths.any()]),
        }

    def whole(self, row):
        """The outputs for all of a row's tokens, in one run with nothing cached."""
        feeds = self.feeds(np.array([self.texts[row]]), np.array([0]), self.heard[row : row + 1])
        empty = np.zeros((1, KEY_HEADS, PLACES if self.form == "static" else 0, SIZE), np.float32)
        outputs = self.session.run(None, {port.name: feeds.get(port.name, empty) for port in self.session.get_inputs()})
        return {port.name: x for port, x in zip(self.session.get_outputs(), outputs, strict=True)}

    def step(self, count=1, place=np.asarray):
        ids = RANDOM.integers(0, WORDS, (len(self.texts), count))
        feeds = self.feeds(ids, np.array([len(text) for text in self.texts]), self.heard)
        outputs = self.context.run({port.name: place(feeds[port.name]) for port in self.plan.inputs})
        assert list(outputs) == ["logits"]
        for row, text in enumerate(self.texts):
            text += list(ids[row])
            agree(outputs["logits"][row], self.whole(row)["logits"][0, -count:])

    def holds(self, row):
        for port in self.plan.states:
            expected = self.whole(row)[port.name.replace("past_key_values", "present")]
            agree(self.context.read_state(port.name, row)[:, :, : expected.shape[2]], expected)


def steps(form):
    """A prompt and its steps, and then another batch."""
    subject = Subject(form, 2)
    for count in 5, 1, 1, 1, 1, 1, 1, 3, 1:
        subject.step(count)
    subject.holds(1)
    subject.context.reset()
    subject.texts, subject.heard = [[]], subject.heard[:1]
    for count in 2, 1:
        subject.step(count)


def rows(form):
    """One row starts again, and another is cut back, while the third goes on."""
    subject = Subject(form, 3)
    context = subject.context
    subject.step(6)
    context.reset(1)
    subject.texts[1] = []
    subject.step()
    subject.step()
    for length, row in (3, 0), (4, 2), (2, None):
        context.cut(length, row)
        subject.texts = [text[:length] if row in (None, k) else text for k, text in enumerate(subject.texts)]
        assert [context.length(k) for k in range(3)] == [len(text) for text in subject.texts]
        subject.step()
        subject.holds(0)
        subject.holds(1)
    refuses(lambda: context.reset(3), "no row 3")
    refuses(lambda: context.cut(-1), "negative")


def full(form):
    """A plan with room for 8 refuses a ninth, and loses nothing by it."""
    subject = Subject(form, 1)
    subject.step(7)
    refuses(lambda: subject.step(2), "the state is full")
    subject.step()
    refuses(subject.step, "the state is full")
    if form == "past":
        subject.context.cut(4)
    subject.texts[0] = subject.texts[0][:4]
    subject.step(4)


def restart(form):
    """In a cache that is written, one row starts again and another is given a shorter length."""
    subject = Subject(form, 3)
    subject.step(6)
    subject.context.reset(1)
    subject.texts[1:] = [], subject.texts[2][:2]
    for _ in range(3):
        subject.step()
    subject.holds(1)


def moved(form):
    """A state that is read from one context goes on in another."""
    subject = Subject(form, 2)
    subject.step(4)
    old, subject.context = subject.context, quench.Context(subject.plan)
    for port in subject.plan.states:
        subject.context.write_state(port.name, old.read_state(port.name))
    subject.step()


def one_graph(form):
    """On the emulator: once the steps have settled, each is a launch of the same CUDA graph."""
    subject, driver = Subject(form, 1), ctypes.CDLL("libcuda.so.1")
    for count in 2, 1, 1, 1, 1:
        subject.step(count)
    made, run = driver.emulated_graphs_made(), driver.emulated_graphs_run()
    for _ in range(3):
        subject.step()
    subject.context.cut(4)
    subject.texts[0] = subject.texts[0][:4]
    subject.step()
    assert (driver.emulated_graphs_made(), driver.emulated_graphs_run()) == (made, run + 4)
    subject.step(2)  # its output is written in place again, where the steps' were copied


def step_with_new_tensors(subject, counts, make):
    """Each input is at an address of its own on the GPU."""
    kept = []

    def place(array):
        kept.append(make(array))
        return Lent(kept[-1])

    for count in counts:
        subject.step(count, place)
    return kept


def few_copies(form):
    """On the emulator: a step copies only its output, and its graph stays the same, though its inputs move."""
    subject, driver = Subject(form, 1), ctypes.CDLL("libcuda.so.1")
    _kept = step_with_new_tensors(subject, [2, 1, 1, 1, 1], np.copy)
    counters = driver.emulated_graphs_made, driver.emulated_graphs_run, driver.emulated_copies
    before = [counter() for counter in counters]
    step_with_new_tensors(subject, [1, 1, 1], np.copy)
    assert [counter() - start for counter, start in zip(counters, before, strict=True)] == [0, 3, 3]
    subject.step()


def new_tensors(form):
    import torch

    subject = Subject(form, 2)
    step_with_new_tensors(subject, [5] + [1] * 8 + [3] + [1] * 8, lambda array: torch.from_numpy(array).cuda())
    subject.step()
    subject.holds(1)


def long(form):
    """Past the ends of tiles of keys."""
    subject = Subject(form, 2)
    for count in [50] + [1] * 40:
        subject.step(count)


def stream(form):
    subject = Subject(form, 2)
    states = {"conv_cache": np.zeros((2, 16, 2), np.float32), "h0": np.zeros((1, 2, 32), np.float32)}
    for number, frames in enumerate([3, 1, 1, 1, 4, 1]):
        if number == 3:
            subject.context.reset(1)
            states["conv_cache"][1] = states["h0"][:, 1] = 0
        inputs = {"x": RANDOM.standard_normal((2, 16, frames), np.float32)}
        expected, states["conv_cache"], states["h0"] = subject.session.run(None, inputs | states)
        agree(subject.context.run(inputs)["y"], expected)
    agree(subject.context.read_state("h0", 1), states["h0"][:, 1:])
    refuses(lambda: subject.context.cut(1), "cannot be cut back")
    refuses(lambda: subject.context.run({"x": inputs["x"][:1]}), "reset the state")


if __name__ == "__main__":
    for word in sys.argv[3:]:
        print(word, flush=True)
        check, form = word.split(":")
        checks = steps, rows, full, restart, moved, one_graph, few_copies, new_tensors, long, stream
        {one.__name__: one for one in checks}[check](form)
