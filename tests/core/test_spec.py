"""Saved classes are found by their tags."""

from dataclasses import dataclass

import pytest

import posterity as po
from posterity.core import spec


def test_every_public_class_that_is_saved_has_a_tag():
    modules = po.models, po.priors, po.kernels
    kinds = {getattr(module, name) for module in modules for name in module.__all__}
    assert kinds <= set(spec._TAGS)


def test_a_second_class_with_a_tag_is_refused():
    known = po.priors.Gamma
    with pytest.raises(TypeError, match=f"already belongs to {known.__module__}"):

        class Other(spec.Spec, tag="Gamma"):
            pass


def test_a_namesake_takes_over_nothing():
    prior = po.priors.StudentT(4, 0, 1)

    @dataclass(frozen=True)
    class StudentT(spec.Spec):
        df: float

    assert spec.decode(spec.encode(prior)) == prior
    with pytest.raises(po.InputError, match="a tag of its own"):
        spec.encode(StudentT(4))


def test_a_users_subclass_without_a_tag_is_saved_under_its_name():
    class Wide(po.priors.Normal):
        pass

    assert type(spec.decode(spec.encode(Wide(0, 10)))) is Wide
