"""Preprocessing and augmentation: the same code for training and for prediction."""

from pcgraph.transforms.augment import Augmentation
from pcgraph.transforms.classes import Classes
from pcgraph.transforms.shapes import ShapePreprocessing

Preprocessing = ShapePreprocessing

__all__ = ["Augmentation", "Classes", "Preprocessing", "ShapePreprocessing"]
