import json

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from posterity.core.errors import DataWarning, InputError
from posterity.core.layout import Inputs
from posterity.tables import learn_design
from posterity.tables.formulas.saved import design_from_json, design_to_json

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "y": RNG.uniform(1, 2, 40),
        "x": RNG.uniform(1, 5, 40),
        "z": RNG.normal(size=40),
        "age": RNG.integers(1, 4, 40),
        "male": RNG.random(40) < 0.5,
        "g": RNG.choice(["a", "b", "c"], 40),
        "h": RNG.choice(["u", "v"], 40),
        "k": pd.Categorical(RNG.choice(["low", "high"], 40), categories=["low", "high"]),
        "dose (mg/kg)": RNG.uniform(1, 2, 40),
    }
)
SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=100)


def assert_equals_formulaic(formula):
    expected = formulaic.model_matrix(formula, TABLE)
    learned, used = learn_design(Inputs(formula), TABLE)
    loaded = design_from_json(json.loads(json.dumps(design_to_json(learned), allow_nan=False)))
    assert learned.layout.columns == tuple(expected.rhs.columns)
    np.testing.assert_allclose(learned.rows(TABLE).x, expected.rhs.to_numpy(float), atol=1e-11)
    np.testing.assert_allclose(learned.response(TABLE), expected.lhs.iloc[:, 0], atol=1e-11)
    assert loaded.layout == learned.layout
    np.testing.assert_array_equal(loaded.rows(used).x, learned.rows(TABLE).x)
    np.testing.assert_array_equal(loaded.response(used), learned.response(TABLE))


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ 1",
        "y~.",
        "log(y) ~ . - x",
        "y ~ -1 + g + h",
        "y ~ 0 + g:h",
        "y ~ g:h:k",
        "y ~ x*male + k",
        "y ~ g/x + h %in% k",
        "y ~ (x + g + h + z)**3",
        "y ~ (x + g)^2 - x",
        "y ~ age + C(age) + C(male) + C(x > 3) + C(age // 2)",
        "y ~ C(g, contr.treatment('b')) * h + C(age, contr.treatment(base=3))",
        "y ~ C(g, contr.sum) * C(age, contr.poly) + x:C(h, contr.sum())",
        "y ~ 0 + C(g, contr.sum) * C(h, contr.sum) + C(x // 0.5 * 2, contr.poly)",
        "y ~ C(g, levels=['c', 'a', 'b']) * x + C(age, contr.treatment(1), levels=[3, 1, 2])",
        "y ~ C(g, contr.poly, levels=['c', 'a', 'b']) / C(k, contr.sum, levels=['high', 'low'])",
        "y ~ I(x**2) + {x+1} + I(-z/2 + 1e-3*x % 2) + I((x > 2) & (z <= 0) | (age == 1))",
        "y ~ I(g == 'a') + I(g != \"b\"):x + np.sin(2*np.pi*x)",
        "y ~ log(x) + np.log1p(x) + log10(x) + exp(z) + np.sqrt(abs(z))",
        "scale(log(y)) ~ center(x) + scale(z) + standardize(age) + I(center(x)**2)",
        "y ~ poly(x, 3):g + poly(z, degree=2, raw=True) + poly(age)",
        "y ~ bs(x, df=6) + bs(z, knots=[-0.5, 0.5], degree=2)",
        "y ~ `dose (mg/kg)` * log(`dose (mg/kg)`)",
    ],
)
def test_labels_and_values_equal_formulaics(formula):
    assert_equals_formulaic(formula)


@SEEDED
@given(
    st.sampled_from(["", "0 + "]),
    st.recursive(
        st.sampled_from(["x", "age", "g", "h", "k", "C(age)", "center(z)", "poly(x, 2)"]),
        lambda part: st.builds("({} {} {})".format, part, st.sampled_from("+*:/"), part),
        max_leaves=5,
    ),
)
def test_random_formulas_equal_formulaics(intercept, terms):
    assert_equals_formulaic(f"y ~ {intercept}{terms}")


@settings(SEEDED, max_examples=400)
@given(
    st.lists(
        st.sampled_from(
            [*"xgy~+-*:/()[]{},.|`'=012^%", "**", "log(", "C(", "I(", "poly(", "bs(", "%in%", " "]
        ),
        max_size=9,
    )
)
@pytest.mark.filterwarnings("ignore::posterity.core.errors.DataWarning")
def test_any_text_gives_a_finite_design_or_an_input_error(tokens):
    try:
        design, used = learn_design(Inputs("y ~ " + "".join(tokens)), TABLE)
    except InputError:
        return
    assert np.isfinite(design.rows(used).x).all()


@pytest.mark.parametrize(
    "name",
    ["C", "log", "np", "noise_sd", "größe", "Sepal.Length", "yield", "dose_µg", "_c0_", "उम्र"],
)
def test_any_word_can_name_a_column(name):
    table = pd.DataFrame({"y": [1, 2], name: [3.0, 4.0]})
    design, _ = learn_design(Inputs(f"y ~ {name} + log({name})"), table)
    assert design.layout.columns == ("Intercept", name, f"log({name})")
    np.testing.assert_allclose(design.rows(table).x[:, 1:], [[3, np.log(3)], [4, np.log(4)]])


def test_a_column_called_intercept_is_told_from_the_intercept():
    design, _ = learn_design(Inputs("y ~ Intercept"), pd.DataFrame({"y": [1], "Intercept": [5]}))
    assert design.layout.columns == design.layout.terms == ("Intercept", "`Intercept`")
    assert design.layout.intercept == 0


def test_a_formula_that_would_write_a_file_writes_none(tmp_path):
    with pytest.raises(InputError, match="may not call 'open'"):
        learn_design(Inputs(f"y ~ I(open('{tmp_path}/made', 'w'))"), TABLE)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ("__import__('os')", "may not call"),
        ("x.mean()", "may not call"),
        ("np.load(x)", "may not call"),
        ("I(x.__class__)", "no column"),
        ("I(log(x).real)", "not allowed"),
        ("I(x[0])", "not allowed"),
        ("{[c for c in x]}", "Cannot read"),
        ("{(lambda: 1)()}", "Cannot read"),
        ("log(x, out=x)", "one column or expression"),
        ("x + (1|g)", "takes no group term"),
        ("x | g", "goes in brackets"),
        ("x^2", r"write I\(x\*\*2\)"),
        ("I(x^2)", r"\*\* in place of \^"),
        ("2*x", "inside I"),
        ("log(poly(x, 2))", "outermost"),
        ("poly(age, 3)", "4 distinct values"),
        ("C(g, baseline='q')", "baseline 'q'"),
        ("agee", "Did you mean 'age'"),
        ("dose", "backticks"),
        ("x + y", "also a predictor"),
        ("(x + z", "Cannot read"),
        ("", "no terms"),
        ("0", "no inputs"),
    ],
)
def test_a_formula_outside_the_language_is_refused_with_its_cause(terms, cause):
    with pytest.raises(InputError, match=cause):
        learn_design(Inputs(f"y ~ {terms}"), TABLE)


MANY = [f"x{i}" for i in range(30)]


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        (f"({'+'.join(MANY)})**20", "limit"),
        ("*".join(MANY), "limit"),
        ("9**9**9", "cannot be a term"),
        ("(x0 + x1)**9**9", "small whole number"),
        ("I(x0 * 9**9**9)", "not a finite number"),
        ("poly(x0, 1000000000)", "from 1 to 30"),
        ("x0+" * 20_000 + "x0", "characters"),
        ("(" * 500 + "x0" + ")" * 500, "nests"),
        ("I(" + "-" * 250 + "x0)", "nests"),
        ("I(" + "x0+" * 9_000 + "x0)", "Cannot read"),
        ("id", "2,000 levels.*identifier"),
        ("C(x0):C(x1)", "more design columns"),
        (":".join(f"C({x} > 9)" for x in MANY), "more categories"),
    ],
    ids=lambda value: value[:20],
)
def test_a_formula_past_a_limit_is_refused(terms, cause):
    table = pd.DataFrame({name: np.arange(2000) % 100 for name in ["y", *MANY]})
    table["id"] = [f"p{i}" for i in range(2000)]
    with pytest.raises(InputError, match=cause):
        learn_design(Inputs(f"y ~ {terms}"), table)


def test_too_many_cells_are_refused():
    table = pd.DataFrame({"y": 0.0, "g": np.arange(600_000) % 1000})
    with pytest.raises(InputError, match="600,000 rows and 1,000 columns"):
        learn_design(Inputs("y ~ C(g)"), table)


def test_a_sum_of_two_thousand_columns_is_within_the_limits():
    table = pd.DataFrame(np.ones((2, 2001))).add_prefix("x")
    design, _ = learn_design(Inputs("x0 ~ " + " + ".join(table.columns[1:])), table)
    assert len(design.layout.columns) == 2001


def test_a_polynomial_in_raw_years_is_orthonormal_at_degree_15():
    table = pd.DataFrame({"y": 0.0, "year": np.arange(1950, 2025)})
    basis = learn_design(Inputs("y ~ 0 + poly(year, 15)"), table)[0].rows(table).x
    np.testing.assert_allclose(basis.T @ basis, np.eye(15), atol=1e-12)


def test_the_baseline_can_be_named():
    design, _ = learn_design(Inputs("y ~ C(age, baseline='2')"), TABLE)
    assert [label[-5:] for label in design.layout.columns[1:]] == ["[T.1]", "[T.3]"]


def test_a_comparison_with_a_level_that_no_row_holds_warns():
    with pytest.warns(DataWarning, match="Did you mean 'high'"):
        learn_design(Inputs("y ~ I(k == 'hihg')"), TABLE)
