"""The benchmark's networks with attention. Q, K and V are one product, which shows the peer at its best."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, width: int, heads: int, *, norm_first: bool) -> None:
        super().__init__()
        self.heads, self.norm_first = heads, norm_first
        self.qkv, self.project = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)

    def attend(self, x: Tensor, mask: Tensor | None) -> Tensor:
        q, k, v = self.qkv(x).reshape(*x.shape[:2], 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        return self.project(functional.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2))

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        if self.norm_first:
            x = x + self.attend(self.norm1(x), mask)
            return x + self.feed(self.norm2(x))
        x = self.norm1(x + self.attend(x, mask))
        return self.norm2(x + self.feed(x))


class Encoder(nn.Module):
    """The peer of BERT-like encoders. Without `masked` it ignores padding, which is its fastest case."""

    def __init__(self, vocabulary: int, width: int, layers: int, *, masked: bool) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(514, width)
        self.blocks = nn.ModuleList(Block(width, 12, norm_first=False) for _ in range(layers))
        self.norm, self.pool, self.masked = nn.LayerNorm(width), nn.Linear(width, width), masked

    def forward(self, ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        x = self.norm(self.words(ids) + self.positions(mask.cumsum(1) * mask + 1))
        keep = mask.bool()[:, None, None, :] if self.masked else None
        for block in self.blocks:
            x = block(x, keep)
        return x, self.pool(x[:, 0]).tanh()


class Vit(nn.Module):
    def __init__(self, side: int, patch: int, width: int, heads: int, layers: int) -> None:
        super().__init__()
        self.embed = nn.Conv2d(3, width, patch, patch)
        self.first = nn.Parameter(torch.empty(1, 1, width))
        self.positions = nn.Parameter(torch.empty(1, (side // patch) ** 2 + 1, width))
        self.blocks = nn.Sequential(*(Block(width, heads, norm_first=True) for _ in range(layers)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, 1000)

    def forward(self, x: Tensor) -> Tensor:
        x = self.embed(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.first.expand(x.shape[0], -1, -1), x], 1) + self.positions
        return self.head(self.norm(self.blocks(x))[:, 0])


def feed_forward(width: int) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2048), nn.SiLU(), nn.Linear(2048, width))


class ConformerBlock(nn.Module):
    def __init__(self, width: int = 256) -> None:
        super().__init__()
        self.feed1, self.feed2 = feed_forward(width), feed_forward(width)
        self.qkv, self.project = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.position = nn.Linear(width, width, bias=False)
        self.u, self.v = (nn.Parameter(torch.empty(4, 1, 64)) for _ in range(2))
        gated = nn.Conv1d(width, 2 * width, 1), nn.GLU(1)
        depthwise = nn.Conv1d(width, width, 15, 1, 7, groups=width)
        self.convolve = nn.Sequential(*gated, depthwise, nn.SiLU(), nn.Conv1d(width, width, 1))
        self.norm1, self.norm2, self.norm3 = (nn.LayerNorm(width) for _ in range(3))

    def forward(self, x: Tensor, positions: Tensor, mask: Tensor) -> Tensor:
        x = x + 0.5 * self.feed1(x)
        q, k, v = self.qkv(self.norm1(x)).reshape(*x.shape[:2], 3, 4, 64).permute(2, 0, 3, 1, 4)
        p = self.position(positions).reshape(1, -1, 4, 64).transpose(1, 2)
        scores = ((q + self.u) @ k.transpose(2, 3) + (q + self.v) @ p.transpose(2, 3)) / 8
        weights = scores.masked_fill(~mask[:, None, None], -1e4).softmax(-1)
        x = x + self.project((weights @ v).transpose(1, 2).flatten(2))
        x = x + self.convolve(self.norm2(x).transpose(1, 2) * mask[:, None]).transpose(1, 2)
        return self.norm3(x + 0.5 * self.feed2(x))


class Conformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.shorten = nn.Sequential(nn.Conv2d(1, 256, 3, 2), nn.ReLU(), nn.Conv2d(256, 256, 3, 2), nn.ReLU())
        self.embed, self.positions = nn.Linear(256 * 19, 256), nn.Parameter(torch.empty(1, 512, 256))
        self.blocks = nn.ModuleList(ConformerBlock() for _ in range(12))

    def forward(self, speech: Tensor, lengths: Tensor) -> Tensor:
        x = self.embed(self.shorten(speech[:, None]).transpose(1, 2).flatten(2))
        mask = torch.arange(x.shape[1], device=x.device)[None] * 4 < lengths[:, None]
        for block in self.blocks:
            x = block(x, self.positions[:, : x.shape[1]], mask)
        return x


def dense(inputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 64), nn.LayerNorm(64), nn.ReLU())


class VectorNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(map(dense, (12, 128, 128)))
        self.q, self.k, self.v = (nn.Linear(128, 128) for _ in range(3))
        self.head = nn.Sequential(dense(128), nn.Linear(64, 30))

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x)
            x = torch.cat([x, x.amax(1, keepdim=True).expand_as(x)], 2)
        x = x.amax(1)
        return self.head(((self.q(x) @ self.k(x).T / 128**0.5).softmax(-1) @ self.v(x))[:1])
