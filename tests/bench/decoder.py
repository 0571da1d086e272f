"""The decoder of the benchmark, shaped like Llama 3.2 1B, as a module that takes and gives its cache."""

import torch
import transformers
from torch import Tensor, nn

KEY_HEADS, HEAD_SIZE = 8, 64


def llama(layers: int = 16) -> nn.Module:
    """Its parameters have no storage yet, but its buffers are real."""
    sizes = {"vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192, "num_attention_heads": 32}
    config = transformers.LlamaConfig(num_hidden_layers=layers, num_key_value_heads=KEY_HEADS, **sizes)
    with nn.modules.module.register_module_parameter_registration_hook(lambda _, __, p: nn.Parameter(p.to("meta"))):
        return WithCache(transformers.LlamaForCausalLM(config)).eval()


class WithCache(nn.Module):
    def __init__(self, model: transformers.LlamaForCausalLM) -> None:
        super().__init__()
        self.model = model
        self.caches = [f"{i}.{kind}" for i in range(model.config.num_hidden_layers) for kind in ("key", "value")]

    def forward(self, ids: Tensor, mask: Tensor, positions: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        out = self.model(input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return out.logits, *(x for layer in out.past_key_values.layers for x in (layer.keys, layer.values))

    def example(self) -> tuple[Tensor, ...]:
        mask = torch.ones(2, 8, dtype=torch.long)
        mask[0, 0] = 0  # with nothing masked, tracing would drop the mask
        past = (torch.zeros(2, KEY_HEADS, 5, HEAD_SIZE) for _ in self.caches)
        return torch.full((2, 3), 7), mask, torch.arange(5, 8).repeat(2, 1), *past

    def ports(self) -> dict[str, object]:
        """The exporter's options that name them, as Optimum does."""
        tokens = {0: "batch_size", 1: "sequence_length"}
        inputs = {"input_ids": tokens, "attention_mask": {0: "batch_size", 1: "total_length"}, "position_ids": tokens}
        inputs |= {f"past_key_values.{name}": {0: "batch_size", 2: "past_length"} for name in self.caches}
        outputs = ["logits", *(f"present.{name}" for name in self.caches)]
        return {"input_names": list(inputs), "output_names": outputs, "dynamic_axes": inputs}
