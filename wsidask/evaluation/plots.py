"""An evaluation as one figure."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wsidask.archive.rows import Row
from wsidask.evaluation.outcome import ALL

MOST_CLASSES = 16
_LONGEST_LABEL = 32


def plot(
    summary: Sequence[Row], curve: Sequence[Row], confusion: Sequence[Row], rounds: Sequence[Row], k: int
) -> Figure:
    """One panel for each table of an `Evaluation`, and two for its summary."""
    figure = Figure(figsize=(15, 10), layout="constrained")
    panels = figure.subplot_mosaic([["size", "class", "curve"], ["confusion", "confusion", "rounds"]])
    sizes = [row for row in summary if row.label == ALL and row.size != ALL]
    classes = [row for row in summary if row.size == ALL and row.label != ALL]
    shown = sorted(classes, key=lambda row: -row.queries)[:MOST_CLASSES]
    _bars(panels["size"], sizes, [row.size for row in sizes], k)
    panels["size"].set_title("By query size, in tiles")
    _bars(panels["class"], shown, [row.label for row in shown], k)
    panels["class"].set_title(
        "By class" + f": the {len(shown)} commonest of {len(classes)}" * (len(shown) < len(classes))
    )
    figure.legend(
        *panels["size"].get_legend_handles_labels(), loc="outside upper left", ncols=4, frameon=False
    )
    _curves(panels["curve"], [row for row in curve if row.label == ALL], summary[0].chance_precision)
    _confusion(
        panels["confusion"], [row for row in confusion if row.size == ALL], [row.label for row in shown]
    )
    _rounds(panels["rounds"], [row for row in rounds if row.size == row.label == ALL], k)
    return figure


def _curves(axes: Axes, rows: Sequence[Row], chance: float) -> None:
    for size in dict.fromkeys(row.size for row in rows if row.size != ALL):
        points = [row for row in rows if row.size == size]
        axes.plot([row.recall for row in points], [row.precision for row in points], ".-", label=size)
    axes.axhline(chance, color="black", linestyle=":", label="chance")
    axes.set(xlim=(0, None), ylim=(0, 1.02), xlabel="recall of slides", ylabel="precision")
    axes.set_title(f"Precision and recall, up to {rows[-1].hits:,} hits")
    axes.legend(frameon=False)


def _confusion(axes: Axes, rows: Sequence[Row], labels: Sequence[str]) -> None:
    shares = np.zeros((len(labels), len(labels)))
    for row in rows:
        if row.label in labels and row.predicted in labels:
            true, predicted = labels.index(row.label), labels.index(row.predicted)
            shares[true, predicted] = row.share
            colour = "white" if row.share > 0.5 else "black"
            axes.text(predicted, true, f"{row.queries:,}", ha="center", va="center", color=colour)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    names = list(map(_short, labels))
    axes.set_xticks(range(len(names)), names, rotation=30, ha="right", parse_math=False, usetex=False)
    axes.set_yticks(range(len(names)), names, parse_math=False, usetex=False)
    axes.set(title="Queries by class and by vote", xlabel="predicted", ylabel="true")


def _rounds(axes: Axes, rows: Sequence[Row], k: int) -> None:
    numbers = [row.round for row in rows]
    axes.plot(numbers, [row.precision for row in rows], "o-", label="with marks")
    axes.plot(numbers, [row.precision_unmarked for row in rows], "o:", label="without")
    axes.set(
        title="By round of simulated marks",
        ylabel=f"precision of the next {k}",
        xticks=numbers,
        ylim=(0, 1.02),
    )
    axes.legend(frameon=False)
    axes.set_visible(bool(rows))


def _bars(axes: Axes, rows: Sequence[Row], names: Sequence[str], k: int) -> None:
    places = np.arange(len(rows))
    scores = {"precision": f"precision@{k}", "map": f"MAP@{k}", "vote": "vote accuracy"}
    for offset, (score, title) in zip((-0.27, 0, 0.27), scores.items(), strict=True):
        axes.barh(places + offset, [row[score] for row in rows], 0.25, label=title)
        lows, highs = (np.array([row[f"{score}_{end}"] for row in rows], float) for end in ("low", "high"))
        axes.hlines(places + offset, lows, highs, "dimgrey", linewidth=1)
        chances = np.array([row[f"chance_{score}"] for row in rows], float)
        label = "chance" if score == "precision" else ""
        axes.vlines(chances, places + offset - 0.125, places + offset + 0.125, "black", label=label)
    texts = [f"{_short(name)} ({row.queries:,})" for name, row in zip(names, rows, strict=True)]
    axes.set_yticks(places, texts, parse_math=False, usetex=False)
    axes.set(xlim=(0, 1), ylim=(len(rows) - 0.5, -0.5), xlabel="score (the number of queries is in brackets)")


def _short(name: str) -> str:
    text = "".join(character if character.isprintable() else " " for character in name)
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"
