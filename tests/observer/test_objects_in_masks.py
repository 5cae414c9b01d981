"""A path that stops at objects, short of their ids, must not give an empty mask or an absent reference."""

from dataclasses import dataclass

import pytest

import entityspec as es

SPEC = es.Spec({"unit": es.Entity("x", max_count=2)}, actions={"aim": es.Select(targets="unit", masked=True)})


@dataclass(frozen=True)
class Unit:
    uid: int
    x: float


def observe(path):
    units = [Unit(1, 0), Unit(2, 0)]
    sources = {"unit": es.From("units", id="uid"), "global": es.From("", masks={"aim": path})}
    return es.Observer(SPEC, sources)({"units": units, "reach": [units[1], Unit(3, 0)]})


def test_ids_that_may_name_nothing_are_passed_over():
    assert observe("reach.*.uid?")["aim_mask"].tolist() == [False, True]


def test_objects_are_refused_though_the_path_may_name_nothing():
    with pytest.raises(es.EncodeError, match="lead the path to the id"):
        observe("reach?")


def test_an_object_is_no_absent_reference_either():
    spec = es.Spec({"unit": es.Entity("x")}, globals=[es.Ref("aim", "unit", optional=True)])
    observer = es.Observer(spec, {"unit": es.From("units", id="uid"), "global": es.From("", fields={"aim": "aim?"})})
    units = [Unit(1, 0)]
    assert spec.compile().encode(observer({"units": units, "aim": 7}))["global_aim"] == -1
    with pytest.raises(es.EncodeError, match="lead the path to the id"):
        observer({"units": units, "aim": units[0]})
