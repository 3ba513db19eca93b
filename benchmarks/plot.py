"""Draw the published tables: the time that each contender needs for 1,000 effective draws."""

import re

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes

from benchmarks import markdown
from benchmarks.workload import ROOT

SPEED = "ESS per second"


def draw(panel: Axes, table: pd.DataFrame) -> None:
    for row, (_, cells) in enumerate(table.iterrows()):
        speeds = [float(each.replace(",", "")) for each in re.findall(r"[\d,]+", cells[SPEED])]
        seconds = [1000 / speed for speed in speeds if speed]
        colour = "tab:blue" if cells["contender"].startswith("posterity") else "grey"
        if speeds[0]:
            panel.plot([min(seconds), max(seconds)], [row, row], "|-", color=colour)
            panel.plot(seconds[0], row, "o", color=colour, markersize=5)
        else:
            place = panel.get_yaxis_transform()
            panel.text(0.98, row, "no score", va="center", ha="right", transform=place)
    panel.set_yticks(range(len(table)), table["contender"], fontsize=8)
    panel.set(xscale="log", ylim=(len(table) - 0.3, -0.7))
    panel.grid(alpha=0.3)


def main() -> None:
    page = (ROOT / "benchmarks" / "README.md").read_text(encoding="utf-8")
    tables = {title: each for title, each in markdown.read(page).items() if SPEED in each}
    heights = [len(each) + 0.6 for each in tables.values()]
    figure = plt.figure(figsize=(7.5, 1 + 0.22 * sum(heights)), layout="constrained")
    panels = figure.subplots(len(tables), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for panel, (title, table) in zip(panels, tables.items(), strict=True):
        draw(panel, table)
        panel.set_title(title, loc="left", fontsize=10)
    panels[-1].set_xlabel("seconds for 1,000 effective draws (median and range of the warm runs)")
    figure.savefig(ROOT / "docs" / "images" / "performance.png", dpi=100)


if __name__ == "__main__":
    main()
