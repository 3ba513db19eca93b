"""Each family's log-likelihood and slopes against mpmath, far into the tails."""

import itertools
import math
from dataclasses import dataclass, field, replace
from functools import partial
from types import SimpleNamespace

import mpmath as mp
import numba
import numpy as np
import pytest

from posterity import families as f
from posterity import priors
from posterity.core.rows import Rows
from posterity.densities.tuned import Likelihood
from posterity.models.regression.families.parts.batches import InBatches
from posterity.models.regression.families.parts.censoring import (
    as_recorded,
)
from posterity.models.regression.family import every_family
from posterity.models.regression.likelihood import driver
from posterity.models.regression.likelihood.in_numpy import in_batches as batched
from posterity.numerics.vectorised import TILE
from posterity.priors.base import Support

# Rounding a log of 40 moves it by 7e-15, and a shape of 1e8 multiplies that.
TOLERANCE = 1e-6
ETAS, SHAPES, SHARES = (-40, -2.5, 0.3, 40), (0.01, 2.5, 1e8), (1e-12, 0.3, 0.999)
LINKS, CUTPOINTS = ("logit", "probit", "cloglog"), (-1.5, 0.25, 0.2501, 3.0)

# The definitions, as in a textbook.


def log_chance(link, eta, happens):
    if link == "cloglog":
        if not happens:
            return -mp.exp(eta)
        return mp.log(-mp.expm1(-mp.exp(eta))) if eta < 10 else mp.mpf(0)
    eta = eta if happens else -eta
    return mp.log(mp.ncdf(eta)) if link == "probit" else -mp.log1p(mp.exp(-eta))


def gaussian(y, eta, noise_sd, side=0):
    z = (y - eta) / noise_sd
    if side:
        return mp.log(mp.ncdf(-side * z))
    return -z * z / 2 - mp.log(noise_sd * mp.sqrt(2 * mp.pi))


def lognormal(y, eta, noise_sd, side=0):
    return gaussian(mp.log(y), eta, noise_sd, side) - (0 if side else mp.log(y))


def student(y, eta, noise_sd, df, side=0):
    t = (y - eta) / noise_sd
    if not side:
        constant = mp.loggamma((df + 1) / 2) - mp.loggamma(df / 2) - mp.log(df * mp.pi) / 2
        return constant - mp.log(noise_sd) - (df + 1) / 2 * mp.log1p(t * t / df)
    if t * t > df:
        tail = mp.betainc(df / 2, 0.5, 0, df / (df + t * t), regularized=True) / 2
    else:
        with mp.extradps(int(t * t / 4)):
            tail = (1 - mp.betainc(0.5, df / 2, 0, t * t / (df + t * t), regularized=True)) / 2
    return mp.log(tail if side * t > 0 else 1 - tail)


def weibull(y, eta, shape, side=0):
    log_hazard = shape * (mp.log(y) - eta)
    if side:
        return log_chance("cloglog", log_hazard, side < 0)
    return mp.log(shape / y) + log_hazard - mp.exp(log_hazard)


def gamma(y, eta, shape):
    rate = shape / mp.exp(eta)
    return shape * mp.log(rate * y) - rate * y - mp.log(y) - mp.loggamma(shape)


def beta(y, eta, precision):
    a, b = precision / (1 + mp.exp(-eta)), precision / (1 + mp.exp(eta))
    constant = mp.loggamma(precision) - mp.loggamma(a) - mp.loggamma(b)
    return constant + (a - 1) * mp.log(y) + (b - 1) * mp.log1p(-y)


def poisson(y, eta):
    return y * eta - mp.exp(eta) - mp.loggamma(y + 1)


def negative_binomial(y, eta, shape):
    ways, odds = (
        mp.loggamma(y + shape) - mp.loggamma(shape) - mp.loggamma(y + 1),
        mp.exp(eta) / shape,
    )
    return ways + y * mp.log(odds) - (y + shape) * mp.log1p(odds)


def inflated(counts, y, eta, zero_inflation, **own):
    counted = mp.log1p(-zero_inflation) + counts(y, eta, **own)
    if y > 0:
        return counted
    return mp.log(zero_inflation + (mp.exp(counted) if counted > -1e4 else 0))


def binomial(link, trials, y, eta):
    ways = mp.loggamma(trials + 1) - mp.loggamma(y + 1) - mp.loggamma(trials - y + 1)
    return ways + y * log_chance(link, eta, True) + (trials - y) * log_chance(link, eta, False)


def beta_binomial(trials, y, eta, precision):
    a, b = precision / (1 + mp.exp(-eta)), precision / (1 + mp.exp(eta))
    each = [(a, y, 1), (b, trials - y, 1), (precision, trials, -1)]
    rising = sum(sign * (mp.loggamma(x + k) - mp.loggamma(x)) for x, k, sign in each)
    return mp.log(mp.binomial(trials, y)) + rising


def linear_negative_binomial(y, eta, shape):
    return negative_binomial(y, eta, shape * mp.exp(eta))


def hurdled(counts, y, eta, hurdle, **own):
    if y == 0:
        return mp.log(hurdle)
    zero = max(counts(0, eta, **own), -1e4)
    return mp.log1p(-hurdle) + counts(y, eta, **own) - mp.log(-mp.expm1(zero))


def bernoulli(link, y, eta, label_noise=0):
    clean = log_chance(link, eta, y > 0)
    if not label_noise:
        return clean
    return mp.log((1 - label_noise) * (mp.exp(clean) if clean > -1e4 else 0) + label_noise / 2)


def ordinal(link, y, eta, **cutpoints):
    """By 1 − F where F is near 1, which saves working with thousands of digits."""
    k, cuts = int(y), list(cutpoints.values())
    if k in (0, len(cuts)):
        return log_chance(link, cuts[k and -1] - eta, k == 0)
    smaller, larger = sorted(log_chance(link, c - eta, eta > 0) for c in cuts[k - 1 : k + 1])
    return larger + (mp.log(-mp.expm1(smaller - larger)) if smaller - larger > -1e4 else 0)


@dataclass
class Case:
    family: object
    truth: object
    points: list
    """Each is y, η, and then the parameters."""
    names: tuple = ()
    named: dict = field(default_factory=dict)
    """Columns, as functions of y."""


def grid(*axes):
    return list(itertools.product(*axes))


def numbers(*others):
    """Up to 30 scales out."""
    axes = (-30, -1.7, 0, 1.8, 30), (-40, 0.3), (0.01, 1e8), *others
    return [(eta + z * sd, eta, sd, *rest) for z, eta, sd, *rest in grid(*axes)]


def cases():
    counts, free = [*grid((0, 3, 1e6), ETAS), (1e6, 13.816)], priors.LogNormal(0, 1)
    shaped = [(*point, shape) for point, shape in grid(counts, SHAPES)]
    logs = grid((-30, -1.7, 0, 1.8, 30), (-40, 0.3, 40), (0.01, 3))
    hazards = grid((-800, -45, -30, -1, 3.4, 7), (-40, 0.3, 40), (0.1, 2.5, 1e8))
    times = [(math.exp(e + h / k), e, k) for h, e, k in hazards if abs(h / k) < 600]
    censorable = {
        "gaussian": Case(f.Gaussian(free), gaussian, [*numbers(), (45, 0, 1)], ("noise_sd",)),
        "student-t": Case(
            f.StudentT(free, free),
            student,
            [*numbers((0.01, 0.7, 4, 1e8)), (1e9, 0, 1, 50), (-1e9, 0, 1, 50)],
            ("noise_sd", "df"),
        ),
        "lognormal": Case(
            f.LogNormal(free),
            lognormal,
            [(math.exp(eta + z * sd), eta, sd) for z, eta, sd in logs],
            ("noise_sd",),
        ),
        "weibull": Case(f.Weibull(free), weibull, [*times, (2, 40, 0.01)], ("shape",)),
    }
    found = dict(censorable)
    for name, case in censorable.items():
        marks = {"event": (1, np.zeros_like), "upper": (1, np.copy), "lower": (-1, np.copy)}
        for role, (side, column) in marks.items():
            family, truth = replace(case.family, **{role: "c"}), partial(case.truth, side=side)
            found[f"{name}-{role}"] = replace(
                case, family=family, truth=truth, named={role: column}
            )
    amounts = [*grid((1e-17, 1.3, 1e17), ETAS), (math.exp(40.0001), 40)]
    shares = [*grid((1e-17, 0.5745, 1 - 1e-15), ETAS), (0.0758, -2.5)]
    found |= {
        "gaussian-known-sd": Case(
            f.Gaussian(known_sd="c"),
            partial(gaussian, noise_sd=mp.mpf(0.25)),
            grid((0, 7.5), ETAS),
            named={"noise_sd": partial(np.full_like, fill_value=0.25)},
        ),
        "gamma": Case(
            f.Gamma(free), gamma, [(*p, k) for p, k in grid(amounts, SHAPES)], ("shape",)
        ),
        "beta": Case(
            f.Beta(free), beta, [(*p, k) for p, k in grid(shares, SHAPES)], ("precision",)
        ),
        "categorical": Case(
            f.Categorical(),
            lambda y, eta: bernoulli("logit", y, -mp.sqrt(2) * eta),
            grid((0, 1), ETAS),
        ),
        "poisson": Case(f.Poisson(), poisson, counts),
        "negative-binomial": Case(f.NegativeBinomial(free), negative_binomial, shaped, ("shape",)),
    }
    few = grid((0, 3, 40), ETAS, SHAPES)
    found |= {
        "beta-binomial": Case(
            f.BetaBinomial(40, free), partial(beta_binomial, 40), few, ("precision",)
        ),
        "linear-negative-binomial": Case(
            f.NegativeBinomial(free, variance="linear"), linear_negative_binomial, few, ("shape",)
        ),
    }
    for name in ("poisson", "negative-binomial"):
        case = found[name]
        found[f"{name}-hurdle"] = Case(
            replace(case.family, hurdle=priors.Beta(1, 1)),
            partial(hurdled, case.truth),
            [(*point, 0.3) for point in case.points],
            (*case.names, "hurdle"),
        )
        found[f"{name}-inflated"] = Case(
            replace(case.family, zero_inflation=priors.Beta(1, 1)),
            partial(inflated, case.truth),
            [(*point, share) for point, share in grid(case.points, SHARES)],
            (*case.names, "zero_inflation"),
        )
    for link in LINKS:
        successes, labels = grid((0, 3, 574_000, 1e6), ETAS), partial(bernoulli, link)
        found |= {
            f"bernoulli-{link}": Case(f.Bernoulli(link=link), labels, grid((0, 1), ETAS)),
            f"bernoulli-{link}-noisy": Case(
                f.Bernoulli(priors.Beta(1, 9), link=link),
                labels,
                grid((0, 1), ETAS, SHARES),
                ("label_noise",),
            ),
            f"binomial-{link}": Case(
                f.Binomial(10**6, link=link), partial(binomial, link, 10**6), successes
            ),
            f"binomial-{link}-column": Case(
                f.Binomial("c", link=link),
                partial(binomial, link, 3),
                grid((0, 1, 3), ETAS),
                named={"trials": partial(np.full_like, fill_value=3)},
            ),
            f"ordinal-{link}": Case(
                f.Ordinal(priors.Normal(0, 1), range(5), link=link),
                partial(ordinal, link),
                [(*point, *CUTPOINTS) for point in grid(range(5), ETAS)],
                tuple("abcd"),
            ),
        }
    return found


CASES = cases()
FORMULAS = [
    (key, name) for key, case in CASES.items() for name in case.names
    if name in case.family.supports and "event" not in key
]  # fmt: skip
TRUTHS = {}
ON_TILE = numba.njit(driver._on_tile)


def exact(key, point):
    """The value, then its slopes by η and by each parameter."""
    if (key, point) not in TRUTHS:
        case = CASES[key]
        with mp.workdps(90):
            y, *at = map(mp.mpf, point)

            def value(eta, *own):
                return case.truth(y, eta, **dict(zip(case.names, own, strict=True)))

            found, step = [value(*at)], mp.mpf(10) ** -35
            for i in range(len(at)):
                found.append((value(*at[:i], at[i] + step, *at[i + 1 :]) - found[0]) / step)
        TRUTHS[key, point] = np.array(found, dtype=float)
    return TRUTHS[key, point]


def stretch(case, point):
    """Slopes are compared on the scale that an engine works on."""
    scales = {Support.POSITIVE: lambda x: x, Support.UNIT: lambda x: x * (1 - x)}
    own = zip(map(case.family.supports.get, case.names), point[2:], strict=True)
    return np.array([1, 1, *(scales[kind](x) if kind else 1 for kind, x in own)])


def rows_at(case, y, weight=None):
    y, weights = np.array([y], dtype=float), weight and np.array([weight])
    named = {name: column(y) for name, column in case.named.items()}
    return Rows(np.ones((1, 1)), y, weights, named=named)


def compiled(case, point, formula=None, weight=None):
    """As `exact` times `stretch`, with the parameter `formula` given by a predictor."""
    family = replace(case.family, **{formula: "~ x"}) if formula else case.family
    rows, eta = rows_at(case, point[0], weight), np.zeros((2 if formula else 1) * TILE)
    with np.errstate(all="ignore"):
        own = driver.CompiledFamily(family, rows)
    values = dict(zip(case.names, point[2:], strict=True))
    eta[0] = point[1]
    if formula:
        eta[TILE] = family.supports[formula].unconstrain(np.array(values.pop(formula)))
    inferred, gradient = np.isnan(own.parameters), np.zeros(len(own.parameters))
    own.parameters[inferred] = list(values.values())
    total = ON_TILE(np.array(own.table), eta, own.x, 0, own.parameters, gradient)
    slopes = dict(zip(values, gradient[inferred], strict=True))
    found = [total + own.constant, eta[0], *(slopes.get(name, 0) for name in case.names)]
    with np.errstate(all="ignore"):
        found *= stretch(case, point)
    if formula:
        found[2 + case.names.index(formula)] = eta[TILE]
    return found / (weight or 1)


def in_batches(case, point, weight=None):
    """As `compiled`, and then the value once more, from a batch."""
    rows, theta = rows_at(case, point[0], weight), np.array([*point[2:], point[1]], dtype=float)
    known, constant = np.full(len(case.names), np.nan), case.family.constant(rows)
    found = batched(case.family, rows, known, constant, Likelihood(1, None))
    value, gradient = found.value_and_gradient(theta)
    with np.errstate(all="ignore"):
        single = np.array([value, *np.roll(gradient, 1)]) * stretch(case, point)
    return np.append(single, found.values(theta[None])) / (weight or 1)


def suits_batches(case, y):
    return isinstance(case.family, InBatches) and case.family.suits_batches(rows_at(case, y))


def in_numpy(case, point):
    family, rows = case.family, rows_at(case, point[0])
    draws = {name: np.array([x], float) for name, x in zip(case.names, point[2:], strict=True)}
    if isinstance(family, f.Ordinal):
        draws = {"cutpoints": np.array([point[2:]])}
    own = family.parameters.values(draws) | {
        name: rows.named[name][None] for name in family.parameters.columns
    }
    layout = SimpleNamespace(classes=tuple(getattr(family, "levels", (0, 1))))
    eta = np.full((1, 1, 1) if family.by_class(layout) else (1, 1), float(point[1]))
    found = as_recorded(family, eta, own, layout, rows)
    return found.log_likelihood(rows.response).item()


def assert_all_match(key, find, count=None):
    case, faults = CASES[key], []
    for point in case.points:
        found, true = find(case, point), (exact(key, point) * stretch(case, point))[:count]
        if not np.allclose(found, true, rtol=TOLERANCE, atol=TOLERANCE):
            faults.append(f"{point}: {found} for {true}")
    assert not faults, "\n".join([f"{len(faults)} faults", *faults[:6]])


def test_every_family_has_a_case():
    built_in = {
        name for name, kind in every_family().items() if kind.__module__.startswith("posterity.")
    }
    # A Cox baseline comes from a table, so test_cox.py holds that family to quadrature.
    assert {case.family.name for case in CASES.values()} | {"cox"} == built_in


@pytest.mark.parametrize("weight", [None, 3.0])
@pytest.mark.parametrize("key", CASES)
def test_compiled_values_and_slopes_are_exact(key, weight):
    assert_all_match(key, partial(compiled, weight=weight))


@pytest.mark.parametrize("weight", [None, 3.0])
@pytest.mark.parametrize("key", [key for key, case in CASES.items() if suits_batches(case, 0)])
def test_values_and_slopes_in_batches_are_exact(key, weight):
    case = CASES[key]
    for point in (point for point in case.points if suits_batches(case, point[0])):
        true = exact(key, point) * stretch(case, point)
        found = in_batches(case, point, weight)
        np.testing.assert_allclose(
            found, [*true, true[0]], TOLERANCE, TOLERANCE, err_msg=str(point)
        )


@pytest.mark.parametrize(("key", "name"), FORMULAS)
def test_they_are_exact_with_a_formula_for_a_parameter(key, name):
    assert_all_match(key, partial(compiled, formula=name, weight=3.0))


@pytest.mark.parametrize("key", CASES)
def test_the_predictive_scores_are_exact(key):
    assert_all_match(key, in_numpy, count=1)


@pytest.mark.parametrize("key", [key for key in CASES if "event" not in key])
def test_an_overflow_never_gives_a_value_that_is_too_high(key):
    case, faults = CASES[key], []
    ys = {"beta": (0.3,), "bernoulli": (0, 1), "categorical": (0, 1), "ordinal": (0, 1, 4)}
    ys = ys.get(case.family.name) or ((0, 3) if "poisson" in key or "binomial" in key else (3,))
    extremes = {
        Support.POSITIVE: (0, 1e-320, 1e-200, 1e-155, 2.5, 1e20, 1e155, 1e307, math.inf),
        Support.UNIT: (0, 0.3, 1),
    }
    kinds = [case.family.supports.get(name) for name in case.names]
    own = [extremes.get(kind, CUTPOINTS[i : i + 1]) for i, kind in enumerate(kinds)]
    for point in grid(ys, (-800, 0.3, 800), *own):
        found = compiled(case, point)[0]
        if suits_batches(case, point[0]):
            found = np.fmax.reduce([found, *in_batches(case, point)[[0, -1]]])
        if found > -math.inf and not found <= (most := ceiling(case, point)):
            faults.append(f"{point}: {found} above {most}")
    assert not faults, "\n".join([f"{len(faults)} faults", *faults[:12]])


def ceiling(case, point):
    """The true value and its tolerance. Numbers past the floats stand for 0 and infinity."""
    with mp.workdps(360):
        tiny, (y, eta, *own) = mp.mpf(10) ** -330, map(mp.mpf, point)
        own = [min(max(x, tiny), 1 / tiny) if x >= 0 else x for x in own]
        own, name = dict(zip(case.names, own, strict=True)), case.family.name
        side = getattr(case.truth, "keywords", {}).get("side", 0)
        # Where mpmath would take too long, a bound serves.
        if name == "weibull" and abs(log_hazard := own["shape"] * (mp.log(y) - eta)) > 1e4:
            if log_hazard > 0:
                return 0.0 if side < 0 else -math.inf
            return 0.0 if side > 0 else float(log_hazard) / 2
        if side and name in ("gaussian", "lognormal"):
            z = side * ((y if name == "gaussian" else mp.log(y)) - eta) / own["noise_sd"]
            if abs(z) > 1e4:
                return float(-(max(z, 0) ** 2) / 2 * (1 - TOLERANCE))
        if side and name == "student-t" and own["df"] != 2.5:
            return 0.0 if side * (y - eta) < 0 else math.log(0.5) + TOLERANCE
        true = case.truth(y, eta, **own)
        return float(true + TOLERANCE * (1 + abs(true)))
