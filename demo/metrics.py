"""The toy runs' losses and accuracies, written as any training script would write them."""

import csv
from pathlib import Path


def write_metrics(folder: Path, rows: list[dict[str, str | float]]) -> None:
    """Write `metrics.csv`, with a row for each step or checkpoint that was scored."""
    with (folder / "metrics.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
