"""Which PyMC models have a density, and which of those have an evidence."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from scipy import integrate, stats
from tolerances import assert_evidence, assert_moments

import posterity as po
from posterity import inference
from posterity.fitting.arguments import pose

Y = np.array([-1.0, 0.0, 1.0])
slow = pytest.mark.slow


def test_a_prior_truncated_at_its_centre_fits():
    with pm.Model():
        pm.Normal("y", pm.Truncated("a", pm.StudentT.dist(4), lower=0), observed=1.0)
        fit = po.fit(seed=1)

    def moment(power):
        def joint(a):
            return a**power * 2 * stats.t.pdf(a, 4) * stats.norm.pdf(1, a)

        return integrate.quad(joint, 0, np.inf)[0]

    total, first, second = map(moment, range(3))
    assert_moments(fit, "a", first / total, np.sqrt(second / total - (first / total) ** 2))
    assert_evidence(fit, np.log(total))
    assert fit.notes == []


def assert_three_normal_means(fit):
    assert_moments(fit, "a", Y / 2, np.sqrt(0.5))
    assert_evidence(fit, stats.norm.logpdf(Y, 0, np.sqrt(2)).sum())
    assert fit.to_idata(predictive=True).log_likelihood["y"].shape[2:] == (3,)


def test_named_axes_fit():
    with pm.Model(coords={"k": list("pqr")}):
        pmd.Normal("y", pmd.Normal("a", dims="k"), observed=pmd.as_xtensor(Y, dims=("k",)))
        assert_three_normal_means(po.fit(seed=1))


@pytest.mark.parametrize("method", ["importance", pytest.param("nuts", marks=slow)])
def test_single_precision_fits(method):
    with pytensor.config.change_flags(floatX="float32"), pm.Model():
        pm.Normal("y", pm.Normal("a", shape=3), observed=Y)
        assert_three_normal_means(po.fit(method=method, seed=1))


RANDOM = {
    "minibatch": lambda a: pm.Normal("y", a, observed=pm.Minibatch(Y, batch_size=2), total_size=3),
    "unnamed draw": lambda a: pm.Normal("y", a + pm.Normal.dist(), observed=Y),
    "potential": lambda a: pm.Potential("noise", a * pm.Normal.dist()),
    "simulator": lambda a: pm.Simulator(
        "y", lambda rng, a, size: a + np.zeros(size), a, observed=Y
    ),
}


@pytest.mark.parametrize("add", RANDOM.values(), ids=RANDOM)
def test_a_random_density_is_refused(add):
    with pm.Model():
        add(pm.Normal("a"))
        with pytest.raises(po.InputError, match="is random"):
            po.fit()


def test_an_ordered_prior_gives_a_posterior_and_says_why_it_has_no_evidence():
    with pm.Model():
        pm.Normal("y", pm.Normal("a", shape=2, transform=transforms.ordered), observed=[0.0, 0.0])
        fit = po.fit(seed=1)
    # The smaller and the larger of two N(0, 1/2).
    assert_moments(fit, "a", np.array([-1, 1]) / np.sqrt(2 * np.pi), np.sqrt((1 - 1 / np.pi) / 2))
    assert fit.evidence is None
    (note,) = fit.notes
    assert "ordered transform of 'a'" in note


def lkj(sds):
    return pm.LKJCholeskyCov("a", n=2, eta=2, sd_dist=sds, compute_corr=False)


CUT = {
    "ordered": lambda: pm.Normal("a", shape=3, transform=transforms.ordered),
    "chained": lambda: pm.HalfNormal("a", shape=3, transform=transforms.ordered),
    "log": lambda: pm.Normal("a", 2, transform=transforms.log),
    "interval": lambda: pm.Normal("a", transform=transforms.Interval(-1, 2)),
    "narrower": lambda: pm.Uniform("a", 0, 2, default_transform=transforms.Interval(0, 1)),
    "censored": lambda: pm.Censored("a", pm.Normal.dist(), 0, None),
    "hurdle": lambda: pm.HurdleGamma("a", 0.5, 3, 1, default_transform=transforms.log),
    "clipped": lambda: pm.CustomDist("a", dist=lambda size: pm.Normal.dist(size=size).clip(-1, 1)),
    "signed sds": lambda: lkj(pm.StudentT.dist(3)),
    "flat start": lambda: pm.GaussianRandomWalk("a", init_dist=pm.Flat.dist(), steps=2),
}


@pytest.mark.parametrize(
    "prior",
    [
        pytest.param(f, id=n, marks=slow if n in ("chained", "signed sds") else ())
        for n, f in CUT.items()
    ],
)
def test_an_unnormalised_prior_is_never_drawn_from(prior):
    with pm.Model() as model:
        pm.Normal("y", prior(), observed=Y)
    for call in (
        po.check_prior,
        po.calibrate,
        lambda model: po.fit(model, method=inference.Importance("prior")),
    ):
        with pytest.raises(po.InputError, match="cannot be drawn from"):
            call(model)


def test_a_transform_that_covers_the_support_keeps_the_evidence():
    with pm.Model() as model:
        pm.HalfNormal("f", default_transform=transforms.log_exp_m1)
        pm.Uniform("b", 1, 2)
        pm.Uniform("c", 0, 1, default_transform=transforms.logodds)
        pm.TruncatedNormal("d", lower=1)
        pm.ZeroSumNormal("e", shape=3)
        lkj(pm.HalfStudentT.dist(3))
        pm.CustomDist("walk", dist=lambda size: pm.Normal.dist(size=size).cumsum(), shape=3)
    problem, _ = pose(model, None)
    assert problem.has_evidence
    assert problem.density.proper


@slow
def test_a_prior_whose_point_mass_is_left_out_fails_a_check():
    with pm.Model() as model:
        pm.Normal("y", pm.Censored("a", pm.Normal.dist(), 0, None), observed=Y)
    with pytest.warns(po.FitWarning, match="'a' has point masses"):
        assert po.fit(model, seed=1).evidence is None


CUSTOM = {
    "normal": (lambda x, sd: -0.5 * (x / sd) ** 2 - pt.log(sd) - np.log(2 * np.pi) / 2, True),
    "with a jump": (lambda x, sd: pt.switch(x > -1, -(x + 1) / sd - pt.log(sd), -np.inf), True),
    "heavy": (lambda x, sd: -1.5 * pt.log1p(x**2) - np.log(2), True),
    "no constant": (lambda x, sd: -1.5 * pt.log1p(x**2), False),
    "no log sd": (lambda x, sd: -0.5 * (x / sd) ** 2 - np.log(2 * np.pi) / 2, False),
    "improper": (lambda x, sd: 0 * x, False),
}


@pytest.mark.parametrize(("logp", "is_normalised"), CUSTOM.values(), ids=CUSTOM)
def test_a_custom_prior_has_an_evidence_only_if_it_integrates_to_one(logp, is_normalised):
    with pm.Model() as model:
        pm.CustomDist("a", pm.HalfNormal("sd"), logp=logp, shape=2)
    assert pose(model, None)[0].has_evidence == is_normalised


def test_a_likelihood_that_is_scaled_up_leaves_no_evidence():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a"), observed=Y, total_size=30)
    assert not pose(model, None)[0].has_evidence


def test_the_joint_prior_of_a_ready_made_model_keeps_its_evidence():
    model = po.models.GaussianBayes("y ~ a + b")
    table = {"a": [1, 2, 4, 3, 7, 5], "b": [3, 1, 2, 6, 4, 9], "y": list("pppqqq")}
    assert pose(po.fit(model, table, seed=1).pymc_model, None)[0].has_evidence


def test_a_potential_beside_observations_leaves_no_evidence():
    with pm.Model():
        a = pm.Normal("a")
        pm.Potential("pull", -0.5 * pt.square(a - 1))
        pm.Normal("y", a, observed=2.0)
        fit = po.fit(method=inference.Importance("prior"), seed=1)
    assert_moments(fit, "a", 1, np.sqrt(1 / 3))
    assert fit.evidence is None
    assert "'pull'" in fit.notes[0]


def test_a_potential_alone_is_the_likelihood():
    with pm.Model():
        pm.Potential("y", pm.logp(pm.Normal.dist(pm.Normal("a")), 1.0))
        fit = po.fit(method=inference.Importance("prior"), seed=1)
    assert_evidence(fit, stats.norm.logpdf(1, 0, np.sqrt(2)))
    assert fit.notes == []
