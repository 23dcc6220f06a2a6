"""PointNet++ with single-scale grouping (Qi et al., 2017). Radii suit clouds of unit radius."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from pcgraph.models.blueprint import Blueprint, Entry
from pcgraph.models.tasks import Encoder, Level, Model
from pcgraph.nn import SetAbstraction, mlp


class PointNet2Encoder(Encoder):
    def __init__(self, blueprint: Blueprint, levels: Sequence[dict[str, Any]]) -> None:
        super().__init__()
        self.steps, self.channels = nn.ModuleList(), [blueprint.input_width]
        width, dimensions = blueprint.in_channels, blueprint.dimensions
        for level in levels:
            grouping = {key: value for key, value in level.items() if key != "widths"}
            network = mlp([width + dimensions, *level["widths"]])
            aggr, width = blueprint.local(level["widths"][-1], level["k"])
            self.steps.append(SetAbstraction(network, aggr=aggr, **grouping))
            self.channels.append(width)
        self.channels[-1] += dimensions

    def forward(self, level: Level) -> list[Level]:
        levels, (x, pos, batch) = [level], level
        x = x[:, pos.size(1) :]  # Groups see offsets; only the whole cloud sees positions.
        for step in self.steps:
            x, pos, batch = step(x, pos, batch)
            levels.append(Level(x, pos, batch))
        levels[-1] = Level(torch.cat([x, pos], dim=1), pos, batch)
        return levels


def build(blueprint: Blueprint, levels: Sequence[dict[str, Any]], **head: Any) -> Model:
    return blueprint.finish(PointNet2Encoder(blueprint, levels), **head)


def _level(ratio: float, radius: float | None, k: int, *widths: int) -> dict[str, Any]:
    return {"ratio": ratio, "radius": radius, "k": k, "widths": list(widths)}


_PAPER = {
    "levels": [_level(0.5, 0.2, 32, 64, 64, 128), _level(0.25, 0.4, 64, 128, 128, 256)],
    "embedding": [256, 512, 1024],
    "dropout": 0.5,
}

MODELS = {
    "pointnet2": Entry(
        build,
        {
            "classification": _PAPER | {"head": [512, 256]},
            "segmentation": _PAPER | {
                "decoder": [[256, 256], [256, 128], [128, 128]], "head": [128],
            },
        },
        {"classification": {"epochs": 200}},
    ),
    "pointnet2-light": Entry(
        build,
        {
            "classification": {
                "levels": [_level(0.25, 0.25, 24, 32, 64), _level(0.25, 0.5, 24, 64, 128)],
                "embedding": [128, 512], "head": [256, 128], "dropout": 0.3,
            },
            "segmentation": {
                "levels": [_level(0.25, None, 16, 32, 64), _level(0.25, None, 16, 64, 128)],
                "embedding": [128], "decoder": [[128], [96], [64]], "head": [64], "dropout": 0.0,
            },
        },
        {"classification": {"points": 512, "epochs": 30}},
    ),
}  # fmt: skip
