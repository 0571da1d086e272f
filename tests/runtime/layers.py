"""Layers for the CPU's benchmarks, as the shape of x, the nodes, and the constants. A tuple is seeded weights."""

STEPS = 100


def recurrent(kind, width, batch):
    as_exported, rows = (", linear_before_reset = 1", 3 * width) if kind == "GRU" else ("", 4 * width)
    weights = {"w": (1, rows, width), "r": (1, rows, width), "b": (1, 2 * rows)}
    return (STEPS, batch, width), f"y = {kind}<hidden_size = {width}{as_exported}>(x, w, r, b)", weights


def pool(kind, channels, side, taps, stride):
    """Between two thin convolutions, which give it the layout that it has in a network."""
    window = f"kernel_shape = {[taps] * 2}, strides = {[stride] * 2}, pads = {[taps // 2] * 4}"
    nodes = f"wide = Conv(x, up) pooled = {kind}Pool<{window}>(wide) y = Conv(pooled, down)"
    return (1, 3, side, side), nodes, {"up": (channels, 3, 1, 1), "down": (16, channels, 1, 1)}


def pad(mode, shape, pads):
    return shape, f'y = Pad<mode = "{mode}">(x, pads)', {"pads": pads * 2}


LAYERS = {
    "lstm-64-batch-1": recurrent("LSTM", 64, 1),
    "lstm-256-batch-1": recurrent("LSTM", 256, 1),
    "lstm-512-batch-16": recurrent("LSTM", 512, 16),
    "gru-128-batch-1": recurrent("GRU", 128, 1),
    "gru-256-batch-32": recurrent("GRU", 256, 32),
    "max-pool-3-stride-1": pool("Max", 256, 28, 3, 1),
    "max-pool-3-stride-2": pool("Max", 64, 112, 3, 2),
    "max-pool-5-stride-1": pool("Max", 256, 20, 5, 1),
    "average-pool-3-stride-1": pool("Average", 256, 35, 3, 1),
    "average-pool-3-stride-2": pool("Average", 64, 56, 3, 2),
    "max-pool-of-input": ((1, 64, 56, 56), "y = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)", {}),
    "pad-zeros": pad("constant", (1, 64, 56, 56), [0, 0, 1, 1]),
    "pad-reflect": pad("reflect", (1, 32, 128, 128), [0, 0, 3, 3]),
    "pad-edge": pad("edge", (1, 80, 3000), [0, 0, 2]),
    "vector-by-matrix": ((1, 1024), "y = MatMul(x, w)", {"w": (1024, 1024)}),
    "vector-by-input": ((1024, 1024), "y = MatMul(v, x)", {"v": (1, 1024)}),
    "input-by-vector": ((1024, 1024), "y = MatMul(x, v)", {"v": (1024,)}),
    "log-softmax-1000": ((256, 1000), "y = LogSoftmax(x)", {}),
    "log-softmax-32000": ((8, 32000), "y = LogSoftmax(x)", {}),
    "scatter-rows": (
        (2048, 256),
        "y = ScatterND(x, at, rows)",
        {"at": [[2 * i] for i in range(1024)], "rows": (1024, 256)},
    ),
}
