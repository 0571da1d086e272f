"""Exports networks to ONNX without their weights: export.py [--dynamo] FOLDER WORKLOAD...

Each gives NETWORK.onnx, which points into a file of weights, and NETWORK.json, from which weights.py makes that file.
With --dynamo the transformers go through PyTorch's newer exporter, and its optimizer.
"""

import io
import json
import math
import sys
import warnings
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnx
import torch
from networks import exported_module, set_parameters, vit_6b, weight_table
from torch import Tensor, nn
from weights import Weight, cycle
from workloads import TRANSFORMERS, VOCABULARIES, input_shapes, random_inputs, select

OPSET = 17
MAP_SIZES = {"efficientnet_b0": 20}  # its stack of SiLUs and gates is the deepest
DIFFUSION = {"vae", "sd-unet"}  # traced on small maps, and their norms keep the signal's size
FOLDED_ELEMENTS = 8192  # the most that the optimizer computes with
TRACED_ROWS = 4096  # of a table of embeddings


def example(network: str, batch: int) -> tuple[Tensor, ...]:
    size = (batch, 32) if network in {*VOCABULARIES, "conformer"} else (batch,)
    inputs = tuple(map(torch.from_numpy, random_inputs(network, size, 0).values()))
    if network in VOCABULARIES:
        inputs[1][-1, -1] = 0  # with nothing masked, tracing would drop the mask
        inputs[0].clamp_(max=TRACED_ROWS - 1)
    if network in DIFFUSION:
        return (inputs[0][:, :, :8, :8], *inputs[1:])
    return inputs


def lighten(module: nn.Module) -> None:
    """Gives it weights that take no memory. They differ, or the exporter would merge them."""
    values = {}
    for number, (name, parameter) in enumerate(list(module.named_parameters())):
        shape = (min(len(parameter), TRACED_ROWS), *parameter.shape[1:]) if "word" in name else parameter.shape
        values[name] = torch.full((1,), number * 1e-6).expand(shape)
    set_parameters(module, values)


def balance_convolutions(
    module: nn.Module, table: dict[str, Weight], inputs: tuple[Tensor, ...], map_size: float
) -> None:
    """Scales each convolution to an output of a set size. No fixed gain keeps a deep stack of SiLUs from drifting.

    Maps are large enough for a SiLU to pass their size on unchanged, and the gates made from pooled maps stay soft.
    """
    names = {layer: name for name, layer in module.named_modules()}

    def rescale(layer: nn.Module, _: object, output: Tensor) -> Tensor:
        size = map_size if output.shape[-1] > 1 else 1.5 / map_size
        bias = 0 if layer.bias is None else layer.get_parameter("bias")[:, None, None]
        factor = size / float((output - bias).square().mean().sqrt())
        table[f"{names[layer]}.weight"].deviation *= factor
        return output * factor + (1 - factor) * bias

    set_parameters(module, {n: torch.from_numpy(np.resize(cycle(w), w.shape)) for n, w in table.items()})
    layers = [layer for layer in names if isinstance(layer, (nn.Conv2d, nn.ConvTranspose2d))]
    hooks = [layer.register_forward_hook(rescale) for layer in layers]
    module(*inputs)
    for hook in hooks:
        hook.remove()


def trace_ports(module: nn.Module, inputs: tuple[Tensor, ...], ports: dict[str, object]) -> onnx.ModelProto:
    """The parameters come out as inputs of the graph."""
    file = io.BytesIO()
    options = {"export_params": False, "do_constant_folding": False, "opset_version": OPSET, "dynamo": False}
    torch.onnx.export(module, inputs, file, **ports, **options)
    return onnx.load_from_string(file.getvalue())


def trace(network: str, module: nn.Module, inputs: tuple[Tensor, ...]) -> onnx.ModelProto:
    names = list(input_shapes(network, (1, 1)))
    axes = {name: {0: "batch"} for name in names if network != "vectornet"}
    for name in set(names) & {"input_ids", "attention_mask", "speech"}:
        axes[name][1] = "length"
    if network in DIFFUSION:
        axes["latent"] |= {2: "height", 3: "width"}
    outputs = ["last_hidden_state", "pooler_output"] if network in ("xlmr", "minilm") else ["output"]
    return trace_ports(module, inputs, {"input_names": names, "output_names": outputs, "dynamic_axes": axes})


def export_by_dynamo(
    network: str, module: nn.Module, table: dict[str, Weight], inputs: tuple[Tensor, ...]
) -> onnx.ModelProto:
    """Small weights are real and stay in the graph. Each large one is its number in the table, however it is folded."""
    weights = list(table.values())
    values = {
        w.parameter: torch.full(w.shape, number + 1.0)
        if math.prod(w.shape) > FOLDED_ELEMENTS
        else torch.from_numpy(cycle(w).reshape(w.shape))
        for number, w in enumerate(weights)
    }
    set_parameters(module, values)
    axes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length")} if network in VOCABULARIES else {}
    shapes = [axes or ({0: torch.export.Dim("batch")} if len(inputs[0]) > 1 else None)] * len(inputs)
    names = {"input_names": list(input_shapes(network, (1, 1))), "output_names": ["output"]}
    model = torch.onnx.export(module, inputs, dynamic_shapes=shapes, dynamo=True, verbose=False, **names).model_proto
    for tensor in [tensor for tensor in model.graph.initializer if math.prod(tensor.dims) > FOLDED_ELEMENTS]:
        numbers = onnx.numpy_helper.to_array(tensor)
        if tensor.data_type != onnx.TensorProto.FLOAT or numbers.min() != numbers.max() or numbers.min() < 1:
            continue
        weight = weights[int(numbers.min()) - 1]
        weight.transposed = tensor.name != weight.parameter and len(weight.shape) == 2
        weight.shape = list(tensor.dims) if weight.transposed else weight.shape
        model.graph.node.insert(0, onnx.helper.make_node("Identity", [f"{weight.parameter}:stored"], [tensor.name]))
        model.graph.initializer.remove(tensor)
    return model


def fold_transposes(graph: onnx.GraphProto, table: dict[str, Weight]) -> None:
    """Does what the exporter does when it has the weights."""
    folded = {node.output[0]: node for node in graph.node if node.op_type == "Transpose" and node.input[0] in table}
    for name in {node.input[0] for node in folded.values()}:
        table[name].transposed = True
        table[name].shape.reverse()
    kept = [node for node in graph.node if node.output[0] not in folded]
    for node in kept:
        node.input[:] = [folded[name].input[0] if name in folded else name for name in node.input]
    del graph.node[:]
    graph.node.extend(kept)


def point_at_weights(graph: onnx.GraphProto, table: dict[str, Weight], location: str, suffix: str = "") -> None:
    offset = 0
    for weight in table.values():
        weight.offset, length = offset, 4 * math.prod(weight.shape)
        offset += -(-length // 64) * 64
        tensor = graph.initializer.add(
            name=weight.parameter + suffix, dims=weight.shape, data_type=onnx.TensorProto.FLOAT
        )
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": location, "offset": weight.offset, "length": length}.items():
            tensor.external_data.add(key=key, value=str(value))
    for port in [port for port in graph.input if port.name in table]:
        graph.input.remove(port)


def export_by_tracing(
    network: str, module: nn.Module, table: dict[str, Weight], inputs: tuple[Tensor, ...]
) -> onnx.ModelProto:
    if network not in TRANSFORMERS | DIFFUSION:
        balance_convolutions(module, table, example(network, 3), MAP_SIZES.get(network, 3))
    else:
        module = vit_6b(width=50) if network == "vit-6b" else module  # its graph does not mention the width
        lighten(module)
    model = trace(network, module, inputs)
    fold_transposes(model.graph, table)
    return model


def save(model: onnx.ModelProto, table: dict[str, Weight], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".json").write_text(json.dumps([asdict(weight) for weight in table.values()]))
    path.write_bytes(model.SerializeToString())


def export(network: str, folder: Path, dynamo: bool = False) -> None:
    module = exported_module(network)
    table = weight_table(module)
    inputs = example(network, 2 if network in {*VOCABULARIES, "vit-b", "conformer"} else 1)
    if dynamo and network in TRANSFORMERS:
        model = export_by_dynamo(network, module, table, example(network, 1 if network == "sam" else 2))
        point_at_weights(model.graph, table, f"{network}.weights", ":stored")
    else:
        model = export_by_tracing(network, module, table, inputs)
        point_at_weights(model.graph, table, f"{network}.weights")
    save(model, table, folder / f"{network}.onnx")


def export_decoder(module: nn.Module, path: Path) -> None:
    table = weight_table(module)
    lighten(module)
    model = trace_ports(module, module.example(), module.ports())
    fold_transposes(model.graph, table)
    point_at_weights(model.graph, table, f"{path.stem}.weights")
    save(model, table, path)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder, *words = (word for word in sys.argv[1:] if word != "--dynamo")
    for name in dict.fromkeys(workload.network for workload in select(words)):
        if not Path(folder, f"{name}.onnx").exists():
            export(name, Path(folder), "--dynamo" in sys.argv)
