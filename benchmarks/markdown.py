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
    cold, warm = runs[runs["cold"]], runs[~runs["cold"]]
    runs = warm if len(warm) else cold
    sampled = {"ESS per second": _spread(runs["score"], ",.0f")} if counts_ess else {}
    return {
        "contender": name,
        "cold, s": _spread(cold["seconds"], ".3g"),
        "warm, s": _spread(warm["seconds"], ".3g") if len(warm) else "not run",
        **sampled,
        "peak MB": f"{runs['peak_mb'].median():,.0f}",
        "worst error": f"{runs['mean_error'].max():.2f} sd, {runs['sd_error'].max():.0%}",
        "verdict": ", ".join(f"{n} {kind}" for kind, n in runs["verdict"].value_counts().items()),
    }


def _ratios(workload: Workload, runs: pd.DataFrame) -> list[dict[str, str]]:
    rows = []
    for goal in workload.targets:
        alike = runs[runs["cold"] == goal.cold]
        scores = alike.groupby("contender")["score"].median()
        peers = scores[alike["contender"][alike["is_peer"]].unique()]
        peer = goal.against or (peers.idxmax() if len(peers) else "")
        if goal.contender in scores and peer in peers:
            names = {
                "contender": goal.contender + ", cold" * goal.cold,
                "against": peer + " (best peer)" * (goal.against is None),
            }
            rows.append(names | _ratio(scores[goal.contender], peers[peer], goal.ratio))
    return rows


def _ratio(score: float, peer_score: float, target: float) -> dict[str, str]:
    digits = 1 if target >= 1 else 2
    ratio = f"{score / peer_score:,.{digits}f}×" if peer_score else "the peer scored nothing"
    is_met = score > 0 and score >= target * peer_score
    return {"ratio": ratio, "target": f"{target:g}× {'met' if is_met else '**MISSED**'}"}


def _spread(values: pd.Series, spec: str) -> str:
    median, low, high = (format(value, spec) for value in values.agg(["median", "min", "max"]))
    return median if low == high else f"{median} ({low}–{high})"


def table(rows: list[dict[str, str]]) -> str:
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
