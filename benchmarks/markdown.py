"""A workload's runs as two Markdown tables: the measurements, and the ratios against targets."""

import pandas as pd

from benchmarks.workload import Workload


def report(workload: Workload, runs: pd.DataFrame) -> str:
    """`runs` has a row for each `Run`."""
    measurements = [
        _measurements(name, own_runs, counts_ess=workload.counts_ess)
        for name, own_runs in runs.groupby("contender", sort=False)
    ]
    tables = [_table(rows) for rows in (measurements, _ratios(workload, runs)) if rows]
    note = f"Median (range) of {runs['seed'].nunique()} run(s). R-hat and errors are the worst."
    return "\n\n".join([f"## {workload.title}", note, *tables]) + "\n"


def _measurements(name: str, runs: pd.DataFrame, *, counts_ess: bool) -> dict[str, str]:
    r_hat = runs["r_hat"].max()
    return {
        "contender": name,
        "seconds": _spread(runs["seconds"], ".3g"),
        "smallest ESS": _spread(runs["ess"], ",.0f"),
        **({"ESS per second": _spread(runs["score"], ",.0f")} if counts_ess else {}),
        "peak MB": _spread(runs["peak_mb"], ",.0f"),
        "R-hat": "–" if pd.isna(r_hat) else f"{r_hat:.3f}",
        "mean error": f"{runs['mean_error'].max():.3f} sd",
        "sd error": f"{runs['sd_error'].max():.1%}",
        "verdict": ", ".join(
            f"{n} {verdict}" for verdict, n in runs["verdict"].value_counts().items()
        ),
    }


def _ratios(workload: Workload, runs: pd.DataFrame) -> list[dict[str, str]]:
    """Compare each of posterity's contenders with the best peer, and with its targets' peers."""
    own = runs[~runs["is_peer"]].groupby("contender", sort=False)["score"].median()
    peers = runs[runs["is_peer"]].groupby("contender")["score"].median()
    if peers.empty:
        return []
    best = peers.idxmax()
    targets = {(goal.contender, goal.against or best): goal.ratio for goal in workload.targets}
    return [
        {
            "contender": name,
            "against": f"{peer} (best peer)" if peer == best else peer,
            **_ratio(score, peer_score, targets.get((name, peer))),
        }
        for name, score in own.items()
        for peer, peer_score in peers.items()
        if peer == best or (name, peer) in targets
    ]


def _ratio(score: float, peer_score: float, target: float | None) -> dict[str, str]:
    ratio = f"{score / peer_score:,.1f}×" if peer_score else "the peer scored nothing"
    if target is None:
        return {"ratio": ratio, "target": "–"}
    is_met = score > 0 and score >= target * peer_score
    return {"ratio": ratio, "target": f"{target:g}× {'met' if is_met else '**MISSED**'}"}


def _spread(values: pd.Series, spec: str) -> str:
    median, low, high = (format(value, spec) for value in values.agg(["median", "min", "max"]))
    return median if low == high else f"{median} ({low}–{high})"


def _table(rows: list[dict[str, str]]) -> str:
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
