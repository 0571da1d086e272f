"""Times the sweep's networks as the benchmark times its peer: PyTorch FP16, compiled and replayed as a graph."""

import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from catalogue import Network
from steps import turn_on_the_gpu


def time_peer(network: Network, compiled) -> float | None:
    sys.path.append(str(Path(__file__).parents[1] / "bench"))
    import builders
    import peer
    import torch

    try:
        torch.set_num_threads(1)
        peer.config.freezing = True
        module = builders.build(network, "cuda").half()._apply(peer.channels_last)
        module.train().eval()  # which drops what a module has cached in FP32, such as a table of biases
        inputs = builders.tensors(network, network.batch, 3, "cuda")
        inputs = [peer.channels_last(x.half()) if x.is_floating_point() else x for x in inputs]
        module = peer.compiled_whole(module)
        module(*inputs)
    except RuntimeError as failure:
        print(f"{network.name}: the peer failed: {failure}", file=sys.stderr)
        return None
    finally:
        compiled.wait()
    with turn_on_the_gpu(), ThreadPoolExecutor(1) as thread:  # a new thread picks cuDNN's algorithms anew
        return thread.submit(peer.replay_milliseconds, module, inputs).result()


def time_peers(networks: list[Network], jobs: int) -> dict[str, float | None]:
    """So many compile side by side, and are then timed in turn on the quiet card."""
    context, times = multiprocessing.get_context("spawn"), []
    for first in range(0, len(networks), jobs):
        wave = networks[first : first + jobs]
        with context.Manager() as manager, context.Pool(len(wave)) as pool:
            compiled = manager.Barrier(len(wave))
            times += pool.starmap(time_peer, [(network, compiled) for network in wave], chunksize=1)
    return {network.name: time for network, time in zip(networks, times, strict=True)}
