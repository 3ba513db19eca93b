"""An index that is out of range never reaches compiled code."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest

import posterity as po
from posterity.fitting.arguments import pose

CODES = np.array([1, 2, 3, 3, 1])


def unused(a):
    pm.Deterministic("d", a[pm.Data("g", CODES)])
    return a[0]


def in_a_loop(a):
    return pytensor.scan(lambda i, a: a[i], pt.as_tensor(CODES), None, a, return_updates=False)


def with_named_axes(a):
    return pmd.as_xtensor(a, dims=("level",))[pmd.Data("g", CODES, dims="row")].values


BAD = {
    "data": (lambda a: a[pm.Data("g", CODES)], "index 'g' into 'a' is out of range: index 3"),
    "constant": (lambda a: (2 * a)[CODES], "index into 'a' is out of range"),
    "scalar": (lambda a: a[pm.Data("g", np.array(3))], "index 'g' into 'a' is out of range"),
    "sum": (lambda a: pt.zeros(3)[pm.Data("g", CODES)].inc(a[0])[0], "index 'g' is out of range"),
    "prior": (lambda a: pm.Normal("b", a[pm.Data("g", CODES)]), "index 'g' is out of range"),
    "derived": (unused, "'g' into 'a'"),
    "loop": (in_a_loop, "inside a loop"),
    "named axes": (with_named_axes, "index 'g' into 'a' is out of range"),
    "missing": (lambda a: a[pm.Data("g", CODES) - 2], "index 'g' into 'a' is negative"),
}


@pytest.mark.parametrize(("mean", "message"), BAD.values(), ids=BAD)
def test_a_bad_index_is_refused_by_name(mean, message):
    with pm.Model(coords={"row": range(5)}) as model:
        pm.Normal("y", mean(pm.Normal("a", shape=3)), observed=np.zeros(5))
    with pytest.raises(po.InputError, match=message):
        po.fit(model)


def test_an_index_may_count_from_the_end_where_that_is_plainly_meant():
    with pm.Model() as model:
        a = pm.Normal("a", shape=3)
        padded = pt.concatenate([a, [0.0]])
        pm.Normal("y", a[-1] + a[np.arange(3) - 1] + padded[[-1, -1, 0]], observed=np.zeros(3))
    assert pose(model, None)[0].density.size == 3
