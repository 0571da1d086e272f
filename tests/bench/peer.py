"""The PyTorch side, a process a workload: the time of compiled FP16 as one CUDA graph, and FP32 reference outputs."""

import gc
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import torch
from networks import exported_module, peer_module, set_parameters, weight_table
from torch import Tensor, nn
from torch._inductor import config
from weights import read_table
from workloads import Workload, random_inputs

TIMED_SECONDS = 0.7


def device_inputs(workload: Workload, seed: int) -> list[Tensor]:
    return [torch.from_numpy(x).cuda() for x in random_inputs(workload.network, workload.size, seed).values()]


def load_weights(module: nn.Module, graph: Path, model: Path) -> None:
    """Gives the exported module the model's own weights, on the GPU, to run in FP32."""
    stored = np.memmap(model.with_suffix(".weights"), np.float32, "c")
    torch.backends.cudnn.benchmark = torch.backends.cudnn.allow_tf32 = False
    values = {}
    for weight in read_table(graph):
        flat = torch.from_numpy(stored[weight.offset // 4 :][: np.prod(weight.shape)]).cuda()
        values[weight.parameter] = flat.view(weight.shape).T if weight.transposed else flat.view(weight.shape)
    set_parameters(module, values)
    module.cuda()


def reference_outputs(workload: Workload, module: nn.Module, graph: Path, model: Path) -> list[list[np.ndarray]]:
    """What the exported module gives for the timed input, and for another."""
    load_weights(module, graph, model)
    results = [module(*device_inputs(workload, seed)) for seed in (1, 2)]
    return [[x.cpu().numpy() for x in (result if isinstance(result, tuple) else [result])] for result in results]


def half_module(network: str, graph: Path) -> nn.Module:
    module = peer_module(network)
    exported = {weight.parameter: weight for weight in read_table(graph)}
    values = {}
    for name, weight in weight_table(module).items():
        spread = exported.get(name, weight)
        values[name] = torch.empty(weight.shape, dtype=torch.half, device="cuda").normal_(spread.mean, spread.deviation)
    set_parameters(module, {name: channels_last(value) for name, value in values.items()})
    return module.cuda()


def channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x


def replay_milliseconds(module: nn.Module, inputs: list[Tensor], seconds: float = TIMED_SECONDS) -> float:
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)  # it is set for each thread
    graph = torch.cuda.CUDAGraph()
    for _ in range(3):
        module(*inputs)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        module(*inputs)
    times: list[float] = []
    stop = time.monotonic() + seconds
    while time.monotonic() < stop or len(times) < 10:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        torch.cuda.synchronize()
        times.append(start.elapsed_time(end))
    return statistics.median(times)


def compiled_whole(module: nn.Module) -> nn.Module:
    """`Module.compile` may take a Sequential's layers one by one, and leave all but the first few uncompiled."""
    torch._dynamo.config.fail_on_recompile_limit_hit = True
    return torch.compile(module, dynamic=False)


def time_compiled(workload: Workload, graph: Path, parent: Connection) -> float:
    inputs = [channels_last(x.half()) if x.is_floating_point() else x for x in device_inputs(workload, 1)]
    module = half_module(workload.network, graph)
    config.freezing = workload.table == "modern" or workload.network == "conformer"
    module = compiled_whole(module)
    module(*inputs)
    torch.cuda.empty_cache()
    parent.recv()
    parent.send("compiled")
    parent.recv()
    with ThreadPoolExecutor(1) as thread:  # a new thread has an empty cuDNN cache, so algorithms are picked now
        return thread.submit(replay_milliseconds, module, inputs).result()


def serve(workload: Workload, graph: Path, model: Path, parent: Connection) -> None:
    """Answers three requests: that it has compiled, its time on the now quiet card, and the reference outputs."""
    os.nice(10)
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    exported = exported_module(workload.network)
    milliseconds = time_compiled(workload, graph, parent)
    torch.compiler.reset()
    gc.collect()
    torch.cuda.empty_cache()
    parent.send(milliseconds)
    parent.recv()
    parent.send(reference_outputs(workload, exported, graph, model))
