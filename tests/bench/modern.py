"""Networks that are their library's own classes, for the export and for the peer. Some have fewer layers."""

from torch import Tensor, nn
from workloads import VOCABULARIES


class HiddenState(nn.Module):
    """A model of the transformers library that gives only its first output."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.model(x)[0] if mask is None else self.model(input_ids=x, attention_mask=mask)[0]


def transformer(network: str) -> nn.Module:
    import transformers  # slow to import, and most networks do without

    if network == "modernbert":
        return transformers.ModernBertModel(transformers.ModernBertConfig(num_hidden_layers=9))
    if network == "sam":
        return transformers.SamVisionModel(transformers.SamVisionConfig())
    if network == "whisper":
        sizes = {"d_model": 768, "encoder_layers": 12, "encoder_attention_heads": 12, "encoder_ffn_dim": 3072}
        return transformers.WhisperModel(transformers.WhisperConfig(decoder_layers=1, **sizes)).encoder
    keys = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
    values = {"qwen3": (1024, 3072, 8, 16), "gemma": (768, 1152, 12, 3), "deberta": (768, 3072, 6, 12)}[network]
    sizes = dict(zip(keys, values, strict=True), vocab_size=VOCABULARIES[network])
    if network == "qwen3":
        heads = {"num_key_value_heads": 8, "head_dim": 128}
        return transformers.Qwen3Model(transformers.Qwen3Config(use_cache=False, **heads, **sizes))
    if network == "gemma":
        heads = {"num_key_value_heads": 1, "head_dim": 256, "sliding_window": 512}
        return transformers.Gemma3TextModel(transformers.Gemma3TextConfig(use_cache=False, **heads, **sizes))
    config = transformers.DebertaV2Config(
        relative_attention=True,
        position_buckets=256,
        norm_rel_ebd="layer_norm",
        share_att_key=True,
        pos_att_type=["p2c", "c2p"],
        position_biased_input=False,
        **sizes,
    )
    return transformers.DebertaV2Model(config)


def classifier(network: str) -> nn.Module:
    """Its batch norms' statistics are parameters, so that they are seeded as weights are."""
    import timm
    import torchvision

    if network == "shufflenet":
        module = torchvision.models.shufflenet_v2_x1_0()
    else:
        module = timm.create_model({"densenet": "densenet121", "mobilevit": "mobilevit_s"}[network])
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.running_mean, layer.running_var = nn.Parameter(layer.running_mean), nn.Parameter(layer.running_var)
            layer.num_batches_tracked = None
    return module
