"""Preprocessing and augmentation: the same code for training and for prediction."""

from pcgraph.transforms.augment import Augmentation
from pcgraph.transforms.classes import Classes
from pcgraph.transforms.scenes import ScenePreprocessing
from pcgraph.transforms.shapes import ShapePreprocessing

Preprocessing = ShapePreprocessing | ScenePreprocessing

__all__ = ["Augmentation", "Classes", "Preprocessing", "ScenePreprocessing", "ShapePreprocessing"]
