"""The zoo's eight architectures with seeded weights, so that no download is needed.

Each function returns a PyTorch module and its inputs. `small` keeps every kind of layer, but few
and narrow enough for a test.
"""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from benchmarks import zoo

Network = tuple[nn.Module, dict[str, Tensor]]


def _classifier(module: nn.Module, batch: int, size: int) -> Network:
    zoo.calibrate_batch_norm(module, zoo.images(8, min(size, 96)))
    return module, {"image": zoo.images(batch, size)}


def resnet18(batch: int, small: bool) -> Network:
    module = zoo.ResNet((2, 1, 1, 1) if small else (2, 2, 2, 2), bottleneck=False)
    return _classifier(module, batch, 40 if small else 224)


def resnet50(batch: int, small: bool) -> Network:
    module = zoo.ResNet((2, 1, 1, 1) if small else (3, 4, 6, 3), bottleneck=True)
    return _classifier(module, batch, 40 if small else 224)


def mobilenetv2(batch: int, small: bool) -> Network:
    widths = [16, 24, 24] + [32] * 3 + [64] * 4 + [96] * 3 + [160] * 3 + [320]
    layers, channels = [zoo.conv_bn_relu6(3, 32, 3, 2)], 32
    for i, width in enumerate(widths[:5] if small else widths):
        stride = 2 if i in (1, 3, 6, 13) else 1
        layers.append(zoo.InvertedResidual(channels, width, stride, 6 if i else 1))
        channels = width
    head = [zoo.conv_bn_relu6(channels, 1280, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    module = nn.Sequential(*layers, *head, nn.Linear(1280, 1000))
    return _classifier(module, batch, 40 if small else 224)


class Layer(nn.Module):
    """A transformer layer, whose norms come before its two halves or, as in BERT, after them."""

    def __init__(self, width: int, heads: int, norm_first: bool, gelu: str = "none") -> None:
        super().__init__()
        self.heads, self.norm_first = heads, norm_first
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(gelu), nn.Linear(4 * width, width)
        )
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)

    def attend(self, x: Tensor, mask: Tensor | None, causal: bool) -> Tensor:
        parts = self.project(x).chunk(3, -1)
        q, k, v = (y.reshape(*x.shape[:2], self.heads, -1).transpose(1, 2) for y in parts)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, mask, is_causal=causal)
        return self.merge(mixed.transpose(1, 2).reshape(x.shape))

    def forward(self, x: Tensor, mask: Tensor | None = None, causal: bool = False) -> Tensor:
        if self.norm_first:
            x = x + self.attend(self.first(x), mask, causal)
            return x + self.feed(self.second(x))
        x = self.first(x + self.attend(x, mask, causal))
        return self.second(x + self.feed(x))


class Transformer(nn.Module):
    def __init__(self, length: int, depth: int, width: int, heads: int, *style: object) -> None:
        super().__init__()
        self.positions = nn.Parameter(torch.randn(length, width))
        self.layers = nn.ModuleList(Layer(width, heads, *style) for _ in range(depth))
        self.norm = nn.LayerNorm(width)

    def encode(self, x: Tensor, mask: Tensor | None = None, causal: bool = False) -> Tensor:
        for layer in self.layers:
            x = layer(x, mask, causal)
        return x


class Bert(Transformer):
    def __init__(self, words: int, length: int, depth: int, width: int, heads: int) -> None:
        super().__init__(length, depth, width, heads, False)
        self.words, self.types = nn.Embedding(words, width), nn.Embedding(2, width)

    def forward(self, ids: Tensor, mask: Tensor, types: Tensor) -> Tensor:
        x = self.norm(self.words(ids) + self.types(types) + self.positions)
        return self.encode(x, (1 - mask[:, None, None].float()) * -1e30)


class Gpt(Transformer):
    def __init__(self, words: int, length: int, depth: int, width: int, heads: int) -> None:
        super().__init__(length, depth, width, heads, True, "tanh")
        self.words = nn.Embedding(words, width)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.encode(self.words(ids) + self.positions, causal=True)
        return nn.functional.linear(self.norm(x), self.words.weight)


class Vit(Transformer):
    def __init__(self, size: int, depth: int, width: int, heads: int) -> None:
        super().__init__((size // 16) ** 2 + 1, depth, width, heads, True)
        self.patches, self.head = nn.Conv2d(3, width, 16, 16), nn.Linear(width, 1000)
        self.token = nn.Parameter(torch.randn(1, 1, width))

    def forward(self, image: Tensor) -> Tensor:
        patches = self.patches(image).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(image.shape[0], -1, -1), patches], 1) + self.positions
        return self.head(self.norm(self.encode(x))[:, 0])


def minilm(batch: int, small: bool) -> Network:
    words, length, *rest = (500, 40, 2, 96, 3) if small else (30522, 128, 6, 384, 12)
    ids = torch.randint(words, (batch, length))
    mask = (torch.arange(length) < length * 3 // 4).long().repeat(batch, 1)
    return Bert(words, length, *rest), {"ids": ids, "mask": mask, "types": ids % 2}


def distilgpt2(batch: int, small: bool) -> Network:
    words, length, *rest = (501, 24, 2, 128, 2) if small else (50257, 64, 6, 768, 12)
    return Gpt(words, length, *rest), {"ids": torch.randint(words, (batch, length))}


def vit(batch: int, small: bool) -> Network:
    size, *rest = (96, 2, 128, 2) if small else (224, 12, 768, 12)
    return Vit(size, *rest), {"image": zoo.images(batch, size)}


def lstm(batch: int, small: bool) -> Network:
    steps, features, hidden = (8, 32, 64) if small else (64, 128, 256)
    module = zoo.SequenceOutput(nn.LSTM(features, hidden, num_layers=2, batch_first=True))
    return module, {"sequence": torch.randn(batch, steps, features)}


def mlp(batch: int, small: bool) -> Network:
    layers = [nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 10)]
    return nn.Sequential(*layers), {"pixels": torch.randn(batch, 784)}


ARCHITECTURES: dict[str, Callable[[int, bool], Network]] = {
    make.__name__: make
    for make in (resnet18, resnet50, mobilenetv2, minilm, distilgpt2, vit, lstm, mlp)
}


def export(
    name: str, path: Path, batch: int = 1, small: bool = False
) -> tuple[nn.Module, zoo.Sample]:
    """Write an architecture as ONNX. The sample holds PyTorch's answer on the CPU."""
    torch.manual_seed(zoo.SEED)
    module, inputs = ARCHITECTURES[name](batch, small)
    return module, zoo.export(module, inputs, path, output="y", dynamo=False, opset=17)
