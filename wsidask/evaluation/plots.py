"""An evaluation as one figure."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wsidask.archive.rows import Row
from wsidask.evaluation.results import ALL

if TYPE_CHECKING:
    from wsidask.evaluation.results import Evaluation

MOST_CLASSES = 16
_LONGEST_LABEL = 32


def plot(evaluation: Evaluation) -> Figure:
    figure = Figure(figsize=(15, 5), layout="constrained")
    by_size, by_class, curves = figure.subplots(1, 3)
    sizes = [row for row in evaluation.summary if row.label == ALL and row.size != ALL]
    classes = [row for row in evaluation.summary if row.size == ALL and row.label != ALL]
    shown = sorted(classes, key=lambda row: -row.queries)[:MOST_CLASSES]
    _bars(by_size, sizes, [row.size for row in sizes], evaluation.k)
    by_size.set_title("By query size, in tiles")
    _bars(by_class, shown, [row.label for row in shown], evaluation.k)
    by_class.set_title(
        "By class" + f": the {len(shown)} commonest of {len(classes)}" * (len(shown) < len(classes))
    )
    figure.legend(*by_size.get_legend_handles_labels(), loc="outside lower left", ncols=4, frameon=False)

    for size in sizes:
        points = [row for row in evaluation.curve if (row.size, row.label) == (size.size, ALL)]
        curves.plot([row.recall for row in points], [row.precision for row in points], ".-", label=size.size)
    curves.axhline(evaluation.score().chance_precision, color="black", linestyle=":", label="chance")
    curves.set(xlim=(0, None), ylim=(0, 1.02), xlabel="recall of slides", ylabel="precision")
    curves.set_title(f"Precision and recall, up to {evaluation.curve[-1].hits:,} hits")
    curves.legend(frameon=False)
    return figure


def _bars(axes: Axes, rows: Sequence[Row], names: Sequence[str], k: int) -> None:
    places = np.arange(len(rows))
    scores = {"precision": f"precision@{k}", "map": f"MAP@{k}", "vote": "vote accuracy"}
    for offset, (score, title) in zip((-0.27, 0, 0.27), scores.items(), strict=True):
        axes.barh(places + offset, [row[score] for row in rows], 0.25, label=title)
        chances = np.array([row[f"chance_{score}"] for row in rows], float)
        label = "chance" if score == "precision" else ""
        axes.vlines(chances, places + offset - 0.125, places + offset + 0.125, "black", label=label)
    texts = [f"{_short(name)} ({row.queries:,})" for name, row in zip(names, rows, strict=True)]
    axes.set_yticks(places, texts, parse_math=False, usetex=False)
    axes.set(xlim=(0, 1), ylim=(len(rows) - 0.5, -0.5), xlabel="score (the number of queries is in brackets)")


def _short(name: str) -> str:
    text = "".join(character if character.isprintable() else " " for character in name)
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"
