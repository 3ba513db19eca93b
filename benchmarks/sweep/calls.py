"""Every call that takes a fit. One that a model refuses is passed over."""

import contextlib
import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pandas as pd

import posterity as po
from posterity import estimators, plots
from posterity.cli.commands import app

type Kind = Literal["question", "assessment", "other"]
type Call = Callable[["Subject"], Any]


@dataclass(frozen=True)
class Subject:
    """`saved` is the fit's file, and the rows lie beside it as CSV."""

    fit: po.Fit
    rows: pd.DataFrame
    saved: Path


def _offered(name: str, arguments: Callable[[Subject], tuple[Any, ...]] = lambda _: ()) -> Call:
    return lambda s: getattr(s.fit, name)(*arguments(s)) if hasattr(s.fit, name) else None


def _plot(name: str, *arguments: Any, **settings: Any) -> Call:
    return lambda s: getattr(plots, name)(s.fit, *arguments, **settings)


def _command(words: str) -> Call:
    """In this process, since `benchmarks.startup` measures the imports. It loads the fit."""

    def run(s: Subject) -> str:
        given = [word.format(s.saved.with_suffix("")) for word in words.split()]
        with contextlib.redirect_stdout(printed := io.TextIOWrapper(io.BytesIO())):
            app(given, standalone_mode=False)
        return str(printed)

    return run


def _estimator(s: Subject) -> Any:
    """Its fit, and then each of its predictions."""
    y = (s.fit.model.inputs.formula or "").split()[:1]
    kind = estimators.Classifier if s.fit.model.inputs.response == "label" else estimators.Regressor
    wrapper = (kind if y else estimators.Transformer)(s.fit.model)
    x = s.rows.drop(columns=y) if y else s.rows[list(s.fit.model.inputs.columns)]
    wrapper.fit(x, *(s.rows[name] for name in y))
    names = ("predict", "predict_proba", "transform")
    found = {name: getattr(wrapper, name)(x) for name in names if hasattr(wrapper, name)}
    return found | {"fit": wrapper.fit_}


_PLAIN_PLOTS = (
    "autocorrelation chains coefficients curve ellipses forecast forest function_draws "
    "group_effects path probabilities qq reliability residuals scores shrinkage smooths surface "
    "training"
)
_OF_ROWS = "predict mean_draws predictive_draws transform reconstruct impute parts spread"
_PLAIN = "summary gaussian residuals group_effects shrinkage path leave_one_out explained_variance"
CALLS: dict[Kind, dict[str, Call]] = {
    "question": {
        "means": lambda s: po.means(s.fit, "a"),
        "means(fitted)": lambda s: po.means(s.fit, "a", groups="fitted"),
        "contrasts": lambda s: po.contrasts(s.fit, "arm"),
        "slopes": lambda s: po.slopes(s.fit, "a"),
        "survival": lambda s: po.survival(s.fit, "arm"),
        "r_squared": lambda s: po.r_squared(s.fit),
        "hypothesis": lambda s: po.hypothesis(s.fit, "coef[a] > 0"),
        "plots.means": _plot("means", "a"),
        "plots.contrasts": _plot("contrasts", "arm"),
        "plots.slopes": _plot("slopes", "a"),
        "plots.survival": _plot("survival", "arm"),
        **{f"plots.{name}": _plot(name) for name in _PLAIN_PLOTS.split()},
        "cli.means": _command("means {}.nc arm"),
        "cli.r-squared": _command("r-squared {}.nc"),
    },
    "assessment": {
        "compare": lambda s: po.compare({"one": s.fit, "same": s.fit}),
        "report": lambda s: po.report(s.fit, s.saved.with_suffix(".html")),
    },
    "other": {
        **{name: _offered(name, lambda s: (s.rows,)) for name in _OF_ROWS.split()},
        **{name: _offered(name) for name in _PLAIN.split()},
        "print": lambda s: repr(s.fit),
        "load": lambda s: po.load(s.saved),
        "to_idata": lambda s: s.fit.to_idata(log_likelihood=True, predictive=True),
        "check_posterior": lambda s: vars(po.check_posterior(s.fit, seed=1)),
        "decide": lambda s: po.decide(s.fit, s.rows, "absolute"),
        "average": lambda s: po.average({"one": s.fit, "same": s.fit}, "evidence").predict(s.rows),
        "update": lambda s: s.fit.update(s.rows[:10], seed=1),
        "estimator": _estimator,
        "cli.predict": _command("predict {0}.nc {0}.csv"),
        "cli.summary": _command("summary {}.nc"),
    },
}
