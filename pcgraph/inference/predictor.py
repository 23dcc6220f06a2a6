"""A trained model with its preprocessing and classes."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

from pcgraph.io import PointCloud, read
from pcgraph.models import Model
from pcgraph.transforms import Classes, Preprocessing

Input = PointCloud | np.ndarray | str | Path


def as_cloud(source: Input) -> PointCloud:
    if isinstance(source, str | Path):
        return read(source)
    return source if isinstance(source, PointCloud) else PointCloud(source)


@dataclass
class Predictor:
    model: Model
    preprocessing: Preprocessing
    classes: Classes
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def task(self) -> str:
        return self.model.spec["task"]

    def _softmax(self, data: Data) -> np.ndarray:
        with torch.inference_mode():
            logits = self.model.eval()(data.to(next(self.model.parameters()).device))
            return logits.float().softmax(1).numpy(force=True)

    def probabilities(self, source: Input) -> np.ndarray:
        """`[classes]` for a shape; `[points, classes]` otherwise, zero where a point is not finite."""
        cloud = as_cloud(source)
        shape = self.preprocessing.from_cloud(cloud)
        found = self._softmax(self.preprocessing.to_data(shape))
        if self.task == "classification":
            return found[0]
        out = np.zeros((len(cloud), len(self.classes)), np.float32)
        out[shape.rows] = found
        return out

    def predict(self, source: Input) -> Any:
        """A shape's class name, or each point's class code."""
        best = self.probabilities(source).argmax(-1)
        return self.classes.names[best] if self.task == "classification" else self.classes.written[best]
