"""Sums over discrete variables, against PyMC's joint density at every one of their values."""

import itertools
import warnings

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from scipy import special
from tolerances import assert_average

from posterity.densities.pymc.copying import working_copy
from posterity.densities.pymc.density import INTERPRETED, PyMCDensity
from posterity.densities.pymc.rewrites import summing
from posterity.densities.pymc.rewrites.dependence import UnprovenError
from posterity.densities.pymc.rewrites.summing import DiscreteSum, SummedDensity

Y = np.array([0.3, -1.2, 2.0])
X = np.array([[1.0, 0.5, -1], [0.2, -1, 2], [1, 1, 0.3]])


def change_points():
    first = pm.DiscreteUniform("first", 0, 2)
    second, at = pm.DiscreteUniform("second", first + 1, 3), np.arange(3)
    rate = pm.Exponential("rate", 1, shape=3)
    pm.Poisson("y", rate[(at >= first).astype(int) + (at >= second)], observed=[1, 4, 0])
    return 4


def occupancy():
    z = pm.Bernoulli("z", pm.Beta("psi", 2, 2), shape=3)
    site = pm.Data("site", [0, 0, 1, 2, 2])
    pm.Binomial("y", 3, pm.Beta("p", 2, 2) * z[site], observed=[0, 2, 0, 0, 0])
    return 2


def assignments():
    z = pm.Categorical("z", pm.Dirichlet("w", np.ones(3)), shape=3)
    mu, sd = pm.Normal("mu", shape=3), pm.HalfNormal("sd", shape=3)
    pm.Normal("y", mu[z], sd[z], observed=Y)
    return 3


def missing_inputs():
    x = pm.Bernoulli("x", pm.Beta("p", 2, 2), observed=[[np.nan, np.nan], [1, 0], [0, np.nan]])
    pm.Bernoulli("y", logit_p=x @ pm.Normal("beta", shape=2), observed=[1, 0, 1])
    return 2


def matrix():
    z = pm.Bernoulli("z", 0.4, shape=(2, 2))
    pm.Poisson("y", z[:, :, None] * pm.Gamma("rate", 2, 1), observed=[[[0, 0], [1, 2]]] * 2)
    return 2


def scale_of_a_prior():
    z = pm.Bernoulli("z", 0.4, shape=3)
    beta = pm.HalfNormal("beta", pt.switch(z, 2.0, 0.3))
    pm.Normal("y", X @ beta, observed=Y)
    return 2


def nested_categories():
    z = pm.Categorical("z", [0.3, 0.7], shape=2)
    table = pm.Dirichlet("table", np.ones((2, 2)))
    pm.Categorical("y", table[pm.Categorical("w", table[z])], observed=[0, 1])
    return 2


def points_in_a_plane():
    z = pm.Categorical("z", [0.3, 0.7], shape=3)
    pm.MvNormal("y", pm.Normal("mu", shape=(2, 2))[z], np.eye(2) + 0.5, observed=X[:, :2])
    return 2


def potential():
    z = pm.Bernoulli("z", 0.4, shape=3)
    pm.Potential("y", pm.logp(pm.Normal.dist(0, z * pm.HalfNormal("sd") + (Y > 0)), Y).sum())
    return 2


def named_axes():
    pm.modelcontext(None).add_coord("row", range(3))
    z = pmd.Categorical("z", pmd.as_xtensor([0.3, 0.7], dims=("k",)), core_dims="k", dims="row")
    pmd.Normal("y", z * pmd.HalfNormal("mu"), observed=pmd.as_xtensor(Y, dims=("row",)))
    return 2


def spike_and_slab(size=3):
    z, x = pm.Bernoulli("z", 0.4, shape=size), np.resize(X, (3, size))
    pm.Normal("y", x @ (z * pm.Normal("beta", shape=size)), observed=Y)
    return 2


def markov_chain(size=3):
    z = pm.Bernoulli("z", 0.5, shape=size)
    pm.Potential("stays", pm.Normal("pull") * pt.eq(z[1:], z[:-1]))
    pm.Normal("y", z, observed=np.resize(Y, size))
    return 2


def running_total(size=3):
    z = pm.Bernoulli("z", 0.5, shape=size)
    pm.Normal("y", z.cumsum() * pm.Normal("step"), observed=np.resize(Y, size))
    return 2


def added_up_by_group(size=3):
    z = pm.Bernoulli("z", 0.5, shape=size)
    totals = pt.zeros(2)[np.arange(size) % 2].inc(z)
    pm.Normal("y", totals * pm.Normal("step"), observed=Y[:2])
    return 2


def looked_up_by_one_another(size=3):
    z = pm.Bernoulli("z", 0.5, shape=size)
    pm.Normal("y", z[z] * pm.Normal("step"), observed=np.resize(Y, size))
    return 2


INDEPENDENT = [
    occupancy,
    assignments,
    missing_inputs,
    matrix,
    scale_of_a_prior,
    nested_categories,
    points_in_a_plane,
    potential,
    named_axes,
]
DEPENDENT = [
    spike_and_slab,
    markov_chain,
    running_total,
    added_up_by_group,
    looked_up_by_one_another,
]


def densities(build, *arguments):
    with warnings.catch_warnings(action="ignore"), pm.Model() as model:
        values = build(*arguments)
    whole = PyMCDensity(working_copy(model), mode=INTERPRETED)
    return whole, SummedDensity(DiscreteSum(whole)), values


def every_state(whole, summed, values, point):
    """The whole model's points that share these continuous coordinates, and which are discrete."""
    is_discrete = np.ones(whole.size, bool)
    for variable in summed.places:
        is_discrete[whole.places[variable][0]] = False
    states = list(itertools.product(range(values), repeat=is_discrete.sum()))
    points = np.zeros((len(states), whole.size))
    points[:, is_discrete], points[:, ~is_discrete] = states, point
    return points, is_discrete


QUICK = occupancy, assignments, missing_inputs, potential, spike_and_slab


@pytest.mark.parametrize(
    "build",
    [
        pytest.param(each, marks=() if each in QUICK else pytest.mark.slow)
        for each in (change_points, *INDEPENDENT, *DEPENDENT)
    ],
)
@np.errstate(all="ignore")
def test_the_sum_and_its_gradient_are_those_over_every_value(build, monkeypatch):
    if build in INDEPENDENT:  # too few to list the states of all elements together
        monkeypatch.setattr(summing, "_FEW_STATES", 4)
        monkeypatch.setattr(summing, "_MOST_WORK", 0)
        monkeypatch.setattr(summing, "_MOST_WORK_FOR_MANY", 0)
    whole, summed, values = densities(build)
    joint, rng = whole.batched([whole.model.logp()]), np.random.default_rng(0)

    def expected(point):
        each = [joint(row[None])[0][0] for row in every_state(whole, summed, values, point)[0]]
        return special.logsumexp(each)

    point, step = rng.normal(size=summed.size), 1e-5 * rng.normal(size=summed.size)
    value, gradient = summed.value_and_gradient(point)
    assert value == pytest.approx(expected(point), rel=1e-6)
    rise = expected(point + step) - expected(point - step)
    assert 2 * gradient @ step == pytest.approx(rise, rel=1e-4)


@pytest.mark.parametrize("build", DEPENDENT)
def test_many_elements_that_depend_on_one_another_are_not_summed(build):
    with pytest.raises(UnprovenError):
        densities(build, 60)


@np.errstate(all="ignore")
def test_draws_and_left_out_rows_follow_the_exact_conditionals():
    whole, summed, values = densities(occupancy)
    point, rng = np.array([0.3, -0.8]), np.random.default_rng(0)
    points, is_discrete = every_state(whole, summed, values, point)
    model = whole.model
    prior, rows = whole.batched([model.logp(model.free_RVs), *model.logp(model["y"], sum=False)])(
        points
    )
    joint, draws = prior + rows.sum(axis=1), summed.constrain(np.tile(point, (4000, 1)))
    draws = summed.discrete.completed(draws, 4000, rng)
    assert (draws["z"][:, 0] == 1).all()
    assert_average(draws["z"][:, 1:], special.softmax(joint) @ points[:, is_discrete][:, 1:])
    rest = [special.logsumexp(prior + np.delete(rows, n, axis=1).sum(axis=1)) for n in range(5)]
    expected = special.logsumexp(joint) - np.array(rest)
    assert summed.discrete.log_likelihood(draws)["y"][0] == pytest.approx(expected)
