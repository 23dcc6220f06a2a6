"""A stack of Gaussian-weighted convolutions on one kNN graph."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from pcgraph.models.blueprint import Blueprint, Entry
from pcgraph.models.tasks import Encoder, Level, Model
from pcgraph.nn import PCNNConv, mlp
from pcgraph.ops import neighbors


class PCNNEncoder(Encoder):
    """A Gaussian only smooths. Each layer mixes the smoothed features with the point's own, and
    so can take their difference, which is where the local shape is."""

    def __init__(self, blueprint: Blueprint, k: int, sigma: float, layers: Sequence[int]) -> None:
        super().__init__()
        self.k, self.convs, self.mixers = k, nn.ModuleList(), nn.ModuleList()
        self.stem = mlp([blueprint.input_width, layers[0]])
        for narrow, wide in zip([layers[0], *layers], layers, strict=False):
            aggr, smoothed = blueprint.local(narrow, k, default="sum")
            self.convs.append(PCNNConv(mlp([narrow, narrow]), sigma, aggr))
            self.mixers.append(mlp([narrow + smoothed, wide]))
        self.channels = [sum(layers)]

    def forward(self, level: Level) -> list[Level]:
        x, pos, batch = level
        graph, x, features = neighbors(pos, k=self.k, batch_x=batch), self.stem(x), []
        for conv, mixer in zip(self.convs, self.mixers, strict=True):
            x = mixer(torch.cat([x, conv(x, pos, graph) / self.k], dim=1))
            features.append(x)
        return [level._replace(x=torch.cat(features, dim=1))]


def build(blueprint: Blueprint, k: int, sigma: float, layers: Sequence[int], **head: Any) -> Model:
    return blueprint.finish(PCNNEncoder(blueprint, k, sigma, layers), **head)


_FULL = {"k": 20, "sigma": 0.1, "layers": [64, 64, 128, 256], "embedding": [1024]}
_LIGHT = {"k": 16, "sigma": 0.15, "layers": [32, 32, 64], "embedding": [512]}

MODELS = {
    "pcnn": Entry(
        build,
        {
            "classification": _FULL | {"head": [512, 256], "dropout": 0.5},
            "segmentation": _FULL | {"decoder": [[512]], "head": [256], "dropout": 0.5},
        },
        {"classification": {"epochs": 200}},
    ),
    "pcnn-light": Entry(
        build,
        {
            "classification": _LIGHT | {"head": [256, 128], "dropout": 0.3},
            "segmentation": _LIGHT | {"decoder": [[128]], "head": [64], "dropout": 0.0},
        },
        {"classification": {"points": 512, "epochs": 30}},
    ),
}
