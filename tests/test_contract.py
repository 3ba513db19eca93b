"""What every model keeps to. A model in `posterity.models` joins by existing.

A file `models/*/variants*.py` adds configured models in the lists `VARIANTS` and `SLOW_VARIANTS`.
They may use the numeric columns `a`, `b` and positive `w`, the category `g`, the response `y`,
whole numbers `n` above it, zeros and ones in `seen`, and numbers `id` that repeat no `g`.
"""

import contextlib
import dataclasses
import gc
import json
import pickle
import re
import runpy
import warnings
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from examples import EVERY_FAMILY
from hypothesis import given, settings
from hypothesis import strategies as st

import posterity as po
from posterity import models
from posterity.densities.pymc.density import INTERPRETED, PyMCDensity
from posterity.fitting import records
from posterity.fitting.arguments import pose
from posterity.fitting.fit_object import result_of
from posterity.problems.model import Model
from posterity.verification.definition import difference

FIRST_FIELDS = {"formula": "y ~ a + b", "columns": ("a", "b")}
OPTIONS = {"progressbar": False, "compile_kwargs": {"mode": INTERPRETED}}
ROWS, DRAWS = 24, 40
NAME_LETTERS = "aZ9 /\\'\",:[]=%éµ漢"


def every_model():
    for name in models.__all__:
        kind = getattr(models, name)
        yield kind(FIRST_FIELDS[dataclasses.fields(kind)[0].name])
    for path in sorted(Path(__file__).parent.glob("models/*/variants*.py")):
        lists = runpy.run_path(str(path))
        yield from lists["VARIANTS"]
        for model in lists.get("SLOW_VARIANTS", ()):
            yield pytest.param(model, marks=pytest.mark.slow)


@pytest.fixture(scope="module", params=list(every_model()), ids=str)
def model(request):
    return request.param


@pytest.fixture(scope="module")
def table(model):
    return table_for(model)


def table_for(model):
    rng = np.random.default_rng(0)
    a, b = rng.normal([[1], [-0.5]], [[1], [2]], (2, ROWS))
    y = rng.poisson(np.exp(0.3 + 0.4 * a))
    most = y + np.arange(ROWS) % 3
    if model.inputs.response == "label" and model.inputs.order is None:
        y = np.where(y > np.median(y), "yes", "no")
    columns = {"a": a, "b": b, "g": np.resize(["u", "v", "w"], ROWS), "y": y}
    columns |= {"w": rng.uniform(0.5, 3, ROWS), "n": most + (y == 0), "seen": (a < 1) | (y == 0)}
    columns["id"] = np.arange(ROWS) * 2 // 5
    table = pd.DataFrame(columns, index=100 - np.arange(ROWS))
    if model.inputs.response == "number" and isinstance(model, models.Regression):
        # A family takes the first that suits it: counts, positive amounts, or proportions.
        for other in (y, y + table["w"], table["w"] / 4):
            with contextlib.suppress(po.InputError):
                pose(model, table.assign(y=other))
                return table.assign(y=other)
    return table


@pytest.fixture(scope="module")
def problem(model, table):
    problem = pose(model, table)[0]
    if problem.pymc_model is None:
        pytest.skip("a point model has no density")
    return problem


@pytest.fixture(scope="module")
def textbook(problem):
    return PyMCDensity(problem.pymc_model, mode=INTERPRETED)


@pytest.fixture(scope="module")
def points(problem):
    rng, density = np.random.default_rng(1), problem.density
    return density.starts(rng)[0].place(2 * rng.standard_normal((5, density.size)))


@pytest.fixture(scope="module")
def fit(model, table):
    return quick_fit(model, table)


def quick_fit(model, table):
    # These tests hold for any draws, however few.
    with warnings.catch_warnings(action="ignore", category=po.FitWarning):
        direct = model.default_method != "auto" or pose(model, table)[0].closed_form is not None
        method = "auto" if direct else po.inference.Importance("gaussian", ess=1, budget=1)
        return po.fit(model, table, method, seed=1, draws=DRAWS)


def tuned_densities(problem):
    every = {problem.density, problem.marginalised.density}
    return [each for each in every if not isinstance(each, PyMCDensity)]


def test_a_density_in_other_coordinates_agrees_with_pymc(problem, textbook, points):
    if problem.marginal is None and problem.density.in_definition(points) is None:
        pytest.skip("its coordinates are PyMC's")
    for density in tuned_densities(problem):
        assert difference(density, textbook, np.random.default_rng(1)) < 1e-8
        assert density.proper == textbook.proper


def test_a_density_reads_no_memory_that_it_has_not_written(problem, points, monkeypatch):
    if (blocked := problem.density.blocked) is None:
        pytest.skip("it is handed no memory")
    found = []
    for leftover in (0.0, np.nan):
        memory = np.append(0.0, np.full(blocked.memory_size - 1, leftover))
        monkeypatch.setattr(type(blocked), "memory", lambda _, memory=memory: memory.copy())
        found.append(np.column_stack(problem.density.values_and_gradients(points)))
    np.testing.assert_array_equal(*found)


def test_a_tuned_density_takes_any_point_that_a_probe_may_reach(problem):
    if not tuned_densities(problem):
        pytest.skip("it has no tuned density")
    for density in tuned_densities(problem):
        sizes = [0, 0, 0, 30, -30, 1e3, -1e3, 1e200, np.inf, -np.inf, np.nan]
        steps = np.random.default_rng(0).choice(sizes, (30, density.size))
        points = density.preconditioner().shift + np.tril(steps)
        with np.errstate(all="ignore"):
            assert (density.folded_values(points) < np.inf).all()
            assert density.values_and_gradients(points)[1].shape == points.shape


def test_the_density_has_pymcs_value_and_gradient(problem, textbook, points):
    if problem.density.in_definition(points) is not None:
        pytest.skip("its coordinates are not PyMC's")
    values, gradients = textbook.values_and_gradients(points)
    assert np.isfinite(values).all()
    assert np.isfinite(gradients).all()
    if isinstance(problem.density, PyMCDensity):
        pytest.skip("PyMC's own density is checked against NumPy, in the slow run")
    found = problem.density.values_and_gradients(points)
    np.testing.assert_allclose(found[0], values, rtol=1e-8)
    np.testing.assert_allclose(found[1], gradients, rtol=1e-6, atol=1e-8)
    np.testing.assert_allclose(problem.density.values(points), values, rtol=1e-8)
    value, gradient = problem.density.value_and_gradient(points[0])
    np.testing.assert_allclose(value, values[0], rtol=1e-8)
    np.testing.assert_allclose(gradient, gradients[0], rtol=1e-6, atol=1e-8)
    assert problem.density.proper == textbook.proper


@pytest.mark.slow
def test_a_compiled_pymc_density_has_numpys_likelihood_and_its_own_slope(problem, points):
    density, graph, point = problem.density, problem.pymc_model, points[0]
    if not isinstance(density, PyMCDensity):
        pytest.skip("a tuned density is checked against PyMC")
    if problem.layout.series:
        pytest.skip("each row's likelihood is given the others, so they do not add up")
    value, gradient = density.value_and_gradient(point)
    shapes = {name: np.shape(start) for name, start in graph.initial_point().items()}
    pieces = np.split(point, np.cumsum([int(np.prod(shape)) for shape in shapes.values()])[:-1])
    prior = graph.compile_fn(
        graph.varlogp + graph.potentiallogp,
        inputs=graph.value_vars,
        mode=INTERPRETED,
        on_unused_input="ignore",
    )({name: piece.reshape(shapes[name]) for name, piece in zip(shapes, pieces, strict=True)})
    each = problem.log_likelihood(density.constrain(point[None]))
    np.testing.assert_allclose(value - prior, each.sum(), rtol=1e-8)
    step = 1e-6
    ends = [
        [density.value_and_gradient(point + side * step * axis)[0] for side in (-1, 1)]
        for axis in np.eye(density.size)
    ]
    np.testing.assert_allclose(gradient, np.diff(ends)[:, 0] / (2 * step), rtol=1e-4, atol=1e-4)


def test_variables_are_those_of_pymc(problem, textbook, points):
    def labels(variables):
        return {v.name: [(dim, list(v.dims[dim])) for dim in v.dims] for v in variables}

    assert labels(problem.variables) == labels(textbook.variables)
    same, _ = problem.density.in_definition(points) or (points, None)
    found, expected = problem.density.constrain(points), textbook.constrain(same)
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-10)


def test_the_pointwise_log_likelihood_is_that_of_pymc(problem, fit):
    observed = pm.compute_log_likelihood(
        fit.idata, model=fit.pymc_model, extend_inferencedata=False, **OPTIONS
    )
    if "row" not in observed.dims:
        pytest.skip("PyMC sees these rows as one observation")
    assert (list(observed) != ["y"]) == problem.observes_inputs
    # A row's share is that of its response, and of whichever inputs the model observes.
    size = observed.sizes["chain"] * observed.sizes["draw"]
    expected = sum(
        observed[name].to_numpy().reshape(size, ROWS, -1).sum(axis=2) for name in observed
    )
    draws = {
        name: values.to_numpy().reshape(size, *values.shape[2:])
        for name, values in fit.idata.posterior.data_vars.items()
    }
    data = problem.data
    np.testing.assert_allclose(problem.log_likelihood(draws), expected, rtol=1e-8)
    if not problem.observes_inputs:
        found = problem.predictive(draws, data.rows).log_likelihood(data.y)
        found *= 1 if data.weights is None else data.weights
        np.testing.assert_allclose(found, expected, rtol=1e-8)


def test_a_prediction_depends_on_its_own_row_alone(fit, table):
    together = fit.predict(table)
    assert together.index.equals(table.index)
    for rows in ([3], [7, 0, 7]):
        pd.testing.assert_frame_equal(fit.predict(table.iloc[rows]), together.iloc[rows])


@pytest.mark.parametrize("family", EVERY_FAMILY, ids=str)
def test_a_familys_default_priors_follow_the_responses_unit(family):
    model = models.Regression("y ~ a", family)
    table = table_for(model)
    problem, rng = pose(model, table)[0], np.random.default_rng(0)
    draws = problem.density.constrain(problem.density.starts(rng)[0].shift[None])
    if problem.predictive(draws, problem.data.rows).measure != "density" or table["y"].max() < 1:
        pytest.skip("labels, counts and proportions have no unit")
    plain, scaled = (po.fit(model, table.assign(y=table["y"] * k), "map") for k in (1, 1000))
    expected = 1000 * plain.predict(table)["mean"]
    np.testing.assert_allclose(scaled.predict(table)["mean"], expected, rtol=1e-3)


# Each keeps its span when a or b is shifted.
FIXED = ["a", "a * b", "a * g", "g / a + b", "0 + g + a", "a * b * g", "I(b**2) + b + a"]
FIXED += ["poly(a, 3, raw=True) * g", "a + b + I(a * b)", "bs(a, df=4) + b", "a + b + I(a - 2 * b)"]
RANDOM = ["", "(1 | h)", "(a | h)", "(a + b | h)", "s(a, k=5)", "s(b, k=4, by=g)"]
RANDOM += ["s(a, k=4) + s(a, k=4, by=b)", "s(a, k=4, by=h) + (1 | h)"]
# A seed sets the family and the terms. A further family takes further seeds, and so moves no other.
FIRST = "bernoulli beta binomial categorical gamma gaussian lognormal negative-binomial ordinal"
FIRST += " poisson student-t weibull"
FURTHER = [each for each in EVERY_FAMILY if each.name not in FIRST.split()]
RESPONSES = [each for each in EVERY_FAMILY if each not in FURTHER]
RESPONSES = 10 * [*RESPONSES, po.families.Gaussian("~ a"), po.families.Gaussian(lower=1)]
RESPONSES += [*FURTHER, po.families.LogNormal(hurdle="~ a"), po.families.Poisson(hurdle=True)]


@pytest.mark.filterwarnings("ignore::posterity.FitWarning")
@pytest.mark.parametrize(
    "seed",
    [
        *range(14),
        *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(14, len(RESPONSES))),
    ],
)
def test_no_inputs_unit_or_origin_changes_a_prediction_an_effect_or_the_evidence(seed):
    rng = np.random.default_rng(seed)
    family, terms = RESPONSES[seed], rng.choice(FIXED)
    model = models.Regression(f"y ~ {terms} + {rng.choice(RANDOM) or terms}", family)
    table = pd.DataFrame({"a": rng.normal(size=150), "b": rng.uniform(-2, 2, 150)})
    table = table.assign(g=rng.choice(["u", "v"], 150), h=np.resize(list("ABCDEF"), 150))
    eta = (
        rng.choice([0.3, 3]) * table["a"]
        + np.sin(2 * table["a"])
        + table["b"] * (table["g"] == "u")
    )
    eta += (1 + table["a"]) * np.resize(rng.normal(size=6), 150) + rng.logistic(size=150)
    ranks = eta.rank(pct=True) - 0.001
    for y in ((5 * ranks).astype(int), ranks):
        table["y"] = {"categorical": y // 2, "bernoulli": y > 2}.get(family.name, y)
        with contextlib.suppress(po.InputError):
            pose(model, table)
            break
    units, origins = 10.0 ** rng.uniform(-4, 4, 2), rng.choice([-50, 300], 2)
    units[1] = units[0] if "2 * b" in terms else units[1]
    moved = table.assign(**((table[["a", "b"]] + origins) * units))

    def answers(table, unit):
        fit = po.fit(model, table, "map", seed=1)
        numbers = fit.predict(table).select_dtypes(float).filter(regex="^mean$|^p")
        slopes = unit * po.slopes(fit, "a")["mean"]
        return np.hstack([numbers.to_numpy().ravel(), slopes]), po.fit(
            model, table, "laplace", 1, 8
        )

    (first, one), (second, other) = answers(table, 1), answers(moved, units[0])
    np.testing.assert_allclose(second, first, rtol=1e-3, atol=1e-3)
    assert other.evidence.log_value == pytest.approx(one.evidence.log_value, abs=1e-3)


def test_a_row_with_no_input_is_predicted_as_missing(fit, table):
    holed = table.copy()
    holed.loc[98, list(fit.model.inputs.columns or "abg")] = np.nan
    found, whole = fit.predict(holed), fit.predict(table)
    inputs = fit.model.inputs
    uses_a_column = bool(inputs.columns or re.search(r"~.*\b[abg]\b", inputs.formula))
    assert found.loc[98].isna().all() == uses_a_column
    pd.testing.assert_frame_equal(found.drop(98), whole.drop(98), check_dtype=False)


@pytest.mark.filterwarnings("ignore::posterity.FitWarning", "ignore::posterity.DataWarning")
@pytest.mark.parametrize("name", models.__all__)
@settings(derandomize=True, deadline=None, database=None, max_examples=3)
@given(st.text(NAME_LETTERS, min_size=1, max_size=6), st.integers(-4, 4), st.booleans())
def test_any_names_and_units_survive_saving(name, tmp_path_factory, text, decades, keep_data):
    kind, column = getattr(models, name), f"<{text}>"
    first = {"formula": f"y ~ `{column}` + b", "columns": (column, "b")}
    model = kind(first[dataclasses.fields(kind)[0].name])
    table = table_for(model).assign(a=lambda t: t.a * 10.0**decades).rename(columns={"a": column})
    if model.inputs.response == "label":
        table["y"] += text
    path = tmp_path_factory.mktemp("saved") / "fit.nc"
    fit = quick_fit(model, table)
    fit.save(path, keep_data)
    rows = table if kind is models.GaussianProcess and not keep_data else None
    assert_same_answers(po.load(path, data=rows), fit, table)


def test_a_loaded_fit_gives_the_same_answers(fit, table, tmp_path):
    fit.save(tmp_path / "fit.nc")
    assert_same_answers(po.load(tmp_path / "fit.nc"), fit, table)


def test_a_pickled_fit_gives_the_same_answers(fit, table):
    assert_same_answers(pickle.loads(pickle.dumps(fit)), fit, table)


def test_what_a_bound_model_caches_does_not_keep_it_alive(problem):
    bound = problem.model.bind(problem.data)
    _ = bound.closed_form or bound.density, bound.marginalised, bound.variables
    gc.disable()
    alive = weakref.ref(bound)
    del bound, _
    gc.enable()
    assert alive() is None


def test_a_fit_can_be_printed_to_a_file_on_windows(fit):
    assert str(fit).encode("cp1252", "replace").decode("cp1252") == str(fit)


def test_a_model_whose_estimates_are_rows_says_so(fit, table):
    result, store = result_of(fit), records.ArrayStore()
    settings = json.dumps(records.to_record(result, store, keep_data=False)["model"])
    saved = [each.ravel() for each in (*store.arrays, *result.posterior.draws.values())]
    json.loads(settings, parse_float=lambda text: saved.append(np.array([float(text)])))
    found = np.isin(table[["a", "b"]], np.concatenate([x for x in saved if x.dtype == float]))
    assert found.any() == fit.model.memorises_rows


def models_that_take_counts():
    """Each with its defaults, then the variants that have counts as weights."""
    given = list(every_model())
    for model in given[: len(models.__all__)]:
        with contextlib.suppress(TypeError, po.InputError):
            yield dataclasses.replace(model, weights="w", weights_are="counts")
    yield from (m for m in given if isinstance(m, Model) and m.inputs.weights_are == "counts")


@pytest.fixture(scope="module", params=list(models_that_take_counts()), ids=str)
def twins(request):
    """A model and a table with whole weights, then the same with the rows repeated."""
    table = table_for(request.param).assign(w=np.resize([1, 4, 2, 1, 3], ROWS))
    repeated = table.loc[table.index.repeat(table["w"])]
    plain = dataclasses.replace(request.param, weights=None, weights_are=None)
    return (request.param, table), (plain, repeated)


@pytest.fixture(scope="module")
def twin_fits(twins):
    """With the same draws, so that whatever follows from them agrees to rounding."""
    first, second = (quick_fit(*twin)._result for twin in twins)
    posterior = dataclasses.replace(first.posterior, closed_form=second.posterior.closed_form)
    return po.Fit(first), po.Fit(dataclasses.replace(second, posterior=posterior))


def test_weights_give_the_density_of_repeated_rows(twins):
    first, second = (pose(*twin)[0].density for twin in twins)
    points = np.random.default_rng(1).normal(size=(5, first.size))
    same, added = first.in_definition(points) or (points, 0)
    if same is not points:  # each density has coordinates of its own
        second = PyMCDensity(pose(*twins[1])[0].pymc_model, mode=INTERPRETED)
    np.testing.assert_allclose(first.values(points), second.values(same) + added, rtol=1e-8)


@pytest.mark.filterwarnings("ignore::posterity.FitWarning")
def test_weights_are_compared_and_averaged_as_repeated_rows(twins, twin_fits):
    found = []
    for fit in twin_fits:
        result = fit._result
        # The same fit with its draws shrunk is a rival that needs no more sampling.
        draws = {name: 0.8 * values for name, values in result.posterior.draws.items()}
        shrunk = dataclasses.replace(result.posterior, draws=draws, closed_form=None)
        fits = {"fit": fit, "rival": po.Fit(dataclasses.replace(result, posterior=shrunk))}
        found.append((po.compare(fits), po.average(fits).predict(twins[0][1])))
    for weighted, repeated in zip(*found, strict=True):
        pd.testing.assert_frame_equal(weighted, repeated, rtol=1e-4, atol=1e-5)


def test_weights_are_evaluated_as_repeated_rows(twins):
    options = {"folds": 2, "method": "map", "baselines": False, "seed": 1}
    weighted, repeated = (po.evaluate(*twin, **options).table for twin in twins)
    pd.testing.assert_frame_equal(weighted, repeated, rtol=1e-4)


def test_weights_are_checked_as_repeated_rows(twin_fits):
    weighted, repeated = (po.check_posterior(fit, seed=1, draws=DRAWS).table for fit in twin_fits)
    pd.testing.assert_frame_equal(weighted, repeated)


@pytest.mark.slow
def test_weights_are_simulated_from_the_prior_as_repeated_rows(twins):
    weighted, repeated = (po.check_prior(*twin, seed=1, draws=DRAWS).table for twin in twins)
    pd.testing.assert_frame_equal(weighted, repeated)
    options = {"simulations": 20, "seed": 1, "draws": 200}
    weighted, repeated = (po.calibrate(*twin, "laplace", **options).ranks for twin in twins)
    pd.testing.assert_frame_equal(weighted, repeated, atol=0.011)  # two of the ranked draws


def test_weights_are_plotted_as_repeated_rows(twins, twin_fits):
    weighted, repeated = (po.plots.curve(fit).axes[0] for fit in twin_fits)
    np.testing.assert_allclose(weighted.lines[0].get_xydata(), repeated.lines[0].get_xydata())
    # A category may split the dots among several curves, so they are matched to rows by their x.
    dots = [each for each in weighted.collections if type(each).__name__ == "PathCollection"]
    order = np.argsort(np.concatenate([each.get_offsets()[:, 0] for each in dots]))
    areas = np.concatenate([each.get_sizes() for each in dots])[order]
    weights = twins[0][1].sort_values(weighted.get_xlabel())["w"]
    np.testing.assert_allclose(areas / areas.min(), weights)


def assert_same_answers(loaded, fit, table):
    assert (loaded.model, loaded.method, loaded.ok) == (fit.model, fit.method, fit.ok)
    assert loaded.evidence == fit.evidence
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    pd.testing.assert_frame_equal(loaded.predict(table), fit.predict(table))


@pytest.mark.slow
def test_the_log_prior_leaves_pymcs_likelihood(problem, textbook, points):
    if isinstance(density := problem.density, PyMCDensity):
        pytest.skip("it is PyMC's own")
    mapped = density.in_definition(points)
    theirs = points if mapped is None else mapped[0]
    likelihood = textbook.values(theirs) - textbook.log_prior(theirs)
    found = density.values(points) - density.log_prior(points)
    np.testing.assert_allclose(found, likelihood, rtol=1e-7, atol=1e-7)
