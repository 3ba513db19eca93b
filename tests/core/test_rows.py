from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal

from posterity.core.data import Data
from posterity.core.layout import Inputs
from posterity.core.weights import in_copies, repeated
from posterity.fitting.intake import data_of
from posterity.tables import learn_design

TABLE = pd.DataFrame({"y": [1.0, 0, 4], "x": [2.0, 3, 7], "t": [1.0, 2, 8], "w": [1.0, 2, 1]})


def weighted() -> Data:
    return data_of(*learn_design(Inputs("y ~ x", weights="w", extras=("log(t)",)), TABLE))


def test_extras_are_no_columns_of_the_design_and_precede_the_response_in_the_statistics():
    data = weighted()
    assert data.x.tolist() == [[1, 2], [1, 3], [1, 7]]
    assert_allclose(data.statistics.mean, [1, 15 / 4, np.log(32) / 4, 5 / 4])


def test_extras_follow_their_rows():
    data = weighted()
    for each in (data.take(np.array([0, 1, 1, 2])), repeated(data, 1, "This"), in_copies(data)):
        assert_allclose(each.rows.extras["log(t)"], np.log([1, 2, 2, 8]))


def test_a_design_with_no_columns_knows_its_complete_rows():
    design, _ = learn_design(Inputs("y ~ 1", extras=("log(t)",)), TABLE)
    rows = replace(design, terms=()).rows(pd.DataFrame({"t": [1, None, 1]}))
    assert rows.x.shape == (3, 0)
    assert_array_equal(rows.extras["log(t)"], [0, np.nan, 0])
    assert rows.complete.tolist() == [True, False, True]
    assert rows.take(slice(1, None)).complete.tolist() == [False, True]
