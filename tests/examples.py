"""One example of each family, for tests that a family joins by existing."""

from posterity.models.regression.family import every_family

import posterity.families  # noqa: F401  # isort: skip

_REQUIRED = {"binomial": {"trials": 12}, "beta-binomial": {"trials": 12}}
EVERY_FAMILY = [kind(**_REQUIRED.get(name, {})) for name, kind in every_family().items()]
# An offset would cancel between classes, and their prior_scale is tuned rather than inferred.
ONE_PREDICTOR = [each for each in EVERY_FAMILY if each.name != "categorical"]
