"""Smooths, series, maps and relatives, on too few rows to tell their parts from the noise."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import interpolate, linalg, special, stats

import posterity as po
from benchmarks.accuracy.problem import (
    Problem,
    expected_responses,
    linear_predictors,
    sampled_problem,
)
from benchmarks.accuracy.references import gaussian_effects
from benchmarks.accuracy.references.grid import on_grid
from benchmarks.accuracy.references.hermite_effects import BERNOULLI, POISSON
from benchmarks.accuracy.references.importance import by_importance
from benchmarks.accuracy.references.target import Integrated, Target
from benchmarks.accuracy.references.terms import COEF_SD, Term
from posterity import families, models, priors

_POINTS, _PREDICTED, _KNOTS = 6000, 4, 14
_COEF, _SD = priors.Normal(0, COEF_SD), priors.Exponential(1)


@dataclass(frozen=True, eq=False)
class Study:
    """One term as posterity is given it, and as the reference is."""

    formula: str
    columns: dict[str, Any]
    term: Term
    settings: dict[str, Any] = field(default_factory=dict)

    def true_eta(self, rng: np.random.Generator) -> np.ndarray:
        theta = [each.ppf(rng.uniform(0, 0.8, (1, 1, 1))) for each in self.term.prior.values()]
        root = self.term.root(*theta)[0]
        return self.term.design @ root @ rng.normal(size=root.shape[1])

    @property
    def _predicted(self) -> np.ndarray:
        return np.linspace(0, len(self.term.design) - 1, _PREDICTED).astype(int)

    def _problem(self, family: Any, y: np.ndarray, predicted: Any, *reference: Any) -> Problem:
        given = {"coef": _COEF} if self.term.fixed.shape[1] > 1 else {}
        model = models.Regression(self.formula, family, intercept=_COEF, **given, **self.settings)
        rows = pd.DataFrame(self.columns).iloc[self._predicted]
        fit = partial(po.fit, model, self.columns | {"y": y})
        return Problem(fit, *reference, predicted=partial(predicted, rows))

    def gaussian(self, y: np.ndarray, *axes: np.ndarray) -> Problem:
        """Given `axes`, the reference is a grid."""
        target = self.term.gaussian(y, stats.expon(), self._predicted)
        sampled = partial(by_importance, target, points=_POINTS)
        reference = (lambda _: on_grid(target, *axes)) if axes else sampled
        return self._problem(
            families.Gaussian(noise_sd=_SD), y, expected_responses, reference, target
        )

    def discrete(self, rng: np.random.Generator) -> Problem:
        """Counts, or labels."""
        eta = self.true_eta(rng).clip(-2, 2)
        name, family, link, y = [
            ("poisson", POISSON, np.log, rng.poisson(np.exp(eta))),
            ("bernoulli", BERNOULLI, special.logit, rng.binomial(1, special.expit(eta))),
        ][rng.integers(2)]
        y[1:3] = 0, 1
        reference = partial(self.term.by_chains, family, y, self._predicted)
        return self._problem(name, y, partial(linear_predictors, link), reference)


def levels(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One to three rows for each level: their codes, their indicators and an intercept."""
    codes = np.repeat(np.arange(count), 1 + rng.binomial(2, rng.uniform(0, 0.8), count))
    return codes, np.eye(count)[codes], np.ones((len(codes), 1))


def _times(count: int, rng: np.random.Generator) -> np.ndarray:
    """Most gaps are one step."""
    gaps = np.ones(count, int)
    gaps[rng.integers(1, count, 2)] = rng.integers(1, 4, 2)
    return gaps.cumsum()


def _ar1(rng: np.random.Generator) -> Study:
    t = _times(count := rng.integers(7, 13), rng)
    codes, *matrices = levels(count, rng)
    lags, gaps = np.tril(t[:, None] - t), np.append(0, np.diff(t))

    def root(sd: np.ndarray, rho: np.ndarray) -> np.ndarray:
        powers = rho[:, 0] ** np.arange(t[-1])
        fresh = np.sqrt(1 - (gaps > 0) * powers[:, None, gaps] ** 2)
        return powers[:, lags] * np.tri(count) * (sd * fresh)

    prior = {"process_sd": stats.expon(), "process_corr": stats.uniform(-1, 2)}
    return Study("y ~ ar1(t)", {"t": t[codes]}, Term(prior, root, *matrices), {"process_sd": _SD})


def _walk(rng: np.random.Generator) -> Study:
    t = _times(count := rng.integers(7, 13), rng)
    codes, *matrices = levels(count, rng)
    steps = np.tri(count, count - 1, -1) * np.sqrt(np.diff(t))
    centred = steps - steps.mean(axis=0)
    term = Term({"process_sd": stats.expon(0, 0.5)}, lambda sd: sd * centred, *matrices)
    return Study("y ~ rw(t)", {"t": t[codes]}, term, {"process_sd": priors.Exponential(2)})


def _map(rng: np.random.Generator) -> Study:
    """A random tree with two more borders, and perhaps an island."""
    joined, islands = rng.integers(6, 12), rng.integers(2)
    pairs = [(area, rng.integers(area)) for area in (*range(1, joined), joined - 1, joined - 2)]
    touch = np.zeros((joined, joined))
    touch[*np.transpose(pairs)] = 1
    touch += touch.T
    icar = np.linalg.pinv(np.diag(touch.sum(axis=1)) - touch, 1e-9, hermitian=True)
    scaled = linalg.block_diag(icar / stats.gmean(np.diag(icar)), np.eye(islands))
    values, vectors = np.linalg.eigh(scaled)
    codes, *matrices = levels(len(scaled), rng)

    def root(sd: np.ndarray, share: np.ndarray) -> np.ndarray:
        return vectors * (sd * np.sqrt(1 - share + share * values.clip(0)))

    prior = {"process_sd": stats.expon(), "spatial_share": stats.uniform()}
    borders = {f"a{a}": [f"a{b}" for b in np.flatnonzero(row)] for a, row in enumerate(touch)}
    borders |= {f"a{joined}": []} if islands else {}
    settings = {"process_sd": _SD, "spatial_share": priors.Beta(1, 1), "neighbours": {"g": borders}}
    columns = {"g": [f"a{code}" for code in codes]}
    return Study("y ~ bym2(g)", columns, Term(prior, root, *matrices), settings)


def _relatives(rng: np.random.Generator) -> Study:
    """Those of one family share half their variance, and those of one clan a quarter."""
    family = np.sort(rng.integers(5, size=(count := rng.integers(6, 13))))
    same = [each[:, None] == each for each in (family, family // 2)]
    kinship = np.eye(count) / 2 + np.mean(same, axis=0) / 2
    codes, *matrices = levels(count, rng)
    names, root = np.array([f"g{k:02}" for k in range(count)]), np.linalg.cholesky(kinship)
    term = Term({"group_sd": stats.expon()}, lambda sd: sd * root, *matrices)
    settings = {"group_sd": _SD, "group_cov": {"g": pd.DataFrame(kinship, names, names)}}
    return Study("y ~ (1 | g)", {"g": names[codes]}, term, settings)


def _smooth(x: np.ndarray, is_cyclic: bool, scale: float) -> Study:
    """x lies in 0 to 1. The wiggles' prior has precision ∫f″², and a mean square of sd² at x."""
    if is_cyclic:
        orders = np.arange(1, _KNOTS // 2 + 1)
        wiggles = (np.exp(2j * np.pi * np.outer(x, orders)) / orders**2).view(float)
        formula, fixed = f"y ~ s(x, k={_KNOTS}, period=1)", np.ones((len(x), 1))
    else:
        knots = np.quantile(x, np.linspace(0, 1, _KNOTS))
        splines = interpolate.CubicSpline(knots, np.eye(_KNOTS), bc_type="natural")
        fine = np.linspace(x.min(), x.max(), 4001)
        _, sizes, axes = np.linalg.svd(splines(fine, 2), full_matrices=False)
        wiggles = splines(x) @ axes[:-2].T / sizes[:-2]
        formula, fixed = f"y ~ s(x, k={_KNOTS})", np.vander(x, 2, increasing=True)
    wiggles = wiggles - fixed @ np.linalg.lstsq(fixed, wiggles)[0]
    wiggles /= np.sqrt((wiggles**2).sum(axis=1).mean())
    same = np.eye(wiggles.shape[1])
    term = Term({"smooth_sd": stats.expon(0, scale)}, lambda sd: sd * same, wiggles, fixed)
    return Study(formula, {"x": x}, term, {"smooth_sd": priors.Exponential(1 / scale)})


def rival_smooths(rng: np.random.Generator) -> Problem:
    """A quick wave is either noise about a stiff curve, or signal under a far larger sd."""
    x = np.sort(rng.random(rng.integers(25, 61)))
    quick = rng.uniform(0.5, 1.6) * np.sin(2 * np.pi * (rng.integers(3, 6) * x + rng.random()))
    y = rng.normal(rng.choice([0, 0.5]) * np.sin(2 * np.pi * x) + quick, 0.7)
    axes = np.geomspace(1e-4, 400, 110), np.geomspace(0.15, 4, 60)
    return _smooth(x, rng.random() < 0.3, 10).gaussian(y, *axes)


def _with_noise(study: Study, rng: np.random.Generator) -> Problem:
    return study.gaussian(rng.normal(study.true_eta(rng), rng.uniform(0.3, 1)))


def short_series(rng: np.random.Generator) -> Problem:
    return _with_noise(rng.choice([_ar1, _walk])(rng), rng)


def small_maps(rng: np.random.Generator) -> Problem:
    return _with_noise(rng.choice([_map, _relatives])(rng), rng)


def dependent_counts(rng: np.random.Generator) -> Problem:
    """Any of these terms, where its effects cannot be integrated out."""

    def smooth(rng: np.random.Generator) -> Study:
        return _smooth(np.sort(rng.random(rng.integers(20, 31))), False, 1)

    return rng.choice([_ar1, _walk, _map, _relatives, smooth])(rng).discrete(rng)


def correlated_noise(rng: np.random.Generator) -> Problem:
    """One short series, or three visits of a few people, some of whom miss the last."""
    if is_series := rng.random() < 0.6:
        t = _times(rng.integers(8, 31), rng)
        person, correlation = 0 * t, "ar1(t)"
        prior = {"noise_sd": (stats.expon(), ()), "noise_corr": (stats.uniform(-1, 2), ())}
    else:
        person, t = np.divmod(np.arange(3 * rng.integers(7, 13)), 3)
        kept = (t < 2) | (person >= rng.integers(3))
        person, t, correlation = person[kept], t[kept], "unstructured(t | person)"
        prior = {"noise_sd": (stats.expon(), (3,)), "noise_corr": (stats.uniform(-1, 2), (3,))}
    x = rng.normal(size=len(t))
    true = (person[:, None] == person) * rng.uniform(-0.5, 0.95) ** np.abs(t[:, None] - t)
    y = rng.multivariate_normal(0.5 * x, true)
    rows, gaps = np.column_stack([x**0, x, y]), np.diff(t)
    before, earlier = np.roll(rows, 1, axis=0), np.roll(rows, 2, axis=0)

    def integrated(innovations: np.ndarray, sds: np.ndarray) -> Integrated:
        """From what each row adds to those before it, and the sd of that."""
        white, roots = innovations / sds[..., None], COEF_SD * np.eye(2)
        given = white[..., :2], white[..., 2], roots, np.ones(len(sds))
        found = gaussian_effects.linear(*given, coef=slice(2))
        return replace(found, log_likelihood=found.log_likelihood - np.log(sds).sum(axis=1))

    def series(noise_sd: np.ndarray, noise_corr: np.ndarray) -> Integrated:
        phi = np.pad(noise_corr[:, None] ** gaps, [(0, 0), (1, 0)])
        return integrated(rows - phi[..., None] * before, noise_sd[:, None] * np.sqrt(1 - phi**2))

    def visits(noise_sd: np.ndarray, noise_corr: np.ndarray) -> Integrated:
        (a, b, c), (r, s, u) = noise_sd.T, noise_corr.T
        on_first, on_second = (s - r * u) / (1 - r**2), (u - r * s) / (1 - r**2)
        # The last is NaN for a matrix that is not positive definite, which has no prior mass.
        sds = np.array([a, b * np.sqrt(1 - r**2), c * np.sqrt(1 - s * on_first - u * on_second)])
        lagged = np.array([[0 * a, r * b / a, on_second * c / b], [0 * a, 0 * a, on_first * c / a]])
        last, first = lagged[:, t].mT[..., None]
        return integrated(rows - last * before - first * earlier, sds[t].T)

    family = families.Gaussian(noise_sd=_SD, correlation=correlation, noise_corr=priors.LKJ(1))
    model = models.Regression("y ~ x", family, coef=_COEF, intercept=_COEF)
    target = Target(prior, series if is_series else visits)
    table = {"x": x, "t": t, "person": person, "y": y}
    return sampled_problem(model, table, target, points=2 * _POINTS)
