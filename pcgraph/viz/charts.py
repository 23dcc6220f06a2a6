"""Charts of results."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from pcgraph.viz.stills import save_figure


def seed_scores(scores: Mapping[str, Sequence[float]], label: str, path: str | Path) -> None:
    """A row for each candidate, with each seed's score and their mean and deviation, in percent."""
    figure = Figure(figsize=(7, 1 + 0.4 * len(scores)), layout="constrained")
    axes = figure.subplots()
    for row, shares in enumerate(scores.values()):
        values = 100 * np.array(shares)
        if len(values):
            spread = values.std(ddof=1) if len(values) > 1 else 0
            axes.errorbar(values.mean(), row, xerr=spread, fmt="D", color="#1f5f99", capsize=3)
            axes.plot(values, [row] * len(values), ".", color="#e08a1e", zorder=3)
    names = [name if shares else f"{name} (failed)" for name, shares in scores.items()]
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.set(ylim=(len(names) - 0.5, -0.5), xlabel=f"{label}: each seed, mean and deviation")
    axes.grid(axis="x", alpha=0.3)
    save_figure(figure, path)
