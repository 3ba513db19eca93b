"""A workload's runs as two Markdown tables: the measurements, and the ratios against targets."""

import re

import pandas as pd

from benchmarks.workload import Workload


def report(workload: Workload, runs: pd.DataFrame) -> str:
    """`runs` has a row for each `Run`."""
    measurements = [
        _measurements(name, own_runs, counts_ess=workload.counts_ess)
        for name, own_runs in runs.groupby("contender", sort=False)
    ]
    tables = [table(rows) for rows in (measurements, _ratios(workload, runs)) if rows]
    return "\n\n".join([f"### {workload.title}", *tables]) + "\n"


def read(page: str) -> dict[str, pd.DataFrame]:
    """Find each report on a page, and give the cells of its measurements by title."""
    tables = {}
    for title, lines in re.findall(r"^### (.+)\n\n((?:\|.+\n)+)", page, flags=re.MULTILINE):
        header, _, *rows = (line.strip("| ").split(" | ") for line in lines.splitlines())
        tables[title] = pd.DataFrame(rows, columns=header)
    return tables


def _measurements(name: str, runs: pd.DataFrame, *, counts_ess: bool) -> dict[str, str]:
    cold, runs = runs[runs["cold"]], runs[~runs["cold"]]
    sampled = {"ESS per second": _spread(runs["score"], ",.0f")} if counts_ess else {}
    return {
        "contender": name,
        "cold, s": _spread(cold["seconds"], ".3g"),
        "warm, s": _spread(runs["seconds"], ".3g"),
        "of which imports, s": f"{seconds:.2f}"
        if (seconds := runs["import_seconds"].median())
        else "–",
        **sampled,
        "peak MB": f"{runs['peak_mb'].median():,.0f}",
        "worst error": f"{runs['mean_error'].max():.2f} sd, {runs['sd_error'].max():.0%}",
        "verdict": ", ".join(f"{n} {kind}" for kind, n in runs["verdict"].value_counts().items()),
    }


def headlines(workload: Workload, runs: pd.DataFrame) -> list[dict[str, str]]:
    """A line for each target, to stand in one table with other workloads'."""
    return [{"workload": workload.title} | row for row in _ratios(workload, runs)]


def _ratios(workload: Workload, runs: pd.DataFrame) -> list[dict[str, str]]:
    rows = []
    for goal in workload.targets:
        alike = runs[runs["cold"] == goal.cold]
        medians = alike.groupby("contender")[["score", "seconds"]].median()
        peers = medians["score"][alike["contender"][alike["is_peer"]].unique()]
        rival = goal.against or (peers.idxmax() if len(peers) else "")
        if {goal.contender, rival} <= set(medians.index):
            own, other = medians.loc[goal.contender], medians.loc[rival]
            times = {
                "contender": goal.contender + ", cold" * goal.cold,
                "s": f"{own['seconds']:.3g}",
                "against": rival,
                "its s": f"{other['seconds']:.3g}",
            }
            rows.append(times | _ratio(own["score"], other["score"], goal.ratio))
    return rows


def _ratio(score: float, rival_score: float, target: float | None) -> dict[str, str]:
    ratio = "the rival scored nothing"
    if rival_score:
        ratio = f"{score / rival_score:,.{1 if score >= rival_score else 2}f}×"
    if target is None:
        return {"ratio": ratio, "target": "none"}
    is_met = score > 0 and score >= target * rival_score
    return {"ratio": ratio, "target": f"{target:g}× {'met' if is_met else '**MISSED**'}"}


def _spread(values: pd.Series, spec: str) -> str:
    median, low, high = (format(value, spec) for value in values.agg(["median", "min", "max"]))
    return median if low == high else f"{median} ({low}–{high})"


def table(rows: list[dict[str, str]]) -> str:
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
