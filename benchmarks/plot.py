"""Draw the saved results: the time that each contender needs for 1,000 effective draws."""

import matplotlib.pyplot as plt
import pandas as pd

from benchmarks.markdown import scored
from benchmarks.workload import RESULTS, ROOT

NAMES = "linear", "logistic", "survey", "softmax", "gp", "mixture", "own_schools", "own_poisson"


def main() -> None:
    saved = {name: RESULTS / f"{name}.json" for name in NAMES}
    runs = {name: pd.read_json(path) for name, path in saved.items() if path.exists()}
    heights = [each["contender"].nunique() + 0.6 for each in runs.values()]
    size = 7.5, 1 + 0.22 * sum(heights)
    figure = plt.figure(figsize=size, layout="constrained")
    panels = figure.subplots(len(runs), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for panel, (name, each) in zip(panels, runs.items(), strict=True):
        contenders = each.groupby("contender", sort=False)
        for row, (_, own) in enumerate(contenders):
            seconds = 1000 / scored(own).query("score > 0")["score"]
            colour = "grey" if own["is_peer"].any() else "tab:blue"
            fill = "none" if own["cold"].all() else "full"
            panel.plot(seconds, [row] * len(seconds), "o", color=colour, fillstyle=fill, alpha=0.7)
            if seconds.empty:
                panel.text(
                    0.98,
                    row,
                    "no right answer",
                    va="center",
                    ha="right",
                    color="grey",
                    transform=panel.get_yaxis_transform(),
                )
        panel.set_yticks(range(len(contenders)), list(contenders.groups), fontsize=8)
        panel.set(xscale="log", ylim=(len(contenders) - 0.3, -0.7))
        panel.set_title(name.replace("own_", "own model: "), loc="left", fontsize=10)
        panel.grid(alpha=0.3)
    panels[-1].set_xlabel("seconds for 1,000 effective draws (dots: warm runs; rings: a cold run)")
    figure.savefig(ROOT / "docs" / "images" / "performance.png", dpi=100)


if __name__ == "__main__":
    main()
