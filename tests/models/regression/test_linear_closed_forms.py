"""The closed forms of linear regression against dense formulas and SciPy's quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, linalg, optimize, special, stats
from tolerances import assert_average, draws_of

import posterity as po
from posterity import priors
from posterity.models import LinearRegression

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(1, 1, (9, 2)), columns=["a", "b"])
TABLE["y"] = 1 + 2 * TABLE.a - TABLE.b + RNG.normal(0, 0.6, 9)
NEW = pd.DataFrame({"a": [0.5, 6.0], "b": [1.0, -3.0]})
X, X_NEW = (np.column_stack([np.ones(len(t)), t.a, t.b]) for t in (TABLE, NEW))
Y = TABLE.y.to_numpy()
MEAN, COV = np.array([0.5, 1, -2]), np.array([[4, 1, 0], [1, 2, -0.5], [0, -0.5, 1]])
JOINT, FLAT = priors.MultivariateNormal(MEAN, COV), priors.Flat()


def fitted(table=TABLE, formula="y ~ a + b", **settings):
    return po.fit(LinearRegression(formula, **settings), table, "exact", seed=1)


def close(found, expected, rtol=1e-7):
    np.testing.assert_allclose(found, expected, rtol=rtol)


def given_noise(sd, mean=MEAN, cov=COV):
    """The posterior mean and covariance, and the log evidence, from the textbook."""
    v = np.linalg.inv(np.linalg.inv(cov) + X.T @ X / sd**2)
    m = v @ (np.linalg.solve(cov, mean) + X.T @ Y / sd**2)
    spectrum, axes = np.linalg.eigh(X @ cov @ X.T)
    spectrum[:-3] = 0
    return m, v, stats.norm.logpdf((Y - X @ mean) @ axes, 0, np.sqrt(spectrum + sd**2)).sum()


def assert_equals_quadrature(fit, log_prior, span=(-5, 12), mean=MEAN, cov=COV):
    """`log_prior` is a density of σ, and `span` is the range of log σ."""
    summary, predicted = fit.summary(0.9), fit.predict(NEW, 0.9)
    rows = np.vstack([np.eye(3), X_NEW])
    ends = pd.concat([summary[:3], predicted])[["lower", "upper"]].to_numpy().T

    def integrand(u):
        sd = np.exp(u)
        m, v, log_evidence = given_noise(sd, mean, cov)
        centre, variance = rows @ m, np.diag(rows @ v @ rows.T)
        below = stats.norm.cdf(ends, centre, np.sqrt(variance + sd**2 * (np.arange(5) > 2)))
        parts = [[1, sd, sd**2], centre, centre**2 + variance, below.ravel()]
        weight = np.exp(log_prior(sd) + u + log_evidence - fit.evidence.log_value)
        return weight * np.concatenate(parts)

    cuts = [span[0], *np.log(summary.loc["noise_sd", ["lower", "upper"]]), span[1]]
    pieces = [integrate.quad_vec(integrand, *cuts[i : i + 2], epsrel=1e-6)[0] for i in range(3)]
    (total, sd, square), first, second, below = np.split(sum(pieces), [3, 8, 13])
    close(total, 1)
    close([piece[0] for piece in pieces], [0.05, 0.9, 0.05], 1e-4)
    close(below, np.repeat([0.05, 0.95], 5), 1e-5)
    close(summary["mean"], [*first[:3], sd], 1e-6)
    close(summary["sd"] ** 2, [*(second - first**2)[:3], square - sd**2], 1e-5)
    close(predicted["mean"], first[3:], 1e-6)
    close(predicted["mean_sd"] ** 2, (second - first**2)[3:], 1e-5)
    close(predicted["sd"] ** 2, (second - first**2)[3:] + square, 1e-5)


@pytest.mark.parametrize("noise", [{"noise_sd": 0.7}, {"noise_variance": 0.49}])
def test_known_noise_gives_the_textbook_gaussian(noise):
    fit, (m, v, log_evidence) = fitted(prior=JOINT, **noise), given_noise(0.7)
    coef = stats.norm(m, np.sqrt(np.diag(v)))
    close(fit.summary(0.8).T[:4], [m, coef.std(), *coef.interval(0.8)])
    function = np.diag(X_NEW @ v @ X_NEW.T)
    new = stats.norm(X_NEW @ m, np.sqrt(function + 0.49))
    close(fit.predict(NEW, 0.8).T, [new.mean(), function**0.5, new.std(), *new.interval(0.8)])
    close(fit.evidence.log_value, log_evidence)
    centred = draws_of(fit, "coef") - m
    assert_average(centred[:, :, None] * centred[:, None], v)


def test_prior_times_likelihood_is_posterior_times_evidence():
    fit = fitted(TABLE, "y ~ 0 + a", coef=priors.Normal(1, 3), noise_sd=0.7)
    w = np.array([-2, 0.3, 5])
    joint = stats.norm.logpdf(w, 1, 3) + stats.norm.logpdf(Y, np.outer(w, TABLE.a), 0.7).sum(1)
    posterior = stats.norm(*fit.summary().iloc[0, :2])
    close(posterior.logpdf(w) + fit.evidence.log_value, joint)


def test_evidence_is_the_product_of_one_step_predictions():
    total = stats.norm.logpdf(Y[0], X[0] @ MEAN, np.sqrt(X[0] @ COV @ X[0] + 0.49))
    for n in range(1, len(Y)):
        step = fitted(TABLE[:n], prior=JOINT, noise_sd=0.7).predict(TABLE[n : n + 1]).iloc[0]
        total += stats.norm.logpdf(Y[n], step["mean"], step["sd"])
    close(fitted(prior=JOINT, noise_sd=0.7).evidence.log_value, total)


@pytest.mark.parametrize(
    ("name", "prior", "twin"),
    [
        ("noise_sd", priors.HalfNormal(2), stats.halfnorm(scale=2).logpdf),
        ("noise_sd", priors.HalfCauchy(2), stats.halfcauchy(scale=2).logpdf),
        ("noise_sd", priors.HalfStudentT(4, 2), lambda s: np.log(2) + stats.t.logpdf(s, 4, 0, 2)),
        ("noise_sd", priors.Exponential(3), stats.expon(scale=1 / 3).logpdf),
        ("noise_sd", priors.Gamma(0.5, 2), stats.gamma(0.5, scale=0.5).logpdf),
        ("noise_sd", priors.InverseGamma(3, 2), stats.invgamma(3, scale=2).logpdf),
        ("noise_sd", priors.LogNormal(0, 1), stats.lognorm(1).logpdf),
        ("noise_sd", priors.Beta(2, 3), stats.beta(2, 3).logpdf),
        ("noise_variance", priors.InverseGamma(1e-3, 1e-3), stats.invgamma(1e-3, 0, 1e-3).logpdf),
        ("noise_variance", priors.Exponential(3), stats.expon(scale=1 / 3).logpdf),
    ],
    ids=lambda value: "" if callable(value) else str(value),
)
def test_unknown_noise_equals_quadrature(name, prior, twin):
    log_prior = twin if name == "noise_sd" else lambda sd: twin(sd**2) + np.log(2 * sd)
    span = (-5, 0 if isinstance(prior, priors.Beta) else 6)
    assert_equals_quadrature(fitted(prior=JOINT, **{name: prior}), log_prior, span)


def test_the_default_priors_are_the_stated_ones():
    to_intercept = np.eye(3)
    to_intercept[0, 1:] = -X[:, 1:].mean(axis=0)
    scale, (coef, (squares,), *_) = Y.std(ddof=1), np.linalg.lstsq(X, Y)
    unit = np.sqrt(squares / stats.chi2.ppf(0.05, 9 - 3))
    own = np.maximum(unit / TABLE[["a", "b"]].std(), np.abs(coef[1:]))
    slopes = unit**2 * np.linalg.inv(TABLE[["a", "b"]].cov()) + np.diag(own**2)
    cov = 2.5**2 * to_intercept @ linalg.block_diag(scale**2, slopes) @ to_intercept.T
    mean = np.array([Y.mean(), 0, 0])
    assert_equals_quadrature(fitted(), stats.expon(0, scale).logpdf, (-5, 6), mean, cov)


def test_both_noise_modes_count_when_prior_and_data_conflict():
    mean, cov, twin = np.array([1, 9.0, -1]), np.eye(3), stats.halfcauchy(scale=1)
    u = np.linspace(-3, 5, 81)
    heights = np.array([given_noise(s, mean, cov)[2] + twin.logpdf(s) for s in np.exp(u)]) + u
    assert (np.diff(np.sign(np.diff(heights))) < 0).sum() == 2
    fit = fitted(prior=priors.MultivariateNormal(mean, cov), noise_sd=priors.HalfCauchy(1))
    assert_equals_quadrature(fit, twin.logpdf, (-5, 8), mean, cov)


def test_the_conjugate_prior_gives_student_t():
    fit = fitted(prior=priors.NormalInverseGamma(MEAN, COV, 2, 3))
    m, v, _ = given_noise(1)
    a, b = (
        2 + 9 / 2,
        3 + (Y @ Y + MEAN @ np.linalg.solve(COV, MEAN) - m @ np.linalg.solve(v, m)) / 2,
    )
    coef, variance = stats.t(2 * a, m, np.sqrt(np.diag(v) * b / a)), stats.invgamma(a, scale=b)
    close(fit.summary().T.iloc[:4, :3], [m, coef.std(), *coef.interval(0.95)])
    sd = variance.expect(np.sqrt)
    noise = [sd, np.sqrt(variance.mean() - sd**2), *np.sqrt(variance.interval(0.95))]
    close(fit.summary().iloc[3, :4], noise, 1e-6)
    new = stats.t(2 * a, X_NEW @ m, np.sqrt((np.diag(X_NEW @ v @ X_NEW.T) + 1) * b / a))
    close(fit.predict(NEW).drop(columns="mean_sd").T, [new.mean(), new.std(), *new.interval(0.95)])
    marginal = stats.multivariate_t(X @ MEAN, 3 / 2 * (X @ COV @ X.T + np.eye(9)), df=4)
    close(fit.evidence.log_value, marginal.logpdf(Y))
    assert_average((draws_of(fit, "coef") - m) ** 2, coef.var())


@pytest.mark.parametrize("count", [5, 6, 7, 9])
def test_flat_priors_give_student_t_and_infinite_moments_are_infinite(count):
    fit = fitted(TABLE[:count], coef=FLAT, intercept=FLAT, noise_sd=FLAT)
    x, df = X[:count], count - 3 - 1
    w, (squares,), *_ = np.linalg.lstsq(x, Y[:count])
    v, summary, predicted = np.linalg.inv(x.T @ x), fit.summary(), fit.predict(NEW)
    coef = stats.t(df, w, np.sqrt(np.diag(v) * squares / df))
    new = stats.t(df, X_NEW @ w, np.sqrt((np.diag(X_NEW @ v @ X_NEW.T) + 1) * squares / df))
    for found, twin in [(summary[:3], coef), (predicted, new)]:
        close(found[["lower", "upper"]].T, twin.interval(0.95), 1e-5)
        close(found["sd"], twin.std() if df > 2 else np.inf, 1e-6)
    close(summary.iloc[3, 2:4] ** 2, stats.invgamma(df / 2, scale=squares / 2).interval(0.95), 1e-4)
    assert np.isinf(summary.loc["noise_sd", "mean"]) == (df == 1)
    assert fit.evidence is None


def test_plug_in_predictions_use_least_squares_ridge_and_the_mean():
    wide = priors.Normal(0, 0.5)
    fit = fitted(coef=wide, intercept=wide, noise_sd=0.7)
    ridge = np.linalg.solve(X.T @ X + 0.49 / 0.25 * np.eye(3), X.T @ Y)
    least_squares, (squares,), *_ = np.linalg.lstsq(X, Y)
    for using, w in [("mode", ridge), ("mean", ridge), ("maximum_likelihood", least_squares)]:
        new = stats.norm(X_NEW @ w, 0.7)
        expected = [new.mean(), [0, 0], new.std(), *new.interval(0.95)]
        close(fit.predict(NEW, using=using).T, expected, 1e-5)
    fit = fitted()
    close(fit.predict(NEW, using="maximum_likelihood")["sd"], np.sqrt(squares / 9))
    close(fit.predict(NEW, using="mean")["sd"], fit.summary().loc["noise_sd", "mean"])


@pytest.mark.parametrize("sd", [1e-6, 1e-12, 1e-30])
def test_a_very_tight_prior_fixes_the_coefficients(sd):
    fit = fitted(prior=priors.MultivariateNormal(MEAN, sd**2), noise_sd=0.7)
    close(fit.summary()[["mean", "sd"]].T, [MEAN, [sd] * 3], 1e-6)
    close(fit.evidence.log_value, stats.norm.logpdf(Y, X @ MEAN, 0.7).sum(), 1e-6)


@pytest.mark.parametrize("sd", [1e6, 1e12, 1e30])
def test_a_very_vague_prior_gives_least_squares(sd):
    fit = fitted(prior=priors.MultivariateNormal(0, sd**2), noise_sd=0.7)
    w, v = np.linalg.lstsq(X, Y)[0], 0.49 * np.linalg.inv(X.T @ X)
    close(fit.summary()[["mean", "sd"]].T, [w, np.sqrt(np.diag(v))])
    joint = stats.norm.logpdf(w, 0, sd).sum() + stats.norm.logpdf(Y, X @ w, 0.7).sum()
    close(fit.evidence.log_value, joint - stats.multivariate_normal(w, v).logpdf(w))


@pytest.mark.parametrize("sd", [1e-4, 1e-8])
def test_a_very_tight_noise_prior_is_a_known_noise(sd):
    fit = fitted(prior=JOINT, noise_sd=priors.LogNormal(np.log(0.7), sd))
    m, _, log_evidence = given_noise(0.7)
    close(fit.summary()["mean"], [*m, 0.7], 1e-6)
    close(fit.summary().loc["noise_sd", "sd"], 0.7 * sd, 1e-4)
    close(fit.evidence.log_value, log_evidence, 1e-6)


@pytest.mark.parametrize("sd", [1e-8, 1e-15, 1e-30])
@pytest.mark.parametrize("pinned", range(3))
def test_one_very_tight_prior_fixes_one_coefficient(pinned, sd):
    sds = np.where(np.arange(3) == pinned, sd, 2)
    fit = fitted(prior=priors.MultivariateNormal(MEAN, sds**2), noise_sd=0.7)
    marginal = stats.multivariate_normal(X @ MEAN, X * sds**2 @ X.T + 0.49 * np.eye(9))
    close(fit.evidence.log_value, marginal.logpdf(Y))
    close(fit.summary()["mean"], MEAN + sds**2 * (np.linalg.solve(marginal.cov, Y - X @ MEAN) @ X))


@pytest.mark.parametrize("sd", [1e4, 1e9])
def test_what_the_data_cannot_see_keeps_its_vague_prior(sd):
    fit = fitted(TABLE.assign(b=TABLE.a), "y ~ 0 + a + b", coef=priors.Normal(0, sd), noise_sd=1)
    close(fit.summary()["sd"], sd / np.sqrt(2), 1e-5)
    close(fit.predict({"a": [1], "b": [1]})["mean_sd"], 1 / np.linalg.norm(TABLE.a), 1e-5)


def test_a_prior_too_vague_for_floats_fails_its_check():
    with pytest.warns(po.FitWarning, match="condition"):
        fitted(TABLE.assign(b=TABLE.a), "y ~ 0 + a + b", coef=priors.Normal(0, 1e15), noise_sd=1)


@pytest.mark.parametrize("count", [30, 1000, 100_000])
def test_two_distant_noise_modes_of_equal_mass_both_count(count):
    y = np.resize([1.0, -1.0], count)
    u = np.linspace(-2, 8, 400_001)
    variance = np.exp(2 * u)

    def log_joint(gap):
        """The mean has the prior Normal(gap, 1), the data's is 0, and σ ~ LogNormal(0, 5)."""
        spread = -(count - 1) / 2 * np.log(2 * np.pi * variance) - count / 2 / variance
        level = stats.norm.logpdf(gap, 0, np.sqrt(1 + variance / count)) - np.log(count) / 2
        return spread + level + stats.norm.logpdf(u, 0, 5)

    def imbalance(gap):
        values = log_joint(gap)
        return values[u < 0.7].max() - values[u > np.log(gap) - 0.7].max()

    gap = optimize.brentq(imbalance, np.sqrt(count), 10 * np.sqrt(count), xtol=1e-4)
    noise = priors.LogNormal(0, 5)
    fit = fitted({"y": y}, "y ~ 1", intercept=priors.Normal(gap, 1), noise_sd=noise)
    weights = special.softmax(log_joint(gap))
    assert 0.1 < weights[u < 0.7].sum() < 0.9
    close(fit.evidence.log_value, special.logsumexp(log_joint(gap)) + np.log(u[1] - u[0]))
    close(fit.summary().loc["noise_sd", "mean"], weights @ np.exp(u), 1e-5)
    ends = np.exp(np.interp([0.025, 0.975], weights.cumsum() - weights / 2, u))
    close(fit.summary().loc["noise_sd", ["lower", "upper"]], ends, 1e-4)
