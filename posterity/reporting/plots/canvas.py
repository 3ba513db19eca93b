"""What all plots share: a figure outside pyplot, colours, and labels that stay text."""

import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from posterity.fitting.result import Result
from posterity.numerics.arrays import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Figure  # noqa: PLC0414  (for the plots' signatures)
else:
    Figure = Any

# Mostly Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#6a3d9a")
GREY = "#999999"
MOST_POINTS = 3000
_WIDTH = 6.0  # inches: the text is still legible when a phone shrinks it
_CODING = re.compile(r"""\bC\(([^,()]+),(?:'[^']*'|"[^"]*"|[^()'"])*\)""")
BAND_DRAWS = 1000
"""They place the edge of a 95% band within about 2% of its width."""
LATENT_DRAWS = 200
"""Of a Gaussian process's hyperparameters. Each costs a factorisation, and brings a whole band."""
_NOTE_WIDTH = 84
# A weighted dot's area relative to a plain one, bounded so that none vanishes or hides the rest.
_SMALLEST_AREA, _LARGEST_AREA = 0.15, 12


def colour(position: int) -> str:
    return COLOURS[position % len(COLOURS)]


def class_colours(count: int, ordered: bool) -> list[str]:
    """Levels with an order go from dark to light."""
    if not ordered:
        return [colour(k) for k in range(count)]
    from matplotlib import colormaps, colors

    return [colors.to_hex(colormaps["plasma"](at)) for at in np.linspace(0, 0.82, count)]


def panels(
    count: int = 1, columns: int = 1, height: float | Sequence[float] = 3.6
) -> tuple[Figure, list[Any]]:
    """A figure and its axes. `height` is in inches, for every row or for each."""
    from posterity.reporting.plots import figure as own

    columns = min(columns, count)
    heights = np.broadcast_to(height, math.ceil(count / columns))
    figure = own.Figure(figsize=(_WIDTH, heights.sum() + 0.6), layout="constrained")
    grid = figure.add_gridspec(len(heights), columns, height_ratios=heights)
    return figure, [figure.add_subplot(grid[place]) for place in range(count)]


def density(values: Array) -> tuple[Array, Array]:
    """Over the values' range, by a Gaussian kernel of Silverman's width, reflected at the ends."""
    from scipy.ndimage import gaussian_filter1d

    heights, edges = np.histogram(values - values.min(), 512, density=True)
    spread = min(values.std(), np.ptp(np.quantile(values, [0.25, 0.75])) / 1.34 or math.inf)
    width = 0.9 * spread * len(values) ** -0.2 / (edges[1] - edges[0])
    return values.min() + (edges[1:] + edges[:-1]) / 2, gaussian_filter1d(heights, width)


def short(name: object, most: int = 60) -> str:
    """One printable line. Both ends are kept, since long names tend to differ at the end."""
    text = "".join(mark if mark.isprintable() else " " for mark in str(name))
    if len(text) > most:
        text = _CODING.sub(r"C(\1)", text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def name_ticks(axes: Any, levels: Sequence[Any]) -> None:
    """Along x, at 0, 1, 2 and so on."""
    labels = [short(level, 18) for level in levels]
    slant = {"rotation": 45, "ha": "right"} if len(labels) * max(map(len, labels)) > 55 else {}
    axes.set_xticks(range(len(labels)), labels, **slant)


def right_column(axes: Any, heights: Any, texts: Sequence[str]) -> None:
    """Figures beside the rows of a plot."""
    side = axes.secondary_yaxis("right")
    side.set_yticks(heights, texts, fontsize=8.5)
    side.spines["right"].set_visible(False)
    side.tick_params(length=0)


def sampled(count: int, most: int = MOST_POINTS) -> tuple[Array, str]:
    """The rows to draw, always the same ones, and a note if some are left out."""
    if count <= most:
        return np.arange(count), ""
    chosen = np.sort(np.random.default_rng(0).choice(count, most, replace=False))
    return chosen, f"Shows {most:,} of {count:,} rows."


def sampled_by_weight(weights: Array | None, count: int) -> tuple[Array, Array, str]:
    """As `sampled`, with a relative area for the dot of each of the `count` rows."""
    if weights is None:
        shown, note = sampled(count)
        return shown, np.ones(count), note
    shown, note = np.arange(count), "A dot's area shows its row's weight."
    if count > MOST_POINTS:
        # Priority sampling: heavy rows stay, and a light one is enlarged for those that are left
        # out.
        priorities = weights / (1 - np.random.default_rng(0).random(count))
        order = np.argsort(-priorities)
        shown = np.sort(order[:MOST_POINTS])
        weights = np.maximum(weights, priorities[order[MOST_POINTS]])
        note += f" Shows {MOST_POINTS:,} of {count:,} rows, drawn by weight."
    unit = max(weights[shown].min(), weights.max() / _LARGEST_AREA)
    return shown, np.maximum(weights / unit, _SMALLEST_AREA), note


def dots(axes: Any, x: Any, y: Any, tint: Any, among: int, areas: Any = 1, **style: Any) -> Any:
    """`among` is the number of dots in the whole plot, which sets the size of an area of 1."""
    size, alpha = (14, 0.7) if among <= 500 else (5, 0.45)
    style = {"s": size, "alpha": alpha, "linewidths": 0, "rasterized": among > 500} | style
    return axes.scatter(x, y, color=tint, **style | {"s": style["s"] * areas})


def legend(figure: Figure, entries: Mapping[Any, Any], title: object = None) -> None:
    """Above the plot, where it hides nothing. An entry is an artist or a colour."""
    from matplotlib.patches import Patch

    if not entries:
        return
    labels = [short(label, 36) for label in entries]
    handles = [Patch(color=each) if isinstance(each, str) else each for each in entries.values()]
    columns = max(min(len(labels), 72 // (max(map(len, labels)) + 7)), 1)
    columns = math.ceil(len(labels) / math.ceil(len(labels) / columns))  # even rows
    figure.legend(
        handles,
        labels,
        loc="outside upper center",
        ncols=columns,
        title=None if title is None else short(title),
        frameon=False,
        fontsize=9,
        columnspacing=1.2,
        handlelength=1.6,
    )
    figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(labels) / columns))


def finished(figure: Figure, *notes: str, of: Result | None = None) -> Figure:
    """Add the notes, and keep matplotlib from reading a `$` in a name as mathematics."""
    from matplotlib.text import Text

    failed = of is not None and not of.posterior.ok
    warning = "DO NOT TRUST: this fit failed a check." if failed else ""
    if lines := [line for note in (warning, *notes) for line in textwrap.wrap(note, _NOTE_WIDTH)]:
        figure.supxlabel("\n".join(lines), fontsize=8.5, color="#b3261e" if failed else "#555555")
        figure.set_figheight(figure.get_figheight() + 0.15 * len(lines))
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    for text in figure.findobj(Text):
        if text.get_text():
            text.set(parse_math=False, usetex=False)
    return figure
