"""A comparison's table, and what it can and cannot tell apart."""

import statistics
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scipy.stats import ttest_ind

from pcgraph.io.output import write_csv, write_text

# (model, aggregation, each seed's result, why it failed)
Entry = tuple[str, str, Sequence[dict[str, Any]], str | None]


def verdict(scores: Sequence[float], best: Sequence[float]) -> str:
    """By Welch's two-sided t-test at 5%."""
    if min(len(scores), len(best)) < 2:
        return "noise unknown: use more seeds"
    with warnings.catch_warnings(action="ignore"):  # About seeds that agree exactly.
        is_real = ttest_ind(scores, best, equal_var=False).pvalue < 0.05
    return "worse than the best" if is_real else "within the noise of the best"


def _row(
    model: str, aggr: str, results: Sequence[dict[str, Any]], failure: str | None
) -> dict[str, Any]:
    scores = [] if failure else [result["score"] for result in results]

    def median(name: str, unit: float) -> float | None:
        return statistics.median(result[name] for result in results) / unit if scores else None

    return {
        "model": model,
        "aggr": aggr,
        "score": statistics.mean(scores) if scores else None,
        "deviation": statistics.stdev(scores) if len(scores) > 1 else None,
        "scores": scores,
        "parameters": results[0]["parameters"] if scores else None,
        "step_ms": median("step_seconds", 1e-3),
        "peak_mb": median("peak_bytes", 1e6),
        "verdict": f"failed: {failure}" if failure else "best",
    }


@dataclass
class Comparison:
    """One row for each candidate, best first. Printing it gives a Markdown table."""

    rows: list[dict[str, Any]]
    metric: str

    @classmethod
    def of(cls, entries: Sequence[Entry], metric: str) -> "Comparison":
        rows = [_row(*entry) for entry in entries]
        rows.sort(key=lambda row: -row["score"] if row["scores"] else 1)
        for row in (row for row in rows[1:] if row["scores"]):
            row["verdict"] = verdict(row["scores"], rows[0]["scores"])
        return cls(rows, metric)

    @property
    def failed(self) -> bool:
        return not all(row["scores"] for row in self.rows)

    def __str__(self) -> str:
        table = [
            [
                "model",
                "aggregation",
                f"val {self.metric}",
                "parameters",
                "step",
                "peak memory",
                "verdict",
            ]
        ]
        for row in self.rows:
            figures = [""] * 4
            if row["scores"]:
                spread = "" if row["deviation"] is None else f" ± {100 * row['deviation']:.1f}"
                figures = [f"{100 * row['score']:.1f}{spread}", f"{row['parameters']:,}"]
                figures += [f"{row['step_ms']:.0f} ms", f"{row['peak_mb']:.0f} MB"]
            cells = row["model"], row["aggr"], *figures, row["verdict"]
            table.append([cell.replace("|", "\\|").replace("<", "\\<") for cell in cells])
        widths = [max(len(line[column]) for line in table) for column in range(6)] + [7]
        table.insert(1, ["-" * width for width in widths])
        return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in table)

    def save(self, folder: Path) -> None:
        from pcgraph.viz.charts import seed_scores

        write_text(folder / "results.md", f"{self}\n")
        write_csv(
            folder / "results.csv",
            [row | {"scores": " ".join(map(str, row["scores"]))} for row in self.rows],
        )
        scores = {f"{row['model']}, {row['aggr']}": row["scores"] for row in self.rows}
        seed_scores(scores, f"validation {self.metric} (%)", folder / "results.png")
