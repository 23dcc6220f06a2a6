"""Generated data, for the demo, tutorials and tests. Scores on it say nothing about real data."""

import numpy as np
import torch
from torch_geometric.data import Data

from pcgraph.io import PointCloud

SHAPES = "sphere", "cube", "cylinder", "cone", "torus"
TOWN_CLASSES = {"ground": [2], "vegetation": [5], "building": [6], "other": [1]}


def shape(kind: str, random: np.random.Generator, points: int = 256) -> np.ndarray:
    """Noisy points on one of `SHAPES`, stretched a little."""
    turn, other = random.uniform(0, 2 * np.pi, (2, points))
    ring, level = np.stack([np.cos(turn), np.sin(turn)], 1), random.uniform(-1, 1, (points, 1))
    box = random.uniform(-1, 1, (points, 3))
    radius, z = {
        "sphere": (np.sqrt(1 - level**2), level),
        "cube": (1, level),
        "cylinder": (0.7, level),
        "cone": (np.sqrt(np.abs(level)), 1 - 2 * np.sqrt(np.abs(level))),
        "torus": (1 + 0.3 * np.cos(other)[:, None], 0.3 * np.sin(other)[:, None]),
    }[kind]
    xyz = (
        box / np.abs(box).max(1, keepdims=True) if kind == "cube" else np.hstack([ring * radius, z])
    )
    return xyz * random.uniform(0.8, 1.2, 3) + random.normal(0, 0.02, xyz.shape)


def shapes(count: int, points: int = 256, seed: int = 0) -> list[Data]:
    """A data set that `fit` and `compare` take; `y` numbers the `SHAPES`."""
    random, labels = np.random.default_rng(seed), np.arange(count) % len(SHAPES)
    return [
        Data(pos=torch.tensor(shape(SHAPES[y], random, points)).float(), y=torch.tensor([y]))
        for y in labels
    ]


def town(seed: int = 0, side: float = 100.0, density: float = 8.0) -> PointCloud:
    """An aerial survey of houses, trees and cars on rolling ground, labelled by `TOWN_CLASSES`."""
    random = np.random.default_rng(seed)
    xy, phase = random.uniform(0, side, (int(density * side**2), 2)), random.uniform(0, 7, 2)

    def terrain(places: np.ndarray) -> np.ndarray:
        return (2 * np.sin(places / (23, 31) + phase)).sum(-1)

    z, codes = terrain(xy), np.full(len(xy), 2, np.uint8)

    def raise_to(inside: np.ndarray, heights: np.ndarray, code: int) -> None:
        higher = inside & (heights > z)
        z[higher], codes[higher] = heights[higher], code

    def add_box(
        centre: np.ndarray, half: np.ndarray, height: float, pitch: float, code: int
    ) -> None:
        angle, (dx, dy) = random.uniform(0, np.pi), (xy - centre).T
        along = np.abs(dx * np.cos(angle) + dy * np.sin(angle))
        across = np.abs(dy * np.cos(angle) - dx * np.sin(angle))
        top = terrain(centre) + height + pitch * (half[1] - across)
        raise_to((along < half[0]) & (across < half[1]), top, code)

    for plot in 25 * np.indices([max(1, int(side // 25))] * 2).reshape(2, -1).T:
        size, pitch = random.uniform((5, 3), (9, 6)), random.choice([0, 0.4, 0.8])
        add_box(plot + random.uniform(10, 15, 2), size, random.uniform(3, 9), pitch, 6)
        add_box(plot + random.uniform(0, 4, 2), np.array([2.2, 0.9]), 1.4, 0.2, 1)
        for centre in plot + random.uniform(0, 25, (3, 2)):
            reach = np.linalg.norm(xy - centre, axis=1) / random.uniform(1.5, 4)
            crown = random.uniform(5, 12) * (0.6 + 0.4 * np.sqrt(np.clip(1 - reach**2, 0, 1)))
            depth = random.exponential(0.8, len(xy))
            hit = (reach < 1) & (random.random(len(xy)) < 0.8)  # The other pulses pass through.
            raise_to(hit, terrain(centre) + crown - depth, 5)
    xyz = np.column_stack([xy, z + random.normal(0, 0.02, len(z))])
    return PointCloud(
        (xyz + np.array([500_000, 6_000_000, 100])).round(3), {"classification": codes}
    )
