"""The models as scikit-learn estimators. After `fit`, `fit_` holds the checked posterior.

>>> line = LinearRegression(random_state=1).fit([[1], [2], [3], [4]], [1.1, 1.8, 3.2, 3.9])
>>> line.fit_.method, line.coef_.round(1).tolist()
('exact', [1.0])
"""

from posterity.estimators.supervised import (
    SVR,
    BestSubset,
    GaussianBayes,
    GaussianNB,
    GaussianProcessClassifier,
    GaussianProcessRegressor,
    Lasso,
    LeastSquares,
    LinearRegression,
    LogisticRegression,
    MLPClassifier,
    MLPRegressor,
    Ridge,
)
from posterity.estimators.unsupervised import PCA, GaussianMixture, ProbabilisticPCA
from posterity.estimators.wrappers import Classifier, Regressor, Transformer

__all__ = [
    "PCA",
    "SVR",
    "BestSubset",
    "Classifier",
    "GaussianBayes",
    "GaussianMixture",
    "GaussianNB",
    "GaussianProcessClassifier",
    "GaussianProcessRegressor",
    "Lasso",
    "LeastSquares",
    "LinearRegression",
    "LogisticRegression",
    "MLPClassifier",
    "MLPRegressor",
    "ProbabilisticPCA",
    "Regressor",
    "Ridge",
    "Transformer",
]
