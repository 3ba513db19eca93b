"""The names that we use and PyMC does not export. A new release may move any of them."""

from pymc.backends.arviz import find_observations
from pymc.distributions.custom import CustomSymbolicDistRV
from pymc.distributions.distribution import PartialObservedRV, support_point
from pymc.distributions.multivariate import _LKJCholeskyCovRV
from pymc.distributions.timeseries import RandomWalkRV
from pymc.distributions.transforms import _default_transform
from pymc.distributions.truncated import TruncatedRV
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.abstract import MeasurableOp
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.transforms import IntervalTransform, Transform
from pymc.logprob.utils import CheckParameterValue
from pymc.model.fgraph import deepcopy_shared_variable
from pymc.pytensorf import extract_obs_data, rewrite_pregrad
from pymc.variational.minibatch_rv import MinibatchRandomVariable

__all__ = [
    "CheckParameterValue",
    "CustomSymbolicDistRV",
    "IntervalTransform",
    "MeasurableOp",
    "MinibatchRandomVariable",
    "PartialObservedRV",
    "RandomWalkRV",
    "Transform",
    "TruncatedRV",
    "_LKJCholeskyCovRV",
    "_default_transform",
    "deepcopy_shared_variable",
    "extract_obs_data",
    "find_observations",
    "make_initial_point_expression",
    "rewrite_pregrad",
    "support_point",
    "transformed_conditional_logp",
]
