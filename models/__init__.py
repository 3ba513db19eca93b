"""What is believed. Each folder holds one subject, and loads when one of its models is used."""

from importlib import import_module as _import_module
from typing import Any as _Any

_HOMES = {
    "Autoencoder": "networks.autoencoder",
    "BestSubset": "penalised.best_subset",
    "GaussianBayes": "classifiers.gaussian_bayes",
    "GaussianMixture": "mixture.model",
    "GaussianProcess": "gaussian_process.model",
    "Lasso": "penalised.lasso",
    "LeastSquares": "penalised.least_squares",
    "LinearRegression": "regression.presets",
    "LogisticRegression": "regression.presets",
    "NaiveBayes": "classifiers.naive_bayes",
    "NeuralNetwork": "networks.neural_network",
    "PCA": "pca.classical",
    "PoissonRegression": "regression.presets",
    "ProbabilisticPCA": "pca.probabilistic",
    "Regression": "regression.model",
    "Ridge": "penalised.ridge",
    "SoftmaxRegression": "regression.presets",
    "SupportVectorRegression": "penalised.support_vector",
}
__all__ = sorted(_HOMES)  # noqa: PLE0605


def __getattr__(name: str) -> _Any:
    if name not in _HOMES:
        raise AttributeError(f"posterity.models has no {name!r}. It has: {', '.join(__all__)}.")
    return getattr(_import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
