"""Makes Quench plans, and runs them on NumPy arrays, or on CUDA arrays without a copy.

>>> outputs = quench.Plan("model.plan").run({"image": image})
"""

import ctypes
import functools
import itertools
import operator
import os
import re
import threading
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from . import onnxruntime, paths
from ._arrays import GpuArrays, HostArrays, type_number
from ._dlpack import DlpackArrays, cuda_owner
from ._error import Error, failure
from ._library import ANY_DEVICE, CPU, DEVICE, TYPE_NAMES, CError, CTensor, library, tensor_packer
from .pipeline import Manifest, bench, build, calibrate, diff, info, quantize, split

__all__ = ["Context", "Error", "Plan", "Port", "onnxruntime", "paths"]
__all__ += ["Manifest", "bench", "build", "calibrate", "diff", "info", "quantize", "split"]

_Arrays = HostArrays | GpuArrays | DlpackArrays
_Size = tuple[tuple[int, ...], int]  # a shape, and its bytes, which are 0 if it depends on the data
_CHEAP_COPY_BYTES = 16 << 20  # as in lib/runtime/context.c


@dataclass(frozen=True)
class Port:
    """An input or an output. A size that varies is None."""

    name: str
    dtype: str
    shape: tuple[int | None, ...]


def _failure(error: CError) -> Error:
    return failure(error.message.decode(errors="replace"), error.hint.decode(errors="replace"))


def _device_number(device: str | None) -> int:
    if device is None or device == "cpu":
        return ANY_DEVICE if device is None else CPU
    if match := re.fullmatch(r"cuda(?::(\d{1,4}))?", device):
        return int(match[1] or 0)
    raise ValueError(f'"{device}" is no device: give cpu, cuda or cuda:N')


def _row_number(row: int | None) -> int:
    if row is not None and not 0 <= row < 2**31:
        raise Error(f"there is no row {row}")
    return -1 if row is None else row


def _describe(arrays: _Arrays, value: Any) -> tuple[Any, Any, bytes]:
    """The array that holds the value's data, its shape, and a C tensor for it."""
    array, address = arrays.take(value)
    shape = array.shape
    return array, shape, tensor_packer(len(shape))(type_number(array.dtype), len(shape), *shape, address)


def _free_with(owner: object, free: Callable[[int], None], pointer: int) -> None:
    """Not at exit, when a daemon thread may still be in a run."""
    weakref.finalize(owner, free, pointer).atexit = False


class _Exclusive:
    """A lock that refuses a second thread, where waiting would hide that a context is shared."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        if not self._lock.acquire(blocking=False):
            raise Error("another thread is using this Context\n  try: give each thread a Context, or call Plan.run")

    def __exit__(self, *_: object) -> None:
        self._lock.release()


class _Loaded:
    """The C plan. Each context's finalizer holds it, so it is freed after them."""

    def __init__(self, path: bytes, device: int) -> None:
        error = CError()
        self.pointer: int = library.quench_plan_load(path, device, error)
        if not self.pointer:
            raise _failure(error)
        _free_with(self, library.quench_plan_free, self.pointer)
        self.device: int = library.quench_plan_device(self.pointer)
        self.inputs = self._ports(library.quench_plan_input)
        self.optional_inputs = self._ports(library.quench_plan_optional_input)
        self.outputs = self._ports(library.quench_plan_output)
        self.states = self._ports(library.quench_plan_state)

    def _ports(self, port_at: Any) -> tuple[Port, ...]:
        pointers = itertools.takewhile(bool, (port_at(self.pointer, index) for index in itertools.count()))
        return tuple(
            Port(c.name.decode(), TYPE_NAMES[c.type], tuple(None if size < 0 else size for size in c.dims[: c.rank]))
            for c in (pointer.contents for pointer in pointers)
        )

    def free_context(self, pointer: int) -> None:
        library.quench_context_free(pointer)


class Context:
    """The memory for runs of a plan, one at a time. Using it from two threads at once raises Error."""

    def __init__(self, plan: "Plan") -> None:
        self._plan = plan._loaded
        self._error = ctypes.pointer(CError())
        address = library.quench_context_new(self._plan.pointer, self._error)
        self._check(address)
        _free_with(self, self._plan.free_context, address)
        self._pointer = ctypes.c_void_p(address)
        self._exclusive = _Exclusive()
        self._host = HostArrays()
        self._tensor = CTensor()
        self._names = {port.name for port in self._plan.inputs}
        self._optional_names = {port.name for port in self._plan.optional_inputs}
        self._order = [port.name for port in self._plan.inputs + self._plan.optional_inputs]
        self._may_step = bool(self._plan.states) and self._plan.device != CPU
        self._in_use: list[Any] = []
        self._input_shapes: list[Any] = [None] * len(self._order)  # of the last run
        self._sizes: list[_Size] = []  # of its outputs
        self._step_changes: list[bool] | None = None  # the inputs whose shapes each step changes, while there are steps

    def run(self, inputs: Mapping[str, Any], *, wait: bool = True) -> dict[str, Any]:
        """Returns new arrays, or CUDA arrays of an input's library if any input is one.

        PyTorch's tensors run on its current stream. Without `wait`, such a run returns once it is queued, and `wait()`
        reports a failure in it.
        """
        if inputs.keys() != self._names and inputs.keys() - self._optional_names != self._names:
            raise Error(f"the plan takes the inputs {sorted(self._names)}, and was given {sorted(inputs)}")
        with self._exclusive:
            return self._run(inputs, wait)

    def wait(self) -> None:
        """Waits for the runs so far."""
        with self._exclusive:
            self._wait()

    def reset(self, row: int | None = None) -> None:
        """Starts a row's state again, or that of all rows."""
        with self._exclusive:
            self._check(library.quench_state_reset(self._pointer, _row_number(row), self._error))

    def length(self, row: int | None = None) -> int:
        """The positions that a row has in the states that runs append to. With no row, the most that any has."""
        with self._exclusive:
            length: int = library.quench_state_length(self._pointer, _row_number(row))
        if length < 0:
            raise Error(f"there is no row {row}")
        return length

    def cut(self, length: int, row: int | None = None) -> None:
        """Keeps at most the first `length` of those positions, in a row or in each."""
        with self._exclusive:
            self._check(library.quench_state_cut(self._pointer, _row_number(row), length, self._error))

    def read_state(self, name: str, row: int | None = None) -> Any:
        """A NumPy copy of a state, or of one of its rows."""
        index = self._state_index(name)
        with self._exclusive:
            self._check(library.quench_state_read(self._pointer, index, _row_number(row), self._tensor, self._error))
            return self._host.copy(self._tensor_size()[0], self._plan.states[index].dtype, self._tensor.data)

    def write_state(self, name: str, value: Any) -> None:
        """Gives a state the shape and contents of a NumPy array."""
        index = self._state_index(name)
        with self._exclusive:
            _held, _, tensor = _describe(self._host, value)
            self._check(library.quench_state_write(self._pointer, index, tensor, self._error))

    def _state_index(self, name: str) -> int:
        names = [port.name for port in self._plan.states]
        if name not in names:
            raise Error(f'the plan has no state "{name}"; it has {names}')
        return names.index(name)

    def _run(self, inputs: Mapping[str, Any], wait: bool) -> dict[str, Any]:
        """A GPU idles from one wait to the next enqueue, so work is put after the enqueue where it can be."""
        arrays, stream, shapes = self._set_inputs(inputs)
        early = self._set_outputs(arrays, shapes)
        self._check(library.quench_enqueue(self._pointer, stream, self._error))
        outputs = {
            port.name: early[index] if index in early else self._copy_output(arrays, index)
            for index, port in enumerate(self._plan.outputs)
        }
        if wait or not isinstance(arrays, GpuArrays):
            self._wait()
        return outputs

    def _wait(self) -> None:
        self._check(library.quench_wait(self._pointer, self._error))

    @functools.cached_property
    def _gpu(self) -> GpuArrays:
        return GpuArrays(self._plan.device)

    def _check(self, done: object) -> None:
        if not done:
            raise _failure(self._error.contents)

    def _tensor_size(self) -> _Size:
        shape = tuple(self._tensor.dims[: self._tensor.rank])
        return shape, 0 if -1 in shape else library.quench_tensor_bytes(self._tensor)

    def _set_inputs(self, inputs: Mapping[str, Any]) -> tuple[_Arrays, int | None, list[Any]]:
        """Returns the kind of the outputs, the stream to run on, and the inputs' shapes."""
        values = [*map(inputs.get, self._order)]
        owners = [*map(cuda_owner, values)]
        on_gpu: _Arrays = self._host
        if "dlpack" in owners:
            on_gpu = DlpackArrays(values[owners.index("dlpack")], self._plan.device)
        elif "torch" in owners:
            on_gpu = self._gpu
        shapes = []
        for index, value in enumerate(values):
            arrays = on_gpu if owners[index] else self._host
            shape = tensor = None
            if value is not None or index < len(self._names):
                values[index], shape, tensor = _describe(arrays, value)
            self._check(library.quench_set_input(self._pointer, index, tensor, arrays.memory, self._error))
            shapes.append(shape)
        self._in_use = values
        makes_none = isinstance(on_gpu, DlpackArrays) and not on_gpu.library
        return self._host if makes_none else on_gpu, on_gpu.stream(), shapes

    def _output_size(self, index: int) -> _Size:
        self._check(library.quench_output_shape(self._pointer, index, self._tensor, self._error))
        return self._tensor_size()

    def _set_outputs(self, arrays: _Arrays, shapes: list[Any]) -> dict[int, Any]:
        """Makes the outputs that the run writes in place, by their numbers. The others are copied after it.

        A decoder's steps show as inputs that keep changing their shapes while the outputs keep small ones. The runtime
        would copy those outputs anyway, so they are made once the step has started.
        """
        changes = [*map(operator.ne, shapes, self._input_shapes)]
        if changes == self._step_changes:
            self._input_shapes = shapes
            return {}
        self._step_changes, sizes = None, self._sizes
        if True in changes or self._plan.states or not sizes:
            sizes = [self._output_size(index) for index in range(len(self._plan.outputs))]
        is_step = self._may_step and True in changes and sizes == self._sizes
        is_step = is_step and sum(size for _, size in sizes) <= _CHEAP_COPY_BYTES
        self._input_shapes, self._sizes = shapes, sizes
        outputs = {}
        for index, (shape, size) in enumerate(sizes):
            address = None
            if not is_step and -1 not in shape:
                outputs[index], address = arrays.new(shape, self._plan.outputs[index].dtype)
            self._check(library.quench_set_output(self._pointer, index, address, size, arrays.memory, self._error))
        self._step_changes = changes if is_step else None
        return outputs

    def _copy_output(self, arrays: _Arrays, index: int) -> Any:
        self._check(library.quench_get_output(self._pointer, index, DEVICE, self._tensor, self._error))
        shape, size = self._tensor_size()
        array, address = arrays.new(shape, self._plan.outputs[index].dtype)
        self._check(library.quench_copy_output(self._pointer, index, address, size, arrays.memory, self._error))
        return array


class Plan:
    """A plan, loaded on "cpu", "cuda" or "cuda:N"; by default on the GPU if it can be. Threads may share it."""

    def __init__(self, path: str | os.PathLike[str], device: str | None = None) -> None:
        self._loaded = _Loaded(os.fsencode(path), _device_number(device))
        self._local = threading.local()
        self.device = "cpu" if self._loaded.device == CPU else f"cuda:{self._loaded.device}"
        self.inputs = self._loaded.inputs
        self.optional_inputs = self._loaded.optional_inputs
        self.outputs = self._loaded.outputs
        self.states = self._loaded.states

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Context.run, in a context of the calling thread's own."""
        context: Context | None = getattr(self._local, "context", None)
        if context is None:
            context = self._local.context = Context(self)
        return context.run(inputs)
