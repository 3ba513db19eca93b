"""From the rows of a run to its verdicts and its table."""

import numpy as np
import pandas as pd

from benchmarks.markdown import table

CLOSE_MEAN, CLOSE_SD = 0.3, 0.2
VERDICTS = "right, ok", "off, not ok", "right, not ok", "off, ok", "unjudged"
_SHOWN = ["kind", "seed", "method", "engine", "mean_error", "sd_error", "failed_checks", "unjudged"]


def verdicts(fits: pd.DataFrame) -> pd.Series:
    right = (fits["mean_error"] <= CLOSE_MEAN) & (fits["sd_error"].abs() <= CLOSE_SD)
    words = np.where(right, "right, ", "off, ") + np.where(fits["ok"], "ok", "not ok")
    return pd.Series(words, fits.index).where(fits["unjudged"] == "", "unjudged")


def is_trustworthy(fits: pd.DataFrame) -> bool:
    return not verdicts(fits).isin(["off, ok", "unjudged"]).any()


def report(fits: pd.DataFrame) -> str:
    found, problems = verdicts(fits), fits.drop_duplicates(["kind", "seed"])
    counts = [
        {"method": str(method), "problems": str(len(own))}
        | {verdict: str((own == verdict).sum()) for verdict in VERDICTS}
        for method, own in found.groupby(fits["method"], sort=False)
    ]
    minutes = (fits["seconds"].sum() + problems["reference_seconds"].sum()) / 60
    opening = (
        f"{len(problems):,} problems of {problems['kind'].nunique()} kinds, on seeds "
        f"{fits['seed'].min()} to {fits['seed'].max()}, in {minutes:.1f} CPU-minutes. The largest "
        f"errors of a reference are {fits['reference_mean_error'].max():.3f} sd for a mean, and "
        f"{fits['reference_sd_error'].max():.1%} for an sd."
    )
    sections = [opening, table(counts)]
    notable = found.isin(["off, ok", "unjudged"]) | (~fits["ok"] & (fits["method"] == "auto"))
    if notable.any():
        listed = fits[_SHOWN].assign(verdict=found)[notable]
        sections.append(listed.to_string(index=False, float_format="{:.2f}".format))
    return "\n\n".join(sections)
