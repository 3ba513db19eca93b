"""Code asks a problem or a forecast what it can do, and never which class it has."""

import ast
import inspect
from pathlib import Path

import pytest

from posterity import models
from posterity.core.model import PointModel
from posterity.problems import protocols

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


@pytest.mark.parametrize("kind", MODELS)
def test_a_model_has_priors_and_a_pymc_model_unless_it_is_a_point_model(kind):
    assert hasattr(kind, "priors") == hasattr(kind, "pymc") != issubclass(kind, PointModel)


@pytest.mark.parametrize("kind", MODELS)
def test_a_model_takes_the_arguments_of_each_protocol_that_it_has(kind):
    # isinstance sees only a method's name, and mypy never sees a model used as a protocol.
    def arguments(method):
        return list(inspect.signature(method).parameters)

    for _, protocol in inspect.getmembers(protocols, inspect.isclass):
        if protocol.__module__ == protocols.__name__ and issubclass(kind, protocol):
            for name, method in vars(protocol).items():
                if not name.startswith("_"):
                    assert arguments(getattr(kind, name)) == arguments(method), name
