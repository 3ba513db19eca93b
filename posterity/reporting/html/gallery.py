"""Every plot that applies to a fit, as HTML."""

import base64
import io
import warnings
from collections.abc import Callable
from functools import partial
from html import escape

from posterity.core.errors import FitWarning, InputError
from posterity.evaluation.predictive_checks import PredictiveCheck
from posterity.fitting import Fit, markup
from posterity.fitting.autocorrelation import AUTOCORRELATED
from posterity.reporting.html.assessment import Assessment
from posterity.reporting.plots import (
    classifiers,
    convergence,
    curves,
    estimates,
    forest,
    group_effects,
    latent_components,
    residuals,
    shrinkage,
    simulations,
    smooths,
    surfaces,
    survival,
    time_series,
)
from posterity.reporting.plots.canvas import Figure
from posterity.system.progress import tracked


def plots(fit: Fit, assessment: Assessment) -> list[str]:
    groups, curved = (
        group_effects.group_names(assessment.result),
        smooths.smooth_names(assessment.result),
    )
    scaled = len(estimates.slope_units(assessment.result)) > 1
    is_series = time_series.modelled_order(assessment.result) is not None
    has_note = any(note.startswith(AUTOCORRELATED) for note in fit.notes)
    wanted: dict[str, Callable[[], Figure]] = {
        "The studies": lambda: forest.forest(fit),
        "Survival": lambda: survival.overview(fit),
        "The data and the fitted curve": lambda: curves.curve(fit),
        "The forecast": lambda: time_series.forecast(fit),
        "The fitted surface": lambda: surfaces.surface(fit),
        **{f"The smooth {name}": partial(smooths.smooths, fit, name) for name in curved},
        "Functions that fit the data": lambda: curves.function_draws(fit),
        "Class probabilities": lambda: classifiers.probabilities(fit),
        "Calibration of the probabilities": lambda: classifiers.reliability(fit),
        "The components": lambda: latent_components.ellipses(fit),
        "Scores": lambda: latent_components.scores(fit),
        "The estimates": lambda: estimates.coefficients(fit, scaled=scaled),
        "Shrinkage": lambda: shrinkage.shrinkage(fit),
        **{
            f"The effects of {name}": partial(group_effects.group_effects, fit, name)
            for name in groups
        },
        "Residuals": lambda: residuals.residuals(fit),
        "Residuals against normal quantiles": lambda: residuals.qq(fit),
        "The residuals' autocorrelation": lambda: time_series.autocorrelation(fit),
        "Regularisation path": lambda: estimates.path(fit, scaled=scaled or None),
        "Training": lambda: convergence.training(fit),
        "Chains": lambda: convergence.chains(fit),
    }
    if not is_series:
        del wanted["The forecast"]
    if not (is_series or has_note):
        del wanted["The residuals' autocorrelation"]
    if not surfaces.joint_inputs(assessment.result):
        del wanted["The fitted surface"]
    if isinstance(replicates := assessment.replicates, PredictiveCheck):
        wanted["Predictive check"] = lambda: simulations.predictive(replicates)
    drawn = (picture(title, draw) for title, draw in wanted.items())
    return list(filter(None, tracked("Plotting", drawn, len(wanted))))


def picture(title: str, draw: Callable[[], Figure]) -> str:
    """Nothing if the plot does not apply. An SVG inside <img> can run and fetch nothing."""
    import matplotlib

    buffer = io.BytesIO()
    # The browser sets the text, so it shows scripts that matplotlib's font lacks.
    settings = {"svg.fonttype": "none", "svg.hashsalt": "posterity", "svg.image_inline": True}
    with warnings.catch_warnings(record=True) as caught, matplotlib.rc_context(settings):
        warnings.simplefilter("always", FitWarning)
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        try:
            figure = draw()
        except InputError:
            return ""
        figure.savefig(buffer, format="svg", dpi=170, metadata={"Date": None})
    doubts = [str(each.message) for each in caught if each.category is FitWarning]
    for each in caught:
        if each.category is not FitWarning:
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
    source = f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    labels = [axes.get_xlabel() or axes.get_title() for axes in figure.axes]
    alt = " ".join(f"{title}: {', '.join(filter(None, labels))}. {figure.get_supxlabel()}".split())
    return (
        f"<figure>{markup.tag('figcaption', title)}"
        f"{''.join(markup.verdict(False, doubt) for doubt in doubts)}"
        f'<img alt="{escape(alt)}" src="{source}"></figure>'
    )
