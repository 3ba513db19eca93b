"""Code asks a problem or a forecast what it can do, and never which class it has."""

import ast
from difflib import get_close_matches
from pathlib import Path

import pytest

from posterity import models
from posterity.problems.model import BoundModel, Model

ROOT = Path(__file__).parents[1]
HOMES = {"Problem": "problems", "Predictive": "distributions", "Forecast": "distributions"}
MODELS = [getattr(models, name) for name in models.__all__]


def class_tests(path):
    """The line and the name of each class in an isinstance, an issubclass or a match pattern."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.MatchClass):
            classes = node.cls
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "issubclass"):
            classes = node.args[1]
        else:
            continue
        for part in ast.walk(classes):
            yield node.lineno, getattr(part, "id", None) or getattr(part, "attr", "")


def test_no_code_tests_the_class_of_a_problem_or_a_forecast_outside_its_folder():
    found = [
        f"{path.relative_to(ROOT)}:{line} {name}"
        for folder in ("posterity", "models", "inference")
        for path in (ROOT / folder).rglob("*.py")
        for line, name in class_tests(path)
        for ending, home in HOMES.items()
        if name.endswith(ending) and path.parent.name != home
    ]
    assert not found


def test_no_code_tests_which_model_it_has():
    names = {*models.__all__, "PointModel", *(kind.bound_class.__name__ for kind in MODELS)}
    found = [
        f"{path.relative_to(ROOT)}:{line} {name}"
        for folder in ("posterity", "models", "inference")
        for path in (ROOT / folder).rglob("*.py")
        for line, name in class_tests(path)
        if name in names
    ]
    assert not found


@pytest.mark.parametrize("kind", MODELS)
def test_a_model_has_priors_and_a_pymc_model_unless_it_is_a_point_model_with_a_solver(kind):
    def overrides(name):
        return getattr(kind.bound_class, name) is not getattr(BoundModel, name)

    assert overrides("priors") == overrides("pymc") == kind.is_bayesian
    assert kind.is_bayesian or overrides("solve")
    assert (
        overrides("function_sums") == overrides("left_out") == kind.bound_class.has_latent_function
    )


@pytest.mark.parametrize("kind", MODELS)
def test_no_member_of_a_model_is_a_misspelling_of_one_with_a_default(kind):
    known = dir(Model)
    own = [name for name in dir(kind) if name not in known and not name.startswith("_")]
    assert not [name for name in own if get_close_matches(name, known, cutoff=0.85)]


def test_a_misspelt_method_of_a_bound_model_is_refused():
    with pytest.raises(TypeError, match="Did you mean 'closed_form'"):

        class Misspelt(BoundModel):
            def close_form(self): ...


def test_a_bound_models_method_is_refused_on_the_model():
    with pytest.raises(TypeError, match="subclass of BoundModel"):

        class Misplaced(models.LinearRegression):
            def notes(self, posterior): ...
