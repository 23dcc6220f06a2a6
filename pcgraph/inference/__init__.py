"""Saved models and prediction. Nothing here imports Lightning."""

from pcgraph.inference.predictor import Predictor
from pcgraph.inference.saved import load, save

__all__ = ["Predictor", "load", "save"]
